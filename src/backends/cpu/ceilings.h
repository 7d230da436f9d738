#pragma once

#include "backends/backend.h"
#include "memory/heap.h"

namespace reprise::cpu {

/// Bytes read and written in a second, by all threads copying more than the caches hold.
[[nodiscard]] double measure_bandwidth(backend::Stream& stream, const memory::Source& memory);

/// Float32 operations in a second, by all threads multiplying matrices that fit in their caches.
[[nodiscard]] double measure_matmul_rate(backend::Stream& stream);

}  // namespace reprise::cpu
