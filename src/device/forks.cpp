#include "device/forks.h"

#include <fmt/format.h>
#include <pthread.h>

#include <atomic>
#include <new>

#include "reprise/error.h"

namespace reprise {
namespace {

constexpr std::uint32_t kUnclaimed = 0;

// One more in a forked child than in its parent.
std::atomic<std::uint32_t>& generation() {
  static std::atomic<std::uint32_t> number = 1;
  return number;
}

std::uint32_t watched_generation() {
  [[maybe_unused]] static const bool watching = [] {
    if (pthread_atfork(nullptr, nullptr, [] { ++generation(); }) != 0) throw std::bad_alloc();
    return true;
  }();
  return generation();
}

std::atomic<std::uint32_t>& claimant_of(DeviceKind kind) {
  static std::atomic<std::uint32_t> cpu = kUnclaimed;
  static std::atomic<std::uint32_t> cuda = kUnclaimed;
  return kind == DeviceKind::cpu ? cpu : cuda;
}

}  // namespace

ProcessMark::ProcessMark() : generation_(watched_generation()) {}

bool ProcessMark::is_inherited() const noexcept {
  return generation_ != generation();
}

void claim_for_process(DeviceKind kind) {
  if (claimant_of(kind) == kUnclaimed) claimant_of(kind) = watched_generation();
  if (!is_claimed_by_parent(kind)) return;
  throw DeviceUnavailable(fmt::format(
      "{}: fork before the first use of Reprise, or start a new program, as Python's \"spawn\" "
      "does",
      kind == DeviceKind::cpu
          ? "ops cannot run on the CPU in a fork of a process that has run some, as they would "
            "wait for threads that are gone"
          : "CUDA cannot be used in a fork of a process that has started it"));
}

bool is_claimed_by_parent(DeviceKind kind) noexcept {
  const std::uint32_t claimant = claimant_of(kind);
  return claimant != kUnclaimed && claimant != generation();
}

}  // namespace reprise
