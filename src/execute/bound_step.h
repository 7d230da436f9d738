#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "compile/prepared_step.h"
#include "execute/executor.h"
#include "execute/io_slots.h"
#include "timing/probe.h"

namespace reprise::runtime {

/// A prepared step with the executors that it has needed: one for each set of addresses that it has
/// met lately, and for each probe.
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

  /// Has the next step capture its launches again.
  void drop_replays() { bindings_.clear(); }

 private:
  // For one set of addresses and one probe. There is one executor, except as `Rendezvous` says.
  struct Built {
    std::uint64_t id = 0;
    std::map<std::uint64_t, Executor> executors;
  };

  struct Binding {
    Addresses addresses;
    Built untimed;
    std::array<Built, kMaxProbes> timed;  // By `Probe::number`.
  };

  Binding& find_binding(std::byte* arena);
  void stage_restless_ports();
  const Executor& find_executor(Binding& binding, Probe* probe);

  Device device_;
  PreparedStep step_;
  IoSlots slots_;
  std::list<Binding> bindings_;  // The most recently used first.
  Addresses wanted_;
};

}  // namespace reprise::runtime
