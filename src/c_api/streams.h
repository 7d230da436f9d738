#pragma once

// Streams as C has them: a `cudaStream_t`, or null on the CPU.

#include <optional>

#include "base/build.h"
#include "reprise/device.h"

namespace reprise::c_api {

[[nodiscard]] void* cuda_handle(const Stream& stream);

[[nodiscard]] inline void* handle_of([[maybe_unused]] const Stream& stream,
                                     [[maybe_unused]] DeviceKind kind) {
  if constexpr (kCudaBuilt) {
    if (kind == DeviceKind::cuda) return cuda_handle(stream);
  }
  return nullptr;
}

/// The CPU refuses any stream that this returns.
[[nodiscard]] inline std::optional<LentStream> lent_to(const Device& device, void* handle) {
  if (handle == nullptr && device.id().kind == DeviceKind::cpu) return std::nullopt;
  return LentStream{handle};
}

}  // namespace reprise::c_api
