#include "graph/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/accesses.h"
#include "graph/dependences.h"
#include "graph/lifetimes.h"
#include "graph/memory_planner.h"
#include "graph/scheduler.h"
#include "reprise/error.h"

namespace reprise::graph {
namespace {

constexpr std::uint32_t kMostLanes = 32;

}  // namespace

Plan make_plan(Graph graph, const PlanOptions& options) {
  if (options.lanes < 1 || options.lanes > kMostLanes) {
    throw InvalidArgument(
        fmt::format("a plan has from 1 to {} lanes, not {}", kMostLanes, options.lanes));
  }
  const Accesses accesses(graph);
  std::vector<Lifetime> lifetimes = find_lifetimes(graph, accesses);
  const std::size_t peak = peak_bytes(lifetimes);
  const Schedule free = make_schedule(graph, find_dependences(graph, accesses), options.lanes);
  const std::size_t budget = peak + std::max(peak / 32, std::size_t{2} << 20U);
  Placement placement = place_temporaries(
      prolong(std::move(lifetimes), accesses, free.last_concurrent, budget), graph.buffers.size());
  Schedule schedule = make_schedule(
      graph, find_dependences(graph, accesses, placement.offsets_bytes), options.lanes);
  return {.graph = std::move(graph),
          .slots = std::move(schedule.slots),
          .offsets_bytes = std::move(placement.offsets_bytes),
          .lane_count = schedule.lane_count,
          .arena_bytes = placement.arena_bytes,
          .live_peak_bytes = peak};
}

}  // namespace reprise::graph
