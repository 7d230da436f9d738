#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "graph/plan/plan.h"
#include "reprise/device.h"

namespace reprise::test {

/// The node `later` waits for `earlier`.
struct Dependence {
  graph::NodeId earlier = 0;
  graph::NodeId later = 0;
};

/// A program on the CPU. Each step runs the nodes in a new random order that the plan allows, and
/// turns arena memory into NaN as soon as no node has a use for its value.
class ShuffledProgram {
 public:
  /// It takes over the replays of `device`, which runs no other program while this one lives.
  ShuffledProgram(const Device& device, Program::Body body, const ProgramOptions& options,
                  std::uint32_t seed);

  /// The inputs have the same shapes at every call of these two.
  std::shared_ptr<const graph::Plan> plan(const std::vector<Tensor>& inputs);
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// Later steps run as if the plan, which has passed its verifier, lacked `dependence`.
  void drop(Dependence dependence);

 private:
  struct State;
  class Replay;
  class Replayer;

  std::shared_ptr<State> state_;
  Program program_;
};

}  // namespace reprise::test
