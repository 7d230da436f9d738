#include "batches.h"

#include <algorithm>
#include <numeric>

namespace fashion {

using reprise::DType;
using reprise::Tensor;

Batches::Batches(const reprise::Device& device, const Split& split, std::int64_t batch_size)
    : split_(split),
      batch_size_(std::min(batch_size, split.count)),
      order_(split.count),
      images_(device.empty({batch_size_, split.pixels()}, {.dtype = DType::uint8, .tag = "batch"})),
      labels_(device.empty({batch_size_}, {.dtype = DType::int32, .tag = "batch"})) {
  std::iota(order_.begin(), order_.end(), 0);
}

std::int64_t Batches::count() const {
  return (split_.count + batch_size_ - 1) / batch_size_;
}

void Batches::shuffle(std::mt19937_64& engine) {
  std::ranges::shuffle(order_, engine);
}

void Batches::for_each(const Consumer& consumer) const {
  std::vector<std::uint8_t> host_images;
  std::vector<std::int32_t> host_labels;
  for (std::int64_t first = 0; first < split_.count; first += batch_size_) {
    const std::int64_t rows = std::min(batch_size_, split_.count - first);
    host_images.clear();
    host_labels.clear();
    for (const std::int64_t index : std::span(order_).subspan(first, rows)) {
      const auto image = split_.images.begin() + index * split_.pixels();
      host_images.insert(host_images.end(), image, image + split_.pixels());
      host_labels.push_back(split_.labels[index]);
    }
    // Uploads are ordered after the previous step, and do not wait for it.
    const Tensor images = slice(images_, 0, 0, rows);
    const Tensor labels = slice(labels_, 0, 0, rows);
    images.upload(host_images);
    labels.upload(host_labels);
    consumer(images, labels);
  }
}

}  // namespace fashion
