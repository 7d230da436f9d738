#pragma once

// Work across processes. Every rank must make the same calls in the same order. One that does not
// is reported, and one that stays away ends the wait of the others, both by `CommunicationError`.
//
//   const Communicator ranks = Communicator::join();
//   const Module model(ranks.device());
//   AdamW optimizer(model.parameters(), {}, {.data_parallel = DataParallel{ranks}});

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/device.h"
#include "reprise/profile.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// A host's own way to send host memory between the ranks, in place of MPI. Reprise builds its
/// collectives on it, and starts NCCL through it.
struct LentTransport {
  /// What travels between this rank and one other. Either span may be empty, and then is on both.
  struct Transfer {
    int rank = 0;
    std::span<const std::byte> sent;
    std::span<std::byte> received;
  };

  std::string name;  ///< For `Communicator::carrier`.
  int rank = 0;
  int size = 1;
  /// Makes all `transfers` at once, and returns the ranks with which one has failed or has not
  /// ended within `CommunicatorOptions::timeout`. The memory of those stays valid for ever. What is
  /// sent under one `tag`, 0 or 1, must not be received under the other. Any thread may call it,
  /// one at a time.
  std::function<std::vector<int>(int tag, std::span<const Transfer> transfers)> exchange;
};

/// Whether `torchrun`, or another launcher that sets RANK and WORLD_SIZE and has no MPI, started
/// this process as one of several. Joining them takes a `LentTransport`.
[[nodiscard]] bool started_by_torchrun();

struct CommunicatorOptions {
  /// A longer time would overflow the clock's count.
  static constexpr std::chrono::days kLongestTimeout{3650};

  /// How long a rank waits for the others. It must cover all that one rank does without them.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  /// The host's `MPI_Comm`, as `MPI_Comm_c2f` gives it, in place of all processes of the job.
  /// Reprise works on a duplicate, and needs `MPI_THREAD_SERIALIZED` or more.
  std::optional<int> lent_mpi;
  /// The host's `ncclComm_t` for this GPU, which must outlive all that uses it. Without `lent_mpi`
  /// or `lent_transport` beside it, no MPI is used and each step waits for the one before. At the
  /// time limit Reprise aborts it, and the host must then leave it alone. Its collectives are
  /// captured only with NCCL_GRAPH_REGISTER=0.
  void* lent_nccl = nullptr;
  std::optional<LentTransport> lent_transport;
};

/// One rank of a job, with its device. This is a handle: copies refer to the same rank, and
/// programs keep it alive. Use it from one thread at a time.
class Communicator {
 public:
  /// Joins the processes that `mpirun` started, and opens this one's device. A process that no
  /// launcher started is a job of one rank, and loads neither MPI nor NCCL. Under `torchrun` it
  /// throws `CommunicationError`, unless `options` lend a way to the other ranks.
  ///
  /// "auto" and "cuda" give the ranks of a machine its GPUs in turn. Ranks on the CPU share out its
  /// cores, unless OMP_NUM_THREADS is set. `DeviceOptions::random_sequence` becomes the rank.
  [[nodiscard]] static Communicator join(std::string_view device_name = "auto",
                                         const DeviceOptions& device_options = {},
                                         const CommunicatorOptions& options = {});

  /// Joins with a device that is open already.
  explicit Communicator(const Device& device, const CommunicatorOptions& options = {});

  [[nodiscard]] const Device& device() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// What carries the tensors: "NCCL", "MPI", a lent transport's name, or "nothing" in a process
  /// that is on its own.
  [[nodiscard]] std::string_view carrier() const;

  /// Throws `CommunicationError` on every rank unless all give the same `text`, such as their
  /// settings. `what` names it in the message. It waits for the device first, so a rank whose work
  /// has failed does not pass it. It cannot be recorded.
  void check_same(std::string_view what, std::string_view text) const;

  /// From each rank's own profile, that of the slowest rank with `Profile::ranks` filled in, unless
  /// there is only one. It blocks, and cannot be recorded.
  [[nodiscard]] Profile merge(const Profile& own) const;

  [[nodiscard]] REPRISE_INTERNAL const std::shared_ptr<collective::Group>& impl() const;

 private:
  REPRISE_INTERNAL explicit Communicator(std::shared_ptr<collective::Group> impl) noexcept;

  std::shared_ptr<collective::Group> impl_;
};

// Collectives are ops: they run at once, or become nodes on a plan's lane of communication. They
// take tensors whose elements leave no gaps, and no gradient passes through them. A step can use
// one communicator.

/// How the ranks' elements are combined. Bools take `max` and `min`, which any NaN wins.
enum class Combination : std::uint8_t { sum, max, min };

struct AllReduceOptions {
  Combination combination = Combination::sum;
  /// Neighbours of one dtype travel together, up to this size, as soon as they are all there. So
  /// give first the tensors that are made first.
  std::size_t bucket_bytes = std::size_t{25} << 20U;
};

/// On every rank, the combination of all ranks' `x`.
[[nodiscard]] Tensor all_reduce(const Communicator& ranks, const Tensor& x,
                                Combination combination = Combination::sum,
                                SourceLine where = SourceLine::current());

/// `all_reduce` of each of `tensors`, in few messages.
[[nodiscard]] std::vector<Tensor> all_reduce(const Communicator& ranks,
                                             const std::vector<Tensor>& tensors,
                                             const AllReduceOptions& options = {},
                                             SourceLine where = SourceLine::current());

/// Overwrites `x` with the `x` of rank `root`.
void broadcast(const Communicator& ranks, const Tensor& x, int root = 0,
               SourceLine where = SourceLine::current());

/// The row-major `x` [...] of every rank, as [ranks, ...].
[[nodiscard]] Tensor all_gather(const Communicator& ranks, const Tensor& x,
                                SourceLine where = SourceLine::current());

/// For row-major `x` [ranks, ...], the combination of all ranks' `x[rank]`, as [...].
[[nodiscard]] Tensor reduce_scatter(const Communicator& ranks, const Tensor& x,
                                    Combination combination = Combination::sum,
                                    SourceLine where = SourceLine::current());

}  // namespace reprise
