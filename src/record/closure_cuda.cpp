#include "backends/cuda/check.h"
#include "backends/cuda/stream.h"
#include "record/closure.h"
#include "reprise/cuda.h"
#include "reprise/error.h"

namespace reprise {
namespace {

cuda::CudaStream& stream_of(const Context& context) {
  return cuda::as_cuda(context.impl().launch.stream);
}

}  // namespace

void runtime::call_on_cuda(const Closure& closure, Context& context) {
  // An error that was there before is the host's own, to find or to ignore.
  const bool clean = cudaPeekAtLastError() == cudaSuccess;
  closure(context);
  cudaStreamCaptureStatus status{};
  cuda::check(cudaStreamIsCapturing(cuda::stream(context), &status), "cudaStreamIsCapturing");
  if (status == cudaStreamCaptureStatusInvalidated) {
    (void)cudaGetLastError();
    throw InvalidState(
        "it made a CUDA call that cannot be captured, such as a wait or an allocation: remove the "
        "call, or do not mark the closure capturable");
  }
  if (clean) cuda::check(cudaGetLastError(), "a launch or CUDA call inside it");
}

namespace cuda {

cudaStream_t stream(const Context& context) {
  return stream_of(context).native();
}

cublasHandle_t cublas(const Context& context) {
  return stream_of(context).cublas(context.impl().blas_workspace);
}

cublasLtHandle_t cublas_lt(const Context& context) {
  return stream_of(context).cublas_lt();
}

cudnnHandle_t cudnn(const Context& context) {
  return stream_of(context).cudnn();
}

curandGenerator_t curand(const Context& context) {
  CudaStream& own = stream_of(context);
  if (context.impl().options.capturable) {
    throw InvalidState(
        "a capturable closure cannot use the cuRAND generator, whose position a replay would not "
        "keep: use fill_uniform, fill_normal or fill_bernoulli, or do not mark it capturable");
  }
  return own.curand();
}

}  // namespace cuda
}  // namespace reprise
