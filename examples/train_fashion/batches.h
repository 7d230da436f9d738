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

/// Brings a split to a device epoch after epoch, a few batches ahead of the steps.
class Batches {
 public:
  /// Takes uint8 images [rows, 1, height, width] and int32 labels [rows].
  using Consumer = std::function<void(const reprise::Tensor&, const reprise::Tensor&)>;

  /// `split` outlives this.
  Batches(const reprise::Device& device, const Split& split, std::int64_t batch_size,
          std::optional<Shuffle> shuffle = std::nullopt);

  /// No more than the split has.
  [[nodiscard]] std::int64_t batch_size() const { return batch_size_; }
  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Passes the next epoch: every image once, so the last batch may be short.
  void for_each(const Consumer& consumer);

 private:
  std::int64_t batch_size_;
  std::int64_t count_;
  reprise::InputQueue queue_;
};

}  // namespace fashion
