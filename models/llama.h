#pragma once

#include <cstdint>
#include <vector>

#include "reprise/layers.h"

namespace models {

struct LlamaSizes {
  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  int depth = 0;
};

/// Llama's architecture: RMS norms, rotary positions, shared key heads and a gated perceptron.
class Llama {
 public:
  Llama(const reprise::Module& module, const LlamaSizes& sizes);

  /// From ids [batch, length] to logits [batch * length, vocabulary].
  [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& ids) const;

 private:
  /// Each is [length, width of a head].
  struct Rotation {
    reprise::Tensor cosines;
    reprise::Tensor sines;

    [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x) const;
  };

  struct Block {
    Block(const reprise::Module& module, const LlamaSizes& sizes);

    [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x,
                                             const Rotation& rotate) const;

    reprise::RmsNorm norm1;
    reprise::Linear query;
    reprise::Linear key;
    reprise::Linear value;
    reprise::Linear out;
    reprise::RmsNorm norm2;
    reprise::Linear gate;
    reprise::Linear up;
    reprise::Linear down;
  };

  LlamaSizes sizes_;
  reprise::Embedding tokens_;
  std::vector<Block> blocks_;
  reprise::RmsNorm norm_;
  reprise::Linear head_;
};

}  // namespace models
