#pragma once

#include <cstdint>
#include <string_view>

#include "ops/base/op_of.h"
#include "ops/resampling/axis.h"

namespace reprise::ops {

/// All its operands have four axes, and their channels last without gaps.
struct Resample {
  static constexpr std::string_view kKind = "resample";

  enum class Pass : std::uint8_t {
    blend,           ///< The weighted sum of each output's sources.
    blend_gradient,  ///< From the gradient of the outputs to that of the inputs.
    max,             ///< Any second output numbers the winner among the sources, row by row.
    max_gradient,    ///< Takes those numbers as a second input.
  };

  Pass pass = Pass::blend;
  ResampledAxis vertical;
  ResampledAxis horizontal;

  [[nodiscard]] bool is_gradient() const {
    return pass == Pass::blend_gradient || pass == Pass::max_gradient;
  }
  [[nodiscard]] std::int64_t most_sources() const {
    return vertical.most_sources() * horizontal.most_sources();
  }
  [[nodiscard]] DType winner_dtype() const {
    return most_sources() <= 256 ? DType::uint8 : DType::int32;
  }

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;

  bool operator==(const Resample&) const = default;
};

}  // namespace reprise::ops
