#pragma once

// cuDNN's graphs, through its frontend, whose headers only cudnn.cpp includes.

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensor/op.h"

namespace reprise::ops::cudnn {

/// The operands are those of `FusedAttention`, or of its gradient.
struct Attention {
  bool is_gradient = false;
  bool causal = false;
  std::int64_t window = 0;
  bool bias = false;
  float scale = 1;
  float dropout = 0;

  friend auto operator<=>(const Attention&, const Attention&) = default;
};

/// The inputs are the other two of the image, the filter and the result, in this order. All have
/// four axes, from whose channels the number of groups follows.
struct Convolution {
  enum class Computed : std::uint8_t { image, filter, result };

  Computed computed = Computed::result;
  std::array<std::int64_t, 2> stride{};
  std::array<std::int64_t, 2> padding{};
  std::array<std::int64_t, 2> dilation{};
  std::size_t most_workspace_bytes = 0;
  /// Asks for the slow engines that take nearly anything.
  bool falls_back = false;
};

/// The engines that cuDNN suggests for one op on aligned operands, the most promising first. Those
/// that are less exact than the device asks for do not build.
class Engines {
 public:
  Engines(const Device& device, const Attention& op, const runtime::Signature& signature);
  Engines(const Device& device, const Convolution& op, const runtime::Signature& signature);

  [[nodiscard]] bool empty() const;

  /// The numbers of those that are built in a moment, with no compiler.
  [[nodiscard]] std::vector<std::size_t> precompiled() const;

  /// An engine and its settings, which are called the same at other sizes.
  [[nodiscard]] std::string name(std::size_t number) const;

  /// A kernel keeps all engines that were built here alive.
  [[nodiscard]] std::optional<runtime::Kernel> build(std::size_t number);
  [[nodiscard]] std::optional<runtime::Kernel> build_first();

  /// cuDNN's reason for the latest that it has turned down.
  [[nodiscard]] const std::string& refusal() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace reprise::ops::cudnn
