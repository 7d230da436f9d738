#include "graph/plan/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/layout.h"
#include "graph/ir/accesses.h"
#include "graph/ir/dependences.h"
#include "graph/plan/lifetimes.h"
#include "graph/plan/memory_planner.h"
#include "graph/plan/scheduler.h"
#include "reprise/error.h"

namespace reprise::graph {
namespace {

// What any step may spend on overlap, so that a small one, bound by launches, waits only for data.
constexpr std::size_t kSpareBytes = std::size_t{2} << 20U;

// Nodes whose operands are larger than this fill the device by themselves.
constexpr std::size_t kMostSpareBytes = std::size_t{96} << 20U;

// A process holds this much of a device anyway, so twice a small arena is not twice the memory.
constexpr std::size_t kFixedBytes = std::size_t{128} << 20U;

// Estimated times that are closer than this ratio say nothing.
constexpr double kClearGain = 1.1;

struct Candidate {
  Placement placement;
  Schedule schedule;
};

// Settles the trade between memory and overlap.
class Planner {
 public:
  Planner(const Graph& graph, const PlanOptions& options)
      : graph_(&graph),
        lanes_(options.lanes),
        target_(options.target),
        accesses_(graph),
        lifetimes_(find_lifetimes(graph, accesses_)),
        live_peak_bytes_(peak_bytes(lifetimes_)),
        spare_bytes_(std::clamp(live_peak_bytes_ / 20, kSpareBytes, kMostSpareBytes)) {}

  [[nodiscard]] std::size_t live_peak_bytes() const { return live_peak_bytes_; }

  [[nodiscard]] Candidate choose(std::size_t limit_bytes) const {
    if (lanes_ == 1 || live_peak_bytes_ > limit_bytes) return scheduled(place_tightly());
    const Schedule ideal =
        make_schedule(*graph_, find_dependences(*graph_, accesses_), lanes_, target_);
    Candidate best = buy_overlap(scheduled(place_within_spare(ideal)), ideal);
    return best.placement.arena_bytes <= limit_bytes ? std::move(best) : scheduled(place_tightly());
  }

 private:
  // Reuse becomes a dependence here, so the schedule is sound whatever the placement.
  [[nodiscard]] Candidate scheduled(Placement placement) const {
    Schedule schedule = make_schedule(
        *graph_, find_dependences(*graph_, accesses_, placement.offsets_bytes), lanes_, target_);
    return {.placement = std::move(placement), .schedule = std::move(schedule)};
  }

  [[nodiscard]] Placement place_tightly() const {
    return place_temporaries(lifetimes_, graph_->buffers.size(),
                             live_peak_bytes_ + live_peak_bytes_ / 100);
  }

  [[nodiscard]] Placement place_holding(std::size_t budget_bytes, const Schedule& ideal) const {
    return place_temporaries(prolong(lifetimes_, accesses_, ideal.last_concurrent, budget_bytes),
                             graph_->buffers.size(),
                             std::max(budget_bytes, live_peak_bytes_ + spare_bytes_));
  }

  [[nodiscard]] Placement place_within_spare(const Schedule& ideal) const {
    const std::size_t peak = live_peak_bytes_;
    // Packing leaves gaps, so not all that is spare can be held.
    Placement roomy = place_holding(peak + spare_bytes_ / 2, ideal);
    if (roomy.arena_bytes <= peak + spare_bytes_) return roomy;
    // Short kernels gain the most from overlap near the peak, and a small step can best afford it.
    if (peak <= 4 * kFixedBytes) {
      Placement ample = place_holding(peak - peak / 20, ideal);
      if (ample.arena_bytes <= peak + spare_bytes_) return ample;
    }
    Placement modest = place_holding(peak - peak / 8, ideal);
    if (modest.arena_bytes <= peak + spare_bytes_) return modest;
    // Some sizes pack badly whatever is held.
    Placement tight = place_tightly();
    return std::move(modest.arena_bytes <= tight.arena_bytes + spare_bytes_ / 2 ? modest : tight);
  }

  // Takes a larger arena where the step gets faster by a greater factor than its memory grows.
  [[nodiscard]] Candidate buy_overlap(Candidate best, const Schedule& ideal) const {
    const auto price = [](std::size_t arena_bytes, const Schedule& schedule) {
      return static_cast<double>(kFixedBytes + arena_bytes) * schedule.estimated_us;
    };
    const std::size_t ample_bytes =
        peak_bytes(prolong(lifetimes_, accesses_, ideal.last_concurrent, kSizeLimitBytes));
    for (std::size_t extra = spare_bytes_; live_peak_bytes_ + extra / 2 < ample_bytes; extra *= 2) {
      const double to_beat = price(best.placement.arena_bytes, best.schedule) / kClearGain;
      if (price(live_peak_bytes_ + extra, ideal) >= to_beat) break;
      Candidate roomier = scheduled(place_holding(live_peak_bytes_ + extra, ideal));
      if (price(roomier.placement.arena_bytes, roomier.schedule) < to_beat) {
        best = std::move(roomier);
      }
    }
    return best;
  }

  const Graph* graph_;
  std::uint32_t lanes_;
  Target target_;
  Accesses accesses_;
  std::vector<Lifetime> lifetimes_;
  std::size_t live_peak_bytes_;
  std::size_t spare_bytes_;
};

}  // namespace

Plan make_plan(Graph graph, const PlanOptions& options) {
  if (options.lanes < 1 || options.lanes > kMostLanes) {
    throw InvalidArgument(
        fmt::format("a plan has from 1 to {} lanes, not {}", kMostLanes, options.lanes));
  }
  const Planner planner(graph, options);
  auto [placement, schedule] = planner.choose(options.arena_limit_bytes.value_or(kSizeLimitBytes));
  return {.graph = std::move(graph),
          .slots = std::move(schedule.slots),
          .offsets_bytes = std::move(placement.offsets_bytes),
          .lane_count = schedule.lane_count,
          .arena_bytes = placement.arena_bytes,
          .live_peak_bytes = planner.live_peak_bytes()};
}

}  // namespace reprise::graph
