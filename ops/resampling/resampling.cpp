#include "ops/resampling/resampling.h"

#include <fmt/format.h>

#include <array>
#include <limits>
#include <vector>

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "reprise/autocast.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/resampling.h"
#include "tensor/history.h"

namespace reprise {
namespace ops {
namespace {

using Pass = Resample::Pass;
using Rule = ResampledAxis::Rule;

int checked(const Call& call, std::string_view name, std::int64_t value, int lowest = 1) {
  if (value < lowest || value > ResampledAxis::kMaxSize) {
    call.reject(fmt::format("{} must be from {} to {}, not {}", name, lowest,
                            ResampledAxis::kMaxSize, value));
  }
  return static_cast<int>(value);
}

void require_images(const Call& call, const Tensor& x) {
  require_floating(call, x);
  if (x.shape().rank() != 4) {
    call.reject("it takes images [batch, channels, height, width], not " + to_string(x.shape()));
  }
  checked(call, "the input's height", x.shape()[2]);
  checked(call, "the input's width", x.shape()[3]);
}

Layout image_layout(const Call& call, const Shape& shape, DType dtype) {
  constexpr std::int64_t kMaxElements = std::numeric_limits<std::int32_t>::max();
  Layout layout = channels_last_layout(call, shape, dtype);
  if (layout.element_count() > kMaxElements) {
    call.reject(fmt::format("its input and result have at most {} elements each, unlike {}",
                            kMaxElements, to_string(shape)));
  }
  return layout;
}

std::vector<Tensor> input_gradient(Resample op, const Backward& back) {
  const Tensor& g = back.output_gradients[0];
  const Call call("gradient", {g}, back.where);
  std::vector operands{arranged(g, image_layout(call, g.shape(), g.dtype()), back.where)};
  if (op.pass == Pass::max) operands.push_back(back.outputs[1]);
  op.pass = op.pass == Pass::max ? Pass::max_gradient : Pass::blend_gradient;
  return {call.apply(make_op(op), operands, image_layout(call, back.inputs[0].shape(), g.dtype()))};
}

Tensor resample(const Call& call, const Resample& op, const Tensor& x, SourceLine where) {
  const Shape shape{x.shape()[0], x.shape()[1], op.vertical.outputs, op.horizontal.outputs};
  const Rule rule = op.vertical.rule;
  const bool pools = rule == Rule::sliding || rule == Rule::adaptive;
  const DType dtype = pools ? x.dtype() : widened(x.dtype());
  std::vector outputs{image_layout(call, shape, dtype)};
  if (op.pass == Pass::max && runtime::any_tracked({&x, 1})) {
    outputs.push_back(image_layout(call, shape, op.winner_dtype()));
  }
  const std::array inputs{arranged(x, image_layout(call, x.shape(), dtype), where)};
  const auto gradient = [op](const Backward& back) { return input_gradient(op, back); };
  return call.apply(make_op(op), inputs, outputs, gradient).front();
}

ResampledAxis sliding_axis(const Call& call, std::int64_t inputs, const PoolOptions& options,
                           std::int64_t Size2d::* side) {
  ResampledAxis axis{
      .inputs = static_cast<int>(inputs),
      .kernel = checked(call, "kernel", options.kernel.*side),
      .stride = checked(call, "stride", options.stride.value_or(options.kernel).*side),
      .padding = checked(call, "padding", options.padding.*side, 0),
      .counts_padding = options.count_include_pad};
  if (axis.padding > axis.kernel / 2) {
    call.reject(fmt::format("padding must be at most half of the kernel of {}, not {}", axis.kernel,
                            axis.padding));
  }
  const int room =
      axis.inputs + 2 * axis.padding - axis.kernel + (options.ceil_mode ? axis.stride - 1 : 0);
  if (room < 0) {
    call.reject(fmt::format("a kernel of {} is larger than an input of {} with a padding of {}",
                            axis.kernel, axis.inputs, axis.padding));
  }
  // A window that would start past the image is left out.
  axis.outputs = std::min(room, axis.inputs + axis.padding - 1) / axis.stride + 1;
  return axis;
}

Tensor pool(std::string_view name, Pass pass, const Tensor& x, const PoolOptions& options,
            SourceLine where) {
  const Call call(name, {x}, where);
  require_images(call, x);
  return resample(call,
                  {.pass = pass,
                   .vertical = sliding_axis(call, x.shape()[2], options, &Size2d::height),
                   .horizontal = sliding_axis(call, x.shape()[3], options, &Size2d::width)},
                  x, where);
}

Tensor to_size(std::string_view name, Pass pass, Rule rule, const Tensor& x, Size2d size,
               SourceLine where) {
  const Call call(name, {x}, where);
  require_images(call, x);
  if (pass == Pass::blend && rule == Rule::adaptive && size == Size2d(1)) {
    // A reduction shares each sum among threads, and takes any order. Pooling keeps its dtype.
    const Autocast no_policy(DType::float32);
    const Scope scope{std::string(name)};
    return mean(x, {.axes = {2, 3}, .keep_axes = true}, where);
  }
  const auto axis = [&](std::int64_t inputs, std::int64_t outputs) {
    return ResampledAxis{.rule = rule,
                         .inputs = static_cast<int>(inputs),
                         .outputs = checked(call, "size", outputs)};
  };
  return resample(call,
                  {.pass = pass,
                   .vertical = axis(x.shape()[2], size.height),
                   .horizontal = axis(x.shape()[3], size.width)},
                  x, where);
}

}  // namespace

double Resample::flops(const Signature& signature) const {
  const Layout& resampled = is_gradient() ? signature.inputs[0] : signature.outputs[0];
  const double per_source = pass == Pass::blend || pass == Pass::blend_gradient ? 2 : 1;
  return per_source * static_cast<double>(resampled.element_count()) *
         static_cast<double>(most_sources());
}

}  // namespace ops

Tensor max_pool2d(const Tensor& x, const PoolOptions& options, SourceLine where) {
  return ops::pool("max_pool2d", ops::Pass::max, x, options, where);
}

Tensor avg_pool2d(const Tensor& x, const PoolOptions& options, SourceLine where) {
  return ops::pool("avg_pool2d", ops::Pass::blend, x, options, where);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d size, SourceLine where) {
  return ops::to_size("adaptive_avg_pool2d", ops::Pass::blend, ops::Rule::adaptive, x, size, where);
}

Tensor adaptive_max_pool2d(const Tensor& x, Size2d size, SourceLine where) {
  return ops::to_size("adaptive_max_pool2d", ops::Pass::max, ops::Rule::adaptive, x, size, where);
}

Tensor resize(const Tensor& x, Size2d size, const ResizeOptions& options, SourceLine where) {
  ops::Rule rule = options.align_corners ? ops::Rule::linear_between_corners : ops::Rule::linear;
  if (options.interpolation == Interpolation::nearest) {
    if (options.align_corners) {
      ops::Call("resize", {x}, where).reject("align_corners is for bilinear interpolation only");
    }
    rule = ops::Rule::nearest;
  }
  return ops::to_size("resize", ops::Pass::blend, rule, x, size, where);
}

}  // namespace reprise
