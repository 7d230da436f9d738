#include "execute/replays.h"

#include <algorithm>
#include <iterator>

#include "base/log.h"
#include "tensor/writes.h"

namespace reprise::runtime {
namespace {

// A replay that was used this lately may come again in a cycle of more sets than are kept.
constexpr std::uint64_t kRecentCalls = 256;

}  // namespace

const Executor& Replays::find(Slots& slots, std::byte* arena, Probe* probe) {
  ++calls_;
  wanted_.arena = arena;
  auto found = look_up(slots);
  if (found == bindings_.end() && bindings_.size() == capacity_) {
    if (stage_restless_slots(slots)) {
      found = look_up(slots);
    } else if (bindings_.back().last_call + kRecentCalls > calls_) {
      return uncaptured(slots, arena, probe);
    }
    if (found == bindings_.end() && bindings_.size() == capacity_) bindings_.pop_back();
  }
  if (found == bindings_.end()) {
    bindings_.emplace_front(Binding{.addresses = wanted_});
  } else {
    bindings_.splice(bindings_.begin(), bindings_, found);
  }
  bindings_.front().last_call = calls_;
  return find_executor(bindings_.front(), probe);
}

const Executor& Replays::uncaptured(const Slots& slots, std::byte* arena, Probe* probe) {
  wanted_.arena = arena;
  (void)look_up(slots);
  if (probe != nullptr) probe->delayed = true;
  return uncaptured_.emplace(*step_, wanted_, *device_, probe, Executor::Launches::one_by_one);
}

std::list<Replays::Binding>::iterator Replays::look_up(const Slots& slots) {
  wanted_.slots.resize(slots.size());
  for (std::size_t slot = 0; slot < slots.size(); ++slot) wanted_.slots[slot] = slots.address(slot);
  return std::ranges::find(bindings_, wanted_, &Binding::addresses);
}

// Those at a new address, or else those that have moved since the last call.
std::vector<std::size_t> Replays::restless_slots() const {
  std::vector<std::size_t> restless;
  for (const auto end : {bindings_.end(), std::next(bindings_.begin())}) {
    for (std::size_t slot = 0; slot < wanted_.slots.size(); ++slot) {
      const auto has_address = [&](const Binding& binding) {
        return binding.addresses.slots[slot] == wanted_.slots[slot];
      };
      if (std::none_of(bindings_.begin(), end, has_address)) restless.push_back(slot);
    }
    if (!restless.empty()) break;
  }
  return restless;
}

// Building a replay costs far more than a copy. Each success stages at least one slot for good,
// which bounds the replays that a plan ever builds.
bool Replays::stage_restless_slots(Slots& slots) {
  const std::vector<std::size_t> restless = restless_slots();
  const auto has_arena = [&](const Binding& binding) {
    return binding.addresses.arena == wanted_.arena;
  };
  if (restless.empty() || std::ranges::none_of(bindings_, has_arena) ||
      !slots.can_stage(restless)) {
    return false;
  }
  for (const std::size_t slot : restless) {
    VLOG(kLogPlans) << "slot " << slot << " of the plan for " << describe_inputs(*step_)
                    << " keeps moving, and is copied from now on";
    slots.stage(slot);
  }
  // Left in place, bindings that cannot be met again would get the other slots staged too.
  bindings_.remove_if([&](const Binding& binding) {
    return std::ranges::any_of(restless, [&](std::size_t slot) {
      return slots.address(slot) != binding.addresses.slots[slot];
    });
  });
  return true;
}

const Executor& Replays::find_executor(Binding& binding, Probe* probe) {
  Built& built = probe ? binding.timed.at(probe->number) : binding.untimed;
  auto& executors = built.executors;
  // One with another timer is left from an earlier profiler.
  const bool is_stale = probe != nullptr && !executors.empty() &&
                        executors.begin()->second.timer() != probe->timer.get();
  // The id goes too, so that all ranks build anew.
  if (is_stale || executors.size() > capacity_) built = {};
  const std::uint64_t key = step_->rendezvous.attend ? step_->rendezvous.attend(built.id) : 0;
  const auto [found, is_new] =
      executors.try_emplace(key, *step_, binding.addresses, *device_, probe);
  if (probe != nullptr && is_new) probe->delayed = true;
  return found->second;
}

void note_writes_to_fixed_buffers(const PreparedStep& step) {
  for (const FixedBuffer& fixed : step.boundary.fixed) {
    if (!step.written[fixed.buffer]) continue;
    for (std::size_t index = 0; index < fixed.storages.size(); ++index) {
      note_replay(*fixed.storages[index], fixed.writes[index]);
    }
  }
}

}  // namespace reprise::runtime
