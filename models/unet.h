#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/layers.h"

namespace models {

/// A denoiser of colour images, without attention. Each width after the first halves the side.
class UNet {
 public:
  UNet(const reprise::Module& module, const std::vector<std::int64_t>& widths);

  /// The result has the shape of `images`.
  [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& images) const;

 private:
  /// A group norm, SiLU and a convolution.
  struct Layer {
    Layer(const reprise::Module& module, std::int64_t inputs, std::int64_t outputs);

    [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x) const;

    reprise::GroupNorm norm;
    reprise::Conv2d convolution;
  };

  struct Block {
    Block(const reprise::Module& module, std::string own_name, std::int64_t inputs,
          std::int64_t outputs);

    [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x) const;

    std::string name;
    Layer first;
    Layer second;
    std::optional<reprise::Conv2d> shortcut;
  };

  reprise::Conv2d stem_;
  std::vector<Block> encoder_;  // Two for each width.
  std::vector<reprise::Conv2d> shrinks_;
  std::vector<Block> decoder_;  // Two for each width but the last, from the inside out.
  Layer head_;
};

}  // namespace models
