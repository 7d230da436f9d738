#include "ops/epilogue/fused_matmul.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <utility>

#include "base/layout.h"
#include "device/device_state.h"
#include "ops/matmul/small.h"

namespace reprise::ops {
namespace {

struct SeparateMatmul {
  Kernel kernel;
  std::size_t input_count = 0;
  std::size_t workspace_offset = 0;
  std::optional<std::size_t> product_offset;  ///< In the workspace, unless it is the last output.
  std::size_t segment_bytes = 0;

  /// On the first inputs of `whole`. Returns the address of its product.
  [[nodiscard]] std::byte* run(const Launch& whole) const {
    auto* const workspace = static_cast<std::byte*>(whole.workspace);
    void* const product = product_offset ? workspace + *product_offset : whole.outputs.back();
    kernel.launch({.stream = whole.stream,
                   .inputs = whole.inputs.first(input_count),
                   .outputs = {&product, 1},
                   .workspace = workspace + workspace_offset,
                   .early = whole.early});
    return static_cast<std::byte*>(product);
  }
};

}  // namespace

Elementwise apart(Elementwise op) {
  if (op.space && !op.expression.has_sums()) op.space->column_axes = 0;
  return op;
}

std::vector<Signature> FusedMatmul::of_matmuls(const Signature& signature) const {
  std::vector<Signature> all;
  for (auto first = signature.inputs.begin(); const bool bias : has_bias) {
    const auto end = first + (bias ? 3 : 2);
    all.push_back(
        {.inputs = {first, end},
         .outputs = {Layout::dense({first[0].shape[0], first[1].shape[1]}, segment.dtype)},
         .aligned = signature.aligned,
         .tune = signature.tune});
    first = end;
  }
  return all;
}

std::vector<MatmulProblem> FusedMatmul::problems(const Signature& signature) const {
  std::vector<MatmulProblem> all;
  for (const Signature& own : of_matmuls(signature)) all.push_back(MatmulProblem::of(own));
  return all;
}

Signature FusedMatmul::of_epilogue(const Signature& signature) const {
  Signature own = signature;
  std::vector<Layout>& inputs = own.inputs;
  inputs.erase(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(matmul_inputs()));
  inputs.insert(std::holds_alternative<Elementwise>(epilogue) ? inputs.end() : inputs.begin(),
                has_bias.size() * segments, segment);
  if (keeps_product) own.outputs.pop_back();
  return own;
}

bool suits_hopper(const Device& device, std::span<const MatmulProblem> problems, int segments) {
  const MatmulProblem& p = problems.front();
  constexpr std::int64_t kPack = 8;
  // Then the number of a row or a tile fits 32 bits, even one beyond the last.
  constexpr std::int64_t kLongest = std::int64_t{1} << 30U;
  const DeviceProperties& gpu = device.properties();
  const bool is_hopper = gpu.compute_major == 9 && gpu.compute_minor == 0;
  return (is_hopper || device.impl().plan_only()) && problems.size() == 1 &&
         p.dtype != DType::float32 && p.aligned && !p.a.by_columns && p.a.leading % kPack == 0 &&
         p.b.leading % kPack == 0 && p.n % (segments * kPack) == 0 &&
         std::max({p.m, p.n, p.k}) <= kLongest;
}

bool suits_small_tiles(const Device& device, std::span<const MatmulProblem> problems,
                       int segments) {
  const std::optional<SmallMatmul> first = SmallMatmul::of(device, problems.front());
  const std::optional<SmallMatmul> last = SmallMatmul::of(device, problems.back());
  return first && last && first->left_packing() == last->left_packing() &&
         first->right_packing() == last->right_packing() &&
         (segments == 1 || problems.front().n % (std::int64_t{4} * segments) == 0);
}

bool FusedMatmul::may_pay(const Device& device, const Signature& signature) const {
  // With fewer elements most multiprocessors would idle, and with a longer inner axis the epilogue
  // is too small a share of the time.
  constexpr std::int64_t kLeastElements = std::int64_t{1} << 20U;
  constexpr std::int64_t kLongestInner = 4096;
  const std::vector<MatmulProblem> all = problems(signature);
  const MatmulProblem& p = all.front();
  // Each segment is an operand of the epilogue, and one more if it is kept.
  const std::size_t operands =
      signature.inputs.size() + signature.outputs.size() + std::size_t{2} * segments;
  if (p.m < 2 || operands > kMaxOperands) return false;
  // One tile must have a whole row, and a wider tile leaves its sums too few threads.
  constexpr std::int64_t kWidestSummedTile = 128;
  if (reduces_rows() && (segments > 1 || p.n > kWidestSummedTile || p.dtype == DType::float32)) {
    return false;
  }
  // The small tiles lose to the library once they are too many to run at once. With a long inner
  // axis they win alone, but leave no room for the nodes beside them.
  constexpr std::int64_t kMostSmallElements = std::int64_t{1} << 18U;
  constexpr std::int64_t kLongestSmallInner = 1024;
  const std::int64_t inner = p.k + (all.size() > 1 ? all.back().k : 0);
  return (suits_small_tiles(device, all, segments) && p.m * p.n <= kMostSmallElements &&
          inner <= kLongestSmallInner) ||
         (suits_hopper(device, all, segments) && p.m * p.n > kLeastElements &&
          inner <= kLongestInner);
}

Kernel FusedMatmul::unfused(const Device& device, const Signature& signature) const {
  const auto* const elementwise = std::get_if<Elementwise>(&epilogue);
  Kernel kernel =
      elementwise != nullptr
          ? kernel_for(apart(*elementwise), device, of_epilogue(signature))
          : kernel_for(std::get<norm::BatchStatistics>(epilogue), device, of_epilogue(signature));
  // After the epilogue's workspace come each matmul's and its product.
  const auto reserve = [&](std::size_t bytes) {
    const std::size_t offset = align_up(kernel.workspace_bytes, kBlockAlignment);
    kernel.workspace_bytes = offset + bytes;
    return offset;
  };
  std::vector<SeparateMatmul> matmuls;
  for (const Signature& own : of_matmuls(signature)) {
    const Layout& product = own.outputs[0];
    SeparateMatmul& matmul = matmuls.emplace_back();
    matmul.kernel = kernel_for(Matmul{}, device, own);
    matmul.input_count = own.inputs.size();
    matmul.workspace_offset = reserve(matmul.kernel.workspace_bytes);
    if (!keeps_product) matmul.product_offset = reserve(product.extent_bytes());
    matmul.segment_bytes = product.shape[1] / segments * size_bytes(product.dtype);
  }

  const auto after_matmuls = [&](std::function<void(const Launch&)> rest) {
    return [matmuls, rest = std::move(rest), count = matmul_inputs(), segments = segments,
            kept = keeps_product ? 1U : 0U, come_last = elementwise != nullptr](Launch launch) {
      const std::span others = launch.inputs.subspan(count);
      const std::size_t staged = matmuls.size() * segments;
      std::array<void*, kMaxOperands> inputs{};
      std::ranges::copy(others, std::span(inputs).subspan(come_last ? 0 : staged).begin());
      std::size_t next = come_last ? others.size() : 0;
      for (const SeparateMatmul& matmul : matmuls) {
        std::byte* const product = matmul.run(launch);  // NOLINT(misc-const-correctness): as void*.
        launch.inputs = launch.inputs.subspan(matmul.input_count);
        for (int i = 0; i < segments; ++i) inputs.at(next++) = product + i * matmul.segment_bytes;
      }
      launch.inputs = std::span(inputs).first(others.size() + staged);
      launch.outputs = launch.outputs.first(launch.outputs.size() - kept);
      launch.settled = 0;
      rest(launch);
    };
  };
  kernel.launch = after_matmuls(std::move(kernel.launch));
  if (kernel.stages) {
    kernel.stages->first = after_matmuls(std::move(kernel.stages->first));
    kernel.stages->is_late.resize(signature.outputs.size());
  }
  return kernel;
}

double FusedMatmul::flops(const Signature& signature) const {
  double all = 0;
  for (const Signature& own : of_matmuls(signature)) all += Matmul::flops(own);
  return all;
}

std::string FusedMatmul::detail() const {
  const auto* const op = std::get_if<Elementwise>(&epilogue);
  return op != nullptr ? op->detail() : std::string(norm::BatchStatistics::kKind);
}

bool FusedMatmul::may_overwrite(std::size_t input, std::size_t output) const {
  const auto* const op = std::get_if<Elementwise>(&epilogue);
  return op != nullptr && input >= matmul_inputs() && output < op->expression.outputs.size() &&
         op->may_overwrite(input - matmul_inputs(), output);
}

}  // namespace reprise::ops
