// Every call is the kind that does not block, so that a wait can end at its time limit.

#include "collective/transport.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "collective/mpi/elements.h"
#include "collective/mpi/session.h"
#include "collective/time_limit.h"
#include "reprise/error.h"

namespace reprise::collective::mpi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Ranks that began a wait together reach its limit within this time of each other.
constexpr std::chrono::milliseconds kRollCallTime = 2s;
constexpr std::size_t kMostRanksNamed = 16;

// MPI serves one thread at a time. Never destroyed, since a communicator may be a static object.
[[nodiscard]] std::scoped_lock<std::mutex> take_turn() {
  static auto* const mutex = new std::mutex;
  return std::scoped_lock(*mutex);
}

// MPI makes progress only inside its calls, so a short wait must not sleep.
bool finishes_by(MPI_Request& request, Clock::time_point deadline) {
  const Clock::time_point start = Clock::now();
  while (true) {
    int finished = 0;
    {
      const auto turn = take_turn();
      check(MPI_Test(&request, &finished, MPI_STATUS_IGNORE), "waiting for the other ranks");
    }
    const Clock::time_point now = Clock::now();
    if (finished != 0 || now > deadline) return finished != 0;
    if (now - start < 100ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(20us);
    }
  }
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm ranks, std::chrono::milliseconds timeout) : timeout_(timeout) {
    for (MPI_Comm& channel : state_->channels) {
      MPI_Request request = MPI_REQUEST_NULL;
      {
        const auto turn = take_turn();
        check(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
        check(MPI_Comm_size(ranks, &size_), "MPI_Comm_size");
        check(MPI_Comm_idup(ranks, &channel, &request), "MPI_Comm_idup");
      }
      if (!finishes_by(request, Clock::now() + timeout_)) {
        give_up("not all ranks joined within " + describe_limit(timeout_));
      }
      const auto turn = take_turn();
      check(MPI_Comm_set_errhandler(channel, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    }
  }

  ~MpiTransport() override {
    if (!state_ || has_ended()) return;
    const auto turn = take_turn();
    for (MPI_Comm& channel : state_->channels) (void)MPI_Comm_free(&channel);
  }

  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  MpiTransport(MpiTransport&&) = delete;
  MpiTransport& operator=(MpiTransport&&) = delete;

  [[nodiscard]] std::string_view name() const override { return "MPI"; }
  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  [[nodiscard]] std::span<std::byte> buffer(std::size_t bytes) override {
    check_usable();
    if (state_->buffer.size() < bytes) state_->buffer.resize(bytes);
    return std::span(state_->buffer).first(bytes);
  }

  void exchange(Channel channel, const Pattern& pattern, std::size_t count) override {
    check_usable();
    try {
      MPI_Request request = begin(channel_of(channel), pattern, static_cast<int>(count));
      if (finishes_by(request, Clock::now() + timeout_)) return;
    } catch (const CommunicationError& error) {
      give_up(error.what());
    }
    give_up(fmt::format("rank {} waited for {}{}", rank_, describe_limit(timeout_), call_roll()));
  }

 private:
  // All that MPI may still use after a wait was given up.
  struct State {
    std::array<MPI_Comm, 2> channels{MPI_COMM_NULL, MPI_COMM_NULL};
    std::vector<std::byte> buffer;
  };

  [[nodiscard]] MPI_Comm channel_of(Channel channel) const {
    return state_->channels.at(static_cast<std::size_t>(channel));
  }

  void check_usable() const {
    if (!state_) throw CommunicationError("the job has broken up: " + why_given_up_);
    if (has_ended()) throw CommunicationError("MPI has been finalized");
  }

  [[nodiscard]] MPI_Request begin(MPI_Comm ranks, const Pattern& pattern, int count) const {
    const auto turn = take_turn();
    void* const data = state_->buffer.data();
    const auto type = type_of(pattern.dtype);
    MPI_Request request = MPI_REQUEST_NULL;
    switch (pattern.kind) {
      case Kind::all_reduce:
        check(
            MPI_Iallreduce(MPI_IN_PLACE, data, count, type, operation_of(pattern), ranks, &request),
            "MPI_Iallreduce");
        break;
      case Kind::broadcast:
        check(MPI_Ibcast(data, count, type, pattern.root, ranks, &request), "MPI_Ibcast");
        break;
      case Kind::all_gather:
        check(MPI_Iallgather(MPI_IN_PLACE, count, type, data, count, type, ranks, &request),
              "MPI_Iallgather");
        break;
      case Kind::reduce_scatter:
        check(MPI_Ireduce_scatter_block(MPI_IN_PLACE, data, count, type, operation_of(pattern),
                                        ranks, &request),
              "MPI_Ireduce_scatter_block");
        break;
    }
    return request;
  }

  // Each rank that gives up tells all the others, so those that stay silent are the ones at fault.
  [[nodiscard]] std::string call_roll() const {
    std::vector<MPI_Request> answers(size_, MPI_REQUEST_NULL);
    for (int other = 0; other < size_; ++other) {
      if (other == rank_) continue;
      const auto turn = take_turn();
      const auto ranks = channel_of(Channel::meetings);
      MPI_Request sent = MPI_REQUEST_NULL;
      if (MPI_Isend(nullptr, 0, MPI_BYTE, other, 0, ranks, &sent) != MPI_SUCCESS ||
          MPI_Irecv(nullptr, 0, MPI_BYTE, other, 0, ranks, &answers[other]) != MPI_SUCCESS) {
        return "";
      }
    }
    const Clock::time_point deadline = Clock::now() + std::min(timeout_, kRollCallTime);
    std::vector<int> silent;
    try {
      for (int other = 0; other < size_ && silent.size() < kMostRanksNamed; ++other) {
        if (!finishes_by(answers[other], deadline)) silent.push_back(other);
      }
    } catch (const CommunicationError&) {
      return "";
    }
    if (silent.empty()) return ", as did all others: they are not at the same collective";
    return fmt::format(", and has no answer from rank {}: it is dead, stuck or far behind",
                       fmt::join(silent, ", "));
  }

  [[noreturn]] void give_up(const std::string& why) {
    note_abandoned_call();
    [[maybe_unused]] const State* const left_to_mpi = state_.release();
    why_given_up_ = why;
    throw CommunicationError(why);
  }

  std::chrono::milliseconds timeout_;
  int rank_ = 0;
  int size_ = 1;
  std::unique_ptr<State> state_ = std::make_unique<State>();  // Null once given up.
  std::string why_given_up_;
};

}  // namespace
}  // namespace reprise::collective::mpi

reprise::collective::Transport* reprise_open_mpi(const reprise::CommunicatorOptions& options) {
  namespace mpi = reprise::collective::mpi;
  mpi::start(options.timeout);
  const auto ranks = options.lent_mpi ? MPI_Comm_f2c(*options.lent_mpi) : MPI_COMM_WORLD;
  if (ranks == MPI_COMM_NULL) throw reprise::InvalidArgument("lent_mpi is MPI_COMM_NULL");
  return new mpi::MpiTransport(ranks, options.timeout);
}
