#pragma once

#include <vector>

#include "reprise/device.h"
#include "reprise/layers.h"
#include "reprise/optimizers.h"
#include "reprise/program.h"

namespace reprise::test {

/// A tiny network with a convolution, dropout and a product, and its recorded step.
class TrainingRun {
 public:
  /// Seeds the device.
  explicit TrainingRun(const Device& device);
  TrainingRun(const TrainingRun&) = delete;
  TrainingRun& operator=(const TrainingRun&) = delete;
  ~TrainingRun() = default;

  /// Uploads batch `number`, enqueues a step, and returns its loss.
  Tensor step(int number);

  [[nodiscard]] Program& program() { return program_; }
  /// All that a checkpoint holds.
  [[nodiscard]] const NamedTensors& state() const { return state_; }
  /// The values of all parameters, in a row.
  [[nodiscard]] std::vector<float> weights() const;

 private:
  Module model_;
  Conv2d convolution_;
  Linear head_;
  AdamW optimizer_;
  Tensor images_;
  Tensor labels_;
  NamedTensors state_;
  Program program_;
};

}  // namespace reprise::test
