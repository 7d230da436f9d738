#include "reprise/cuda.h"
#include "snake.h"

namespace snake {
namespace {

constexpr int kThreads = 256;

unsigned blocks_for(const Operands& in) {
  return static_cast<unsigned>((in.count + kThreads - 1) / kThreads);
}

__global__ void forward_kernel(Operands in, float* y) {
  const std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= in.count) return;
  const float a = in.a[i % in.columns];
  const float sine = sinf(a * in.x[i]);
  y[i] = in.x[i] + sine * sine / a;
}

__global__ void backward_kernel(Operands in, Gradients gradients) {
  const std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= in.count) return;
  const float a = in.a[i % in.columns];
  const float sine = sinf(a * in.x[i]);
  const float slope = sinf(2 * a * in.x[i]);
  gradients.x[i] = gradients.y[i] * (1 + slope);
  gradients.a_terms[i] = gradients.y[i] * (in.x[i] * slope - sine * sine / a) / a;
}

}  // namespace

void forward_on_gpu(const Operands& in, float* y, const reprise::Context& context) {
  if (in.count == 0) return;
  forward_kernel<<<blocks_for(in), kThreads, 0, reprise::cuda::stream(context)>>>(in, y);
}

void backward_on_gpu(const Operands& in, const Gradients& gradients,
                     const reprise::Context& context) {
  if (in.count == 0) return;
  backward_kernel<<<blocks_for(in), kThreads, 0, reprise::cuda::stream(context)>>>(in, gradients);
}

}  // namespace snake
