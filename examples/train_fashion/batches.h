#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "dataset.h"
#include "reprise/reprise.h"

namespace fashion {

/// Brings a split to a device one batch at a time, always into the same two tensors.
class Batches {
 public:
  /// Takes uint8 images [rows, pixels] and int32 labels [rows].
  using Consumer = std::function<void(const reprise::Tensor&, const reprise::Tensor&)>;

  /// `split` outlives this.
  Batches(const reprise::Device& device, const Split& split, std::int64_t batch_size);

  [[nodiscard]] std::int64_t count() const;
  /// The rows of a full batch, which are no more than the split has.
  [[nodiscard]] std::int64_t batch_size() const { return batch_size_; }

  void shuffle(std::mt19937_64& engine);

  /// Passes every image once, so the last batch may be short.
  void for_each(const Consumer& consumer) const;

 private:
  const Split& split_;
  std::int64_t batch_size_;
  std::vector<std::int64_t> order_;
  reprise::Tensor images_;
  reprise::Tensor labels_;
};

}  // namespace fashion
