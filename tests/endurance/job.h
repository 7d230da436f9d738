#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "reprise/reprise.h"

namespace reprise::test {

using Floats = std::vector<float>;

/// Numbers between -1 and 1 that follow from `seed`, and take no draw from any device.
[[nodiscard]] Floats waves(std::size_t count, int seed);
[[nodiscard]] Tensor waves(const Device& device, const Shape& shape, int seed);

/// A small network with a kernel of each library: a convolution, attention and products. Its
/// weights follow from `number`, and so do its sizes, of which there are two.
class Network {
 public:
  static constexpr std::int64_t kChannels = 4;
  static constexpr std::int64_t kLength = 16;

  Network(const Device& device, int number);

  [[nodiscard]] std::vector<Tensor> parameters() const { return {filter_, mixer_}; }
  /// For `x` [batch, kChannels, kLength].
  [[nodiscard]] Tensor loss(const Tensor& x) const;

 private:
  Tensor filter_;
  Tensor mixer_;
};

struct JobOptions {
  /// The number of the job whose profiler also traces kernels, as only one at a time can.
  static constexpr int kTraced = 0;

  int number = 0;
  /// Draws from the device's random sequence, so it repeats only on a device of its own.
  bool dropout = false;
  /// Called with the name of each part of the job, once that is done.
  std::function<void(const char*)> after = [](const char*) {};
};

/// All that a thread does with a device. It trains a `Network` from an input queue under a
/// profiler, and between the steps works eagerly, reserves memory and waits. Returns every loss and
/// then the weights.
[[nodiscard]] Floats run_job(const Device& device, const JobOptions& options);

/// Calls `work` with each number below `count`, on threads that start together. An exception fails
/// the test.
void at_once(int count, const std::function<void(int)>& work);

}  // namespace reprise::test
