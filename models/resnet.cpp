#include "models/resnet.h"

#include <cmath>

#include "reprise/ops.h"
#include "reprise/random.h"

namespace models {
namespace {

using reprise::Mode;
using reprise::Module;
using reprise::Tensor;

constexpr std::int64_t kStemWidth = 64;

std::int64_t stage_outputs(const ResNetSizes& sizes, std::size_t stage) {
  return (kStemWidth << stage) * (sizes.bottleneck ? 4 : 1);
}

}  // namespace

ResNetSizes resnet18(std::int64_t classes, std::int64_t channels) {
  return {.blocks = {2, 2, 2, 2}, .channels = channels, .classes = classes};
}

ResNetSizes resnet50(std::int64_t classes) {
  return {.blocks = {3, 4, 6, 3}, .bottleneck = true, .classes = classes};
}

ResNet::Unit::Unit(const Module& module, const std::string& conv_name, const std::string& norm_name,
                   const Filter& filter)
    : conv(module, conv_name,
           {.inputs = filter.inputs,
            .outputs = filter.outputs,
            .kernel = filter.kernel,
            .stride = filter.stride,
            .padding = filter.kernel / 2,
            .bias = false}),
      norm(module, norm_name, {.channels = filter.outputs}) {
  // He's initialization, by the outputs that one input reaches.
  const auto reach = static_cast<double>(filter.outputs * filter.kernel * filter.kernel);
  fill_normal(conv.weight(), 0, std::sqrt(2 / reach));
}

Tensor ResNet::Unit::operator()(const Tensor& x, Mode mode) const {
  return norm(conv(x), mode);
}

ResNet::ResNet(const Module& module, const ResNetSizes& sizes)
    : stem_(module, "conv1", "bn1", {sizes.channels, kStemWidth, 7, 2}),
      blocks_(make_blocks(module, sizes)),
      head_(module, "fc", {.inputs = stage_outputs(sizes, 3), .outputs = sizes.classes}) {}

std::vector<ResNet::Block> ResNet::make_blocks(const Module& module, const ResNetSizes& sizes) {
  std::vector<Block> blocks;
  std::int64_t inputs = kStemWidth;
  for (std::size_t stage = 0; stage < sizes.blocks.size(); ++stage) {
    const std::string layer = "layer" + std::to_string(stage + 1);
    const std::int64_t width = kStemWidth << stage;
    const std::int64_t outputs = stage_outputs(sizes, stage);
    for (int index = 0; index < sizes.blocks[stage]; ++index) {
      const Module own = module.child(layer).child(std::to_string(index));
      const std::int64_t stride = stage > 0 && index == 0 ? 2 : 1;
      const std::vector<Filter> filters =
          sizes.bottleneck
              ? std::vector<Filter>{{inputs, width}, {width, width, 3, stride}, {width, outputs}}
              : std::vector<Filter>{{inputs, width, 3, stride}, {width, outputs, 3}};
      Block& block = blocks.emplace_back(Block{.scope = layer + "/" + std::to_string(index)});
      for (const Filter& filter : filters) {
        const std::string number = std::to_string(block.units.size() + 1);
        block.units.emplace_back(own, "conv" + number, "bn" + number, filter);
      }
      if (stride != 1 || inputs != outputs) {
        block.shortcut.emplace(own, "downsample.0", "downsample.1",
                               Filter{inputs, outputs, 1, stride});
      }
      inputs = outputs;
    }
  }
  return blocks;
}

Tensor ResNet::operator()(const Tensor& images, Mode mode) const {
  Tensor x = max_pool2d(relu(stem_(images, mode)), {.kernel = 3, .stride = 2, .padding = 1});
  for (const Block& block : blocks_) {
    const reprise::Scope scope(block.scope);
    Tensor y = block.units.front()(x, mode);
    for (const Unit& unit : std::span(block.units).subspan(1)) y = unit(relu(y), mode);
    x = relu(y + (block.shortcut ? (*block.shortcut)(x, mode) : x));
  }
  return head_(reshape(adaptive_avg_pool2d(x, 1), {x.shape()[0], x.shape()[1]}));
}

}  // namespace models
