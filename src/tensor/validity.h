#pragma once

// Work that fails part way leaves what it writes neither old nor new. Such elements are invalid:
// they cannot be read until they have been overwritten.

#include <memory>
#include <string>
#include <string_view>

#include "tensor/storage.h"

namespace reprise::runtime {

/// The exception that is being handled, as the reason why tensors are invalid.
class Failure {
 public:
  /// `work` is like "a step".
  explicit Failure(std::string_view work) noexcept;

  void invalidate(const Tensor& written) const;
  void invalidate(Storage& storage, const Elements& written) const;

 private:
  // Text, since an exception may hold anything, even the tensor.
  std::shared_ptr<const std::string> why_;
};

/// Throws `InvalidState`, naming the tensor and the failure, if an element is invalid.
void check_valid(const Tensor& tensor);

/// Notes that every element has been overwritten.
void revalidate(const Tensor& tensor);

}  // namespace reprise::runtime
