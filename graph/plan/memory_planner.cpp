#include "graph/plan/memory_planner.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <span>
#include <tuple>
#include <utility>

namespace reprise::graph {
namespace {

// The long-lived go first: saved activations nest like a stack, and then pack without gaps. Among
// short lives the large go first. No one limit between the two suits all graphs, so each is tried.
constexpr std::array<NodeId, 4> kShortLives{64, std::numeric_limits<NodeId>::max(), 8, 0};

// Arena bytes that are taken, as sorted runs with gaps between them.
class Runs {
 public:
  [[nodiscard]] std::span<const ByteRange> all() const { return runs_; }

  void insert(ByteRange range) {
    const auto first = std::ranges::lower_bound(runs_, range.begin, {}, &ByteRange::end);
    const auto last =
        std::ranges::upper_bound(first, runs_.end(), range.end, {}, &ByteRange::begin);
    if (first == last) {
      runs_.insert(first, range);
      if (runs_.size() > kMostRuns) close_smallest_gap();
      return;
    }
    *first = {.begin = std::min(range.begin, first->begin),
              .end = std::max(range.end, (last - 1)->end)};
    runs_.erase(first + 1, last);
  }

 private:
  // Giving up small gaps keeps the time for a buffer independent of how many others are live.
  static constexpr std::size_t kMostRuns = 32;

  void close_smallest_gap() {
    const auto gap_before = [](auto run) { return run->begin - (run - 1)->end; };
    auto closed = runs_.begin() + 1;
    for (auto run = closed; run != runs_.end(); ++run) {
      if (gap_before(run) < gap_before(closed)) closed = run;
    }
    (closed - 1)->end = closed->end;
    runs_.erase(closed);
  }

  std::vector<ByteRange> runs_;
};

// Which bytes are taken when, as two segment trees over time. An earlier buffer is in a lifetime's
// way if it is live at that lifetime's start, or starts within it.
class Arena {
 public:
  explicit Arena(std::size_t moments)
      : moments_(moments), live_throughout_(2 * moments), starting_within_(2 * moments) {}

  // Takes the lowest bytes that are free for all of `lifetime`.
  std::size_t take(const Lifetime& lifetime) {
    const auto gather = [this](const Runs& runs) {
      in_the_way_.insert(in_the_way_.end(), runs.all().begin(), runs.all().end());
    };
    in_the_way_.clear();
    around_start(lifetime, [&](std::size_t cell) { gather(live_throughout_[cell]); });
    across(lifetime, [&](std::size_t cell) { gather(starting_within_[cell]); });
    std::ranges::sort(in_the_way_, {}, &ByteRange::begin);

    std::size_t offset = 0;
    for (const ByteRange& run : in_the_way_) {
      if (offset + lifetime.bytes <= run.begin) break;
      offset = std::max(offset, run.end);
    }

    const ByteRange taken{.begin = offset, .end = offset + lifetime.bytes};
    around_start(lifetime, [&](std::size_t cell) { starting_within_[cell].insert(taken); });
    across(lifetime, [&](std::size_t cell) { live_throughout_[cell].insert(taken); });
    return offset;
  }

 private:
  // The cells that contain the lifetime's first moment.
  void around_start(const Lifetime& lifetime, const auto& visit) const {
    for (std::size_t cell = moments_ + lifetime.first; cell > 0; cell /= 2) visit(cell);
  }

  // The fewest cells that make up the lifetime.
  void across(const Lifetime& lifetime, const auto& visit) const {
    std::size_t low = moments_ + lifetime.first;
    for (std::size_t high = moments_ + lifetime.last + 1; low < high; low /= 2, high /= 2) {
      if (low % 2 == 1) visit(low++);
      if (high % 2 == 1) visit(--high);
    }
  }

  std::size_t moments_;
  std::vector<Runs> live_throughout_;
  std::vector<Runs> starting_within_;
  std::vector<ByteRange> in_the_way_;
};

// Renumbers time so that it moves on only where a lifetime starts after another has ended. The same
// lifetimes overlap as before, and the trees are smaller.
std::size_t compress_time(std::span<Lifetime> lifetimes) {
  std::vector<bool> is_end(std::ranges::max(lifetimes, {}, &Lifetime::last).last + 1);
  for (const Lifetime& lifetime : lifetimes) is_end[lifetime.last] = true;
  std::vector<NodeId> moments(is_end.size());
  NodeId moment = 0;
  bool some_ended = false;
  auto next = lifetimes.begin();
  for (NodeId node = 0; node < moments.size(); ++node) {
    for (; next != lifetimes.end() && next->first == node; ++next) {
      if (std::exchange(some_ended, false)) ++moment;
    }
    moments[node] = moment;
    some_ended = some_ended || is_end[node];
  }
  for (Lifetime& lifetime : lifetimes) {
    lifetime.first = moments[lifetime.first];
    lifetime.last = moments[lifetime.last];
  }
  return moment + 1;
}

Placement first_fit(std::vector<Lifetime> lifetimes, std::size_t buffer_count, NodeId short_life) {
  Placement placement{.offsets_bytes = std::vector<std::size_t>(buffer_count)};
  Arena arena(compress_time(lifetimes));
  std::ranges::sort(lifetimes, std::greater{}, [short_life](const Lifetime& lifetime) {
    const NodeId length = lifetime.last - lifetime.first;
    // The id breaks ties, so that the order does not depend on the standard library.
    return std::tuple(std::max(length, short_life), lifetime.bytes, length, ~lifetime.buffer);
  });
  for (const Lifetime& lifetime : lifetimes) {
    const std::size_t offset = arena.take(lifetime);
    placement.offsets_bytes[lifetime.buffer] = offset;
    placement.arena_bytes = std::max(placement.arena_bytes, offset + lifetime.bytes);
  }
  return placement;
}

}  // namespace

Placement place_temporaries(const std::vector<Lifetime>& lifetimes, std::size_t buffer_count,
                            std::size_t goal_bytes) {
  if (lifetimes.empty()) return {.offsets_bytes = std::vector<std::size_t>(buffer_count)};
  Placement best{.arena_bytes = std::numeric_limits<std::size_t>::max()};
  for (const NodeId short_life : kShortLives) {
    Placement placement = first_fit(lifetimes, buffer_count, short_life);
    if (placement.arena_bytes < best.arena_bytes) best = std::move(placement);
    if (best.arena_bytes <= goal_bytes) break;
  }
  return best;
}

}  // namespace reprise::graph
