#include "ops/attention/expansion.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "base/slow_path.h"
#include "ops/attention/fused.h"
#include "ops/formula/copy.h"
#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "reprise/random.h"
#include "reprise/scope.h"

namespace reprise::ops {
namespace {

constexpr double kNowhere = -std::numeric_limits<double>::infinity();

Tensor as_float32(const Tensor& x, SourceLine line) {
  return x.dtype() == DType::float32 ? x : cast(x, DType::float32, line);
}

Tensor without_future(const Tensor& scores, const Shape& shape, SourceLine line) {
  const Tensor all = full(scores.device(), {shape[2], shape[3]}, 1, DType::boolean, line);
  return where(tril(all, 0, line), {scores, line}, {kNowhere, line});
}

struct Masking {
  Tensor bias;   ///< As in `AttentionOperands`. All zeros for a query that may look nowhere.
  Tensor looks;  ///< Whether each query may look somewhere.
  Tensor largest;
};

Masking masking_of(const Tensor& mask, bool causal, const Shape& scores, SourceLine line) {
  Shape shape{1, 1, 1, 1};
  for (int axis = -mask.shape().rank(); axis < 0; ++axis) shape[axis] = mask.shape()[axis];
  Tensor bias = reshape(mask, shape, line);
  bias =
      mask.dtype() == DType::boolean
          ? where(bias, {full(mask.device(), {}, 0, DType::float32, line), line}, {kNowhere, line})
          : as_float32(bias, line);
  if (causal) bias = without_future(bias, scores, line);
  // Softmax ignores a shift of a row, so no gradient needs to pass through this one.
  const Tensor largest = max(stop_gradient(bias), {.axes = {3}, .keep_axes = true}, line);
  const Tensor looks = reprise::not_equal({largest, line}, {kNowhere, line});
  // Selecting after the subtraction would make a NaN on the way, and fail `Checks::finite`.
  const auto if_looking = [&](const Tensor& x) {
    return Term(where(looks, {x, line}, {0, line}), line);
  };
  const Term kept = if_looking(bias);
  return {.bias = kept - if_looking(largest), .looks = looks, .largest = largest};
}

// In float32. The heads that share a key head count as further queries, so no key is repeated.
Tensor decomposed_attention(const AttentionOperands& in, const std::string& refusal,
                            SourceLine line) {
  const Shape shape = in.scores_shape();
  // Scores that are no larger than the operands cost little.
  const bool is_slow = std::min(shape[2], shape[3]) > in.query.shape()[3];
  const SlowPath slow(is_slow ? "attention keeps float32 scores in memory, since " + refusal : "");
  const std::int64_t key_heads = in.key.shape()[1];
  const std::int64_t rows = shape[1] / std::max<std::int64_t>(key_heads, 1) * shape[2];
  const auto grouped_product = [&](const Tensor& left, const Tensor& right) {
    const Tensor grouped = reshape(left, {shape[0], key_heads, rows, left.shape()[3]}, line);
    return reshape(matmul(grouped, right, line), {shape[0], shape[1], shape[2], right.shape()[3]},
                   line);
  };
  const Tensor query = Term(as_float32(in.query, line), line) * Term(in.scale, line);
  Tensor scores = grouped_product(query, transpose(as_float32(in.key, line), 2, 3, line));
  if (in.bias.defined()) {
    scores = Term(scores, line) + Term(in.bias, line);
  } else if (in.causal) {
    scores = without_future(scores, shape, line);
  }
  Tensor weights = softmax(scores, 3, line);
  if (in.dropout > 0) weights = dropout(weights, in.dropout, line);
  return in.where_looking(grouped_product(weights, as_float32(in.value, line)), line);
}

// Zeros take the place of the keys that `mask`, which is float32 and has four axes, shows nobody.
Tensor without_unseen(const Tensor& key, const Tensor& mask, SourceLine line) {
  const Tensor largest = max(stop_gradient(mask), {.axes = {1, 2}, .keep_axes = true}, line);
  return where(less({transpose(largest, 2, 3, line), line}, {kSwampingMask, line}), {0, line},
               {key, line});
}

Tensor within_window(const Device& device, const Shape& scores, std::int64_t window,
                     SourceLine line) {
  return triu(full(device, {scores[2], scores[3]}, 1, DType::boolean, line), 1 - window, line);
}

}  // namespace

Attended attend(const Call& call, const Attention& op, std::span<const Tensor> inputs) {
  const SourceLine line = call.label().where;
  AttentionOperands in{.query = inputs[0],
                       .key = inputs[1],
                       .value = inputs[2],
                       .causal = op.causal,
                       .window = op.window,
                       .scale = op.scale,
                       .dropout = op.dropout};
  const Shape scores = in.scores_shape();
  const Scope scope("attention");
  const Autocast no_policy(DType::float32);
  std::optional<KeyedDraws> draws;
  if (op.dropout > 0) draws.emplace(inputs[op.input_count() - 1], op.draw);
  const auto finished = [&](const Tensor& result, bool is_fused) {
    return Attended{
        arranged(result, heads_within_positions(call, result.shape(), in.query.dtype()), line),
        is_fused};
  };

  Tensor mask = op.has_mask ? inputs[Attention::kMask] : Tensor();
  if (in.window > 0) {
    const std::variant<Tensor, std::string> fused = fused_attention(call, in);
    if (const auto* const result = std::get_if<Tensor>(&fused)) return finished(*result, true);
    mask = within_window(call.device(), scores, std::exchange(in.window, 0), line);
  }
  const Masking masking =
      mask.defined() && scores[3] > 0 ? masking_of(mask, op.causal, scores, line) : Masking{};
  in.bias = masking.bias;
  in.looks = masking.looks;
  if (op.mask_swamps && in.bias.defined()) {
    in.query =
        where(less({masking.largest, line}, {kSwampingMask, line}), {0, line}, {in.query, line});
  }
  if (op.mask_selects && in.bias.defined()) in.key = without_unseen(in.key, mask, line);
  const std::variant<Tensor, std::string> fused = fused_attention(call, in);
  const auto* const refusal = std::get_if<std::string>(&fused);
  if (refusal == nullptr) return finished(std::get<Tensor>(fused), true);
  return finished(decomposed_attention(in, *refusal, line), false);
}

}  // namespace reprise::ops
