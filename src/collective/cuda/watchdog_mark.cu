#include "backends/cuda/check.h"
#include "backends/cuda/native.h"
#include "collective/cuda/watchdog.h"

namespace reprise::collective {

extern "C" __global__ void reprise_count_mark(volatile std::uint64_t* count) {
  *count = *count + 1;
}

void count_mark(backend::Stream& stream, std::uint64_t* count) {
  const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 1, .stream = cuda::native(stream)};
  cuda::check(cudaLaunchKernelEx(&config, reprise_count_mark, count),
              "launching a watchdog's mark");
}

}  // namespace reprise::collective
