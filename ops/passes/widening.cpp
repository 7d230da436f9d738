// A value that is widened to float32 stays narrow for as long as that changes no bit, so that it is
// also stored, and saved for the backward pass, in half the bytes.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/strides.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"
#include "ops/resampling/resampling.h"
#include "ops/view/pieces.h"
#include "reprise/ops/elementwise.h"

namespace reprise::ops {
namespace {

// The narrow elements that `view` has, if they still are what they were at `user`.
std::optional<View> narrow_source(const ir::Graph& graph, const View& view, OpId user) {
  const std::optional<OpId> producer = graph.definition(view.value);
  if (!producer || view.layout.dtype != DType::float32 || !is_conversion(graph.op(*producer))) {
    return std::nullopt;
  }
  const std::optional<View> source = input_for(graph.op(*producer), 0, view);
  if (!source || source->layout.dtype == DType::float32 || !graph.lasts_past(source->value, user)) {
    return std::nullopt;
  }
  return source;
}

bool only_moves_elements(const ir::Op& op) {
  const auto* const resample = settings_of<Resample>(op);
  const auto* const join = settings_of<Join>(op);
  return (join != nullptr && join->number == 0 && !op.inputs.empty()) ||
         (resample != nullptr && resample->pass == Resample::Pass::blend &&
          resample->vertical.rule == ResampledAxis::Rule::nearest);
}

}  // namespace

void widen_after_moving(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& op = graph.op(at);
  if (!only_moves_elements(op) || !graph.definition(op.outputs[0].value) ||
      op.outputs[0].layout.dtype != DType::float32) {
    return;
  }
  std::vector<View> sources;
  for (const View& input : op.inputs) {
    // A join converts what it copies.
    const bool is_narrow = is_floating(input.layout.dtype) && input.layout.dtype != DType::float32;
    const std::optional<View> source = is_narrow ? input : narrow_source(graph, input, at);
    if (!source || (!sources.empty() && source->layout.dtype != sources[0].layout.dtype)) return;
    const bool is_alike = source->offset_bytes == 0 && same_order(source->layout, input.layout);
    if (settings_of<Join>(op) == nullptr &&
        (!is_alike || rewriting.misalignment(graph.value(*source)) != 0)) {
      return;
    }
    sources.push_back(*source);
  }
  Layout narrow = op.outputs[0].layout;
  narrow.dtype = sources[0].layout.dtype;

  Replacement with(graph, rewriting, at);
  const Tensor moved = with.call().apply(std::dynamic_pointer_cast<const runtime::Op>(op.operation),
                                         with.read(sources), narrow);
  with.replace(op.outputs[0], cast(moved, DType::float32, with.where()));
  with.finish(false);
}

void widen_when_loading(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const auto* const settings = settings_of<Elementwise>(graph.op(at));
  const auto is_widened = [&](const View& input) {
    return narrow_source(graph, input, at).has_value();
  };
  const auto is_first = [&](const View& output) {
    return graph.value(output).previous == ir::kNone;
  };
  if (settings == nullptr || std::ranges::none_of(graph.op(at).inputs, is_widened) ||
      !std::ranges::all_of(graph.op(at).outputs, is_first)) {
    return;
  }
  ir::Op op = graph.op(at);
  Elementwise narrower = *settings;
  for (std::size_t input = 0; input < op.inputs.size(); ++input) {
    const std::optional<View> source = narrow_source(graph, op.inputs[input], at);
    if (!source || !same_order(source->layout, op.inputs[input].layout) ||
        source->offset_bytes % runtime::kOperandAlignment != 0 ||
        rewriting.misalignment(graph.value(*source)) != 0) {
      continue;
    }
    op.inputs[input] = *source;
    narrower.expression.inputs[input] = source->layout.dtype;
  }
  if (op.inputs == graph.op(at).inputs) return;
  op.operation = make_op(std::move(narrower));
  op.absorbed.clear();
  graph.supersede(at, std::move(op));
}

}  // namespace reprise::ops
