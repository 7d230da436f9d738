#include "backends/cuda/ceilings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include "backends/cuda/library_check.h"
#include "backends/cuda/math_libraries.h"
#include "backends/cuda/relaxed_capture.h"
#include "backends/cuda/stream.h"
#include "backends/measurement.h"
#include "base/element.h"
#include "base/text.h"
#include "reprise/error.h"

namespace reprise::cuda {
namespace {

constexpr std::size_t kCopyBytes = std::size_t{256} << 20U;
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20U;
constexpr int kLargestSize = 8192;
// A matmul that takes this long has paid off its launch and filled the GPU.
constexpr std::chrono::milliseconds kLongEnough{1};

// Repeats a few draws. Their count is prime, so that no two rows of a matrix are the same.
template <class T>
void fill(backend::Stream& stream, std::span<std::byte> memory) {
  std::vector<T> values;
  for (const float value : random_operands(65537)) values.push_back(from_float<T>(value));
  std::size_t filled = values.size() * sizeof(T);
  stream.copy(memory.data(), values.data(), filled);
  for (; filled < memory.size(); filled *= 2) {
    stream.copy(memory.data() + filled, memory.data(), std::min(filled, memory.size() - filled));
  }
  stream.wait();
}

struct Arithmetic {
  std::string_view name;
  cudaDataType_t type;
  cublasComputeType_t compute;
  std::size_t element_bytes;
  void (*fill)(backend::Stream&, std::span<std::byte>);
};

constexpr std::array kArithmetics{
    Arithmetic{"float32", CUDA_R_32F, CUBLAS_COMPUTE_32F, 4, fill<float>},
    Arithmetic{"tf32", CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, 4, fill<float>},
    Arithmetic{"bfloat16", CUDA_R_16BF, CUBLAS_COMPUTE_32F, 2, fill<BFloat16>},
    Arithmetic{"float16", CUDA_R_16F, CUBLAS_COMPUTE_32F, 2, fill<Float16>}};

}  // namespace

double measure_bandwidth(backend::Stream& stream, const memory::Source& memory) {
  constexpr int kCopies = 4;
  const RelaxedCapture relaxed;
  const Loan loan(memory, 2 * kCopyBytes);
  std::byte* const from = loan.bytes().data();
  fill<float>(stream, {from, kCopyBytes});
  const Microseconds time = best_time(stream, [&] {
    for (int copy = 0; copy < kCopies; ++copy) stream.copy(from + kCopyBytes, from, kCopyBytes);
  });
  return per_second(2.0 * kCopies * kCopyBytes, time);
}

double measure_matmul_rate(backend::Stream& stream, const memory::Source& memory,
                           std::string_view arithmetic) {
  const auto* const kind = std::ranges::find(kArithmetics, arithmetic, &Arithmetic::name);
  if (kind == kArithmetics.end()) {
    throw InvalidArgument(fmt::format("cuBLAS has no product in {}", quote(arithmetic)));
  }
  const DeviceScope scope(stream.device());
  const RelaxedCapture relaxed;
  const std::size_t matrix_bytes = kind->element_bytes * kLargestSize * kLargestSize;
  const Loan loan(memory, 2 * matrix_bytes + kWorkspaceBytes);
  std::byte* const factor = loan.bytes().data();
  kind->fill(stream, {factor, matrix_bytes});
  auto* const handle = as_cuda(stream).cublas(loan.bytes().last(kWorkspaceBytes));
  // On a device that allows TF32, the handle would use it for float32 too.
  check(cublas_library().set_math_mode(handle, CUBLAS_DEFAULT_MATH), "cublasSetMathMode");

  const float one = 1;
  const float zero = 0;
  double best = 0;
  for (int size = 1024; size <= kLargestSize; size *= 2) {
    const Microseconds time = best_time(stream, [&] {
      check(cublas_library().gemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, size, size, size, &one, factor,
                                  kind->type, size, factor, kind->type, size, &zero,
                                  factor + matrix_bytes, kind->type, size, kind->compute,
                                  CUBLAS_GEMM_DEFAULT),
            "cublasGemmEx");
    });
    best = std::max(best, per_second(2.0 * size * size * size, time));
    if (time >= kLongEnough) break;
  }
  return best;
}

}  // namespace reprise::cuda
