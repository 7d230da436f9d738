#include "reprise/ops/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/slow_path.h"
#include "ops/attention/fused.h"
#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "ops/formula/copy.h"
#include "reprise/autocast.h"
#include "reprise/gradients.h"
#include "reprise/ops/matmul.h"
#include "reprise/ops/reductions.h"
#include "reprise/ops/views.h"
#include "reprise/scope.h"

namespace reprise {
namespace ops {
namespace {

constexpr double kNowhere = -std::numeric_limits<double>::infinity();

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
};

Masking masking_of(const AttentionOptions& options, const Shape& scores, SourceLine line) {
  const Tensor& mask = options.mask;
  Shape shape{1, 1, 1, 1};
  for (int axis = -mask.shape().rank(); axis < 0; ++axis) shape[axis] = mask.shape()[axis];
  Tensor bias = reshape(mask, shape, line);
  bias =
      mask.dtype() == DType::boolean
          ? where(bias, {full(mask.device(), {}, 0, DType::float32, line), line}, {kNowhere, line})
          : as_float32(bias, line);
  if (options.causal) bias = without_future(bias, scores, line);
  // Softmax ignores a shift of a row, so no gradient needs to pass through this one.
  const Tensor largest = max(stop_gradient(bias), {.axes = {3}, .keep_axes = true}, line);
  const Tensor looks = reprise::not_equal({largest, line}, {kNowhere, line});
  // Selecting after the subtraction would make a NaN on the way, and fail `Checks::finite`.
  const auto if_looking = [&](const Tensor& x) {
    return Term(where(looks, {x, line}, {0, line}), line);
  };
  const Term kept = if_looking(bias);
  return {.bias = kept - if_looking(largest), .looks = looks};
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
  return grouped_product(weights, as_float32(in.value, line));
}

Tensor attend(const Call& call, AttentionOperands in, const AttentionOptions& options) {
  const SourceLine line = call.label().where;
  const Shape scores = in.scores_shape();
  const auto width = static_cast<double>(std::max<std::int64_t>(in.query.shape()[3], 1));
  in.causal = options.causal;
  in.scale = options.scale.value_or(1 / std::sqrt(width));
  in.dropout = options.dropout;

  const Scope scope("attention");
  const Autocast no_policy(DType::float32);
  const Masking masking =
      options.mask.defined() && scores[3] > 0 ? masking_of(options, scores, line) : Masking{};
  in.bias = masking.bias;
  const std::variant<Tensor, std::string> fused = fused_attention(call, in);
  const auto* const refusal = std::get_if<std::string>(&fused);
  Tensor result =
      refusal == nullptr ? std::get<Tensor>(fused) : decomposed_attention(in, *refusal, line);
  if (masking.looks.defined()) result = where(masking.looks, {result, line}, {0, line});
  return arranged(result, heads_within_positions(call, result.shape(), in.query.dtype()), line);
}

}  // namespace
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
  return ops::attend(call, operands, options);
}

}  // namespace reprise
