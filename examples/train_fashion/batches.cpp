#include "batches.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace fashion {
namespace {

using reprise::DType;

// Runs on the queue's thread, and never ends.
class Producer {
 public:
  Producer(const Split& split, std::optional<Shuffle> shuffle)
      : split_(&split), shuffle_(shuffle), order_(split.count), next_(split.count) {}

  std::int64_t operator()(const reprise::HostBatch& batch) {
    if (next_ == split_->count) start_epoch();
    const std::span images = batch.values<std::uint8_t>(0);
    const std::span labels = batch.values<std::int32_t>(1);
    const std::int64_t rows = std::min<std::int64_t>(std::ssize(labels), split_->count - next_);
    const std::int64_t pixels = split_->pixels();
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t index = order_[next_++];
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
  std::optional<Shuffle> shuffle_;
  std::vector<std::int64_t> order_;
  std::int64_t next_;
};

}  // namespace

Batches::Batches(const reprise::Device& device, const Split& split, std::int64_t batch_size,
                 std::optional<Shuffle> shuffle)
    : batch_size_(std::min(batch_size, split.count)),
      count_((split.count + batch_size_ - 1) / batch_size_),
      queue_(device,
             {{.shape = {batch_size_, 1, split.height, split.width}, .dtype = DType::uint8},
              {.shape = {batch_size_}, .dtype = DType::int32}},
             Producer(split, shuffle)) {}

void Batches::for_each(const Consumer& consumer) {
  for (std::int64_t number = 0; number < count_; ++number) {
    const std::span<const reprise::Tensor> batch = queue_.next();
    consumer(batch[0], batch[1]);
  }
}

}  // namespace fashion
