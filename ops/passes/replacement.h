#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compile/rewriting.h"
#include "ops/base/op_of.h"
#include "record/recording.h"
#include "reprise/autocast.h"
#include "tensor/gradient_mode.h"

namespace reprise::ops {

/// Lets a pattern write its replacement in ordinary ops:
///
///   Replacement with(graph, rewriting, id);
///   with.replace(graph.op(id).outputs[0], relu(with.read(graph.op(id).inputs[0]), with.where()));
///   with.finish();
///
/// The graph does not change until `finish`, which is left out to give up.
class Replacement {
 public:
  /// The arguments outlive it. It starts as `at` does.
  Replacement(ir::Graph& graph, const runtime::Rewriting& rewriting, ir::OpId place);

  /// The next ops go just before `place`, and have its scopes, phase and source line.
  void at(ir::OpId place);

  [[nodiscard]] SourceLine where() const { return graph_->op(places_.back().op).label.where; }
  /// For an op with the very name of the one at that place, or of another.
  [[nodiscard]] Call call() const { return call_like(places_.back().op); }
  [[nodiscard]] Call call_like(ir::OpId op) const;

  /// It has no history.
  [[nodiscard]] Tensor read(const ir::View& view);
  [[nodiscard]] std::vector<Tensor> read(std::span<const ir::View> views);

  /// Has `tensor` become the elements of `old`, a view of its shape that covers a first version.
  /// All users of that come after the current place.
  void replace(const ir::View& old, const Tensor& tensor);

  /// Adds the new ops, and erases those that nothing needs any more. Unless it `keeps_names`, the
  /// new ops do not list those.
  void finish(bool keeps_names = true);

 private:
  struct Place {
    ir::OpId op = 0;
    std::size_t first_node = 0;
  };

  ir::Graph* graph_;
  const runtime::Rewriting* rewriting_;
  runtime::Recording recording_;
  Autocast no_policy_{DType::float32};
  runtime::EnabledGradients gradients_;
  std::optional<ScopeOf> scope_;
  std::vector<Place> places_;
  std::unordered_map<ir::ValueId, Tensor> read_;
  std::map<graph::BufferId, ir::ValueId> replaced_;
  std::unordered_set<ir::ValueId> old_values_;
};

}  // namespace reprise::ops
