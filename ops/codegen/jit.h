#pragma once

// Generated kernels on a device. Each source is compiled once, and kept in the disk cache.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "ops/kernel/cuda_configuration.h"
#include "tensor/op.h"

namespace reprise::ops {

/// One `extern "C"` kernel of a source, which begins with `await_predecessors`.
class CompiledKernel {
 public:
  /// The GPU of `device` is current.
  CompiledKernel(const Device& device, const std::string& source, const char* name);

  /// Lets its blocks have so much dynamic shared memory, on the current GPU.
  void allow_shared_bytes(std::size_t bytes) const;

  /// `arguments` has the address of each.
  void launch(const runtime::Launch& launch, dim3 blocks, const BlockShape& shape,
              std::span<void*> arguments) const;

 private:
  struct Library;

  std::shared_ptr<const Library> library_;
  cudaKernel_t kernel_ = nullptr;
};

/// The size of a block for `add_parts` of elements.cuh: a warp for every four parts.
[[nodiscard]] inline int threads_to_add(std::int64_t parts) {
  constexpr int kWarp = 32;
  return kWarp * static_cast<int>(std::min<std::int64_t>((parts + 3) / 4, kWarp));
}

}  // namespace reprise::ops
