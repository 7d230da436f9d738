#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "execute/executor.h"

namespace reprise::runtime {

/// Where the inputs and outputs of one call are. A *staged* slot has memory of its own, whose
/// address never changes, and is copied at each step.
class Slots {
 public:
  Slots() = default;
  virtual ~Slots() = default;
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;
  Slots(Slots&&) = delete;
  Slots& operator=(Slots&&) = delete;

  [[nodiscard]] virtual std::size_t size() const = 0;
  /// Where the step will find slot `index`, counting inputs and then outputs.
  [[nodiscard]] virtual std::byte* address(std::size_t index) const = 0;
  [[nodiscard]] virtual bool can_stage(std::span<const std::size_t> indices) const = 0;
  /// Stages a slot from now on.
  virtual void stage(std::size_t index) = 0;
};

/// The executors of one step. A replay freezes its addresses, so there is one for each set that the
/// step has met lately, and for each probe. Beyond those, slots that keep moving are staged if they
/// can be, and otherwise the nodes are launched one by one.
class Replays {
 public:
  /// `device` and `step` outlive it.
  Replays(const Device& device, const PreparedStep& step, std::size_t capacity)
      : device_(&device), step_(&step), capacity_(capacity) {}

  /// The result serves until the next call.
  [[nodiscard]] const Executor& find(Slots& slots, std::byte* arena, Probe* probe);

  /// Likewise, but it builds no replay and keeps nothing.
  [[nodiscard]] const Executor& uncaptured(const Slots& slots, std::byte* arena, Probe* probe);

  void clear() { bindings_.clear(); }

 private:
  // For one set of addresses and one probe. There is one executor, except as `Rendezvous` says.
  struct Built {
    std::uint64_t id = 0;
    std::map<std::uint64_t, Executor> executors;
  };

  struct Binding {
    Addresses addresses;
    std::uint64_t last_call = 0;
    Built untimed;
    std::array<Built, kMaxProbes> timed;  // By `Probe::number`.
  };

  [[nodiscard]] std::list<Binding>::iterator look_up(const Slots& slots);
  [[nodiscard]] std::vector<std::size_t> restless_slots() const;
  [[nodiscard]] bool stage_restless_slots(Slots& slots);
  const Executor& find_executor(Binding& binding, Probe* probe);

  const Device* device_;
  const PreparedStep* step_;
  std::size_t capacity_;
  std::list<Binding> bindings_;  // The most recently used first.
  std::optional<Executor> uncaptured_;
  Addresses wanted_;
  std::uint64_t calls_ = 0;
};

/// Tells the tensors that `step` uses directly of the writes that its launch will make.
void note_writes_to_fixed_buffers(const PreparedStep& step);

}  // namespace reprise::runtime
