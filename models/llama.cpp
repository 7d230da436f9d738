#include "models/llama.h"

#include <cmath>
#include <string>

#include "reprise/ops.h"
#include "reprise/random.h"

namespace models {
namespace {

using reprise::Tensor;

constexpr double kEpsilon = 1e-6;
constexpr double kLongestWavelength = 10000;

reprise::Linear::Options unbiased(std::int64_t inputs, std::int64_t outputs) {
  return {.inputs = inputs, .outputs = outputs, .bias = false};
}

}  // namespace

Tensor Llama::Rotation::operator()(const Tensor& x) const {
  const std::int64_t width = x.shape()[3];
  const Tensor turned =
      reprise::concat({-slice(x, 3, width / 2, width), slice(x, 3, 0, width / 2)}, 3);
  return x * cosines + turned * sines;
}

Llama::Block::Block(const reprise::Module& module, const LlamaSizes& sizes)
    : norm1(module, "norm1", {.channels = sizes.width, .epsilon = kEpsilon}),
      query(module, "query", unbiased(sizes.width, sizes.width)),
      key(module, "key", unbiased(sizes.width, sizes.width / sizes.heads * sizes.key_heads)),
      value(module, "value", unbiased(sizes.width, sizes.width / sizes.heads * sizes.key_heads)),
      out(module, "out", unbiased(sizes.width, sizes.width)),
      norm2(module, "norm2", {.channels = sizes.width, .epsilon = kEpsilon}),
      gate(module, "gate", unbiased(sizes.width, sizes.inner_width)),
      up(module, "up", unbiased(sizes.width, sizes.inner_width)),
      down(module, "down", unbiased(sizes.inner_width, sizes.width)) {}

Tensor Llama::Block::operator()(const Tensor& x, const Rotation& rotate) const {
  const reprise::Shape& shape = x.shape();
  const auto by_heads = [&](const Tensor& all) {
    return transpose(reshape(all, {shape[0], shape[1], -1, rotate.sines.shape()[1]}), 1, 2);
  };
  const Tensor normal = norm1(x);
  const Tensor queries = rotate(by_heads(query(normal)));
  const Tensor keys = rotate(by_heads(key(normal)));
  const Tensor mixed = attention(queries, keys, by_heads(value(normal)), {.causal = true});
  const Tensor y = x + out(reshape(transpose(mixed, 1, 2), shape));
  const Tensor again = norm2(y);
  const Tensor gates = silu(gate(again));
  return y + down(gates * up(again));
}

Llama::Llama(const reprise::Module& module, const LlamaSizes& sizes)
    : sizes_(sizes),
      tokens_(module, "tokens", {.count = sizes.vocabulary, .width = sizes.width}),
      norm_(module, "norm", {.channels = sizes.width, .epsilon = kEpsilon}),
      head_(module, "head", unbiased(sizes.width, sizes.vocabulary)) {
  fill_normal(tokens_.weight(), 0, 0.02);
  for (int index = 0; index < sizes.depth; ++index) {
    blocks_.emplace_back(module.child("blocks." + std::to_string(index)), sizes);
  }
}

Tensor Llama::operator()(const Tensor& ids) const {
  const auto numbers = [&](std::int64_t count) {
    return cast(arange(ids.device(), static_cast<double>(count)), reprise::DType::float32);
  };
  const std::int64_t pairs = sizes_.width / sizes_.heads / 2;
  const Tensor frequencies =
      exp(numbers(pairs) * (-std::log(kLongestWavelength) / static_cast<double>(pairs)));
  const Tensor half = reshape(numbers(ids.shape()[1]), {-1, 1}) * frequencies;
  const Tensor angles = reprise::concat({half, half}, 1);
  const Rotation rotate{.cosines = cos(angles), .sines = sin(angles)};

  Tensor x = tokens_(ids);
  for (int index = 0; const Block& block : blocks_) {
    const reprise::Scope scope("blocks/" + std::to_string(index++));
    x = block(x, rotate);
  }
  return reshape(head_(norm_(x)), {-1, sizes_.vocabulary});
}

}  // namespace models
