#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/device.h"
#include "reprise/scope.h"
#include "reprise/tensor.h"

namespace reprise {

/// A float32 tensor of zeros, tagged as weights and tracked for gradients. Its update is reported
/// under `name`. Make it before recording.
[[nodiscard]] Tensor parameter(const Device& device, std::string_view name, const Shape& shape,
                               SourceLine where = SourceLine::current());

struct LinearOptions {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  bool bias = true;
};

/// A fully connected layer. Its parameters start uniform within ±1/sqrt(inputs), as PyTorch's do.
/// Copies share them.
class Linear {
 public:
  /// `name` is the scope of the layer's ops.
  Linear(const Device& device, std::string name, const LinearOptions& options,
         SourceLine where = SourceLine::current());

  [[nodiscard]] Tensor operator()(const Tensor& x, SourceLine where = SourceLine::current()) const;

  [[nodiscard]] const Tensor& weight() const noexcept { return weight_; }
  /// Undefined for a layer without one.
  [[nodiscard]] const Tensor& bias() const noexcept { return bias_; }
  /// The weight, then the bias if there is one.
  [[nodiscard]] std::vector<Tensor> parameters() const;

 private:
  std::string name_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace reprise
