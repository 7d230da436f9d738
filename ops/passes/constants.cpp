#include "ops/passes/constants.h"

#include <algorithm>
#include <functional>
#include <set>
#include <unordered_map>

#include "device/device_state.h"
#include "record/issue.h"
#include "reprise/autocast.h"
#include "reprise/ops/elementwise.h"
#include "reprise/ops/views.h"

namespace reprise::ops {
namespace {

// The ops that `value` comes from, in their order.
std::vector<ir::OpId> ops_behind(const ir::Graph& graph, ir::ValueId value) {
  std::set<ir::OpId> found;
  std::vector pending{value};
  while (!pending.empty()) {
    const ir::ValueId next = pending.back();
    pending.pop_back();
    if (next == ir::kNone || !found.insert(graph.value(next).producer).second) continue;
    const ir::Op& op = graph.op(graph.value(next).producer);
    for (const ir::View& input : op.inputs) pending.push_back(input.value);
    for (const ir::View& output : op.outputs) pending.push_back(graph.value(output).previous);
  }
  std::vector ordered(found.begin(), found.end());
  std::ranges::sort(ordered, std::bind_front(&ir::Graph::precedes, &graph));
  return ordered;
}

}  // namespace

Constants::Constants(const ir::Graph& graph, const runtime::Rewriting& rewriting)
    : graph_(&graph), of_step_(&rewriting.device()), depths_(graph.value_count(), kNoConstant) {
  for (ir::OpId id = graph.first(); id != ir::kNone; id = graph.after(id)) {
    const ir::Op& op = graph.op(id);
    int depth = op.is_pure() ? 0 : kNoConstant;
    for (const ir::View& input : op.inputs) depth = std::max(depth, depths_[input.value] + 1);
    for (const ir::View& output : op.outputs) {
      const ir::Value& value = graph.value(output);
      if (value.previous != ir::kNone) {
        depth = std::max(depth, depths_[value.previous] + 1);
      } else if (value.external && !graph.covers(output)) {
        depth = kNoConstant;  // What it does not write is anything at all.
      }
    }
    for (const ir::View& output : op.outputs) depths_[output.value] = depth;
  }
}

Tensor Constants::evaluate(const ir::View& view) {
  if (!device_) device_ = of_step_->impl().plan_only() ? Device::open("cpu") : *of_step_;
  const Autocast no_policy(DType::float32);
  std::unordered_map<ir::ValueId, Tensor> made;
  const auto tensors_of = [&](std::span<const ir::View> views) {
    std::vector<Tensor> tensors;
    tensors.reserve(views.size());
    for (const ir::View& own : views) {
      const ir::Value& value = graph_->value(own);
      Tensor& whole = made[own.value];
      if (!whole.defined()) {
        whole = value.previous == ir::kNone ? device_->empty(value.shape, {.dtype = value.dtype})
                                            : clone(made.at(value.previous));
      }
      tensors.push_back(whole.view(own.layout, own.offset_bytes));
    }
    return tensors;
  };
  for (const ir::OpId id : ops_behind(*graph_, view.value)) {
    const ir::Op& op = graph_->op(id);
    const auto own = std::dynamic_pointer_cast<const runtime::Op>(op.operation);
    const runtime::Call call(own->kind(), *device_, op.label);
    const std::vector<Tensor> inputs = tensors_of(op.inputs);
    const std::vector<Tensor> outputs = tensors_of(op.outputs);
    std::vector<Layout> layouts(outputs.size());
    std::ranges::transform(outputs, layouts.begin(), &Tensor::layout);
    const std::vector<Tensor> expanded = own->expand(call, inputs, layouts);
    if (expanded.empty()) call.apply_in_place(own, inputs, outputs);
    for (std::size_t index = 0; index < expanded.size(); ++index) {
      assign(outputs[index], expanded[index]);
    }
  }
  return tensors_of({&view, 1}).front();
}

}  // namespace reprise::ops
