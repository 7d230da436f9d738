#pragma once

#include <cstdint>

#include "reprise/device.h"
#include "reprise/stream.h"

namespace reprise::python {

/// The `cudaStream_t` behind a stream of `device`, as Python's libraries pass it. Zero on the CPU.
[[nodiscard]] std::uintptr_t stream_handle(const Device& device, const Stream& stream);

}  // namespace reprise::python
