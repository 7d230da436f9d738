#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reprise/context.h"
#include "reprise/device_id.h"
#include "reprise/memory.h"
#include "reprise/program.h"
#include "reprise/scope.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

class Device;

/// Slow ways of running that find the node at fault. $REPRISE_CHECKS, such as "faults,finite",
/// switches more on.
struct Checks {
  /// Waits for each node, so that `DeviceLost` names the one whose kernel faulted.
  bool faults = false;
  /// Throws `CheckFailed` for the first node that makes a NaN or an infinity.
  bool finite = false;
  /// Throws `CheckFailed` for a closure that breaks the promises of its `ExecOptions`.
  bool closures = false;
};

struct DeviceOptions {
  /// Streams beside the compute stream, at most 31. A plan has a lane for each stream, and one
  /// for its collectives.
  int alternate_streams = 3;
  /// Runs all compute work on the host's stream, which must outlive all that the device made.
  std::optional<LentStream> compute_stream;
  /// Takes device memory from the host's allocator.
  std::shared_ptr<Allocator> allocator;
  /// Uses the pool of another `Device` on the same hardware, with that pool's allocator and limit.
  const Device* share_pool_with = nullptr;
  /// The most device memory that the pool may hold.
  std::optional<std::size_t> pool_limit_bytes;
  ScratchSize scratch = ScratchSize::bytes(std::size_t{64} << 20U);
  /// Pinned memory for copies from and to ordinary host memory, allocated at its first use. Larger
  /// copies go in chunks. With zero, such copies go to the driver directly and may block.
  std::size_t staging_bytes = std::size_t{8} << 20U;
  std::uint64_t seed = 0;  ///< See `Device::seed`.
  /// Devices that differ in this draw unrelated numbers from one seed and one `random_state`,
  /// except for the values that they fill parameters with.
  std::uint32_t random_sequence = 0;
  /// Lets float32 matmuls and convolutions on a GPU round their operands to TF32.
  bool tf32 = false;
  /// Uses only kernels that give the same bits in every run on the same hardware, libraries and
  /// number of threads. Otherwise the gradients of convolutions, attention and indexing on a GPU
  /// may add in any order, and plans may choose algorithms by timing them, which is faster.
  bool deterministic = false;
  /// For "cpu": a device on which nothing runs and tensors take no memory, so that `Program::plan`
  /// can size a step for a GPU that is not at hand. Its plans lack the libraries' workspaces.
  /// Reading a tensor or running a program throws `InvalidState`.
  bool plan_only = false;
  /// Where compiled kernels and timed choices of algorithms outlive the process. By default that is
  /// $REPRISE_CACHE, or else "reprise" in the user's cache folder. With an empty path none do.
  std::optional<std::string> cache_folder;
  Checks checks;
};

struct ReserveOptions {
  Space space = Space::device;
  std::string_view tag = tags::kWorkspace;
  /// The stream whose work will use the block; the compute stream if null.
  const Stream* stream = nullptr;
};

struct TensorOptions {
  DType dtype = DType::float32;
  std::string_view tag = tags::kActivations;
};

/// A CPU or one GPU, with its own streams, library handles, memory and random state. This is a
/// handle: copies refer to the same device, and tensors and programs keep it alive. Any thread may
/// call any member, and the caller's current CUDA device is left as it was.
class Device {
 public:
  /// Opens "cpu", "cuda" (the first GPU), "cuda:N", or "auto" (the first supported GPU, or else the
  /// CPU). Each call makes an independent device. Throws `DeviceUnavailable` with the cause.
  [[nodiscard]] static Device open(std::string_view name = "auto",
                                   const DeviceOptions& options = {});

  REPRISE_INTERNAL explicit Device(std::shared_ptr<DeviceState> impl) noexcept;

  [[nodiscard]] DeviceId id() const;
  [[nodiscard]] const DeviceProperties& properties() const;

  // Streams. Each is made at its first use.

  /// Where ops, closures and programs run.
  [[nodiscard]] const Stream& compute_stream() const;
  [[nodiscard]] const Stream& alternate_stream(int index) const;
  [[nodiscard]] int alternate_stream_count() const;
  [[nodiscard]] const Stream& copy_stream() const;
  /// For the host's own communication. Recorded collectives have a lane of their plan instead.
  [[nodiscard]] const Stream& communication_stream() const;
  /// A further stream, which the caller owns.
  [[nodiscard]] Stream make_stream() const;
  /// Blocks the host until the streams of this device are idle. Others' work is not waited for.
  void wait() const;

  // Memory.

  /// Throws `OutOfMemory`, after it has released the pool's idle chunks and tried again.
  [[nodiscard]] Reservation reserve(std::size_t bytes, const ReserveOptions& options = {}) const;
  [[nodiscard]] MemoryReport memory() const;
  /// Returns the pool's idle chunks to their allocator.
  void release_idle_memory() const;
  /// Copies between any two of host memory and, unless this is the CPU, any GPU's memory. The sizes
  /// must agree and the ranges must not overlap. It cannot be recorded.
  void copy(std::span<std::byte> to, std::span<const std::byte> from,
            const CopyOptions& options = {}) const;

  // Tensors.

  /// A dense tensor of unspecified values. While recording, it is a buffer of the plan.
  [[nodiscard]] Tensor empty(const Shape& shape, const TensorOptions& options = {},
                             SourceLine where = SourceLine::current()) const;
  /// A dense tensor of zeros. While recording, each replay clears it again.
  [[nodiscard]] Tensor zeros(const Shape& shape, const TensorOptions& options = {},
                             SourceLine where = SourceLine::current()) const;
  /// A dense tensor that holds a copy of `values`, a contiguous range. It cannot be recorded.
  template <class Range>
  [[nodiscard]] Tensor tensor(const Range& values, const Shape& shape,
                              std::string_view tag = tags::kActivations,
                              SourceLine where = SourceLine::current()) const {
    Tensor result = empty(shape, {.dtype = detail::kElementDType<Range>, .tag = tag}, where);
    result.upload(values, {}, where);
    return result;
  }
  /// A tensor over memory of this device that the caller owns. The memory must stay valid until the
  /// last work on it has run; `owner`, if given, is kept until the last tensor over it is gone.
  [[nodiscard]] Tensor borrow(void* data, const Layout& layout,
                              std::shared_ptr<void> owner = nullptr,
                              SourceLine where = SourceLine::current()) const;

  // Work.

  /// Runs `closure` now or, while this thread records, makes it a node of the step. It must touch
  /// no device memory but what `options` declares, and enqueue only on its context's stream.
  void exec(std::string_view name, const ExecOptions& options, Closure closure,
            SourceLine where = SourceLine::current()) const;

  /// A program that records `body` at its first call with each new set of shapes, and replays it
  /// from then on: see `Program`. `body` takes tensors, or one `std::span<const Tensor>`, and
  /// returns nothing, a tensor or a vector of tensors.
  template <class Body>
  [[nodiscard]] Program record(Body body, const ProgramOptions& options = {}) const {
    return Program(*this, detail::adapt_body(std::move(body)), options);
  }

  /// Starts the random sequence again from `seed`, for eager work and recorded programs alike. It
  /// cannot be recorded.
  void seed(std::uint64_t seed) const;

  /// Whether both handles refer to one opened device.
  friend bool operator==(const Device&, const Device&) = default;

  [[nodiscard]] REPRISE_INTERNAL DeviceState& impl() const;

 private:
  std::shared_ptr<DeviceState> impl_;
};

/// `Device::wait` for every open device of the process.
void wait_for_all_devices();

}  // namespace reprise
