#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "compile/prepared_step.h"
#include "execute/carried_casts.h"
#include "execute/io_slots.h"
#include "execute/replays.h"
#include "timing/probe.h"

namespace reprise::runtime {

/// A prepared step with its replays, which runs on the tensors of each call.
class BoundStep {
 public:
  BoundStep(Device device, PreparedStep step);

  [[nodiscard]] const PreparedStep& prepared() const { return step_; }

  /// Enqueues one step on the compute stream, timed by `probe` if there is one, and puts all its
  /// outputs in place of `results`. The caller holds the stream's launch mutex. See
  /// `IoSlots::connect` for the tensors: if it refuses them, `results` stays as it was. Until it
  /// sets `launched`, a failure has changed no tensor.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> destinations, std::byte* arena,
           Probe* probe, std::vector<Tensor>& results, bool& launched);

  /// Has the next step launch its nodes one by one, if it need not be captured for another reason.
  void skip_first_capture() { skips_capture_ = true; }

  /// Has the next step capture its launches again.
  void drop_replays() { replays_.clear(); }

 private:
  Device device_;
  PreparedStep step_;
  IoSlots slots_;
  Replays replays_;
  CarriedCasts casts_;
  std::byte* arena_ = nullptr;
  bool skips_capture_ = false;
};

}  // namespace reprise::runtime
