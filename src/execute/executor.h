#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "compile/prepared_step.h"
#include "timing/probe.h"

namespace reprise::runtime {

/// Where a step's memory is.
struct Addresses {
  std::byte* arena = nullptr;
  std::vector<std::byte*> slots;  ///< Its inputs, then its outputs.

  friend bool operator==(const Addresses&, const Addresses&) = default;
};

/// A step at fixed addresses, ready to launch: a replay for each capturable segment, with the other
/// nodes between them. Under `Checks`, every node runs on its own, in program order.
class Executor {
 public:
  enum class Launches : std::uint8_t { captured, one_by_one };

  /// With a `probe`, every launch records the events of its timer, and runs the nodes in its view.
  /// `step` outlives the executor.
  Executor(const PreparedStep& step, const Addresses& addresses, const Device& device,
           const Probe* probe, Launches launches = Launches::captured);

  /// Null if it is untimed.
  [[nodiscard]] const StepTimer* timer() const { return timer_.get(); }

  /// `probe` is the one that it was made with.
  void launch(backend::Stream& stream, Probe* probe) const;

 private:
  struct Segment {
    std::unique_ptr<backend::Replay> replay;
    graph::NodeId first_node = 0;
    std::shared_ptr<const NodeOwners> owners;  // If it is traced and captured.
  };

  std::shared_ptr<StepTimer> timer_;
  std::vector<Kernel> checked_kernels_;
  std::vector<Segment> segments_;
};

}  // namespace reprise::runtime
