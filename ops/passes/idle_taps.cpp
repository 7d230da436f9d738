// On an image that is small beside the padding, as late in a network or with a wide dilation, the
// outer taps of a filter meet nothing but padding.

#include <algorithm>

#include "ops/base/operands.h"
#include "ops/convolution/convolution.h"
#include "ops/formula/copy.h"
#include "ops/kernel/index_map.h"
#include "ops/passes/matching.h"
#include "ops/passes/passes.h"
#include "ops/passes/replacement.h"

namespace reprise::ops {

void trim_filter(ir::Graph& graph, OpId at, const Rewriting& rewriting) {
  const ir::Op& op = graph.op(at);
  const auto* const whole = settings_of<Convolution>(op);
  if (whole == nullptr || whole->computed == Role::filter ||
      !graph.definition(op.outputs[0].value)) {
    return;
  }
  const Shape image = whole->view_of(Role::image, op).layout.shape;
  const Shape result = whole->view_of(Role::result, op).layout.shape;
  View filter = whole->view_of(Role::filter, op);
  Convolution trimmed = *whole;
  for (int axis = 2; axis < image.rank(); ++axis) {
    const auto i = static_cast<std::size_t>(axis + 2 - image.rank());
    const std::int64_t taps = filter.layout.shape[axis];
    const std::int64_t step = trimmed.sweep.dilation[i];
    std::int64_t& padding = trimmed.sweep.padding[i];
    // How far the first tap stays before the image, and the last beyond it.
    const std::int64_t before = padding - (result[axis] - 1) * trimmed.sweep.stride[i];
    const std::int64_t beyond = (taps - 1) * step - padding - image[axis] + 1;
    const std::int64_t idle =
        std::min({divide_up(std::min(before, beyond), step), padding / step, (taps - 1) / 2});
    if (idle <= 0) continue;
    filter = graph::narrowed(filter, axis, idle, taps - 2 * idle);
    padding -= idle * step;
  }
  if (trimmed == *whole) return;

  Replacement with(graph, rewriting, at);
  std::vector<Tensor> inputs = with.read(op.inputs);
  const Tensor used = with.read(filter);
  const Call trim("trim", {used}, with.where());
  inputs[whole->input_of(Role::filter)] =
      copy(trim, used, channels_last_layout(trim, used.shape(), used.dtype()));
  with.replace(op.outputs[0], with.call().apply(make_op(trimmed), inputs, op.outputs[0].layout));
  with.finish();
}

}  // namespace reprise::ops
