#include "models/workloads.h"

#include "models/gpt.h"
#include "models/llama.h"
#include "models/lstm.h"
#include "models/mlp.h"
#include "models/resnet.h"
#include "models/unet.h"

namespace models {
namespace {

using reprise::DType;
using reprise::Module;
using reprise::Tensor;

reprise::Optimizer sgd(const Module& module) {
  return reprise::Sgd(module.parameters(), {.rate = 0.01, .momentum = 0.9});
}

reprise::Optimizer adamw(const Module& module) {
  return reprise::AdamW(module.parameters(), {.rate = 3e-4});
}

Workload mlp(const Module& module) {
  return {.model = Mlp(module, 784, 10),
          .optimizer = sgd(module),
          .input_shape = {128, 784},
          .classes = 10};
}

Workload lstm(const Module& module) {
  return {.model = Lstm(module, {.vocabulary = 256, .width = 512, .depth = 2}),
          .optimizer = adamw(module),
          .input_shape = {32, 32},
          .classes = 256,
          .is_text = true};
}

Workload resnet(const Module& module, const ResNetSizes& sizes, std::int64_t side) {
  return {.model = [net = ResNet(module, sizes)](
                       const Tensor& images) { return net(images, reprise::Mode::training); },
          .optimizer = sgd(module),
          .input_shape = {128, sizes.channels, side, side},
          .classes = sizes.classes,
          .precision = DType::bfloat16};
}

Workload gpt(const Module& module, const GptSizes& sizes) {
  return {.model = Gpt(module, sizes),
          .optimizer = adamw(module),
          .input_shape = {16, sizes.length},
          .classes = sizes.vocabulary,
          .is_text = true,
          .precision = DType::bfloat16};
}

Workload llama(const Module& module) {
  constexpr LlamaSizes kSizes{.vocabulary = 32000,
                              .width = 1024,
                              .inner_width = 2816,
                              .heads = 16,
                              .key_heads = 4,
                              .depth = 8};
  return {.model = Llama(module, kSizes),
          .optimizer = adamw(module),
          .input_shape = {4, 2048},
          .classes = kSizes.vocabulary,
          .is_text = true,
          .precision = DType::bfloat16};
}

Workload unet(const Module& module) {
  return {.model = UNet(module, {128, 256, 256}),
          .optimizer = adamw(module),
          .input_shape = {32, 3, 64, 64},
          .precision = DType::bfloat16};
}

constexpr GptSizes kGptSmall{
    .vocabulary = 256, .length = 256, .width = 384, .heads = 6, .depth = 6};
constexpr GptSizes kGpt2{
    .vocabulary = 50304, .length = 1024, .width = 768, .heads = 12, .depth = 12};

}  // namespace

const std::map<std::string, Workload (*)(const Module&)>& workloads() {
  static const std::map<std::string, Workload (*)(const Module&)> all{
      {"mlp", mlp},
      {"lstm", lstm},
      {"resnet18", [](const Module& module) { return resnet(module, resnet18(10), 32); }},
      {"resnet50", [](const Module& module) { return resnet(module, resnet50(1000), 224); }},
      {"gpt-small", [](const Module& module) { return gpt(module, kGptSmall); }},
      {"gpt2", [](const Module& module) { return gpt(module, kGpt2); }},
      {"plain-llama", llama},
      {"plain-unet", unet},
  };
  return all;
}

}  // namespace models
