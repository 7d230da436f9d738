#pragma once

// AddressSanitizer takes a pool's chunk for one valid block unless it is told which bytes are in
// use. In any other build these do nothing.

#include <cstddef>
#include <span>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace reprise::memory {

/// Makes any use of `bytes`, which are host memory, an error.
inline void poison([[maybe_unused]] std::span<std::byte> bytes) noexcept {
#ifdef __SANITIZE_ADDRESS__
  __asan_poison_memory_region(bytes.data(), bytes.size());
#endif
}

inline void unpoison([[maybe_unused]] std::span<std::byte> bytes) noexcept {
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(bytes.data(), bytes.size());
#endif
}

}  // namespace reprise::memory
