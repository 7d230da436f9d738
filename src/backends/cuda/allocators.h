#pragma once

#include <memory>

#include "memory/heap.h"
#include "reprise/device_id.h"
#include "reprise/memory.h"

namespace reprise::cuda {

/// CUDA's allocators for the three spaces of `gpu`, but device memory comes from `lent` if it is
/// set, which is then called with that GPU current.
[[nodiscard]] memory::Sources memory_sources(DeviceId gpu, std::shared_ptr<Allocator> lent);

}  // namespace reprise::cuda
