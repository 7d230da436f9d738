#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "device/backend.h"
#include "runtime/prepared_step.h"
#include "runtime/step_timer.h"

namespace reprise::runtime {

/// Where a step's memory is.
struct Addresses {
  std::byte* arena = nullptr;
  std::vector<std::byte*> ports;  ///< Its inputs, then its outputs.

  friend bool operator==(const Addresses&, const Addresses&) = default;
};

/// A step at fixed addresses, ready to launch: a replay for each capturable segment, with the other
/// nodes between them.
class Executor {
 public:
  /// With a `timer`, every launch records its events, and runs the nodes as `view` says. `step` and
  /// `timer` outlive the executor.
  Executor(const PreparedStep& step, const Addresses& addresses, backend::Replayer& replayer,
           StepTimer* timer, View view);

  void launch(backend::Stream& stream) const;

 private:
  StepTimer* timer_;
  std::vector<std::unique_ptr<backend::Replay>> segments_;
};

}  // namespace reprise::runtime
