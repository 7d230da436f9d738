#include "execute/bound_step.h"

#include <utility>

#include "device/device_state.h"

namespace reprise::runtime {
namespace {

// Room for double-buffered inputs and results in every combination, and a few more.
constexpr std::size_t kMaxBindings = 8;

// Ends a call however it ends, so that a failed step holds none of the caller's memory.
struct Disconnect {
  void operator()(IoSlots* slots) const noexcept { slots->disconnect(); }
};

}  // namespace

BoundStep::BoundStep(Device device, PreparedStep step)
    : device_(std::move(device)),
      step_(std::move(step)),
      slots_(device_, step_),
      replays_(device_, step_, kMaxBindings),
      casts_(device_, step_) {}

void BoundStep::run(std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                    std::byte* arena, Probe* probe, std::vector<Tensor>& results, bool& launched) {
  const std::unique_ptr<IoSlots, Disconnect> connection(&slots_);
  slots_.connect(inputs, destinations);
  results.clear();  // First, so that their memory can serve again.
  slots_.provide_outputs();
  if (std::exchange(arena_, arena) != arena) replays_.clear();
  backend::Stream& stream = *device_.compute_stream().impl();
  casts_.before_step(stream);
  // A profile is of the replay, and the ranks of a job meet as they look for theirs.
  const bool captures =
      !std::exchange(skips_capture_, false) || probe != nullptr || step_.rendezvous.attend;
  const Executor& executor =
      captures ? replays_.find(slots_, arena, probe) : replays_.uncaptured(slots_, arena, probe);

  note_writes_to_fixed_buffers(step_);
  slots_.copy_in(stream);
  launched = true;
  executor.launch(stream, probe);
  casts_.after_step();
  if (step_.rendezvous.note_launch) step_.rendezvous.note_launch();
  slots_.copy_out(stream, results);
}

}  // namespace reprise::runtime
