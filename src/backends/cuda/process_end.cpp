#include "backends/cuda/process_end.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace reprise::cuda {
namespace {

std::atomic<bool>& ending() noexcept {
  static std::atomic<bool> flag = false;
  return flag;
}

// The libraries go on making statics as they are used, and each of those ends before any earlier
// `atexit` handler runs. Only the thread-locals of the exiting thread come before them all.
bool watch_main_thread() noexcept {
  struct Watch {  // NOLINT(*-special-member-functions): there is only the one.
    ~Watch() {
      if (gettid() == getpid()) ending() = true;
    }
  };
  thread_local const Watch watch;
  return true;
}

[[maybe_unused]] const bool kWatching = watch_main_thread();

}  // namespace

bool is_process_ending() noexcept {
  // The next best thing, for when another thread has loaded this library or calls `exit`.
  [[maybe_unused]] static const int registered = std::atexit([] { ending() = true; });
  return ending();
}

}  // namespace reprise::cuda
