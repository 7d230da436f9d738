// The host's side of cuda_hopper.cuh.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "backends/cuda/driver.h"
#include "ops/codegen/cuda_source.h"
#include "ops/epilogue/frames.h"
#include "ops/epilogue/matmul_with_prologue.h"
#include "reprise/error.h"

namespace reprise::ops {
namespace {

constexpr int kWarpgroup = 128;
constexpr int kWidth = 8;
constexpr int kTileRows = 128;
constexpr int kBox = 64;
constexpr int kElementBytes = 2;

constexpr std::size_t kMostPrologueWords =
    kMaxOperands * (1 + Dims::kMaxRank) + 1 + std::size_t{3} * Dims::kMaxRank + 2 * kMaxConstants;

/// The frame's `Job`, whose `Prologue` is shorter.
struct HopperJob {
  std::array<CUtensorMap, MatmulWithPrologue::kMostCopiedInputs> left{};
  CUtensorMap right{};
  CUtensorMap stored_left{};
  const void* bias = nullptr;
  unsigned rows = 0;
  unsigned inner_boxes = 0;
  unsigned tiles = 0;
  std::array<std::int64_t, kMostPrologueWords> prologue{};
};

struct HopperTiling {
  int columns = 0;  ///< Of a tile, in all its segments.
  int epilogue_threads = 2 * kWarpgroup;
  std::size_t left_matrices = 1;

  // Two more warpgroups multiply, and one copies.
  [[nodiscard]] int threads() const { return epilogue_threads + 3 * kWarpgroup; }

  // An instruction's registers must be among those that each thread starts with.
  [[nodiscard]] int step_columns() const {
    return std::min(columns, epilogue_threads > 2 * kWarpgroup ? kBox : 2 * kBox);
  }

  [[nodiscard]] std::size_t stage_bytes() const {
    return (left_matrices * kTileRows + columns) * kBox * kElementBytes;
  }

  // The staged tile with its padding, and room for the barriers and for aligning the ring.
  [[nodiscard]] std::size_t other_bytes() const {
    constexpr std::size_t kSlack = 1024 + 256;
    return static_cast<std::size_t>(columns + 8) * kTileRows * kElementBytes + kSlack;
  }

  // A block has 227 KiB, some of which add up the teams' column sums.
  [[nodiscard]] std::size_t stages() const {
    constexpr std::size_t kAllBytes = std::size_t{227} << 10U;
    return (kAllBytes - sizeof(float) * epilogue_threads * kWidth - other_bytes()) / stage_bytes();
  }
};

// Boxes of `box_lines` lines, in a matrix of `lines` lines that have `length` neighbours.
CUtensorMap map_of(void* address, std::int64_t lines, std::int64_t length, std::int64_t leading,
                   cuuint32_t box_lines) {
  const std::array sizes{static_cast<cuuint64_t>(length), static_cast<cuuint64_t>(lines)};
  const auto line_bytes = static_cast<cuuint64_t>(leading * kElementBytes);
  const std::array<cuuint32_t, 2> box{kBox, box_lines};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map{};
  const CUresult status = cuda::driver().encode_tensor_map(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, address, sizes.data(), &line_bytes, box.data(),
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw BackendError(fmt::format("cuTensorMapEncodeTiled failed with error {} for [{}, {}]",
                                   fmt::underlying(status), lines, length));
  }
  return map;
}

// The instruction names each of its registers, so this function is written for each size.
std::string multiply_function(const MatmulProblem& p, int columns) {
  const int count = columns / 2;
  std::vector<std::string> numbers;
  std::vector<std::string> operands;
  for (int i = 0; i < count; ++i) {
    numbers.push_back(fmt::format("%{}", i));
    operands.push_back(fmt::format("\"+f\"(sums[{}])", i));
  }
  return fmt::format(
      R"(__device__ inline void multiply(float* sums, unsigned long long left,
                                unsigned long long right, int adds) {{
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{1}, 0;"
    "wgmma.mma_async.sync.aligned.m64n{2}k16.f32.{3}.{3} {{{4}}}, %{0}, %{5}, adds, 1, 1, 0, {6}; }}"
    : {7} : "l"(left), "l"(right), "r"(adds));
}}
)",
      count, count + 2, columns, p.dtype == DType::bfloat16 ? "bf16" : "f16",
      fmt::join(numbers, ", "), count + 1, p.b.by_columns ? 0 : 1, fmt::join(operands, ", "));
}

