// cuBLASLt is column-major, so it is asked for the transposed product: its A is the right operand,
// its B is the left one, and its bias runs along the n rows of its result.

#include <cublasLt.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "backends/cuda/library_check.h"
#include "backends/cuda/stream.h"
#include "base/element.h"
#include "base/log.h"
#include "ops/kernel/cache.h"
#include "ops/libraries/cuda_planning.h"
#include "ops/libraries/cuda_tuning.h"
#include "ops/matmul/cuda_faults.h"
#include "ops/matmul/matmul.h"
#include "ops/matmul/padding.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr std::uint64_t kMaxWorkspaceBytes = std::uint64_t{32} << 20U;
constexpr int kCandidates = 24;
constexpr int kWidestSearch = 128;

cudaDataType_t type_of(DType dtype) {
  return for_floating_type(dtype, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F);
}

/// The library's view of one call. It lives on the stack, since it holds the bias's address.
struct Descriptors {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t right{};
  cublasLtMatrixLayoutOpaque_t left{};
  cublasLtMatrixLayoutOpaque_t result{};

  Descriptors(const MatmulProblem& p, bool tf32, bool relu, const void* bias) {
    describe(right, p, p.dtype, p.k, p.n, p.b);
    describe(left, p, p.dtype, p.m, p.k, p.a);
    describe(result, p, p.result_dtype, p.m, p.n, p.result());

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
  static void describe(cublasLtMatrixLayoutOpaque_t& layout, const MatmulProblem& p, DType dtype,
                       std::int64_t rows, std::int64_t columns, Matrix matrix) {
    if (!matrix.by_columns) std::swap(rows, columns);
    cuda::check(cublasLtMatrixLayoutInit(&layout, type_of(dtype), rows, columns, matrix.leading),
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
std::uint32_t alignment_of(const MatmulProblem& p, DType dtype, Matrix matrix) {
  const std::size_t element = size_bytes(dtype);
  const std::int64_t step = std::gcd(matrix.leading, matrix.batch_stride);
  return static_cast<std::uint32_t>(p.aligned ? std::gcd(step * element, runtime::kOperandAlignment)
                                              : element);
}

void set_preferences(cublasLtMatmulPreferenceOpaque_t& preferences, const MatmulProblem& p) {
  cuda::check(cublasLtMatmulPreferenceInit(&preferences), "cublasLtMatmulPreferenceInit");
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    cuda::check(cublasLtMatmulPreferenceSetAttribute(&preferences, attribute, &value, sizeof value),
                "cublasLtMatmulPreferenceSetAttribute");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  // The other ways to split k keep partial sums in the output's dtype.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(p, p.dtype, p.b));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(p, p.dtype, p.a));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(p, p.result_dtype, p.result()));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(p, p.result_dtype, p.result()));
}

struct Choice {
  cublasLtMatmulAlgo_t algorithm{};
  std::size_t workspace_bytes = 0;
  bool applies_relu = false;
};

std::string describe(const MatmulProblem& p) {
  return fmt::format("{} of {} [{}, {}] × [{}, {}]", p.batch, to_string(p.dtype), p.m, p.k, p.k,
                     p.n);
}

// The heuristic takes the bias's alignment from its address, and reads nothing there.
const void* stand_in_for_bias(const MatmulProblem& p) {
  alignas(2 * runtime::kOperandAlignment) static constexpr std::array<std::byte, 32> kAddresses{};
  return &kAddresses[alignment_of(p, p.dtype, {.leading = 0})];
}

using Suggestion = cublasLtMatmulHeuristicResult_t;

std::vector<Suggestion> ask_heuristic(const PlanningHandles& handles, const MatmulProblem& p,
                                      bool tf32, int most) {
  Descriptors plain(p, tf32, false, stand_in_for_bias(p));
  cublasLtMatmulPreferenceOpaque_t preferences{};
  set_preferences(preferences, p);
  std::vector<Suggestion> suggestions(most);
  int found = 0;
  cuda::check(cublasLtMatmulAlgoGetHeuristic(handles.cublas_lt(), &plain.operation, &plain.right,
                                             &plain.left, &plain.result, &plain.result,
                                             &preferences, most, suggestions.data(), &found),
              "cublasLtMatmulAlgoGetHeuristic");
  suggestions.resize(found);
  return suggestions;
}

template <class Stored = std::int32_t>
int setting_of(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t which) {
  Stored value = 0;
  std::size_t written = 0;
  cuda::check(
      cublasLtMatmulAlgoConfigGetAttribute(&algorithm, which, &value, sizeof value, &written),
      "cublasLtMatmulAlgoConfigGetAttribute");
  return value;
}

int stage_size_of(const cublasLtMatmulAlgo_t& algorithm) {
  switch (setting_of(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID)) {
    case CUBLASLT_MATMUL_STAGES_32xAUTO:
      return 32;
    case CUBLASLT_MATMUL_STAGES_64xAUTO:
      return 64;
    case CUBLASLT_MATMUL_STAGES_128xAUTO:
      return 128;
    default:
      return 8;  // It divides every size.
  }
}

bool is_faulty(const cublasLtMatmulAlgo_t& algorithm, const Device& device,
               const MatmulProblem& p) {
  const CublasCandidate candidate{.version = cublasLtGetVersion(),
                                  .compute_major = device.properties().compute_major,
                                  .algorithm = setting_of(algorithm, CUBLASLT_ALGO_CONFIG_ID),
                                  .splits = setting_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
                                  .stage_size = stage_size_of(algorithm)};
  const std::string_view fault = known_fault(candidate, p);
  VLOG_IF(kLogAlgorithms, !fault.empty()) << describe(p) << ": cuBLASLt's algorithm "
                                          << candidate.algorithm << " is left out: " << fault;
  return !fault.empty();
}

// The best that have no known fault. It adds the others that it meets to `faulty`.
std::vector<Suggestion> sound_suggestions(const PlanningHandles& handles, const Device& device,
                                          const MatmulProblem& p, int most, std::size_t& faulty) {
  // The last resort: operands that are said to be unaligned get another family of kernels.
  for (const auto& [count, aligned] :
       {std::pair{most, p.aligned}, {kWidestSearch, p.aligned}, {kWidestSearch, false}}) {
    MatmulProblem asked = p;
    asked.aligned = aligned;
    std::vector<Suggestion> found = ask_heuristic(handles, asked, device.impl().tf32(), count);
    faulty +=
        std::erase_if(found, [&](const Suggestion& own) { return is_faulty(own.algo, device, p); });
    if (std::ssize(found) > most) found.resize(most);
    if (!found.empty()) return found;
  }
  throw BackendError(fmt::format("cuBLASLt has no algorithm for {}{}", describe(p),
                                 faulty > 0 ? " without a known fault: upgrade cuBLAS" : ""));
}

struct Shortlist {
  std::vector<Choice> choices;
  std::size_t faulty = 0;  ///< How many were left out.
};

// The best of the heuristic's choices for the plain matmul, each with `relu` if it has that
// epilogue. Another algorithm for the fused node would add in another order than eager work.
Shortlist suggest(const Device& device, const MatmulProblem& p, bool relu, int most) {
  const PlanningHandles handles(device);
  Descriptors fused(p, device.impl().tf32(), true, stand_in_for_bias(p));
  Shortlist list;
  for (const Suggestion& result : sound_suggestions(handles, device, p, most, list.faulty)) {
    cublasLtMatmulHeuristicResult_t checked{};
    const bool applies_relu =
        relu && cublasLtMatmulAlgoCheck(handles.cublas_lt(), &fused.operation, &fused.right,
                                        &fused.left, &fused.result, &fused.result, &result.algo,
                                        &checked) == CUBLAS_STATUS_SUCCESS;
    list.choices.push_back(
        {.algorithm = result.algo,
         .workspace_bytes = std::max(result.workspaceSize, checked.workspaceSize),
         .applies_relu = applies_relu});
  }
  return list;
}

Kernel kernel_of(const Matmul& op, const Choice& choice, const Device& device,
                 const Signature& signature) {
  const auto run = [choice, product = MatmulProblem::of(signature),
                    tf32 = device.impl().tf32()](const Launch& launch) {
    cuda::CudaStream& stream = cuda::as_cuda(launch.stream);
    Descriptors call(product, tf32, choice.applies_relu, product.bias ? launch.inputs[2] : nullptr);
    const float one = 1;
    const float zero = 0;
    cuda::check(cublasLtMatmul(stream.cublas_lt(), &call.operation, &one, launch.inputs[1],
                               &call.right, launch.inputs[0], &call.left, &zero, launch.outputs[0],
                               &call.result, launch.outputs[0], &call.result, &choice.algorithm,
                               launch.workspace, choice.workspace_bytes, stream.native()),
                "cublasLtMatmul");
  };
  const Kernel kernel{.launch = run, .workspace_bytes = choice.workspace_bytes};
  return op.relu && !choice.applies_relu ? with_separate_relu(kernel, device, signature) : kernel;
}

std::string key_of(const Matmul& op, const Device& device, const Signature& signature) {
  std::string key =
      fmt::format("cuBLASLt {} matmul{}{}", cublasLtGetVersion(), op.relu ? " with relu" : "",
                  device.impl().tf32() ? " in TF32" : "");
  for (const Layout& input : signature.inputs) key += ", " + to_string(input);
  return key + fmt::format(" to {}", to_string(signature.outputs[0].dtype));
}

// A length is one or two of the sizes. In a batch there may be two lengths, and the batch's own.
SizedJob job_of(std::string_view contest, const Matmul& op, const MatmulProblem& p) {
  const auto order_of = [](const Matrix& matrix) {
    return fmt::format("{}{}", matrix.by_columns ? "columns" : "rows",
                       matrix.batch_stride == 0 ? "" : " in a batch");
  };
  return {.family =
              fmt::format("{} of {} to {}, {} by {}, bias {}, relu {}", contest, to_string(p.dtype),
                          to_string(p.result_dtype), order_of(p.a), order_of(p.b), p.bias, op.relu),
          .sizes = {p.batch, p.m, p.n, p.k},
          .most_changes = p.batch == 1 ? 2U : 3U};
}

// The algorithm's own bytes also hold what the heuristic noted of the sizes.
std::string name_of(const cublasLtMatmulAlgo_t& algorithm) {
  std::string name;
  for (const auto which :
       {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
        CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING,
        CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION}) {
    name += fmt::format("{} ", setting_of(algorithm, which));
  }
  return name + std::to_string(
                    setting_of<std::uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID));
}

Kernel choose(const Matmul& op, const Device& device, const Signature& signature) {
  const MatmulProblem product = MatmulProblem::of(signature);
  const bool tunes = signature.tune && signature.aligned;
  const Shortlist list = suggest(device, product, op.relu, tunes ? kCandidates : 1);
  std::vector<Kernel> kernels;
  kernels.reserve(list.choices.size());
  for (const Choice& choice : list.choices) {
    kernels.push_back(kernel_of(op, choice, device, signature));
  }
  std::string key = key_of(op, device, signature);
  const std::uint32_t least =
      std::min({alignment_of(product, product.dtype, product.a),
                alignment_of(product, product.dtype, product.b),
                alignment_of(product, product.result_dtype, product.result())});
  if (least < runtime::kOperandAlignment) key += fmt::format(", aligned to {}", least);
  // The cache holds a place in the list, which means nothing in a list with other gaps.
  if (list.faulty > 0) key += fmt::format(", without {} faulty", list.faulty);
  if (!tunes) {
    VLOG(kLogAlgorithms) << key << ": its first choice, with " << kernels.front().workspace_bytes
                         << " bytes of workspace";
    return kernels.front();
  }
  std::ranges::move(small_matmul_kernels(op, device, product), std::back_inserter(kernels));
  // What wins on unaligned rows is a candidate for aligned ones too, but a slow one.
  const auto name = [&](std::size_t number) {
    const std::size_t listed = list.choices.size();
    return fmt::format("{}, aligned to {}",
                       number < listed ? name_of(list.choices[number].algorithm)
                                       : fmt::format("small {}", number - listed),
                       least);
  };
  const Contest contest{.key = key, .job = job_of("matmul", op, product), .name = name};
  return kernels[fastest_of(device, signature, contest, kernels)];
}

// The library's kernel, on padded copies if that pays, unless one for unaligned rows proves faster.
Kernel choose_for_any_rows(const Matmul& op, const Device& device, const Signature& signature) {
  const auto prepare = [&](const Signature& own) { return choose(op, device, own); };
  std::optional<Kernel> padded = padded_matmul(device, signature, prepare);
  std::vector kernels{padded ? *std::move(padded) : prepare(signature)};
  const MatmulProblem product = MatmulProblem::of(signature);
  std::optional<Kernel> own = unaligned_matmul_kernel(op, product);
  if (!own || !signature.tune) return kernels.front();
  kernels.push_back(*std::move(own));
  const std::string key = key_of(op, device, signature) + ", or unaligned";
  const Contest contest{.key = key, .job = job_of("unaligned matmul", op, product)};
  return kernels[fastest_of(device, signature, contest, kernels)];
}

}  // namespace

Kernel Matmul::cuda(const Device& device, const Signature& signature) const {
  return *Cache<std::tuple<MatmulProblem, bool, bool>, Kernel>::of(device).get(
      {MatmulProblem::of(signature), relu, signature.tune}, kCachedMatmuls,
      [&] { return choose_for_any_rows(*this, device, signature); });
}

}  // namespace reprise::ops
