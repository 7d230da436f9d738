#include "ops/passes/replacement.h"

#include <ranges>
#include <utility>

#include "base/strides.h"
#include "graph/ir/import.h"
#include "graph/ir/uses.h"
#include "ops/formula/copy.h"
#include "tensor/history.h"

namespace reprise::ops {

using runtime::TensorAccess;

Replacement::Replacement(ir::Graph& graph, const runtime::Rewriting& rewriting, ir::OpId place)
    : graph_(&graph), rewriting_(&rewriting), recording_(rewriting.device()) {
  at(place);
}

void Replacement::at(ir::OpId place) {
  scope_.reset();
  scope_.emplace(graph_->op(place).label);
  places_.push_back({.op = place, .first_node = recording_.graph().nodes.size()});
}

Call Replacement::call_like(ir::OpId op) const {
  return {graph_->op(op).operation->kind(), rewriting_->device(), graph_->op(op).label};
}

Tensor Replacement::read(const ir::View& view) {
  Tensor& whole = read_[view.value];
  if (!whole.defined()) {
    const ir::Value& value = graph_->value(view);
    whole = recording_.add_input({.layout = Layout::dense(value.shape, value.dtype),
                                  .misalignment = rewriting_->misalignment(value)});
  }
  return runtime::as_base(
      TensorAccess::make(TensorAccess::storage(whole), view.layout, view.offset_bytes));
}

std::vector<Tensor> Replacement::read(std::span<const ir::View> views) {
  std::vector<Tensor> tensors;
  tensors.reserve(views.size());
  for (const ir::View& view : views) tensors.push_back(read(view));
  return tensors;
}

void Replacement::replace(const ir::View& old, const Tensor& tensor) {
  if (!old_values_.insert(old.value).second) {
    throw InternalError("a pattern replaces " + graph_->value(old).name + " twice");
  }
  const graph::Operand made = recording_.operand_of(tensor);
  const bool can_be_it =
      recording_.graph().buffers[made.buffer].residence == graph::Residence::temporary &&
      !replaced_.contains(made.buffer) && made.layout.dtype == old.layout.dtype &&
      same_order(made.layout, old.layout) && graph::fills_buffer(recording_.graph(), made);
  const Tensor own = can_be_it ? tensor
                               : copy(Call("copy", {tensor}, where()),
                                      runtime::without_history(tensor), old.layout);
  replaced_[recording_.operand_of(own).buffer] = old.value;
}

void Replacement::finish(bool keeps_names) {
  graph::Graph& recorded = recording_.graph();
  ir::Importer importer(*graph_, recorded);
  for (const auto& [value, whole] : read_) {
    importer.start_as(recording_.operand_of(whole).buffer, value);
  }
  std::vector<std::pair<ir::OpId, ir::ValueId>> disowned;
  for (const auto& [buffer, value] : replaced_) {
    disowned.emplace_back(graph_->value(value).producer, value);
    graph_->disown(disowned.back().first, value);
    importer.end_as(buffer, value);
  }
  std::vector<ir::OpId> added;
  for (std::size_t index = 0; index < places_.size(); ++index) {
    const std::size_t end =
        index + 1 < places_.size() ? places_[index + 1].first_node : recorded.nodes.size();
    for (std::size_t node = places_[index].first_node; node < end; ++node) {
      added.push_back(importer.add(std::move(recorded.nodes[node]), places_[index].op));
    }
  }
  for (const auto& [op, value] : disowned) {
    graph_->erase_if_unused(op, keeps_names ? graph_->value(value).producer : ir::kNone);
  }
  for (const ir::OpId op : std::views::reverse(added)) graph_->erase_if_unused(op);
}

}  // namespace reprise::ops
