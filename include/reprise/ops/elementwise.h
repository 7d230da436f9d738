#pragma once

// Operands broadcast against each other, and their dtypes are promoted as in PyTorch. A result
// keeps its operands' order of axes in memory, so channels stay last.

#include <concepts>
#include <cstdint>
#include <optional>
#include <utility>

#include "reprise/device.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// A tensor or a number in an arithmetic expression, with the line that wrote it. As in PyTorch,
/// the type of a number counts and not its value: `integers * 2` keeps its dtype, of which 2 must
/// be a value, and `integers * 2.0` is float32. Beside a floating tensor any number is a float32.
/// A number is part of a recorded step, so one that changes at every step belongs in a tensor.
class Term {
 public:
  Term(Tensor tensor, SourceLine where = SourceLine::current())
      : tensor_(std::move(tensor)), dtype_(tensor_.dtype()), where_(where) {}
  Term(double number, SourceLine where = SourceLine::current())
      : number_(number), is_number_(true), where_(where) {}
  /// An unsigned number that int64 cannot hold counts as floating.
  template <std::integral Integer>
  Term(Integer number, SourceLine where = SourceLine::current())
      : Term(static_cast<double>(number), where) {
    if (number > Integer{0} && static_cast<std::int64_t>(number) < 0) return;
    integer_ = static_cast<std::int64_t>(number);
    dtype_ = std::same_as<Integer, bool> ? DType::boolean : DType::int64;
  }

  // These are for Reprise and its bindings, and are not promised.

  [[nodiscard]] bool is_number() const noexcept { return is_number_; }
  /// Of a number: boolean, int64 or float32.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] const Tensor& tensor() const noexcept { return tensor_; }
  [[nodiscard]] double number() const noexcept { return number_; }
  /// The exact value of a number that is not floating.
  [[nodiscard]] std::int64_t integer() const noexcept { return integer_; }
  [[nodiscard]] SourceLine where() const noexcept { return where_; }

 private:
  Tensor tensor_;
  double number_ = 0;
  std::int64_t integer_ = 0;
  DType dtype_ = DType::float32;
  bool is_number_ = false;
  SourceLine where_;
};

[[nodiscard]] Tensor operator+(const Term& a, const Term& b);
[[nodiscard]] Tensor operator-(const Term& a, const Term& b);
[[nodiscard]] Tensor operator*(const Term& a, const Term& b);
/// Integers give a float32.
[[nodiscard]] Tensor operator/(const Term& a, const Term& b);
/// The quotient rounded down, and what it leaves, which has the sign of `b`: Python's `//` and `%`.
/// Integers stay integers, and for them a divisor of zero gives zero.
[[nodiscard]] Tensor floor_divide(const Term& a, const Term& b);
[[nodiscard]] Tensor remainder(const Term& a, const Term& b);
[[nodiscard]] Tensor operator-(const Term& x);
[[nodiscard]] Tensor pow(const Term& base, const Term& exponent);
/// In both of these NaN wins, and a tie shares the gradient evenly.
[[nodiscard]] Tensor maximum(const Term& a, const Term& b);
[[nodiscard]] Tensor minimum(const Term& a, const Term& b);

// Comparisons and logic give booleans. To logic, anything but zero is true.

[[nodiscard]] Tensor equal(const Term& a, const Term& b);
[[nodiscard]] Tensor not_equal(const Term& a, const Term& b);
[[nodiscard]] Tensor less(const Term& a, const Term& b);
[[nodiscard]] Tensor less_equal(const Term& a, const Term& b);
[[nodiscard]] Tensor greater(const Term& a, const Term& b);
[[nodiscard]] Tensor greater_equal(const Term& a, const Term& b);
[[nodiscard]] Tensor logical_and(const Tensor& a, const Tensor& b,
                                 SourceLine where = SourceLine::current());
