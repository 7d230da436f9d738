#pragma once

// Work that fails part way leaves what it writes neither old nor new. Such elements are invalid:
// they cannot be read until they have been overwritten.

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "reprise/tensor.h"

namespace reprise::runtime {

struct PreparedStep;

/// The exception that is being handled, as the reason why tensors are invalid.
class Failure {
 public:
  /// `work` is like "a step".
  explicit Failure(std::string_view work) noexcept;

  void invalidate(const Tensor& written) const;
  /// All that `step` writes, given these tensors.
  void invalidate(const PreparedStep& step, std::span<const Tensor> inputs,
                  std::span<const Tensor> destinations) const;

 private:
  // Text, since an exception may hold anything, even the tensor.
  std::shared_ptr<const std::string> why_;
};

/// Throws `InvalidState`, naming the tensor and the failure, if an element is invalid.
void check_valid(const Tensor& tensor);

/// Likewise for all that `step` reads before it has overwritten it.
void check_valid(const PreparedStep& step, std::span<const Tensor> inputs);

/// Notes that every element has been overwritten.
void revalidate(const Tensor& tensor);

/// Notes that `step` has run.
void revalidate(const PreparedStep& step, std::span<const Tensor> inputs,
                std::span<const Tensor> destinations);

}  // namespace reprise::runtime