/// The host's side of cuda_prologue.cuh.
class HopperPrologue {
 public:
  HopperPrologue(PrologueWork work, const MatmulProblem& problem)
      : work_(std::move(work)),
        problem_(problem),
        left_(work_.expression.outputs.back().value),
        // It is faster than the threads only where a box's rows are whole lines of the cache.
        engine_stores_left_(work_.keeps_left && problem.k % kBox == 0) {
    if (work_.keeps_left && !engine_stores_left_) return;
    work_.expression.outputs.pop_back();
    work_.maps.pop_back();
  }

  /// Of `Prologue` and `kStoresLeft`.
  [[nodiscard]] std::string definitions() const {
    const Tiling tiling{.threads = kWarpgroup,
                        .width = kWidth,
                        .frame = TableTiling{.lanes = kBox / kWidth, .row_runs = 2}};
    const std::string frame = fmt::format(
        "constexpr int kStagedInputs = {};\n#include \"ops/epilogue/cuda_prologue.cuh\"",
        work_.copied_inputs.size());
    return fmt::format("{}using prologue::Prologue;\nconstexpr bool kStoresLeft = {};\n",
                       generate_prologue(work_.expression, work_.maps, tiling,
                                         {frame, work_.copied_inputs, left_}),
                       engine_stores_left_);
  }

  /// To the operands that `inputs` ends with.
  void bind(HopperJob& job, std::span<void* const> inputs) const {
    const MatmulProblem& p = problem_;
    if (engine_stores_left_) {
      job.stored_left = map_of(inputs.back(), p.m, p.k, p.k, kBox);
      inputs = inputs.first(inputs.size() - 1);
    }
    const std::span operands = inputs.last(work_.maps.size());
    for (std::size_t i = 0; const int input : work_.copied_inputs) {
      job.left.at(i++) = map_of(operands[input], p.m, p.k, p.k, kTileRows);
    }
    std::span<std::byte> rest = std::as_writable_bytes(std::span(job.prologue));
    const auto append = [&](const auto& part) {
      const std::span bytes = std::as_bytes(std::span(part));
      std::ranges::copy(bytes, rest.begin());
      rest = rest.subspan(bytes.size());
    };
    append(operands);
    append(geometry_of(work_.maps));
    append(work_.expression.constants);
  }

 private:
  PrologueWork work_;
  MatmulProblem problem_;
  int left_;
  bool engine_stores_left_;
};

std::string source_of(const StagedWork& work, const HopperTiling& tile,
                      const std::optional<HopperPrologue>& prologue) {
  const int lanes = tile.columns / work.segments / kWidth;
  const int teams = tile.epilogue_threads / lanes;
  const int row_runs = work.expression.reduces_rows() ? 1 : std::min(2, kTileRows / 2 / teams);
  const Tiling tiling{.threads = tile.epilogue_threads,
                      .width = kWidth,
                      .frame = TableTiling{.lanes = lanes, .row_runs = row_runs}};
  const MatmulProblem& p = work.problems.front();
  const std::string frame = fmt::format(
      "constexpr int kStages = {}, kStepColumns = {};\n"
      "constexpr bool kHasBias = {}, kRightByColumns = {};\n"
      "{}#include \"ops/epilogue/cuda_hopper.cuh\"",
      tile.stages(), tile.step_columns(), p.bias, p.b.by_columns,
      multiply_function(p, tile.step_columns()));
  return fmt::format(
      "{}#include \"ops/epilogue/cuda_left_box.cuh\"\n{}{}", work.definitions(),
      prologue ? prologue->definitions()
               : "using Prologue = NoPrologue;\nconstexpr bool kStoresLeft = false;\n",
      generate_epilogue(work.expression, work.maps, tiling, {frame, work.staged_inputs}));
}

