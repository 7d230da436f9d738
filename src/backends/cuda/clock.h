#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "backends/backend.h"

namespace reprise::cuda {

/// The name of the kernel of `note_time`.
inline constexpr std::string_view kNoteTimeKernel = "reprise_note_time";

/// Enqueues a kernel of one thread that writes the GPU's clock, in nanoseconds, to `place`.
void note_time(backend::Stream& stream, std::uint64_t* place);

/// `spin`, for code that names no CUDA type.
void spin(backend::Stream& stream, std::chrono::nanoseconds duration);

}  // namespace reprise::cuda
