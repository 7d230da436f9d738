#pragma once

// A forked child has its parent's objects, but neither its threads nor its CUDA contexts.

#include <cstdint>
#include <functional>

#include "reprise/device_id.h"

namespace reprise {

/// Remembers the process that made it. Asking makes no system call.
class ProcessMark {
 public:
  ProcessMark();

  /// Whether this process is a fork of that one.
  [[nodiscard]] bool is_inherited() const noexcept;

 private:
  std::uint32_t generation_;
};

/// Comes before any call of CUDA, and before any kernel of the CPU. Throws `DeviceUnavailable` in a
/// fork of a process that has made this call for `kind`.
void claim_for_process(DeviceKind kind);

/// Whether `claim_for_process` would throw.
[[nodiscard]] bool is_claimed_by_parent(DeviceKind kind) noexcept;

namespace detail {
[[nodiscard]] bool survived_fork();
void run_on_stand_in(const std::function<void()>& work);
}  // namespace detail

/// Calls `work`, which may start OpenMP regions, and returns when it has. GNU OpenMP keeps a team
/// for each thread, and the thread that forked would wait for ever for a team that anyone in the
/// parent had started. Nothing tells whether there was one, so a new thread stands in for it.
template <class Work>
void with_live_team(const Work& work) {
  if (detail::survived_fork()) {
    detail::run_on_stand_in(std::cref(work));
  } else {
    work();
  }
}

}  // namespace reprise
