#include "models/unet.h"

#include <utility>

#include "reprise/ops.h"

namespace models {
namespace {

using reprise::Tensor;

constexpr std::int64_t kColours = 3;
constexpr std::int64_t kGroups = 32;

}  // namespace

UNet::Layer::Layer(const reprise::Module& module, std::int64_t inputs, std::int64_t outputs)
    : norm(module, "norm", {.groups = kGroups, .channels = inputs}),
      convolution(module, "convolution",
                  {.inputs = inputs, .outputs = outputs, .kernel = 3, .padding = 1}) {}

Tensor UNet::Layer::operator()(const Tensor& x) const {
  return convolution(silu(norm(x)));
}

UNet::Block::Block(const reprise::Module& module, std::string own_name, std::int64_t inputs,
                   std::int64_t outputs)
    : name(std::move(own_name)),
      first(module.child(name + ".first"), inputs, outputs),
      second(module.child(name + ".second"), outputs, outputs) {
  if (inputs == outputs) return;
  shortcut.emplace(module.child(name), "shortcut",
                   reprise::Conv2d::Options{.inputs = inputs, .outputs = outputs, .kernel = 1});
}

Tensor UNet::Block::operator()(const Tensor& x) const {
  const reprise::Scope scope(name);
  const Tensor branch = second(first(x));
  return (shortcut ? (*shortcut)(x) : x) + branch;
}

UNet::UNet(const reprise::Module& module, const std::vector<std::int64_t>& widths)
    : stem_(module, "stem",
            {.inputs = kColours, .outputs = widths.at(0), .kernel = 3, .padding = 1}),
      head_(module.child("head"), widths[0], kColours) {
  const auto add_stage = [&](std::vector<Block>& blocks, const std::string& name,
                             std::int64_t inputs, std::int64_t outputs) {
    for (const std::int64_t own : {inputs, outputs}) {
      blocks.emplace_back(module, name + std::to_string(blocks.size()), own, outputs);
    }
  };
  std::int64_t width = widths[0];
  for (const std::int64_t next : widths) {
    if (!encoder_.empty()) {
      shrinks_.emplace_back(
          module, "shrinks." + std::to_string(shrinks_.size()),
          reprise::Conv2d::Options{
              .inputs = width, .outputs = width, .kernel = 3, .stride = 2, .padding = 1});
    }
    add_stage(encoder_, "encoder.", std::exchange(width, next), next);
  }
  for (std::size_t level = widths.size() - 1; level-- > 0;) {
    add_stage(decoder_, "decoder.", widths[level] + widths[level + 1], widths[level]);
  }
}

Tensor UNet::operator()(const Tensor& images) const {
  std::vector<Tensor> levels;
  Tensor x = stem_(images);
  for (std::size_t index = 0; index < encoder_.size(); index += 2) {
    if (index > 0) {
      levels.push_back(x);
      x = shrinks_[index / 2 - 1](x);
    }
    x = encoder_[index + 1](encoder_[index](x));
  }
  for (std::size_t index = 0; index < decoder_.size(); index += 2) {
    const Tensor skip = levels.back();
    levels.pop_back();
    x = reprise::concat({skip, resize(x, {skip.shape()[2], skip.shape()[3]})}, 1);
    x = decoder_[index + 1](decoder_[index](x));
  }
  return head_(x);
}

}  // namespace models
