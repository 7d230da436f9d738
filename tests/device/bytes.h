#pragma once

#include <algorithm>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "reprise/device.h"

namespace reprise::test {

using Bytes = std::vector<std::byte>;

inline constexpr std::size_t kMiB = std::size_t{1} << 20U;

inline Bytes random_bytes(std::size_t count, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Bytes bytes(count);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random() >> 8U); });
  return bytes;
}

inline Bytes downloaded(const Device& device, std::span<const std::byte> from,
                        const Stream* stream = nullptr) {
  Bytes bytes(from.size());
  device.copy(bytes, from, {.stream = stream});
  return bytes;
}

}  // namespace reprise::test
