// The host's side of cuda_small.cuh.

#include "ops/matmul/small.h"

#include <fmt/format.h>

#include "ops/codegen/cuda_source.h"
#include "ops/epilogue/frames.h"

namespace reprise::ops {
namespace {

using small_tile::kTile;

std::string source_of(const StagedWork& work) {
  const SmallMatmul small{work.problems.front()};
  // Each thread has one run, unless the rows are odd.
  const int width = small.problem.n % 4 == 0 ? 4 / work.segments : 1;
  const Tiling tiling{.threads = small_tile::kThreads,
                      .width = width,
                      .frame = TableTiling{.lanes = kTile / work.segments / width}};
  const std::string frame = fmt::format(
      "{}constexpr int kTerms = {};\n"
      "constexpr unsigned char kLeftPacking = {}, kRightPacking = {};\n"
      "#include \"ops/epilogue/cuda_small.cuh\"",
      work.definitions(), work.problems.size(), fmt::underlying(small.left_packing()),
      fmt::underlying(small.right_packing()));
  return generate_epilogue(work.expression, work.maps, tiling, {frame, work.staged_inputs});
}

}  // namespace

std::vector<FramedKernel> small_tile_kernels(const StagedWork& work, bool has_clusters) {
  const auto launch = [problems = work.problems](const Launch& whole, Stage& stage,
                                                 const Launch& own) {
    small_tile::Job<2> job;
    for (std::size_t term = 0, first = 0; const MatmulProblem& problem : problems) {
      job.terms[term++] = SmallMatmul{problem}.operands(whole, first);
      first += problem.bias ? 3 : 2;
    }
    stage(own, &job);
  };
  MatmulProblem all = work.problems.front();
  if (work.problems.size() > 1) all.k += work.problems.back().k;
  std::vector<FramedKernel> kernels;
  const std::string source = source_of(work);
  for (const unsigned sharers : SmallMatmul{all}.sharers(has_clusters)) {
    const dim3 blocks(static_cast<unsigned>(divide_up(all.n, kTile)),
                      static_cast<unsigned>(divide_up(all.m, kTile)), sharers);
    kernels.push_back({.name = fmt::format("small tiles for {}", sharers),
                       .source = source,
                       .grid = {.blocks = blocks,
                                .shape = {.threads = small_tile::kThreads, .cluster = sharers},
                                .parts = blocks.y * sharers,
                                .strips = blocks.x},
                       .launch = launch});
  }
  return kernels;
}

}  // namespace reprise::ops
