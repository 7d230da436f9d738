#include "execute/bound_step.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "device/device_state.h"
#include "tensor/writes.h"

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
    : device_(std::move(device)), step_(std::move(step)), slots_(device_, step_) {}

void BoundStep::run(std::span<const Tensor> inputs, std::span<const Tensor> destinations,
                    std::byte* arena, Probe* probe, std::vector<Tensor>& results, bool& launched) {
  const std::unique_ptr<IoSlots, Disconnect> connection(&slots_);
  slots_.connect(inputs, destinations);
  results.clear();  // First, so that their memory can serve again.
  slots_.provide_outputs();
  const Executor& executor = find_executor(find_binding(arena), probe);

  backend::Stream& stream = *device_.compute_stream().impl();
  for (const FixedBuffer& fixed : step_.boundary.fixed) {
    if (!step_.written[fixed.buffer]) continue;
    for (std::size_t index = 0; index < fixed.storages.size(); ++index) {
      note_replay(*fixed.storages[index], fixed.writes[index]);
    }
  }
  slots_.copy_in(stream);
  launched = true;
  executor.launch(stream, probe);
  if (step_.rendezvous.note_launch) step_.rendezvous.note_launch();
  slots_.copy_out(stream, results);
}

BoundStep::Binding& BoundStep::find_binding(std::byte* arena) {
  if (std::exchange(wanted_.arena, arena) != arena) bindings_.clear();
  const auto look_up = [this] {
    wanted_.slots.clear();
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      wanted_.slots.push_back(slots_.address(slot));
    }
    return std::ranges::find(bindings_, wanted_, &Binding::addresses);
  };
  auto found = look_up();
  if (found == bindings_.end() && bindings_.size() == kMaxBindings) {
    stage_restless_ports();
    found = look_up();
    if (found == bindings_.end() && bindings_.size() == kMaxBindings) bindings_.pop_back();
  }
  if (found == bindings_.end()) return bindings_.emplace_front(Binding{.addresses = wanted_});
  bindings_.splice(bindings_.begin(), bindings_, found);
  return bindings_.front();
}

// Building a replay costs far more than a copy, so a slot that keeps moving is copied instead. Each
// call stages at least one slot for good, which bounds the replays that a plan ever builds.
void BoundStep::stage_restless_ports() {
  const auto stage_unless_in = [this](auto first, auto last) {
    bool staged = false;
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      const auto has_address = [&](const Binding& binding) {
        return binding.addresses.slots[slot] == wanted_.slots[slot];
      };
      if (std::any_of(first, last, has_address)) continue;
      VLOG(kLogPlans) << "port " << slot << " of the plan for " << describe_inputs(step_)
                      << " keeps moving, and is copied from now on";
      slots_.stage(slot);
      staged = true;
    }
    return staged;
  };
  if (!stage_unless_in(bindings_.begin(), bindings_.end())) {
    stage_unless_in(bindings_.begin(), std::next(bindings_.begin()));
  }
  // Left in place, bindings that cannot be met again would get the other slots staged too.
  bindings_.remove_if([this](const Binding& binding) {
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      if (slots_.address(slot) != wanted_.slots[slot] &&
          slots_.address(slot) != binding.addresses.slots[slot]) {
        return true;
      }
    }
    return false;
  });
}

const Executor& BoundStep::find_executor(Binding& binding, Probe* probe) {
  Built& built = probe ? binding.timed.at(probe->number) : binding.untimed;
  auto& executors = built.executors;
  // One with another timer is left from an earlier profiler.
  const bool is_stale = probe != nullptr && !executors.empty() &&
                        executors.begin()->second.timer() != probe->timer.get();
  // The id goes too, so that all ranks build anew.
  if (is_stale || executors.size() > kMaxBindings) built = {};
  const std::uint64_t key = step_.rendezvous.attend ? step_.rendezvous.attend(built.id) : 0;
  const auto [found, is_new] = executors.try_emplace(key, step_, binding.addresses, device_, probe);
  if (probe != nullptr && is_new) probe->delayed = true;
  return found->second;
}

}  // namespace reprise::runtime
