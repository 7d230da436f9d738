#include "tests/ops/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reprise/ops/attention.h"
#include "reprise/ops/views.h"

namespace reprise::test {
namespace {

struct Problem {
  std::int64_t batch = 2;
  std::int64_t heads = 2;
  std::int64_t key_heads = heads;
  std::int64_t queries = 5;
  std::int64_t keys = queries;
  std::int64_t width = 3;
  std::int64_t value_width = width;
  bool causal = false;
  std::optional<double> scale;
  std::optional<Input> mask;
};

// Of one query over all keys. `at` is its batch, head and position.
std::vector<double> weights_of(const Problem& p, Ref x, const Position& at) {
  const double scale = p.scale.value_or(1 / std::sqrt(static_cast<double>(p.width)));
  const double* const query = &x[0].values[x[0].index_of({at[0], at[2], at[1], 0})];
  std::vector<double> weights(p.keys);
  for (std::int64_t j = 0; j < p.keys && (!p.causal || j <= at[2]); ++j) {
    const double* const key =
        &x[1].values[x[1].index_of({at[0], j, at[1] / (p.heads / p.key_heads), 0})];
    weights[j] = std::exp(scale * std::inner_product(query, query + p.width, key, 0.0));
    if (!p.mask) continue;
    const double mask = x[3][{at[0], at[1], at[2], j}];
    weights[j] *= p.mask->dtype == DType::boolean ? mask : std::exp(mask);
  }
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight = total == 0 ? 0 : weight / total;
  return weights;
}

// The operands are [batch, positions, heads, width].
Array attended(const Problem& p, Ref x) {
  std::vector<double> weights;
  return tabulate({p.batch, p.heads, p.queries, p.value_width}, [&](At at) {
    if (at[3] == 0) weights = weights_of(p, x, at);
    const std::int64_t head = at[1] / (p.heads / p.key_heads);
    double total = 0;
    for (std::int64_t j = 0; j < p.keys; ++j) {
      const std::int64_t row = (at[0] * p.keys + j) * p.key_heads + head;
      total += weights[j] * x[2].values[row * p.value_width + at[3]];
    }
    return total;
  });
}

OpCase attention_of(std::string name, const Problem& p) {
  std::vector<Input> inputs{{{p.batch, p.queries, p.heads, p.width}, -1, 1},
                            {{p.batch, p.keys, p.key_heads, p.width}},
                            {{p.batch, p.keys, p.key_heads, p.value_width}}};
  if (p.mask) inputs.push_back(*p.mask);
  const auto run = [p](In x) {
    return attention(transpose(x[0], 1, 2), transpose(x[1], 1, 2), transpose(x[2], 1, 2),
                     {.causal = p.causal, .mask = p.mask ? x[3] : Tensor(), .scale = p.scale});
  };
  // The fused kernels round the weights, and the bias, to 16 bits.
  return {.name = std::move(name),
          .inputs = inputs,
          .run = run,
          .reference = [p](Ref x) { return attended(p, x); },
          .roundings = 4};
}

// Query, key and value are thirds of the last axis of one [batch, positions, 3 × heads × width].
OpCase packed_attention(std::string name, const Problem& p) {
  const std::int64_t third = p.heads * p.width;
  const Shape shape{p.batch, p.queries, p.heads, p.width};
  const OpCase apart = attention_of("", p);
  const auto run = [=](In x) {
    std::vector<Tensor> parts;
    for (const std::int64_t i : {0, 1, 2}) {
      parts.push_back(reshape(slice(x[0], 2, i * third, (i + 1) * third), shape));
    }
    return apart.run(parts);
  };
  const auto reference = [=](Ref x) {
    std::vector<Array> parts;
    for (const std::int64_t i : {0, 1, 2}) {
      parts.push_back(tabulate(shape, [&](At at) {
        return x[0].values[((at[0] * p.queries + at[1]) * 3 + i) * third + at[2] * p.width + at[3]];
      }));
    }
    return attended(p, parts);
  };
  return {.name = std::move(name),
          .inputs = {{{p.batch, p.queries, 3 * third}, -1, 1}},
          .run = run,
          .reference = reference,
          .roundings = apart.roundings};
}

Input booleans(const Shape& shape) {
  return {.shape = shape, .low = 0, .high = 2, .dtype = DType::boolean};
}

// A GPU pads widths, and the keys under a mask, to multiples of 8. The CPU fuses from 8 queries on,
// by blocks of 64.
std::vector<OpCase> cases() {
  return {
      packed_attention("causal attention within one tensor",
                       {.queries = 72, .width = 64, .causal = true}),
      attention_of(
          "wide grouped heads",
          {.heads = 4, .key_heads = 2, .queries = 9, .keys = 21, .width = 32, .scale = 0.2}),
      attention_of("wide causal heads with a boolean mask",
                   {.queries = 16, .width = 32, .causal = true, .mask = booleans({2, 1, 1, 16})}),
      attention_of("one wide head with a constant bias",
                   {.batch = 1,
                    .heads = 1,
                    .queries = 12,
                    .keys = 24,
                    .width = 32,
                    .mask = Input{.shape = {12, 24}, .dtype = DType::bfloat16}}),
      attention_of("one query and one key past a block",
                   {.batch = 1, .heads = 1, .queries = 65, .width = 5, .value_width = 17}),
      attention_of("causal blocks with more queries",
                   {.batch = 1, .key_heads = 1, .queries = 130, .keys = 67, .causal = true}),
      attention_of("causal blocks with more keys",
                   {.batch = 1, .queries = 64, .keys = 129, .causal = true, .scale = -0.5}),
      attention_of("blocks with a boolean mask",
                   {.batch = 1, .queries = 70, .keys = 75, .mask = booleans({2, 70, 75})}),
      attention_of("blocks with a mask that hides whole rows",
                   {.queries = 11, .keys = 66, .width = 5, .mask = booleans({2, 1, 11, 1})}),
      attention_of("narrow heads", {.keys = 7, .value_width = 4}),
      attention_of("causal attention with more queries", {.keys = 3, .causal = true}),
      attention_of("causal grouped heads with more keys",
                   {.heads = 4, .key_heads = 2, .keys = 7, .causal = true, .scale = -0.5}),
      attention_of(
          "one causal query with grouped heads",
          {.heads = 4, .key_heads = 2, .queries = 1, .keys = 16, .width = 64, .causal = true}),
      attention_of("a mask that hides whole rows", {.mask = booleans({2, 2, 5, 1})}),
      attention_of("a learned bias", {.width = 8, .causal = true, .mask = Input{{2, 5, 5}}}),
      attention_of("no keys", {.keys = 0, .width = 8, .mask = booleans({5, 0})}),
      attention_of("no queries", {.queries = 0, .keys = 4, .width = 8}),
  };
}

REPRISE_OP_CASES(Attention, cases);

}  // namespace
}  // namespace reprise::test
