#pragma once

#include <cstdint>

#include "reprise/layers.h"

namespace models {

/// Two hidden layers of 512 with ReLU.
class Mlp {
 public:
  Mlp(const reprise::Module& module, std::int64_t inputs, std::int64_t classes);

  /// From [batch, inputs] to logits [batch, classes].
  [[nodiscard]] reprise::Tensor operator()(const reprise::Tensor& x) const;

 private:
  reprise::Linear fc1_;
  reprise::Linear fc2_;
  reprise::Linear head_;
};

}  // namespace models
