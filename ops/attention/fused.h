#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "ops/base/op_of.h"
#include "ops/base/precision.h"

namespace reprise::ops {

/// Attention in one node. Its inputs are the query, key and value, then a bias if `bias`, then a
/// seed and an offset unless `dropout` is zero, and then whether each query may look somewhere if
/// it `has_blind`. Its outputs are the result and what its gradient needs of each query's softmax.
///
/// For cuDNN all are aligned, the bias is [1 or batch, 1 or heads, queries, keys], and a
/// query keeps its log-sum-exp. The CPU takes any strides, a bias of the scores' shape and no
/// dropout, and a query keeps the two numbers of a `Normalizer`.
struct FusedAttention {
  static constexpr std::string_view kKind = "fused_attention";

  bool causal = false;
  std::int64_t window = 0;  ///< As in `Attention`, for cuDNN.
  bool bias = false;
  float scale = 1;
  float dropout = 0;
  bool has_blind = false;  ///< Only on a GPU.

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] static std::string_view arithmetic(const Device& device,
                                                   const Signature& signature) {
    return matmul_arithmetic(device, signature);
  }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  /// Why cuDNN has no plan. It is empty if there is one, which is then kept for `cuda`.
  [[nodiscard]] std::string refusal_on_cuda(const Device& device, const Signature& signature) const;

  bool operator==(const FusedAttention&) const = default;
};

/// Reads the inputs and outputs of `forward` and then its result's gradient. Writes the gradients
/// of the query, key and value, and for cuDNN perhaps that of the bias.
struct FusedAttentionGradient {
  static constexpr std::string_view kKind = "fused_attention_gradient";

  FusedAttention forward;

  [[nodiscard]] double flops(const Signature& signature) const;
  [[nodiscard]] static std::string_view arithmetic(const Device& device,
                                                   const Signature& signature) {
    return matmul_arithmetic(device, signature);
  }
  [[nodiscard]] Kernel cpu(const Device& device, const Signature& signature) const;
  [[nodiscard]] Kernel cuda(const Device& device, const Signature& signature) const;
  [[nodiscard]] std::string refusal_on_cuda(const Device& device, const Signature& signature) const;
  /// Whether it can write its outputs with those strides.
  [[nodiscard]] bool takes(const Device& device, const Signature& signature) const;

  bool operator==(const FusedAttentionGradient&) const = default;
};

/// Checked operands of one dtype.
struct AttentionOperands {
  Tensor query;
  Tensor key;
  Tensor value;
  /// Undefined, or float32 of four axes that is added to the scores. It includes a causal mask, and
  /// the largest element of each row is zero.
  Tensor bias;
  /// Beside a bias: whether each query may look somewhere. One that may not gives zeros.
  Tensor looks;
  bool causal = false;
  std::int64_t window = 0;
  double scale = 1;
  double dropout = 0;

  [[nodiscard]] Shape scores_shape() const {
    Shape shape = query.shape();
    shape[3] = key.shape()[2];
    return shape;
  }

  /// `result` with those zeros.
  [[nodiscard]] Tensor where_looking(const Tensor& result, SourceLine line) const;
};

/// `shape` [batch, heads, positions, width], in memory as [batch, positions, heads, width].
[[nodiscard]] Layout heads_within_positions(const Call& call, const Shape& shape, DType dtype);

/// The result of the fused node. Where that does not apply it is the reason, and no draw was taken.
[[nodiscard]] std::variant<Tensor, std::string> fused_attention(const Call& call,
                                                                const AttentionOperands& operands);

}  // namespace reprise::ops
