#include <cudnn.h>
#include <fmt/format.h>

#include <optional>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "ops/attention/cuda_faults.h"
#include "ops/attention/fused.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cudnn.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr std::size_t kCachedPlans = 256;

enum class Pass : std::uint8_t { forward, backward };

/// A kernel, or else cuDNN's reason for having none.
struct Answer {
  std::optional<Kernel> kernel;
  std::string refusal;
};

Answer build(const Device& device, const cudnn::Attention& op, const Signature& signature) {
  const std::string_view fault = known_fault({.version = cudnnGetVersion(),
                                              .compute_major = device.properties().compute_major,
                                              .backward = op.is_gradient,
                                              .queries = signature.inputs[0].shape[2],
                                              .keys = signature.inputs[1].shape[2],
                                              .width = signature.inputs[0].shape[3],
                                              .value_width = signature.inputs[2].shape[3]});
  if (!fault.empty()) {
    VLOG(kLogAlgorithms) << "attention is not fused: " << fault;
    return {.refusal = std::string(fault)};
  }
  cudnn::Engines engines(device, op, signature);
  std::optional<Kernel> kernel = engines.build_first();
  VLOG(kLogAlgorithms) << fmt::format(
      "attention{} of {} over {}: {}", op.is_gradient ? "'s gradient" : "",
      to_string(signature.inputs[0]), to_string(signature.inputs[1]),
      kernel ? "fused by cuDNN" : "not fused: " + engines.refusal());
  if (!kernel) return {.refusal = "cuDNN has no plan for it: " + engines.refusal()};
  return {.kernel = std::move(kernel)};
}

std::shared_ptr<const Answer> ask(const Device& device, const FusedAttention& op, Pass pass,
                                  const Signature& signature) {
  const cudnn::Attention request{.is_gradient = pass == Pass::backward,
                                 .causal = op.causal,
                                 .window = op.window,
                                 .bias = op.bias,
                                 .scale = op.scale,
                                 .dropout = op.dropout};
  std::vector<std::int64_t> numbers;
  for (const auto* layouts : {&signature.inputs, &signature.outputs}) {
    for (const Layout& layout : *layouts) {
      numbers.insert(numbers.end(), layout.shape.begin(), layout.shape.end());
      numbers.insert(numbers.end(), layout.strides.begin(), layout.strides.end());
    }
  }
  using Key = std::tuple<cudnn::Attention, DType, std::vector<std::int64_t>>;
  return Cache<Key, Answer>::of(device).get(
      {request, signature.inputs[0].dtype, std::move(numbers)}, kCachedPlans,
      [&] { return build(device, request, signature); });
}

Kernel kernel_of(const Answer& answer) {
  if (!answer.kernel) throw BackendError("attention cannot be fused: " + answer.refusal);
  return *answer.kernel;
}

}  // namespace

Kernel FusedAttention::cuda(const Device& device, const Signature& signature) const {
  return kernel_of(*ask(device, *this, Pass::forward, signature));
}

std::string FusedAttention::refusal_on_cuda(const Device& device,
                                            const Signature& signature) const {
  return ask(device, *this, Pass::forward, signature)->refusal;
}

Kernel FusedAttentionGradient::cuda(const Device& device, const Signature& signature) const {
  return kernel_of(*ask(device, forward, Pass::backward, signature));
}

std::string FusedAttentionGradient::refusal_on_cuda(const Device& device,
                                                    const Signature& signature) const {
  return ask(device, forward, Pass::backward, signature)->refusal;
}

}  // namespace reprise::ops
