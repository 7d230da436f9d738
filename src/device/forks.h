#pragma once

// A forked child has its parent's objects, but neither its threads nor its CUDA contexts.

#include <cstdint>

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

}  // namespace reprise
