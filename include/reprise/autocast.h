#pragma once

#include <optional>

#include "reprise/dtype.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// Mixed precision for the ops that this thread issues while it lives, by PyTorch's policy. Matrix
/// matmuls, convolutions and attention cast their operands to a 16-bit dtype. Sums, softmax,
/// exponentials, logarithms, powers, resizing, and layer and group norm give float32. Other ops
/// keep their operands' dtypes. Weights keep theirs too, and so do their gradients.
class Autocast {
 public:
  /// `dtype` is bfloat16 or float16. Float32 switches an outer policy off.
  explicit Autocast(DType dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  Autocast(Autocast&&) = delete;
  Autocast& operator=(Autocast&&) = delete;

  /// The 16-bit dtype of this thread's policy, if it has one.
  [[nodiscard]] static std::optional<DType> current() noexcept;

 private:
  DType outer_;
};

}  // namespace reprise
