#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/op_of.h"
#include "ops/base/precision.h"

namespace reprise::ops {

/// A convolution ties three tensors together, and any two give the third: the result itself, or the
/// gradient of the image or of the filter from that of the result.
enum class Role : std::uint8_t { image, filter, result };

inline constexpr std::array kRoles{Role::image, Role::filter, Role::result};

/// How the filter moves over the image, along the height and then the width.
struct Sweep {
  std::array<std::int64_t, 2> stride{1, 1};
  std::array<std::int64_t, 2> padding{0, 0};
  std::array<std::int64_t, 2> dilation{1, 1};
  std::int64_t groups = 1;

  friend auto operator<=>(const Sweep&, const Sweep&) = default;
};

/// Computes the tensor of one role. The inputs are the other two, in the order of the roles. All
/// have one dtype, three or four axes, and their channels last without gaps.
struct Convolution {
  static constexpr std::string_view kKind = "convolution";

  Role computed = Role::result;
  Sweep sweep;

  /// Which input has `role`, which is not the computed one.
  [[nodiscard]] std::size_t input_of(Role role) const {
    return static_cast<std::size_t>(role) - (role > computed ? 1 : 0);
  }
  /// The operand of `op`, in a value graph, that has `role`.
  [[nodiscard]] auto view_of(Role role, const auto& op) const {
    return role == computed ? op.outputs[0] : op.inputs[input_of(role)];
  }
  [[nodiscard]] void* address(Role role, const Launch& launch) const {
    return role == computed ? launch.outputs[0] : launch.inputs[input_of(role)];
  }

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] static std::string_view arithmetic(const Device& device,
                                                   const Signature& signature) {
    return matmul_arithmetic(device, signature);
  }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::vector<std::string> sources(const Device& device,
                                                 const Signature& signature) const;

  friend auto operator<=>(const Convolution&, const Convolution&) = default;
};

/// All that a library's choice of algorithm may depend on. One dimension is two with a height of 1.
struct ConvolutionProblem {
  using Axes = std::array<std::int64_t, 4>;

  Convolution op;
  DType dtype = DType::float32;
  std::array<Axes, kRoles.size()> shapes{};

  [[nodiscard]] static ConvolutionProblem of(const Convolution& op, const Signature& signature);

  [[nodiscard]] const Axes& shape(Role role) const {
    return shapes[static_cast<std::size_t>(role)];
  }
  [[nodiscard]] Axes strides(Role role) const;
  [[nodiscard]] std::size_t bytes(Role role) const;

  /// Whether the sums have no terms. Neither library takes such a problem.
  [[nodiscard]] bool is_empty() const;
  /// The kernel of an empty problem.
  [[nodiscard]] Kernel zeros() const;

  [[nodiscard]] std::string description() const;

  friend auto operator<=>(const ConvolutionProblem&, const ConvolutionProblem&) = default;
};

/// How many problems keep their plan on one GPU: 128 MiB of the host's, at about 200 KiB a plan.
inline constexpr std::size_t kCachedConvolutions = 640;

}  // namespace reprise::ops
