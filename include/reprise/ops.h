#pragma once

// Typed ops. Each runs at once on its operands' device or, while this thread records, becomes a
// node of the step. Meanings and defaults follow PyTorch's, except that dtypes are never promoted:
// tensor operands must agree. Bad operands throw `InvalidArgument` before anything runs.

#include <cstdint>
#include <vector>

#include "reprise/device.h"
#include "reprise/scope.h"
#include "reprise/tensor.h"

namespace reprise {

// Views. They share their operand's memory and launch nothing.

/// One size may be -1, and is inferred. An operand that is not dense is copied first.
[[nodiscard]] Tensor reshape(const Tensor& x, const Shape& shape,
                             SourceLine where = SourceLine::current());
[[nodiscard]] Tensor transpose(const Tensor& x, int axis0 = -2, int axis1 = -1,
                               SourceLine where = SourceLine::current());
/// The indices from `begin` up to `end` along `axis`, with 0 <= begin <= end <= its size.
[[nodiscard]] Tensor slice(const Tensor& x, int axis, std::int64_t begin, std::int64_t end,
                           SourceLine where = SourceLine::current());
[[nodiscard]] Tensor broadcast_to(const Tensor& x, const Shape& shape,
                                  SourceLine where = SourceLine::current());

// Elementwise ops. Operands broadcast against each other.

/// A tensor or a number in an arithmetic expression, with the line that wrote it. A number is a
/// float32 beside a floating tensor. Beside an integer one it must be a value of that dtype, and
/// below 2^53 in size. Recording freezes it, so one that changes between steps must be a tensor.
class Term {
 public:
  Term(Tensor tensor, SourceLine where = SourceLine::current())
      : tensor_(std::move(tensor)), where_(where) {}
  Term(double number, SourceLine where = SourceLine::current())
      : number_(number), is_number_(true), where_(where) {}

  [[nodiscard]] bool is_number() const noexcept { return is_number_; }
  [[nodiscard]] const Tensor& tensor() const noexcept { return tensor_; }
  [[nodiscard]] double number() const noexcept { return number_; }
  [[nodiscard]] SourceLine where() const noexcept { return where_; }

 private:
  Tensor tensor_;
  double number_ = 0;
  bool is_number_ = false;
  SourceLine where_;
};

[[nodiscard]] Tensor operator+(const Term& a, const Term& b);
[[nodiscard]] Tensor operator-(const Term& a, const Term& b);
[[nodiscard]] Tensor operator*(const Term& a, const Term& b);
/// For floating dtypes.
[[nodiscard]] Tensor operator/(const Term& a, const Term& b);
[[nodiscard]] Tensor operator-(const Term& x);

[[nodiscard]] Tensor relu(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor sigmoid(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor tanh(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor exp(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor log(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor sqrt(const Tensor& x, SourceLine where = SourceLine::current());

/// A dense copy in `dtype`. A floating value becomes an integer by truncation toward zero, held to
/// the integer's range; NaN becomes zero. An integer that a narrower one cannot hold wraps.
[[nodiscard]] Tensor cast(const Tensor& x, DType dtype, SourceLine where = SourceLine::current());

/// A dense tensor with every element `value`, which is taken like the number of a `Term`.
[[nodiscard]] Tensor full(const Device& device, const Shape& shape, double value,
                          DType dtype = DType::float32, SourceLine where = SourceLine::current());

/// Overwrites `to` with `from`, which is broadcast to its shape. This is how a step updates state
/// that outlives it. Unless the two are the same elements, their memory from first element to last
/// must lie apart, which two columns of one matrix do not. No gradient passes.
void assign(const Tensor& to, const Term& from);

/// Zeroes each element with `probability` and scales the others by 1 / (1 - probability). It takes
/// one draw from the device's random sequence, and stores no mask.
[[nodiscard]] Tensor dropout(const Tensor& x, double probability = 0.5,
                             SourceLine where = SourceLine::current());

// Reductions, for floating dtypes. They accumulate in float32 or better, in a fixed order.

struct ReduceOptions {
  std::vector<int> axes;   ///< All axes if empty.
  bool keep_axes = false;  ///< Leaves each reduced axis in the result, with size 1.
};

[[nodiscard]] Tensor sum(const Tensor& x, const ReduceOptions& options = {},
                         SourceLine where = SourceLine::current());
[[nodiscard]] Tensor mean(const Tensor& x, const ReduceOptions& options = {},
                          SourceLine where = SourceLine::current());

// Matrix products, for floating dtypes. A following `relu` is fused into them by the planner.

/// [m, k] × [k, n]. Transposed operands are not copied.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b,
                            SourceLine where = SourceLine::current());

/// `x` × `weight`ᵀ + `bias`, for [..., in], [out, in] and [out]. The bias may be undefined.
[[nodiscard]] Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                            SourceLine where = SourceLine::current());

// Classification, of floating `logits` [rows, classes] against int32 or int64 `labels` [rows]. The
// result is a float32 scalar. A label out of range makes it NaN, and is never used as an index.

/// The mean over rows of the negative log-softmax at the label.
[[nodiscard]] Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                                   SourceLine where = SourceLine::current());

/// The share of rows whose first largest logit is at the label. It has no gradient.
[[nodiscard]] Tensor accuracy(const Tensor& logits, const Tensor& labels,
                              SourceLine where = SourceLine::current());

}  // namespace reprise
