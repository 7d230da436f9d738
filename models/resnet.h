#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reprise/layers.h"

namespace models {

struct ResNetSizes {
  std::array<int, 4> blocks{};  ///< In each stage.
  bool bottleneck = false;
  std::int64_t channels = 3;
  std::int64_t classes = 0;
};

[[nodiscard]] ResNetSizes resnet18(std::int64_t classes, std::int64_t channels = 3);
[[nodiscard]] ResNetSizes resnet50(std::int64_t classes);

/// A residual network with the layout and tensor names of torchvision's and timm's, so that their
/// checkpoints load.
class ResNet {
 public:
  ResNet(const reprise::Module& module, const ResNetSizes& sizes);

  /// From images [batch, channels, height, width] to logits [batch, classes].
  [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& images, reprise::Mode mode) const;

 private:
  struct Filter {
    std::int64_t inputs = 0;
    std::int64_t outputs = 0;
    std::int64_t kernel = 1;
    std::int64_t stride = 1;
  };

  // A convolution and its batch norm.
  struct Unit {
    Unit(const reprise::Module& module, const std::string& conv_name, const std::string& norm_name,
         const Filter& filter);

    [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x, reprise::Mode mode) const;

    reprise::Conv2d conv;
    reprise::BatchNorm norm;
  };

  struct Block {
    std::string scope;
    std::vector<Unit> units;
    std::optional<Unit> shortcut;
  };

  [[nodiscard]] static std::vector<Block> make_blocks(const reprise::Module& module,
                                                      const ResNetSizes& sizes);

  Unit stem_;
  std::vector<Block> blocks_;
  reprise::Linear head_;
};

}  // namespace models