FramedKernel kernel_of(const StagedWork& work, const HopperTiling& tile, int processors) {
  const MatmulProblem& p = work.problems.front();
  const std::int64_t strips = divide_up(p.n, tile.columns);
  const std::int64_t bands = divide_up(p.m, kTileRows);
  const std::int64_t tiles = bands * strips;
  std::int64_t blocks = std::min<std::int64_t>(processors, tiles);
  // With a multiple of the strips each block stays in one, and adds up its sums only once.
  if (const std::int64_t fewer = blocks - blocks % strips; fewer > 0) {
    const double worth = work.expression.has_sums() ? 1.2 : 1;
    const auto rounds = [&](std::int64_t at_once) {
      return static_cast<double>(divide_up(tiles, at_once));
    };
    if (rounds(fewer) <= worth * rounds(blocks)) blocks = fewer;
  }
  const std::int64_t parts = blocks % strips == 0 ? blocks / strips : bands;

  std::optional<HopperPrologue> prologue;
  if (work.prologue) prologue.emplace(*work.prologue, p);
  const auto launch = [p, tiles, prologue](const Launch& whole, Stage& stage, const Launch& own) {
    void* const right = whole.inputs[1];
    HopperJob job{.right = p.b.by_columns ? map_of(right, p.n, p.k, p.b.leading, kBox)
                                          : map_of(right, p.k, p.n, p.b.leading, kBox),
                  .bias = p.bias ? whole.inputs[2] : nullptr,
                  .rows = static_cast<unsigned>(p.m),
                  .inner_boxes = static_cast<unsigned>(divide_up(p.k, kBox)),
                  .tiles = static_cast<unsigned>(tiles)};
    if (prologue) {
      prologue->bind(job, whole.inputs);
    } else {
      job.left[0] = map_of(whole.inputs[0], p.m, p.k, p.a.leading, kTileRows);
    }
    stage(own, &job);
  };
  return {
      .name = fmt::format("tiles of {} for {} threads", tile.columns, tile.epilogue_threads),
      .source = source_of(work, tile, prologue),
      .grid = {.blocks = static_cast<unsigned>(blocks),
               .shape = {.threads = tile.threads(),
                         .shared_bytes = tile.stages() * tile.stage_bytes() + tile.other_bytes()},
               .parts = static_cast<unsigned>(parts),
               .strips = static_cast<unsigned>(strips)},
      .launch = launch};
}

}  // namespace

std::vector<FramedKernel> hopper_kernels(const StagedWork& work, int processors) {
  constexpr std::int64_t kLongInner = 512;
  const MatmulProblem& p = work.problems.front();
  const int narrowest = std::max(kBox * work.segments, p.n > kBox ? 2 * kBox : kBox);
  if (work.prologue) {
    // It has most of the elements, and so gets most of the registers.
    return {
        kernel_of(work, {narrowest, kWarpgroup, work.prologue->copied_inputs.size()}, processors)};
  }
  std::vector kernels{kernel_of(work, {narrowest}, processors)};
  // The others leave a thread of the epilogue few registers. Wide tiles read less from the L2
  // cache, and more threads hide the wait for inputs behind a short matmul.
  if (narrowest == 4 * kBox || work.expression.column_output_count() > 1) return kernels;
  if (p.k >= kLongInner && p.n >= 4 * kBox) {
    kernels.push_back(kernel_of(work, {4 * kBox}, processors));
  } else if (work.expression.inputs.size() > work.staged_inputs) {
    kernels.push_back(kernel_of(work, {narrowest, 4 * kWarpgroup}, processors));
  }
  return kernels;
}

}  // namespace reprise::ops
