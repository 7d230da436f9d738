#pragma once

// What patterns ask of a value graph. A view stands for elements throughout, so that reshapes and
// transposes between two ops never hide one from the other.

#include <optional>
#include <span>
#include <vector>

#include "graph/ir/value_graph.h"
#include "graph/ir/views.h"
#include "ops/codegen/elementwise.h"

namespace reprise::ops {

using ir::OpId;
using ir::View;

/// Whether the two have the same elements in the same order.
[[nodiscard]] bool same_elements(const View& a, const View& b);

/// The settings of the op that defines the value of `view`, if they are of that type.
template <class Settings>
[[nodiscard]] const Settings* made_by(const ir::Graph& graph, const View& view) {
  const std::optional<OpId> producer = graph.definition(view.value);
  return producer ? settings_of<Settings>(graph.op(*producer)) : nullptr;
}

[[nodiscard]] inline const runtime::Op& op_of(const ir::Op& op) {
  return dynamic_cast<const runtime::Op&>(*op.operation);
}

/// The ops that use a value, each once.
[[nodiscard]] std::vector<OpId> distinct_users(const ir::Value& value);

/// The one op that uses a private value.
[[nodiscard]] std::optional<OpId> only_user(const ir::Graph& graph, const View& view);

/// Whether `op` does no more than copy its one input, perhaps to another floating dtype.
[[nodiscard]] bool is_conversion(const ir::Op& op);

/// Whether `op` does no more than add its two floating inputs.
[[nodiscard]] bool is_addition(const ir::Op& op);

/// Whether each element of the value of `input` has the same place in the output of an elementwise
/// `op`, which defines that.
[[nodiscard]] bool keeps_places(const ir::Graph& graph, const ir::Op& op, const View& input);

/// Whether `op` does no more than sum its one input along some axes.
[[nodiscard]] bool is_sum(const ir::Op& op);

/// For an elementwise op with one output, or a join: the elements of an input that give the
/// elements `result` of the output.
[[nodiscard]] std::optional<View> input_for(const ir::Op& op, std::size_t input,
                                            const View& result);

/// For an elementwise op with one output, or a sum: where the elements `seen` of an input go.
[[nodiscard]] std::optional<View> output_for(const ir::Op& op, std::size_t input, const View& seen);

/// The same elements one conversion or join earlier.
[[nodiscard]] std::optional<View> source_of(const ir::Graph& graph, const View& view);

/// The same elements after all the conversions that are their only users.
[[nodiscard]] View after_conversions(const ir::Graph& graph, View view);

/// If the elements of `view`, which covers its value, go through conversions into a sum and
/// nowhere else: where each is added, as a view of that shape with no stride along the summed axes.
[[nodiscard]] std::optional<View> sum_of(const ir::Graph& graph, const View& view);

/// `view` with size 1 along the axes that it does not step along.
[[nodiscard]] View without_repeats(View view);

/// The arithmetic behind some elements, followed through elementwise ops, conversions and joins.
class Trace {
 public:
  Trace(const ir::Graph& graph, const View& view);

  [[nodiscard]] bool is(Function function) const;
  /// Of a function. There is none if its elements are no view in the shape of this trace's.
  [[nodiscard]] std::optional<Trace> argument(int index) const;
  [[nodiscard]] std::optional<double> number() const;

  /// The elements, unless they exist only inside an op.
  [[nodiscard]] const std::optional<View>& stored() const { return stored_; }
  /// The elements that they are converted from, if no elementwise op computes those.
  [[nodiscard]] std::optional<View> leaf() const;

  /// The ops that it has been followed through since it started or was an argument.
  [[nodiscard]] std::span<const OpId> ops() const { return ops_; }

 private:
  [[nodiscard]] const Expression& expression() const;
  [[nodiscard]] const Instruction* instruction() const;
  void follow();

  const ir::Graph* graph_;
  std::optional<View> stored_;
  View view_;             // Of the last value on the way.
  int instruction_ = -1;  // In the op that makes it.
  std::vector<OpId> ops_;
};

/// A matmul without a relu, as it stands or transposed.
struct Product {
  OpId op = 0;
  View left;
  View right;
  View result;  ///< Of the same rank.

  [[nodiscard]] static std::optional<Product> of(const ir::Graph& graph, OpId id);
  /// Those without a bias whose right operand is `right`, either way.
  [[nodiscard]] static std::vector<Product> with_right(const ir::Graph& graph, const View& right);

  [[nodiscard]] Product transposed() const;
};

/// Whether nothing may move past `op`: it has side effects, or must see every index check before
/// it.
[[nodiscard]] bool is_fence(const ir::Graph& graph, const ir::Op& op);

/// Moves all that needs one of `members` behind the last of them, so that they can become one op
/// there, which it returns. It changes nothing if one needs another, or they are far apart. A need
/// for the value `inner`, which that op will have within it, does not count.
[[nodiscard]] std::optional<OpId> gather(ir::Graph& graph, std::span<const OpId> members,
                                         ir::ValueId inner = ir::kNone);

}  // namespace reprise::ops
