#include "snake.h"

#include <cmath>

namespace snake {

void forward_on_cpu(const Operands& in, float* y) {
  for (std::int64_t i = 0; i < in.count; ++i) {
    const float a = in.a[i % in.columns];
    const float sine = std::sin(a * in.x[i]);
    y[i] = in.x[i] + sine * sine / a;
  }
}

void backward_on_cpu(const Operands& in, const Gradients& gradients) {
  for (std::int64_t i = 0; i < in.count; ++i) {
    const float a = in.a[i % in.columns];
    const float sine = std::sin(a * in.x[i]);
    const float slope = std::sin(2 * a * in.x[i]);
    gradients.x[i] = gradients.y[i] * (1 + slope);
    gradients.a_terms[i] = gradients.y[i] * (in.x[i] * slope - sine * sine / a) / a;
  }
}

}  // namespace snake
