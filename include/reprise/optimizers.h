#pragma once

// Optimizers with PyTorch's update rules and defaults, for float32 parameters of one device. All
// that changes between steps lives on the device, so a recorded `step` stays right in every replay.
// Make an optimizer before recording, and use it from one thread at a time.

#include <vector>

#include "reprise/scope.h"
#include "reprise/tensor.h"

namespace reprise {

struct SgdOptions {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
};

class Sgd {
 public:
  explicit Sgd(std::vector<Tensor> parameters, const SgdOptions& options = {},
               SourceLine where = SourceLine::current());

  /// Updates the parameters in place from one gradient for each, in the update phase.
  void step(const std::vector<Tensor>& gradients, SourceLine where = SourceLine::current());

  /// Sets the learning rate of all later steps, eager or replayed, without waiting for the device.
  /// Call it between steps: it cannot be recorded.
  void set_rate(double rate, SourceLine where = SourceLine::current());

 private:
  SgdOptions options_;
  std::vector<Tensor> parameters_;
  std::vector<Tensor> velocities_;
  Tensor rate_;
};

struct AdamWOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 1e-2;
};

class AdamW {
 public:
  explicit AdamW(std::vector<Tensor> parameters, const AdamWOptions& options = {},
                 SourceLine where = SourceLine::current());

  /// As `Sgd::step`.
  void step(const std::vector<Tensor>& gradients, SourceLine where = SourceLine::current());

  /// As `Sgd::set_rate`.
  void set_rate(double rate, SourceLine where = SourceLine::current());

 private:
  AdamWOptions options_;
  std::vector<Tensor> parameters_;
  std::vector<Tensor> means_;
  std::vector<Tensor> variances_;
  Tensor rate_;
  Tensor step_count_;
};

}  // namespace reprise
