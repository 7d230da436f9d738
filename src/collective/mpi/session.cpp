#include "collective/mpi/session.h"

#include <fmt/format.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

#include "collective/time_limit.h"
#include "reprise/error.h"

namespace reprise::collective::mpi {
namespace {

std::atomic<bool>& has_abandoned_call() {
  static std::atomic<bool> flag = false;
  return flag;
}

// Starting and ending MPI both wait for all ranks, with no limit, and belong to one thread. That is
// a thread of their own, so that the host's can stop waiting. The object is never destroyed.
class OwnSession {
 public:
  explicit OwnSession(std::chrono::milliseconds timeout) : timeout_(timeout) {
    std::thread([this] { live(); }).detach();
  }

  void await_start(std::chrono::milliseconds timeout) const {
    if (start_status_.wait_for(timeout) != std::future_status::ready) {
      throw CommunicationError("not all ranks started MPI within " + describe_limit(timeout));
    }
    if (start_status_.get() != MPI_SUCCESS) throw CommunicationError("MPI_Init_thread failed");
  }

 private:
  void live() {
    int provided = 0;
    const int status = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    // Handlers run in reverse, so this one comes before those that MPI has just added.
    if (status == MPI_SUCCESS) (void)on_exit(at_exit, this);
    started_.set_value(status);
    exiting_.get_future().wait();
    (void)MPI_Finalize();
    ended_.set_value();
  }

  static void at_exit(int status, void* session) {
    OwnSession& own = *static_cast<OwnSession*>(session);
    if (status != 0 || getpid() != own.process_ || has_abandoned_call() || has_ended()) return;
    own.exiting_.set_value();
    if (own.ended_.get_future().wait_for(own.timeout_) == std::future_status::ready) return;
    const std::string message =
        fmt::format("Reprise: not all ranks ended within {}\n", describe_limit(own.timeout_));
    (void)std::fputs(message.c_str(), stderr);
    // The launcher now kills the ranks that are still at work, which it must not call a success.
    (void)std::fflush(nullptr);
    _exit(EXIT_FAILURE);
  }

  std::chrono::milliseconds timeout_;
  pid_t process_ = getpid();
  std::promise<int> started_;
  std::shared_future<int> start_status_ = started_.get_future();
  std::promise<void> exiting_;
  std::promise<void> ended_;
};

bool has_started() {
  int started = 0;
  return MPI_Initialized(&started) == MPI_SUCCESS && started != 0;
}

}  // namespace

void check(int status, std::string_view call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  (void)MPI_Error_string(status, message.data(), &length);
  throw CommunicationError(fmt::format("{} failed: {}", call, message.data()));
}

void start(std::chrono::milliseconds timeout) {
  static const OwnSession* const own = has_started() ? nullptr : new OwnSession(timeout);
  if (own != nullptr) own->await_start(timeout);
  if (has_ended()) throw CommunicationError("MPI has been finalized");
  int level = 0;
  check(MPI_Query_thread(&level), "MPI_Query_thread");
  if (level < MPI_THREAD_SERIALIZED) {
    throw CommunicationError(
        "collectives run on threads of Reprise's own: start MPI with MPI_Init_thread and "
        "MPI_THREAD_SERIALIZED or more");
  }
}

void note_abandoned_call() noexcept {
  has_abandoned_call() = true;
}

bool has_ended() noexcept {
  int ended = 0;
  return MPI_Finalized(&ended) != MPI_SUCCESS || ended != 0;
}

}  // namespace reprise::collective::mpi
