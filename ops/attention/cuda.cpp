#include <cudnn.h>
#include <fmt/format.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "ops/attention/blind_queries.h"
#include "ops/attention/cuda_faults.h"
#include "ops/attention/fused.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cudnn.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr std::size_t kCachedPlans = 256;

enum class Pass : std::uint8_t { forward, backward };

using Key = std::tuple<cudnn::Attention, DType, std::vector<std::int64_t>>;

template <class Describe>
Key key_of(const cudnn::Attention& op, const Signature& signature, const Describe& describe) {
  std::vector<std::int64_t> numbers;
  for (const auto* layouts : {&signature.inputs, &signature.outputs}) {
    for (const Layout& layout : *layouts) describe(layout, numbers);
  }
  return {op, signature.inputs[0].dtype, std::move(numbers)};
}

Key key_of(const cudnn::Attention& op, const Signature& signature) {
  return key_of(op, signature, [](const Layout& layout, std::vector<std::int64_t>& numbers) {
    numbers.insert(numbers.end(), layout.shape.begin(), layout.shape.end());
    numbers.insert(numbers.end(), layout.strides.begin(), layout.strides.end());
  });
}

/// What a device has met of the attentions that differ only in batch, lengths and strides.
struct Family {
  // A size of 1 is an axis that cuDNN broadcasts, or has another kernel for.
  [[nodiscard]] static std::shared_ptr<Family> of(const Device& device, const cudnn::Attention& op,
                                                  const Signature& signature) {
    Key key = key_of(op, signature, [](const Layout& layout, std::vector<std::int64_t>& numbers) {
      for (const std::int64_t size : layout.shape) numbers.push_back(size == 1 ? 1 : 0);
    });
    for (const Layout& input : std::span(signature.inputs).first(3)) {
      std::get<2>(key).insert(std::get<2>(key).end(), {input.shape[1], input.shape[3]});
    }
    return *Cache<Key, std::shared_ptr<Family>>::of(device).get(
        key, kCachedPlans, [] { return std::make_shared<Family>(); });
  }

  std::atomic<bool> has_compiled = false;
};

/// cuDNN's plan for one signature. Passes ask about several and use one, so once its family is
/// known to compile, it waits with that until its kernel is wanted.
class ExactPlan {
 public:
  [[nodiscard]] static std::shared_ptr<ExactPlan> of(const Device& device,
                                                     const cudnn::Attention& op,
                                                     const Signature& signature) {
    return *Cache<Key, std::shared_ptr<ExactPlan>>::of(device).get(
        key_of(op, signature), kCachedPlans,
        [&] { return std::make_shared<ExactPlan>(device, op, signature); });
  }

  ExactPlan(const Device& device, const cudnn::Attention& op, const Signature& signature)
      : engines_(device, op, signature) {
    const std::shared_ptr<Family> family = Family::of(device, op, signature);
    if (!family->has_compiled) kernel_ = engines_.build_first();
    if (kernel_) {
      family->has_compiled = true;
    } else if (!family->has_compiled || engines_.empty()) {
      refusal_ = "cuDNN has no plan for it: " + engines_.refusal();
    }
    VLOG(kLogAlgorithms) << fmt::format(
        "attention{} of {} over {}: {}", op.is_gradient ? "'s gradient" : "",
        to_string(signature.inputs[0]), to_string(signature.inputs[1]),
        refusal_.empty() ? "fused by cuDNN" : "not fused: " + engines_.refusal());
  }

  /// Empty if there is a plan.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }

  [[nodiscard]] Kernel kernel() {
    const std::scoped_lock lock(mutex_);
    if (!kernel_) kernel_ = engines_.build_first();
    if (!kernel_) throw BackendError("attention cannot be fused: " + engines_.refusal());
    return *kernel_;
  }

 private:
  cudnn::Engines engines_;
  std::string refusal_;
  std::mutex mutex_;
  std::optional<Kernel> kernel_;
};

cudnn::Attention request_of(const FusedAttention& op, Pass pass) {
  return {.is_gradient = pass == Pass::backward,
          .causal = op.causal,
          .window = op.window,
          .bias = op.bias,
          .scale = op.scale,
          .dropout = op.dropout};
}

std::string refusal_of(const Device& device, const cudnn::Attention& op,
                       const Signature& signature) {
  const std::string_view fault = known_fault({.version = cudnnGetVersion(),
                                              .compute_major = device.properties().compute_major,
                                              .backward = op.is_gradient,
                                              .queries = signature.inputs[0].shape[2],
                                              .keys = signature.inputs[1].shape[2],
                                              .width = signature.inputs[0].shape[3],
                                              .value_width = signature.inputs[2].shape[3]});
  if (!fault.empty()) {
    VLOG(kLogAlgorithms) << "attention is not fused: " << fault;
    return std::string(fault);
  }
  return ExactPlan::of(device, op, signature)->refusal();
}

Kernel kernel_of(const Device& device, const cudnn::Attention& op, const Signature& signature) {
  if (const std::string refusal = refusal_of(device, op, signature); !refusal.empty()) {
    throw BackendError("attention cannot be fused: " + refusal);
  }
  return ExactPlan::of(device, op, signature)->kernel();
}

}  // namespace

Kernel FusedAttention::cuda(const Device& device, const Signature& signature) const {
  Signature of_cudnn = signature;
  if (has_blind) of_cudnn.inputs.pop_back();
  Kernel kernel = kernel_of(device, request_of(*this, Pass::forward), of_cudnn);
  if (!has_blind) return kernel;
  kernel.launch = [attend = std::move(kernel.launch),
                   clear = clear_blind_queries(signature).launch](const Launch& launch) {
    Launch first = launch;
    first.inputs = launch.inputs.first(launch.inputs.size() - 1);
    attend(first);
    clear(launch);
  };
  return kernel;
}

std::string FusedAttention::refusal_on_cuda(const Device& device,
                                            const Signature& signature) const {
  return refusal_of(device, request_of(*this, Pass::forward), signature);
}

Kernel FusedAttentionGradient::cuda(const Device& device, const Signature& signature) const {
  return kernel_of(device, request_of(forward, Pass::backward), signature);
}

std::string FusedAttentionGradient::refusal_on_cuda(const Device& device,
                                                    const Signature& signature) const {
  return refusal_of(device, request_of(forward, Pass::backward), signature);
}

}  // namespace reprise::ops
