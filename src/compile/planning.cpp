#include "compile/planning.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "compile/kernels.h"
#include "compile/pipeline.h"
#include "graph/lower/passes.h"
#include "reprise/error.h"

namespace reprise::runtime {
namespace {

PlannedGraph finish(graph::Graph graph, const Pipeline& pipeline, const Rewriting& rewriting) {
  graph = pipeline.finish(std::move(graph));
  std::vector<Kernel> kernels = pick_kernels(graph, rewriting);
  return {
      .plan = graph::make_plan(graph::make_names_unique(std::move(graph)), plan_options(rewriting)),
      .kernels = std::move(kernels)};
}

// An arena also holds workspaces and gaps, so the limit on values that leads to a given one must be
// searched for. Every budget tries the same limits, and so the least that is reported does work.
PlannedGraph fit_budget(const graph::Graph& recorded, Rewriting rewriting, std::size_t budget,
                        Dump& dump) {
  constexpr std::size_t kStep = 20;  // Each limit is this share below the last.
  constexpr int kMostFailures = 4;
  const Pipeline pipeline(recorded, rewriting, dump);
  PlannedGraph planned = finish(pipeline.optimize(recorded), pipeline, rewriting);
  if (planned.plan.arena_bytes <= budget) return planned;
  std::size_t least = planned.plan.arena_bytes;
  const std::size_t whole = least;
  // Stacked operands have many writers, so they could not be dropped and made again. Nor could
  // one of a node's several results, without the others. Patches are larger than their image.
  for (const Pass pass : {Pass::merge_products, Pass::merge_siblings, Pass::batch_small_ops,
                          Pass::drop_activations, Pass::unfold_images}) {
    rewriting.switch_off(pass);
  }
  const graph::Graph graph = pipeline.optimize(recorded);
  const std::size_t likely = budget + budget / 10;
  for (const bool tries_likely : {true, false}) {
    int failures = 0;
    for (std::size_t limit = whole; limit > 0 && failures < kMostFailures;
         limit -= limit / kStep + 1) {
      if ((limit <= likely) != tries_likely) continue;
      std::optional<graph::Graph> smaller = graph::rematerialize(graph, limit, rewriting.target());
      failures = smaller ? 0 : failures + 1;
      if (!smaller) continue;
      planned = finish(*std::move(smaller), pipeline, rewriting);
      if (planned.plan.arena_bytes <= budget) return planned;
      least = std::min(least, planned.plan.arena_bytes);
    }
  }
  throw OutOfMemory(
      fmt::format("the step does not fit its memory budget of {}: with recomputation it needs {} "
                  "({} bytes)",
                  readable_bytes(budget), readable_bytes(least), least),
      least, budget);
}

}  // namespace

graph::PlanOptions plan_options(const Rewriting& rewriting) {
  const ProgramOptions& options = rewriting.options();
  const int lanes = options.serial ? 1 : 1 + rewriting.device().alternate_stream_count();
  return {.lanes = static_cast<std::uint32_t>(lanes),
          .arena_limit_bytes = options.memory_budget_bytes,
          .target = rewriting.target()};
}

PlannedGraph plan_graph(graph::Graph graph, const Rewriting& rewriting, Dump& dump) {
  if (const std::optional<std::size_t> budget = rewriting.options().memory_budget_bytes) {
    return fit_budget(graph, rewriting, *budget, dump);
  }
  const Pipeline pipeline(graph, rewriting, dump);
  return finish(pipeline.optimize(std::move(graph)), pipeline, rewriting);
}

}  // namespace reprise::runtime
