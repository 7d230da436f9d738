#include "kernels.h"
#include "reprise/cuda.h"

namespace framework {
namespace {

__global__ void blend_kernel(Blend blend) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= blend.count) return;
  const float other = blend.b[(i + blend.shift) % blend.count];
  blend.out[i] = blend.keep * blend.a[i] + (1 - blend.keep) * other;
}

}  // namespace

void blend_on_gpu(const Blend& blend, const reprise::Context& context) {
  const auto blocks = static_cast<unsigned>((blend.count + 255) / 256);
  blend_kernel<<<blocks, 256, 0, reprise::cuda::stream(context)>>>(blend);
}

}  // namespace framework
