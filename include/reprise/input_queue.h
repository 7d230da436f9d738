#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "reprise/dtype.h"
#include "reprise/scope.h"
#include "reprise/shape.h"
#include "reprise/tensor.h"
#include "reprise/visibility.h"

namespace REPRISE_API reprise {

/// One tensor of a full batch. Its first axis counts the rows, which all tensors have alike.
struct InputSpec {
  Shape shape;
  DType dtype = DType::float32;
};

/// The host memory of one batch, which a producer may use until it returns.
class HostBatch {
 public:
  /// All elements of tensor `index` of a full batch, in row-major order and of unspecified values.
  /// `T` must be the dtype's own type.
  template <class T = float>
  [[nodiscard]] std::span<T> values(std::size_t index) const {
    const std::span<std::byte> bytes = bytes_of(index, DTypeOf<T>::value);
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  /// The same memory, for a producer that knows the dtype only at run time.
  [[nodiscard]] std::span<std::byte> bytes_of(std::size_t index, DType dtype) const;

 private:
  friend class InputQueue;

  struct Buffer {
    std::span<std::byte> bytes;
    DType dtype = DType::float32;
  };

  std::vector<Buffer> buffers_;
};

/// Makes batches on a thread of its own and uploads them on the copy stream while earlier steps
/// run. It holds three batches in pinned memory and three on the device, so a program meets three
/// sets of addresses. One thread at a time may use it.
///
///     InputQueue queue(device, {{.shape = {128, 784}}}, [&](const HostBatch& batch) {
///       return reader.fill(batch.values<float>(0));
///     });
///     for (auto batch = queue.next(); !batch.empty(); batch = queue.next()) step(batch[0]);
class InputQueue {
 public:
  /// Fills the first rows of a batch and returns their count, or 0 once the data has ended. Any
  /// batch may be short. Calls come one after another, up to three batches ahead of `next`.
  using Producer = std::function<std::int64_t(const HostBatch&)>;

  /// Starts to call `producer` at once.
  InputQueue(const Device& device, const std::vector<InputSpec>& tensors, Producer producer,
             SourceLine where = SourceLine::current());
  /// Waits for a call of the producer that is under way, and makes no more.
  ~InputQueue();
  InputQueue(InputQueue&&) noexcept;
  InputQueue& operator=(InputQueue&&) noexcept;
  InputQueue(const InputQueue&) = delete;
  InputQueue& operator=(const InputQueue&) = delete;

  /// The tensors of the next batch, ordered on the compute stream, or none from the end of the data
  /// on. It waits for the producer, and that for the device only when the host is several steps
  /// ahead. If the producer threw, so does every call after the batches that came before.
  ///
  /// The span lasts until the next call. A tensor that is copied out of it is never overwritten:
  /// the queue allocates another if it is held for more than one further batch.
  [[nodiscard]] std::span<const Tensor> next(SourceLine where = SourceLine::current());

  /// Waits for at most `limit`, and says whether `next` would then return without waiting. Like
  /// `next`, it ends the previous span.
  [[nodiscard]] bool wait_for_next(std::chrono::milliseconds limit,
                                   SourceLine where = SourceLine::current());

 private:
  class REPRISE_INTERNAL State;

  [[nodiscard]] State& checked_state(SourceLine where) const;

  std::unique_ptr<State> state_;
};

}  // namespace reprise
