#include "ops/norm/affine.h"

#include <fmt/format.h>

#include <cmath>

#include "ops/base/operands.h"
#include "ops/base/precision.h"
#include "reprise/ops/views.h"

namespace reprise::ops::norm {

Tensor Affine::weight(const Backward& back) const {
  return has_weight ? back.inputs[weight_index(back.inputs.size())] : Tensor();
}

bool Affine::weight_wanted(const Backward& back) const {
  return has_weight && back.wanted[weight_index(back.inputs.size())];
}

bool Affine::bias_wanted(const Backward& back) const {
  return has_bias && back.wanted.back();
}

std::vector<Tensor> Affine::gradients(const Backward& back, const Tensor& of_x,
                                      const Tensor& of_weight, const Tensor& of_bias) const {
  std::vector<Tensor> result(back.inputs.size());
  result.front() = of_x;
  if (has_weight) result[weight_index(result.size())] = of_weight;
  if (has_bias) result.back() = of_bias;
  return result;
}

Value scale_and_shift(Value deviation, Value scale, const Tensor& weight, const Tensor& bias) {
  Formula& formula = *deviation.formula;
  const Value scaled = deviation * (weight.defined() ? scale * formula.read(weight) : scale);
  return bias.defined() ? scaled + formula.read(bias) : scaled;
}

Call start_call(std::string_view name, const Tensor& x, std::initializer_list<Tensor> optional,
                double epsilon, SourceLine where) {
  std::vector operands{x};
  for (const Tensor& operand : optional) {
    if (operand.defined()) operands.push_back(operand);
  }
  Call call(name, operands, where);
  require_floating(call, x);
  if (!std::isfinite(epsilon) || epsilon < 0) {
    call.reject(fmt::format("epsilon must be finite and not negative, not {}", epsilon));
  }
  return call;
}

void check_parameter(const Call& call, std::string_view name, const Tensor& parameter,
                     const Tensor& x, const Shape& shape) {
  if (!parameter.defined()) return;
  if (parameter.shape() != shape) {
    call.reject(fmt::format("for {} the {} must be {}, not {}", to_string(x.shape()), name,
                            to_string(shape), to_string(parameter.shape())));
  }
  if (widened(parameter.dtype()) != DType::float32 && parameter.dtype() != x.dtype()) {
    call.reject(fmt::format("the {} must be float32 or of the operand's dtype, {}, not {}", name,
                            to_string(x.dtype()), to_string(parameter.dtype())));
  }
}

std::int64_t channels_of(const Call& call, const Tensor& x) {
  if (x.shape().rank() < 2) {
    call.reject(fmt::format("it takes [batch, channels, ...], not {}", to_string(x.shape())));
  }
  return x.shape()[1];
}

Tensor per_channel(const Tensor& values, const Tensor& x, SourceLine where) {
  if (!values.defined()) return values;
  Shape column = values.shape();
  while (column.rank() + 1 < x.shape().rank()) column.push_back(1);
  return reshape(values, column, where);
}

}  // namespace reprise::ops::norm
