#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "base/element.h"
#include "base/label.h"
#include "device/index_fault.h"
#include "reprise/device.h"

namespace reprise::ops {

using IndexSite = IndexFault::Site;

/// `noun` is "index" or "label". A name that is too long loses its outer scopes.
[[nodiscard]] IndexSite index_site(std::string_view kind, const Label& label,
                                   std::string_view noun);

/// A kernel's way to its device's `ErrorFlag`. A CUDA kernel takes it within a `__grid_constant__`
/// argument, or else every thread would copy the text.
struct IndexGuard {
  IndexFault* fault = nullptr;
  float* flag = nullptr;  ///< See fault_flag.h.
  IndexSite site{};

  [[nodiscard]] static IndexGuard of(const Device& device, const IndexSite& site);

  /// Any number of threads may call it at once. The first is heard, and each sets the flag.
  REPRISE_HOST_DEVICE void report(std::int64_t index, std::int64_t limit) const {
#ifdef __CUDA_ARCH__
    *flag = 1;
    // Atomics on host memory are slow, so a batch of bad indices should make few.
    volatile unsigned& state = fault->state;
    if (state != IndexFault::kClear) return;
    if (atomicCAS(&fault->state, IndexFault::kClear, IndexFault::kClaimed) != IndexFault::kClear) {
      return;
    }
#pragma unroll 1
    for (std::size_t i = 0; i < site.size(); ++i) fault->site[i] = site[i];
    fault->index = index;
    fault->limit = limit;
    __threadfence_system();
    state = IndexFault::kWritten;
#else
    std::atomic_ref(*flag).store(1);
    const std::atomic_ref<unsigned> state(fault->state);
    unsigned expected = IndexFault::kClear;
    if (!state.compare_exchange_strong(expected, IndexFault::kClaimed)) return;
    fault->site = site;
    fault->index = index;
    fault->limit = limit;
    state.store(IndexFault::kWritten);
#endif
  }
};

}  // namespace reprise::ops
