#include "reprise/ops/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/element.h"
#include "base/strides.h"
#include "device/device_state.h"
#include "ops/attention/attention.h"
#include "ops/attention/expansion.h"
#include "ops/attention/fused.h"
#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "random/draw.h"
#include "reprise/gradients.h"
#include "reprise/ops/views.h"
#include "tensor/history.h"

namespace reprise {
namespace ops {
namespace {

void check_operands(const Call& call, const AttentionOperands& in) {
  require_floating(call, in.query);
  require_same_dtype(call, in.query, in.key);
  require_same_dtype(call, in.query, in.value);
  const Shape& q = in.query.shape();
  const Shape& k = in.key.shape();
  const Shape& v = in.value.shape();
  const auto reject = [&](std::string_view problem) {
    call.reject(fmt::format("{}: the query is {}, the key {} and the value {}", problem,
                            to_string(q), to_string(k), to_string(v)));
  };
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4) {
    reject("each operand must be [batch, heads, positions, width]");
  }
  if (q[0] != k[0] || q[0] != v[0]) reject("the batch sizes differ");
  if (k[1] != v[1] || k[2] != v[2]) reject("each key needs one value");
  if (q[3] != k[3]) reject("queries and keys need one width");
  if (k[1] == 0 ? q[1] != 0 : q[1] % k[1] != 0) reject("the key heads must divide the heads");
}

void check_options(const Call& call, const AttentionOptions& options, const Shape& scores) {
  if (std::isnan(options.dropout) || options.dropout < 0 || options.dropout > 1) {
    call.reject(fmt::format("dropout must be from 0 to 1, not {}", options.dropout));
  }
  if (options.scale && !std::isfinite(static_cast<float>(*options.scale))) {
    call.reject(fmt::format("the scale must be a finite float32, not {}", *options.scale));
  }
  if (!options.mask.defined()) return;
  if (const DType dtype = options.mask.dtype(); dtype != DType::boolean && !is_floating(dtype)) {
    call.reject(fmt::format("a mask is boolean or floating, not {}", to_string(dtype)));
  }
  require_broadcasts(call, options.mask.shape(), scores);
}

std::vector<Tensor> marked(std::span<const Tensor> tensors, const AttentionFlags& flags) {
  std::vector<Tensor> chosen;
  for (std::size_t index = 0; index < flags.size(); ++index) {
    if (flags[index]) chosen.push_back(tensors[index]);
  }
  return chosen;
}

std::vector<Tensor> spread(std::span<const Tensor> chosen, const AttentionFlags& flags,
                           std::size_t count) {
  std::vector<Tensor> all(count);
  for (std::size_t index = 0, next = 0; index < flags.size(); ++index) {
    if (flags[index]) all[index] = chosen[next++];
  }
  return all;
}

// Gradients of gradients need the history of the expanded ops. Each operand is a new view, so that
// none gets a share of another's gradient.
std::vector<Tensor> gradients_with_history(const AttentionGradient& op, const Backward& back) {
  std::vector<Tensor> inputs;
  inputs.reserve(back.inputs.size());
  for (const Tensor& input : back.inputs) {
    inputs.push_back(broadcast_to(input, input.shape(), back.where));
  }
  const Tensor result = attend(Call("again", inputs, back.where), op.forward, inputs).result;
  return spread(pull_back(result, back.output_gradients[0], marked(inputs, op.wanted),
                          {.keep_history = true}, back.where),
                op.wanted, inputs.size());
}

GradientRule rule_of(const Attention& forward) {
  return differentiable([forward](const Backward& back) {
    AttentionGradient op{.forward = forward};
    std::copy_n(back.wanted.begin(), forward.has_mask ? 4 : 3, op.wanted.begin());
    if (runtime::any_tracked(back.inputs)) return gradients_with_history(op, back);
    std::vector inputs(back.inputs.begin(), back.inputs.end());
    inputs.push_back(back.output_gradients[0]);
    return issue_attention_gradient(Call("gradient", inputs, back.where), op, inputs);
  });
}

}  // namespace

std::vector<Tensor> Attention::expand(const Call& call, std::span<const Tensor> inputs,
                                      std::span<const Layout> /*outputs*/) const {
  return {ExpandedAttention(call, *this, inputs).result()};
}

std::string Attention::detail() const {
  std::string text = fmt::format("scale {:.4}", scale);
  if (causal) text += ", causal";
  if (window > 0) text += fmt::format(", window {}", window);
  if (dropout > 0) text += fmt::format(", dropout {}", dropout);
  return text;
}

bool Attention::takes(const Device& device, const Signature& signature) {
  const auto has_rows = [](const Layout& layout) {
    return layout.strides[3] == 1 && has_distinct_elements(layout);
  };
  return !device.impl().deterministic() &&
         std::ranges::all_of(std::span(signature.inputs).first(3), has_rows);
}

std::vector<Tensor> AttentionGradient::expand(const Call& call, std::span<const Tensor> inputs,
                                              std::span<const Layout> /*outputs*/) const {
  return ExpandedAttention(Call("again", inputs, call.label().where), forward,
                           inputs.first(forward.input_count()))
      .gradients(inputs.back(), wanted, call.label().where);
}

Tensor issue_attention(const Call& call, Attention op, std::span<const Tensor> inputs) {
  if (!runtime::is_recording()) return attend(call, op, inputs).result;
  for (std::size_t index = 0; index < (op.has_mask ? 4U : 3U); ++index) {
    op.tracked[index] = op.tracked[index] || runtime::any_tracked(inputs.subspan(index, 1));
  }
  Shape shape = inputs[0].shape();
  shape[3] = inputs[2].shape()[3];
  return call.apply(make_op(op), inputs, heads_within_positions(call, shape, inputs[0].dtype()),
                    rule_of(op));
}

std::vector<Tensor> issue_attention_gradient(const Call& call, const AttentionGradient& op,
                                             std::span<const Tensor> inputs) {
  std::vector<Layout> layouts;
  for (std::size_t index = 0; index < op.wanted.size(); ++index) {
    if (!op.wanted[index]) continue;
    const Tensor& x = inputs[index];
    layouts.push_back(index == Attention::kMask
                          ? dense_layout(call, x.shape(), x.dtype())
                          : heads_within_positions(call, x.shape(), x.dtype()));
  }
  return spread(call.apply(make_op(op), inputs, layouts), op.wanted, op.forward.input_count());
}

ExpandedAttention::ExpandedAttention(const Call& call, const Attention& op,
                                     std::span<const Tensor> inputs)
    : inputs_(inputs.begin(), inputs.end()) {
  for (std::size_t index = 0; index < op.tracked.size(); ++index) {
    if (op.tracked[index]) inputs_[index] = track_gradient(inputs_[index], call.label().where);
  }
  auto [result, is_fused] = attend(call, op, inputs_);
  result_ = std::move(result);
  is_fused_ = is_fused;
}

std::vector<Tensor> ExpandedAttention::gradients(const Tensor& result_gradient,
                                                 const AttentionFlags& wanted,
                                                 SourceLine where) const {
  return pull_back(result_, result_gradient, marked(inputs_, wanted), {}, where);
}

}  // namespace ops

Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options, SourceLine where) {
  const ops::Call call("attention",
                       {query, key, value, options.mask.defined() ? options.mask : query}, where);
  const ops::AttentionOperands operands{.query = ops::narrowed(query, where),
                                        .key = ops::narrowed(key, where),
                                        .value = ops::narrowed(value, where)};
  ops::check_operands(call, operands);
  ops::check_options(call, options, operands.scores_shape());
  const auto width = static_cast<double>(std::max<std::int64_t>(query.shape()[3], 1));
  ops::Attention op{.causal = options.causal,
                    .has_mask = options.mask.defined(),
                    .scale = options.scale.value_or(1 / std::sqrt(width)),
                    .dropout = options.dropout};
  std::vector inputs{operands.query, operands.key, operands.value};
  if (op.has_mask) inputs.push_back(options.mask);
  if (op.dropout > 0) {
    const random::Draw draw = random::next_draw(call.device(), where);
    op.draw = draw.offset;
    inputs.push_back(draw.key);
  }
  return ops::issue_attention(call, op, inputs);
}

}  // namespace reprise
