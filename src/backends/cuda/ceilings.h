#pragma once

#include <string_view>

#include "backends/backend.h"
#include "memory/heap.h"

namespace reprise::cuda {

// Nothing else uses `stream` or its library handles.

/// Bytes read and written in a second, by a copy of more than the caches hold.
[[nodiscard]] double measure_bandwidth(backend::Stream& stream, const memory::Source& memory);

/// Operations in a second, by cuBLAS multiplying large matrices in `arithmetic`, which is a key of
/// `Ceilings::flops_per_second`.
[[nodiscard]] double measure_matmul_rate(backend::Stream& stream, const memory::Source& memory,
                                         std::string_view arithmetic);

}  // namespace reprise::cuda
