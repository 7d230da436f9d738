#include "batches.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace fashion {
namespace {

using reprise::DType;

// The first of `joined_rows` that goes to `rank`. The first ranks get what is left over.
std::int64_t first_row(std::int64_t joined_rows, int rank, int ranks) {
  return joined_rows / ranks * rank + std::min<std::int64_t>(joined_rows % ranks, rank);
}

std::int64_t rows_of(std::int64_t joined_rows, Shard shard) {
  return first_row(joined_rows, shard.rank + 1, shard.ranks) -
         first_row(joined_rows, shard.rank, shard.ranks);
}

std::vector<reprise::InputSpec> specs_for(const Split& split, std::int64_t joined_rows,
                                          Shard shard) {
  const std::int64_t rows = std::max(rows_of(joined_rows, shard), shard.least_rows);
  return {{.shape = {rows, 1, split.height, split.width}, .dtype = DType::uint8},
          {.shape = {rows}, .dtype = DType::int32}};
}

// Runs on the queue's thread, and never ends.
class Producer {
 public:
  Producer(const Split& split, std::int64_t batch_size, std::optional<Shuffle> shuffle, Shard shard)
      : split_(&split),
        batch_size_(batch_size),
        shuffle_(shuffle),
        shard_(shard),
        order_(split.count),
        next_(split.count) {}

  std::int64_t operator()(const reprise::HostBatch& batch) {
    if (next_ == split_->count) start_epoch();
    const std::int64_t joined_rows = std::min(batch_size_, split_->count - next_);
    const std::int64_t first =
        next_ + std::min(first_row(joined_rows, shard_.rank, shard_.ranks), joined_rows - 1);
    const std::int64_t own_rows = rows_of(joined_rows, shard_);
    const std::int64_t rows = std::max(own_rows, shard_.least_rows);
    next_ += joined_rows;

    const std::span images = batch.values<std::uint8_t>(0);
    const std::span labels = batch.values<std::int32_t>(1);
    const std::int64_t pixels = split_->pixels();
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t index = order_[row < own_rows ? first + row : first];
      std::copy_n(split_->images.begin() + index * pixels, pixels, images.begin() + row * pixels);
      labels[row] = split_->labels[index];
    }
    return rows;
  }

 private:
  void start_epoch() {
    next_ = 0;
    std::iota(order_.begin(), order_.end(), 0);
    if (!shuffle_) return;
    std::seed_seq seeds{shuffle_->seed, shuffle_->seed >> 32U,
                        static_cast<std::uint64_t>(shuffle_->first_epoch++)};
    std::ranges::shuffle(order_, std::mt19937_64(seeds));
  }

  const Split* split_;
  std::int64_t batch_size_;
  std::optional<Shuffle> shuffle_;
  Shard shard_;
  std::vector<std::int64_t> order_;
  std::int64_t next_;
};

}  // namespace

Batches::Batches(const reprise::Device& device, const Split& split, std::int64_t batch_size,
                 std::optional<Shuffle> shuffle, Shard shard)
    : images_(split.count),
      batch_size_(std::min(batch_size, split.count)),
      shard_(shard),
      queue_(device, specs_for(split, batch_size_, shard),
             Producer(split, batch_size_, shuffle, shard)) {}

void Batches::for_each(const std::function<void(const Batch&)>& consumer) {
  for (std::int64_t left = images_; left > 0; left -= batch_size_) {
    const std::span<const reprise::Tensor> tensors = queue_.next();
    const std::int64_t joined_rows = std::min(batch_size_, left);
    consumer({.images = tensors[0],
              .labels = tensors[1],
              .rows = rows_of(joined_rows, shard_),
              .joined_rows = joined_rows});
  }
}

}  // namespace fashion
