#pragma once

// Attention as a step records it, before a pass picks its kernel.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/base/op_of.h"

namespace reprise::ops {

/// A flag for each of the query, the key, the value and the mask.
using AttentionFlags = std::array<bool, 4>;

/// The inputs are the query, the key and the value, then the mask if it `has_mask`, then the key of
/// a `random::Draw` unless `dropout` is zero.
struct Attention {
  static constexpr std::string_view kKind = "attention";
  static constexpr std::size_t kMask = 3;

  bool causal = false;
  /// If it is not zero, a causal query without a mask sees so many keys up to its own.
  std::int64_t window = 0;
  bool has_mask = false;
  /// Whether a row of the mask that is all huge leaves nothing of the scores, as adding it would.
  bool mask_swamps = false;
  /// Whether a key that no query sees may hold NaN, as it may where scores are chosen and not
  /// added.
  bool mask_selects = false;
  double scale = 1;
  double dropout = 0;
  std::uint64_t draw = 0;
  /// The kernel depends on which gradients may be wanted.
  AttentionFlags tracked{};

  [[nodiscard]] std::size_t input_count() const {
    return 3U + (has_mask ? 1 : 0) + (dropout > 0 ? 1 : 0);
  }

  /// Whether the two compute the same, whatever is tracked.
  [[nodiscard]] bool computes_as(Attention other) const {
    other.tracked = tracked;
    return other == *this;
  }

  [[nodiscard]] std::vector<Tensor> expand(const Call& call, std::span<const Tensor> inputs,
                                           std::span<const Layout> outputs) const;

  [[nodiscard]] std::string detail() const;
  [[nodiscard]] static bool takes(const Device& device, const Signature& signature);
  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }

  bool operator==(const Attention&) const = default;
};

/// From the inputs of `forward` and its result's gradient to the `wanted` gradients, in order.
struct AttentionGradient {
  static constexpr std::string_view kKind = "attention_gradient";

  Attention forward;
  AttentionFlags wanted{};

  /// This computes the forward pass again, which `ExpandedAttention` can spare.
  [[nodiscard]] std::vector<Tensor> expand(const Call& call, std::span<const Tensor> inputs,
                                           std::span<const Layout> outputs) const;

  [[nodiscard]] std::string detail() const { return forward.detail(); }
  [[nodiscard]] static bool takes(const Device& device, const Signature& signature) {
    return Attention::takes(device, signature);
  }
  [[nodiscard]] static double flops(const Signature& /*signature*/) { return 0; }

  bool operator==(const AttentionGradient&) const = default;
};

/// Issues `op` with its gradient: whole while recording, and else expanded.
[[nodiscard]] Tensor issue_attention(const Call& call, Attention op,
                                     std::span<const Tensor> inputs);

/// Issues `op` whole. The result has an output for each input, and it is undefined unless wanted.
[[nodiscard]] std::vector<Tensor> issue_attention_gradient(const Call& call,
                                                           const AttentionGradient& op,
                                                           std::span<const Tensor> inputs);

/// The ops of one attention, whose gradients can be issued later.
class ExpandedAttention {
 public:
  /// `inputs` have no history.
  ExpandedAttention(const Call& call, const Attention& op, std::span<const Tensor> inputs);

  [[nodiscard]] const Tensor& result() const { return result_; }
  /// Whether it has one kernel, and so keeps no scores in memory.
  [[nodiscard]] bool is_fused() const { return is_fused_; }

  /// The `wanted` ones, which are tracked, in order.
  [[nodiscard]] std::vector<Tensor> gradients(const Tensor& result_gradient,
                                              const AttentionFlags& wanted, SourceLine where) const;

 private:
  std::vector<Tensor> inputs_;
  Tensor result_;
  bool is_fused_ = false;
};

}  // namespace reprise::ops
