#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>

#include "cuda/native.h"
#include "runtime/op.h"

namespace reprise::ops {

struct BlockShape {
  int threads = 0;
  std::size_t shared_bytes = 0;
  /// Blocks along the grid's last axis that run together. More than one needs sm_90.
  unsigned cluster = 1;
};

/// How to launch a kernel that begins by waiting for its predecessors on the device.
class Configuration {
 public:
  Configuration(const runtime::Launch& launch, dim3 blocks, const BlockShape& shape)
      : native_{.gridDim = blocks,
                .blockDim = dim3(static_cast<unsigned>(shape.threads)),
                .dynamicSmemBytes = shape.shared_bytes,
                .stream = cuda::native(launch.stream),
                .attrs = attributes_.data()} {
    if (launch.early) {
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
