#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "dataset.h"
#include "reprise/input_queue.h"

namespace fashion {

/// An epoch's order depends on the seed and its number alone, so a resumed run repeats it.
struct Shuffle {
  std::uint64_t seed = 0;
  int first_epoch = 0;
};

/// Which of how many ranks this is.
struct Shard {
  int rank = 0;
  int ranks = 1;
  /// A rank must take every step, even if it gets no row, and batch norm needs two. So a part with
  /// fewer rows than this, 1 or 2, is one row repeated.
  std::int64_t least_rows = 1;
};

/// One rank's part of a batch.
struct Batch {
  reprise::Tensor images;        ///< uint8 [rows, 1, height, width]
  reprise::Tensor labels;        ///< int32 [rows]
  std::int64_t rows = 0;         ///< Those that count: see `Shard::least_rows`.
  std::int64_t joined_rows = 0;  ///< Of all ranks.
};

/// Brings a split to a device epoch after epoch, a few batches ahead of the steps.
class Batches {
 public:
  /// `split` outlives this. `batch_size` is that of all ranks together, so their batches are those
  /// of a single process.
  Batches(const reprise::Device& device, const Split& split, std::int64_t batch_size,
          std::optional<Shuffle> shuffle = std::nullopt, Shard shard = {});

  /// No more than the split has.
  [[nodiscard]] std::int64_t batch_size() const { return batch_size_; }
  [[nodiscard]] std::int64_t count() const { return (images_ - 1) / batch_size_ + 1; }

  /// Passes the next epoch: every image once, so the last batch may be short.
  void for_each(const std::function<void(const Batch&)>& consumer);

 private:
  std::int64_t images_;
  std::int64_t batch_size_;
  Shard shard_;
  reprise::InputQueue queue_;
};

}  // namespace fashion