[[nodiscard]] Tensor logical_or(const Tensor& a, const Tensor& b,
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor logical_not(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor is_finite(const Tensor& x, SourceLine where = SourceLine::current());

/// `a` where the boolean `condition` holds, and else `b`.
[[nodiscard]] Tensor where(const Tensor& condition, const Term& a, const Term& b);
/// NaN wins, and so does `high` where it is below `low`. At a bound, `x` takes all of the gradient.
[[nodiscard]] Tensor clamp(const Tensor& x, const std::optional<Term>& low,
                           const std::optional<Term>& high,
                           SourceLine where = SourceLine::current());

[[nodiscard]] Tensor abs(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor sign(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor floor(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor ceil(const Tensor& x, SourceLine where = SourceLine::current());
/// Ties go to the even neighbour.
[[nodiscard]] Tensor round(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor exp(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor expm1(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor log(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor log1p(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor sqrt(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor rsqrt(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor sin(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor cos(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor erf(const Tensor& x, SourceLine where = SourceLine::current());

[[nodiscard]] Tensor relu(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor leaky_relu(const Tensor& x, double slope = 0.01,
                                SourceLine where = SourceLine::current());
[[nodiscard]] Tensor gelu(const Tensor& x, SourceLine where = SourceLine::current());
/// The approximation of `gelu` by a tanh, which GPT-2 uses.
[[nodiscard]] Tensor gelu_tanh(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor silu(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor sigmoid(const Tensor& x, SourceLine where = SourceLine::current());
[[nodiscard]] Tensor tanh(const Tensor& x, SourceLine where = SourceLine::current());
/// log(1 + exp(`beta` x)) / `beta`, and `x` itself where `beta` x is above `threshold`.
[[nodiscard]] Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20,
                              SourceLine where = SourceLine::current());

/// A copy in `dtype`, without gaps. A floating value becomes an integer by truncation toward zero,
/// held to the integer's range; NaN becomes zero. An integer that a narrower one cannot hold wraps.
/// Anything but zero becomes true.
[[nodiscard]] Tensor cast(const Tensor& x, DType dtype, SourceLine where = SourceLine::current());

/// A dense tensor with every element `value`. For an integer dtype, that must be one of its values
/// and below 2^53 in size.
[[nodiscard]] Tensor full(const Device& device, const Shape& shape, double value,
                          DType dtype = DType::float32, SourceLine where = SourceLine::current());

struct ArangeOptions {
  double start = 0;
  double step = 1;
  DType dtype = DType::int64;
};

/// The numbers from `start` up to `end`, without `end` itself.
[[nodiscard]] Tensor arange(const Device& device, double end, const ArangeOptions& options = {},
                            SourceLine where = SourceLine::current());

/// Zeroes what lies above `diagonal` in the last two axes. Of booleans, it makes a causal mask.
[[nodiscard]] Tensor tril(const Tensor& x, std::int64_t diagonal = 0,
                          SourceLine where = SourceLine::current());
/// Zeroes what lies below `diagonal` in the last two axes.
[[nodiscard]] Tensor triu(const Tensor& x, std::int64_t diagonal = 0,
                          SourceLine where = SourceLine::current());

/// Overwrites `to` with `from`, which is broadcast to its shape. This is how a step updates state
/// that outlives it. Unless the two are the same elements, their memory from first element to last
/// must lie apart, which two columns of one matrix do not. No gradient passes, and one that would
/// have to pass a part of a tensor that was filled in this way is an error.
void assign(const Tensor& to, const Term& from);

/// Overwrites `to` as Python's `to[...] = from` does. Gradients pass, through `to` and every tensor
/// that it is a view of or that is a view of it. `from` is broadcast, may overlap `to`, and is cast
/// unless it is of a higher kind: boolean, then integer, then floating. A parameter stays a
/// starting point, so its new value may come only from itself, constants and gradients.
void overwrite(const Tensor& to, const Term& from);

/// `overwrite` with the result of the operator.
void operator+=(const Tensor& x, const Term& y);
void operator-=(const Tensor& x, const Term& y);
void operator*=(const Tensor& x, const Term& y);
void operator/=(const Tensor& x, const Term& y);

/// Zeroes each element with `probability` and scales the others by 1 / (1 - probability). It takes
/// one draw from the device's random sequence, and stores no mask.
[[nodiscard]] Tensor dropout(const Tensor& x, double probability = 0.5,
                             SourceLine where = SourceLine::current());

}  // namespace reprise
