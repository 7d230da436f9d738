#pragma once

#include <cstdint>
#include <vector>

#include "reprise/layers.h"

namespace models {

struct GptSizes {
  std::int64_t vocabulary = 0;
  std::int64_t length = 0;  ///< The most tokens that it can see.
  std::int64_t width = 0;
  std::int64_t heads = 0;
  int depth = 0;
};

/// GPT-2's architecture, without dropout. The output layer is tied to the table of tokens.
class Gpt {
 public:
  Gpt(const reprise::Module& module, const GptSizes& sizes);

  /// From ids [batch, length] to logits [batch * length, vocabulary].
  [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& ids) const;

 private:
  struct Block {
    Block(const reprise::Module& module, std::int64_t width);

    [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x, std::int64_t heads) const;

    reprise::LayerNorm norm1;
    reprise::Linear qkv;
    reprise::Linear out;
    reprise::LayerNorm norm2;
    reprise::Linear up;
    reprise::Linear down;
  };

  GptSizes sizes_;
  reprise::Embedding tokens_;
  reprise::Embedding places_;
  std::vector<Block> blocks_;
  reprise::LayerNorm norm_;
};

}  // namespace models
