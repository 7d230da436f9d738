#pragma once

// What an op implements. Built-in ops and users' closures are both of this one kind.

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "graph/ir/graph.h"
#include "reprise/device.h"
#include "reprise/tensor.h"

namespace reprise::runtime {

/// Operands at multiples of this many bytes allow vector loads and the libraries' fastest kernels.
inline constexpr std::size_t kOperandAlignment = 16;

inline std::size_t misalignment_of(const void* address) {
  return std::bit_cast<std::uintptr_t>(address) % kOperandAlignment;
}

/// All that a kernel may depend on, beside its op.
struct Signature {
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
  /// Whether every operand starts at a multiple of `kOperandAlignment`.
  bool aligned = true;
  /// Whether `prepare` may time algorithms.
  bool tune = false;
};

/// The addresses of one launch. The kernel's GPU is current, and the stream's handles are its own.
struct Launch {
  backend::Stream& stream;
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  void* workspace;  ///< Aligned to 256 bytes, with unspecified contents.
  /// Whether a kernel that waits for its predecessors on the device may start before they end.
  bool early = false;
  /// A bit for each of the first inputs that no predecessor writes, so that such a kernel may read
  /// it before it waits.
  std::uint32_t settled = 0;
};

/// An op made ready for one signature.
struct Kernel {
  /// Only enqueues: it never allocates or waits, so that it can be captured.
  std::function<void(const Launch&)> launch;
  std::size_t workspace_bytes = 0;
  /// About how much of the host's memory it keeps alive, where that is far more than a node takes.
  std::size_t held_bytes = 0;
  /// If this is a fallback that is known to be slow: why no fast kernel applies, for users.
  std::string slow_path;

  /// `launch` as two steps, which a plan makes two nodes, so that what needs only the outputs of
  /// the first does not wait for the second.
  struct Stages {
    std::function<void(const Launch&)> first;
    /// Reads only the workspace, and writes only the outputs that `is_late` marks.
    std::function<void(const Launch&)> second;
    std::vector<bool> is_late;
  };
  std::optional<Stages> stages;
};

/// One application of an op, as its gradient sees it. These tensors carry history only for a rule
/// that is `differentiable`.
struct Backward {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  /// For each output, of its shape and dtype and with any strides. Undefined where the loss does
  /// not depend on that output.
  std::span<const Tensor> output_gradients;
  /// For each input, whether its gradient is wanted.
  const std::vector<bool>& wanted;
  SourceLine where;
};

struct GradientRule {
  /// The gradient of each wanted input, of its shape, from ordinary ops. One of another dtype is
  /// cast.
  using Function = std::function<std::vector<Tensor>(const Backward&)>;

  GradientRule() = default;
  template <std::convertible_to<Function> Callable>
  GradientRule(Callable callable) : function(std::move(callable)) {}

  [[nodiscard]] bool is_flat_in(std::size_t input) const {
    return input < 32 && (flat_inputs >> input & 1U) != 0;
  }

  Function function;
  /// Whether every op that it issues keeps the history of what it reads, so that a gradient can be
  /// taken of its results. Through any other rule that is an error.
  bool differentiable = false;
  /// A bit for each input whose gradient is zero whatever the values, and so is never wanted.
  std::uint32_t flat_inputs = 0;
};

[[nodiscard]] inline GradientRule differentiable(GradientRule rule, std::uint32_t flat_inputs = 0) {
  rule.differentiable = true;
  rule.flat_inputs = flat_inputs;
  return rule;
}

class Call;
struct OpPasses;

class Op : public graph::Operation {
 public:
  /// Picks an algorithm for `device`, and touches no operand. Eager work calls this before every
  /// launch, so what is slow to make belongs in a cache of the device. It is not called when all
  /// outputs are empty.
  [[nodiscard]] virtual Kernel prepare(const Device& device, const Signature& signature) const = 0;

  /// The CUDA sources that `prepare` would compile, so that a plan can compile all of its own side
  /// by side. `device` is a GPU.
  [[nodiscard]] virtual std::vector<std::string> sources(const Device& /*device*/,
                                                         const Signature& /*signature*/) const {
    return {};
  }

  /// Whether `other`, from a later recording of the same body, has the same settings.
  [[nodiscard]] virtual bool same_as(const Op& other) const = 0;

  /// Takes over what `same_as` cannot compare from such an op, and returns whether a captured
  /// launch has to be captured again. No step of its program is being launched.
  [[nodiscard]] virtual bool adopt(const Op& /*later*/) const { return false; }

  /// Floating-point operations. The bytes moved are counted from the operands.
  [[nodiscard]] virtual double flops(const Signature& /*signature*/) const { return 0; }

  /// The key in `Ceilings::flops_per_second` of those operations.
  [[nodiscard]] virtual std::string_view arithmetic(const Device& /*device*/,
                                                    const Signature& /*signature*/) const {
    return "float32";
  }

  [[nodiscard]] virtual bool capturable() const { return true; }

  /// Whether Reprise cannot know what it does, as with a closure. It then runs even if all its
  /// outputs are empty, and gradients may not pass what it computes from tracked tensors.
  [[nodiscard]] virtual bool opaque() const { return false; }

  [[nodiscard]] bool repeatable() const override { return !opaque(); }

  /// The real numbers that are written into it, such as the -inf of a mask.
  [[nodiscard]] virtual std::vector<float> constants() const { return {}; }

  [[nodiscard]] bool equals(const Operation& other) const final {
    return same_as(dynamic_cast<const Op&>(other));
  }

  /// Whether it would run as well on operands with these strides and this alignment. Their shapes
  /// and dtypes are those that it was issued with.
  [[nodiscard]] virtual bool takes(const Device& /*device*/, const Signature& /*signature*/) const {
    return false;
  }

  /// Whether a step keeps it whole only while passes look at its meaning, and then calls `expand`.
  [[nodiscard]] virtual bool is_composite() const { return false; }

  /// Issues ops that compute its outputs, and returns those. It issues nothing and returns none if
  /// its own kernel is to run.
  [[nodiscard]] virtual std::vector<Tensor> expand(const Call& /*call*/,
                                                   std::span<const Tensor> /*inputs*/,
                                                   std::span<const Layout> /*outputs*/) const {
    return {};
  }

  /// Adds the passes that know ops of its kind. See compile/pipeline.h.
  virtual void add_passes(OpPasses& /*passes*/) const {}
};

}  // namespace reprise::runtime
