#pragma once

// The weight and bias that follow a normalization, and the checks that all of them make.

#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "ops/kernel/op_of.h"

namespace reprise::ops::norm {

/// Which of the two an op has. They are its last inputs, dense and in float32.
struct Affine {
  bool has_weight = false;
  bool has_bias = false;

  /// Appends those that are defined to `inputs`.
  [[nodiscard]] static Affine append(std::vector<Tensor>& inputs, const Tensor& weight,
                                     const Tensor& bias, SourceLine where);

  /// Null where there is none.
  [[nodiscard]] const float* weight(const Launch& launch) const;
  [[nodiscard]] const float* bias(const Launch& launch) const;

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

/// A call on `x` and on those of `optional` that are defined. It has checked `x` and `epsilon`.
[[nodiscard]] Call start_call(std::string_view name, const Tensor& x,
                              std::initializer_list<Tensor> optional, double epsilon,
                              SourceLine where);

/// Rejects a `parameter` that is defined, unless it has `shape`, and float32 or the dtype of `x`.
void check_parameter(const Call& call, std::string_view name, const Tensor& parameter,
                     const Tensor& x, const Shape& shape);

/// The size of axis 1, which `x` must have.
[[nodiscard]] std::int64_t channels_of(const Call& call, const Tensor& x);

/// `parameter` itself if it is undefined, or dense and in float32, and else such a copy.
[[nodiscard]] Tensor dense_float32(const Tensor& parameter, SourceLine where);

}  // namespace reprise::ops::norm
