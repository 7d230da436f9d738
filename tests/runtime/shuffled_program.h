#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "reprise/device.h"

namespace reprise::test {

struct ShuffleOptions {
  std::uint32_t seed = 0;
  /// Forgets this dependence of the plan, counted over its nodes in order; none if negative.
  int dropped_dependence = -1;
};

/// A program on a CPU device of its own. Each step runs the nodes in a new random order that the
/// plan allows, and turns arena memory into NaN as soon as no node has a use for its value.
class ShuffledProgram {
 public:
  /// `device` has run no program yet, and runs no other.
  ShuffledProgram(const Device& device, Program::Body body, const ShuffleOptions& options);

  /// The inputs have the same shapes at every call.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

 private:
  struct State;
  class Replay;
  class Replayer;

  std::shared_ptr<State> state_;
  Program program_;
};

}  // namespace reprise::test
