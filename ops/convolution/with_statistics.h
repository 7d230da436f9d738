#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ops/convolution/convolution.h"
#include "ops/norm/statistics.h"

namespace reprise::ops {

/// A depthwise convolution, and batch norm's statistics of its result. The inputs are the image,
/// the filter and any running statistics. The outputs are those of the statistics and then the
/// result. Only a pass makes one, for a GPU.
struct ConvolutionWithStatistics {
  static constexpr std::string_view kKind = Convolution::kKind;

  Convolution convolution;
  norm::BatchStatistics statistics;

  [[nodiscard]] static Signature of_convolution(Signature signature) {
    signature.inputs.resize(2);
    signature.outputs = {signature.outputs.back()};
    return signature;
  }

  /// The separate ops, one after the other.
  [[nodiscard]] Kernel unfused(const Device& device, const Signature& signature) const;
  /// The generated kernel for both, if one takes the convolution.
  [[nodiscard]] std::vector<Kernel> own_kernels(const Device& device,
                                                const Signature& signature) const;

  [[nodiscard]] static std::string detail() { return std::string(norm::BatchStatistics::kKind); }
  [[nodiscard]] double flops(const Signature& signature) const {
    return convolution.flops(of_convolution(signature));
  }
  [[nodiscard]] static std::string_view arithmetic(const Device& device,
                                                   const Signature& signature) {
    return Convolution::arithmetic(device, signature);
  }
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const;

  bool operator==(const ConvolutionWithStatistics&) const = default;
};

}  // namespace reprise::ops
