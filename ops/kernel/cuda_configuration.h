#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>

#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "backends/cuda/relaxed_capture.h"
#include "tensor/op.h"

namespace reprise::ops {

struct BlockShape {
  int threads = 0;
  std::size_t shared_bytes = 0;
  /// Blocks along the grid's last axis that run together. More than one needs sm_90.
  unsigned cluster = 1;
};

/// Whether the code of `kernel` that the current GPU runs has its parts for sm_90 and later: the
/// wait for its predecessors, and clusters. The GPU's own capability does not tell, since the
/// driver also compiles the PTX of older ones for it.
[[nodiscard]] inline bool is_compiled_for_sm90(const void* kernel) {
  const cuda::RelaxedCapture may_load_it;
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
  return attributes.ptxVersion >= 90;
}

/// How to launch a kernel that begins by waiting for its predecessors on the device.
class Configuration {
 public:
  Configuration(const runtime::Launch& launch, const void* kernel, dim3 blocks,
                const BlockShape& shape)
      : native_{.gridDim = blocks,
                .blockDim = dim3(static_cast<unsigned>(shape.threads)),
                .dynamicSmemBytes = shape.shared_bytes,
                .stream = cuda::native(launch.stream),
                .attrs = attributes_.data()} {
    if (launch.early && is_compiled_for_sm90(kernel)) {
      add(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
      add(cudaLaunchAttributeClusterDimension).clusterDim = {1, 1, shape.cluster};
    }
  }
  ~Configuration() = default;
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;
  Configuration(Configuration&&) = delete;
  Configuration& operator=(Configuration&&) = delete;

  [[nodiscard]] const cudaLaunchConfig_t* native() const { return &native_; }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    cudaLaunchAttribute& attribute = attributes_[native_.numAttrs++];
    attribute.id = id;
    return attribute.val;
  }

  std::array<cudaLaunchAttribute, 2> attributes_{};
  cudaLaunchConfig_t native_;
};

}  // namespace reprise::ops
