#include "graph/memory_planner.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

namespace reprise::graph {
namespace {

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

Placement first_fit(std::span<const Lifetime> lifetimes, std::size_t buffer_count) {
  Placement placement{.offsets_bytes = std::vector<std::size_t>(buffer_count)};
  Arena arena(std::ranges::max(lifetimes, {}, &Lifetime::last).last + 1);
  for (const Lifetime& lifetime : lifetimes) {
    const std::size_t offset = arena.take(lifetime);
    placement.offsets_bytes[lifetime.buffer] = offset;
    placement.arena_bytes = std::max(placement.arena_bytes, offset + lifetime.bytes);
  }
  return placement;
}

}  // namespace

Placement place_temporaries(std::vector<Lifetime> lifetimes, std::size_t buffer_count) {
  if (lifetimes.empty()) return {.offsets_bytes = std::vector<std::size_t>(buffer_count)};
  std::ranges::stable_sort(lifetimes, std::greater{}, [](const Lifetime& lifetime) {
    return std::pair(lifetime.bytes, lifetime.last - lifetime.first);
  });
  return first_fit(lifetimes, buffer_count);
}

}  // namespace reprise::graph
