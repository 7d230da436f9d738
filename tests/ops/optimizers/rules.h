#pragma once

#include <cmath>

#include "reprise/optimizers.h"

namespace reprise::test {

/// One element under the rules in PyTorch's documentation. Steps count from 1.
struct Element {
  double value = 0;
  double first = 0;
  double second = 0;

  void update(const SgdOptions& o, double gradient, int step) {
    gradient += o.weight_decay * value;
    if (o.momentum != 0) {
      first = step == 1 ? gradient : o.momentum * first + (1 - o.dampening) * gradient;
      gradient = o.nesterov ? gradient + o.momentum * first : first;
    }
    value -= o.rate * gradient;
  }

  void update(const AdamWOptions& o, double gradient, int step) {
    value -= o.rate * o.weight_decay * value;
    first = o.beta1 * first + (1 - o.beta1) * gradient;
    second = o.beta2 * second + (1 - o.beta2) * gradient * gradient;
    const double mean = first / (1 - std::pow(o.beta1, step));
    const double variance = second / (1 - std::pow(o.beta2, step));
    value -= o.rate * mean / (std::sqrt(variance) + o.epsilon);
  }
};

}  // namespace reprise::test
