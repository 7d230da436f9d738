#include "tensor/gradient_mode.h"

#include "tensor/history.h"
#include "tensor/view_base.h"

namespace reprise::runtime {

bool& gradients_enabled() noexcept {
  thread_local bool enabled = true;
  return enabled;
}

Tensor as_constant(const Tensor& tensor) {
  Tensor constant = as_base(without_history(tensor));
  set_note(constant, note_of(tensor));
  return constant;
}

Tensor passed_on(const Tensor& tensor) {
  return gradients_enabled() ? tensor : as_constant(tensor);
}

}  // namespace reprise::runtime
