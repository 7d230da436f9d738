#pragma once

// The kernels of the snake activation, y = x + sin(a * x)^2 / a, for each backend. `x` is a dense
// matrix, and the frequencies `a` are one for each column.

#include <cstdint>

#include "reprise/context.h"

namespace snake {

struct Operands {
  const float* x = nullptr;
  const float* a = nullptr;
  std::int64_t count = 0;
  std::int64_t columns = 0;
};

/// All have the shape of `x`. The gradient of `a` is the sum of the rows of `a_terms`.
struct Gradients {
  const float* y = nullptr;
  float* x = nullptr;
  float* a_terms = nullptr;
};

void forward_on_cpu(const Operands& in, float* y);
void backward_on_cpu(const Operands& in, const Gradients& gradients);
void forward_on_gpu(const Operands& in, float* y, const reprise::Context& context);
void backward_on_gpu(const Operands& in, const Gradients& gradients,
                     const reprise::Context& context);

}  // namespace snake
