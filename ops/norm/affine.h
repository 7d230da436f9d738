#pragma once

// The weight and bias that follow a normalization, and the checks that all of them make.

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "ops/formula/formula.h"

namespace reprise::ops::norm {

/// Which of the two a node has. They are its last inputs.
struct Affine {
  bool has_weight = false;
  bool has_bias = false;

  [[nodiscard]] static Affine of(const Tensor& weight, const Tensor& bias) {
    return {.has_weight = weight.defined(), .has_bias = bias.defined()};
  }

  /// Undefined where there is none.
  [[nodiscard]] Tensor weight(const Backward& back) const;

  [[nodiscard]] bool weight_wanted(const Backward& back) const;
  [[nodiscard]] bool bias_wanted(const Backward& back) const;

  /// What a gradient rule returns, for an op whose first input is `x`.
  [[nodiscard]] std::vector<Tensor> gradients(const Backward& back, const Tensor& of_x,
                                              const Tensor& of_weight, const Tensor& of_bias) const;

 private:
  [[nodiscard]] std::size_t weight_index(std::size_t inputs) const {
    return inputs - (has_bias ? 2 : 1);
  }
};

/// `deviation` × `scale` × `weight` + `bias`, of which the last two may be undefined. It reads
/// them, and nothing may be read after them.
[[nodiscard]] Value scale_and_shift(Value deviation, Value scale, const Tensor& weight,
                                    const Tensor& bias);

/// A call on `x` and on those of `optional` that are defined. It has checked `x` and `epsilon`.
[[nodiscard]] Call start_call(std::string_view name, const Tensor& x,
                              std::initializer_list<Tensor> optional, double epsilon,
                              SourceLine where);

/// Rejects a `parameter` that is defined, unless it has `shape`, and float32 or the dtype of `x`.
/// Under autocast, which decides the dtype of `x`, any floating one serves.
void check_parameter(const Call& call, std::string_view name, const Tensor& parameter,
                     const Tensor& x, const Shape& shape);

/// The size of axis 1, which `x` must have.
[[nodiscard]] std::int64_t channels_of(const Call& call, const Tensor& x);

/// A [channels] tensor, which may be undefined, shaped to broadcast along axis 1 of `x`.
[[nodiscard]] Tensor per_channel(const Tensor& values, const Tensor& x, SourceLine where);

}  // namespace reprise::ops::norm
