// cuBLASLt is column-major, so it is asked for the transposed product: its A is the right operand,
// its B is the left one, and its bias runs along the n rows of its result.

#include <cublasLt.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "base/log.h"
#include "cuda/library_check.h"
#include "cuda/stream.h"
#include "ops/kernel/cache.h"
#include "ops/matmul/matmul.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr std::uint64_t kMaxWorkspaceBytes = std::uint64_t{32} << 20U;

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::float32) return CUDA_R_32F;
  return dtype == DType::float16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// The library's view of one call. It lives on the stack, since it holds the bias's address.
struct Descriptors {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t right{};
  cublasLtMatrixLayoutOpaque_t left{};
  cublasLtMatrixLayoutOpaque_t result{};

  Descriptors(const Product& p, bool tf32, bool relu, const void* bias) {
    describe(right, p, p.k, p.n, p.b);
    describe(left, p, p.m, p.k, p.a);
    describe(result, p, p.m, p.n, p.result());

    const cublasComputeType_t compute =
        p.dtype == DType::float32 && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    cuda::check(cublasLtMatmulDescInit(&operation, compute, CUDA_R_32F), "cublasLtMatmulDescInit");
    set(CUBLASLT_MATMUL_DESC_TRANSA, p.b.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, p.a.by_columns ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (p.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE,
          relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    } else if (relu) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
    }
  }

 private:
  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const Product& p, std::int64_t rows,
                       std::int64_t columns, Matrix matrix) {
    if (!matrix.by_columns) std::swap(rows, columns);
    cuda::check(cublasLtMatrixLayoutInit(&layout, type_of(p.dtype), rows, columns, matrix.leading),
                "cublasLtMatrixLayoutInit");
    if (p.batch == 1) return;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      cuda::check(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value),
                  "cublasLtMatrixLayoutSetAttribute");
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(p.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, const T& value) {
    cuda::check(cublasLtMatmulDescSetAttribute(&operation, attribute,
                                               static_cast<const void*>(&value), sizeof(T)),
                "cublasLtMatmulDescSetAttribute");
  }
};

// Of every row or column of an operand. The heuristic assumes 256 bytes unless it is told.
std::uint32_t alignment_of(const Product& p, Matrix matrix) {
  const std::size_t element = size_bytes(p.dtype);
  const std::int64_t step = std::gcd(matrix.leading, matrix.batch_stride);
  const bool wide = p.aligned && step * element % runtime::kOperandAlignment == 0;
  return static_cast<std::uint32_t>(wide ? runtime::kOperandAlignment : element);
}

void set_preferences(cublasLtMatmulPreferenceOpaque_t& preferences, const Product& p) {
  cuda::check(cublasLtMatmulPreferenceInit(&preferences), "cublasLtMatmulPreferenceInit");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    cuda::check(cublasLtMatmulPreferenceSetAttribute(&preferences, attribute, &value, sizeof value),
                "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // The other ways to split k keep partial sums in the output's dtype.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p, p.b));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p, p.a));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p, p.result()));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p, p.result()));
}

struct Choice {
  cublasLtMatmulAlgo_t algorithm{};
  std::size_t workspace_bytes = 0;
  /// Absent if the algorithm has no relu epilogue.
  std::optional<std::size_t> relu_workspace_bytes;
};

std::string describe(const Product& p) {
  return fmt::format("{} of {} [{}, {}] × [{}, {}]", p.batch, to_string(p.dtype), p.m, p.k, p.k,
                     p.n);
}

int id_of(const cublasLtMatmulAlgo_t& algorithm) {
  std::int32_t id = 0;
  std::size_t written = 0;
  cuda::check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_ID, &id,
                                                   sizeof id, &written),
              "cublasLtMatmulAlgoConfigGetAttribute");
  return id;
}

// The choice ignores the activation. Another algorithm for the fused node would add in another
// order, and a replay would no longer have the bits of eager work.
Choice choose(const Device& device, const Product& p) {
  cuda::CudaStream& stream = cuda::as_cuda(*device.compute_stream().impl());
  const std::scoped_lock lock(stream.launch_mutex());
  // The heuristic takes the bias's alignment from its address, and reads nothing there.
  alignas(2 * runtime::kOperandAlignment) static constexpr std::array<std::byte, 32> kAddresses{};
  const void* const bias = &kAddresses[alignment_of(p, {.leading = 0})];
  const bool tf32 = device.impl().tf32();

  Descriptors plain(p, tf32, false, bias);
  cublasLtMatmulPreferenceOpaque_t preferences{};
  set_preferences(preferences, p);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cuda::check(cublasLtMatmulAlgoGetHeuristic(stream.cublas_lt(), &plain.operation, &plain.right,
                                             &plain.left, &plain.result, &plain.result,
                                             &preferences, 1, &best, &found),
              "cublasLtMatmulAlgoGetHeuristic");
  if (found == 0) throw BackendError("cuBLASLt has no algorithm for " + describe(p));
  Choice choice{.algorithm = best.algo, .workspace_bytes = best.workspaceSize};

  Descriptors fused(p, tf32, true, bias);
  cublasLtMatmulHeuristicResult_t checked{};
  if (cublasLtMatmulAlgoCheck(stream.cublas_lt(), &fused.operation, &fused.right, &fused.left,
                              &fused.result, &fused.result, &best.algo,
                              &checked) == CUBLAS_STATUS_SUCCESS) {
    choice.relu_workspace_bytes = std::max(checked.workspaceSize, best.workspaceSize);
  }
  VLOG(kLogAlgorithms) << fmt::format(
      "matmul {}: cuBLASLt's algorithm {}, {} bytes of workspace, {} relu epilogue", describe(p),
      id_of(best.algo), best.workspaceSize, choice.relu_workspace_bytes ? "with a" : "without a");
  return choice;
}

}  // namespace

Kernel Matmul::cuda(const Device& device, const Signature& signature) const {
  const Product product = Product::of(signature);
  const auto choice = Cache<Product, Choice>::of(device).get(
      product, kCachedProducts, [&] { return choose(device, product); });
  const bool fused = relu && choice->relu_workspace_bytes.has_value();
  const std::size_t bytes = fused ? *choice->relu_workspace_bytes : choice->workspace_bytes;

  const auto run = [=, tf32 = device.impl().tf32()](const Launch& launch) {
    cuda::CudaStream& stream = cuda::as_cuda(launch.stream);
    Descriptors call(product, tf32, fused, product.bias ? launch.inputs[2] : nullptr);
    const float one = 1;
    const float zero = 0;
    cuda::check(cublasLtMatmul(stream.cublas_lt(), &call.operation, &one, launch.inputs[1],
                               &call.right, launch.inputs[0], &call.left, &zero, launch.outputs[0],
                               &call.result, launch.outputs[0], &call.result, &choice->algorithm,
                               launch.workspace, bytes, stream.native()),
                "cublasLtMatmul");
  };
  const Kernel kernel{.launch = run, .workspace_bytes = bytes};
  return relu && !fused ? with_separate_relu(kernel, device, signature) : kernel;
}

}  // namespace reprise::ops
