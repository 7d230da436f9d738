#include "backends/forks.h"

#include <fmt/format.h>
#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <new>
#include <string_view>
#include <thread>
#include <utility>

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

// Whether Linux has marked the process PF_FORKNOEXEC, among the flags that proc(5) describes.
bool forked_without_exec() noexcept {
  constexpr unsigned long kForkNoExec = 0x40;
  constexpr int kFieldsFromNameToFlags = 7;
  std::FILE* const file = std::fopen("/proc/self/stat", "re");
  if (file == nullptr) return false;
  std::array<char, 256> text{};
  const std::string_view line(text.data(), std::fread(text.data(), 1, text.size() - 1, file));
  (void)std::fclose(file);
  std::size_t place = line.rfind(')');  // The name before it may hold anything.
  for (int field = 0; field < kFieldsFromNameToFlags && place != std::string_view::npos; ++field) {
    place = line.find(' ', place + 1);
  }
  return place != std::string_view::npos &&
         (std::strtoul(&text.at(place), nullptr, 10) & kForkNoExec) != 0;
}

// The process that loaded the library, or 0 if that was a fork already.
const pid_t kUnforkedProcess = forked_without_exec() ? 0 : getpid();

// A thread that works for one other, which waits meanwhile. It lasts as long as the process.
class StandIn {
 public:
  StandIn() { std::thread(&StandIn::serve, this).detach(); }

  void run(const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    work_ = &work;
    team_size_ = omp_get_max_threads();
    changed_.notify_one();
    changed_.wait(lock, [this] { return work_ == nullptr; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  [[nodiscard]] bool is_inherited() const { return maker_.is_inherited(); }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return work_ != nullptr; });
      omp_set_num_threads(team_size_);
      try {
        (*work_)();
      } catch (...) {
        if (!std::current_exception()) throw;  // The thread is being cancelled.
        failure_ = std::current_exception();
      }
      work_ = nullptr;
      changed_.notify_one();
    }
  }

  ProcessMark maker_;
  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* work_ = nullptr;
  int team_size_ = 1;
  std::exception_ptr failure_;
};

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
          ? "ops cannot run on the CPU in a fork of a process that has run some, as they could "
            "wait for threads that are gone"
          : "CUDA cannot be used in a fork of a process that has started it"));
}

bool is_claimed_by_parent(DeviceKind kind) noexcept {
  const std::uint32_t claimant = claimant_of(kind);
  return claimant != kUnclaimed && claimant != generation();
}

bool detail::survived_fork() {
  thread_local std::uint32_t asked_in = 0;
  thread_local bool survived = false;
  if (asked_in != generation()) {
    asked_in = watched_generation();
    survived = getpid() != kUnforkedProcess && gettid() == getpid();
  }
  return survived;
}

void detail::run_on_stand_in(const std::function<void()>& work) {
  static StandIn* current = nullptr;  // NOLINT(*-avoid-non-const-global-variables)
  if (current == nullptr || current->is_inherited()) current = new StandIn;
  current->run(work);
}

}  // namespace reprise
