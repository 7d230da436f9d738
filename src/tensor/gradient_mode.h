#pragma once

// Whether the ops that a thread issues leave a history.

#include <utility>

#include "reprise/tensor.h"

namespace reprise::runtime {

/// This thread's setting, which `NoGradients` switches off.
[[nodiscard]] bool& gradients_enabled() noexcept;

/// Switches it on while it lives, for work that must be the same whoever asks for it.
class EnabledGradients {
 public:
  EnabledGradients() = default;
  ~EnabledGradients() { gradients_enabled() = outer_; }
  EnabledGradients(const EnabledGradients&) = delete;
  EnabledGradients& operator=(const EnabledGradients&) = delete;
  EnabledGradients(EnabledGradients&&) = delete;
  EnabledGradients& operator=(EnabledGradients&&) = delete;

 private:
  bool outer_ = std::exchange(gradients_enabled(), true);
};

/// `tensor` as a constant that may be written too.
[[nodiscard]] Tensor as_constant(const Tensor& tensor);

/// `tensor` as the result of a call that leaves it as it is: a constant under `NoGradients`.
[[nodiscard]] Tensor passed_on(const Tensor& tensor);

}  // namespace reprise::runtime
