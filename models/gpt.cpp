#include "models/gpt.h"

#include <string>

#include "reprise/ops.h"
#include "reprise/random.h"

namespace models {

using reprise::Tensor;

Gpt::Block::Block(const reprise::Module& module, std::int64_t width)
    : norm1(module, "norm1", {.channels = width}),
      qkv(module, "qkv", {.inputs = width, .outputs = 3 * width}),
      out(module, "out", {.inputs = width, .outputs = width}),
      norm2(module, "norm2", {.channels = width}),
      up(module, "up", {.inputs = width, .outputs = 4 * width}),
      down(module, "down", {.inputs = 4 * width, .outputs = width}) {}

Tensor Gpt::Block::operator()(const Tensor& x, std::int64_t heads) const {
  const reprise::Shape& shape = x.shape();
  std::vector<Tensor> parts = split(qkv(norm1(x)), shape[2], 2);
  for (Tensor& part : parts) part = transpose(reshape(part, {shape[0], shape[1], heads, -1}), 1, 2);
  const Tensor mixed = attention(parts[0], parts[1], parts[2], {.causal = true});
  const Tensor y = x + out(reshape(transpose(mixed, 1, 2), shape));
  return y + down(gelu_tanh(up(norm2(y))));
}

Gpt::Gpt(const reprise::Module& module, const GptSizes& sizes)
    : sizes_(sizes),
      tokens_(module, "tokens", {.count = sizes.vocabulary, .width = sizes.width}),
      places_(module, "places", {.count = sizes.length, .width = sizes.width}),
      norm_(module, "norm", {.channels = sizes.width}) {
  fill_normal(tokens_.weight(), 0, 0.02);
  fill_normal(places_.weight(), 0, 0.02);
  for (int index = 0; index < sizes.depth; ++index) {
    blocks_.emplace_back(module.child("blocks." + std::to_string(index)), sizes.width);
  }
  module.tie("head.weight", tokens_.weight());
}

Tensor Gpt::operator()(const Tensor& ids) const {
  Tensor x = tokens_(ids) + slice(places_.weight(), 0, 0, ids.shape()[1]);
  for (int index = 0; const Block& block : blocks_) {
    const reprise::Scope scope("blocks/" + std::to_string(index++));
    x = block(x, sizes_.heads);
  }
  x = norm_(x);
  const reprise::Scope scope("head");
  return reshape(linear(x, tokens_.weight()), {-1, sizes_.vocabulary});
}

}  // namespace models
