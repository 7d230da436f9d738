#pragma once

#include "backends/cuda/nvtx.h"
#include "base/build.h"

namespace reprise {

/// While it lives, tools such as Nsight show this thread's work under `name`, in the NVTX domain
/// "Reprise". It never allocates, and with no tool it costs two calls that return at once.
class ToolRange {
 public:
  explicit ToolRange([[maybe_unused]] const char* name) noexcept {
    if constexpr (kCudaBuilt) cuda::push_range(name);
  }
  ~ToolRange() {
    if constexpr (kCudaBuilt) cuda::pop_range();
  }
  ToolRange(const ToolRange&) = delete;
  ToolRange& operator=(const ToolRange&) = delete;
  ToolRange(ToolRange&&) = delete;
  ToolRange& operator=(ToolRange&&) = delete;
};

}  // namespace reprise
