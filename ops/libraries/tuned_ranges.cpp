#include "ops/libraries/tuned_ranges.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

namespace reprise::ops {
namespace {

/// The number of changes counts first: the same layer at another length is nearer than another
/// layer.
using Distance = std::pair<std::size_t, double>;

std::optional<Distance> distance_to(const SizedJob& job, std::span<const std::int64_t> tuned) {
  std::set<std::pair<std::int64_t, std::int64_t>> changes;
  double factor = 1;
  for (std::size_t axis = 0; axis < tuned.size(); ++axis) {
    const auto [less, more] = std::minmax(job.sizes[axis], tuned[axis]);
    if (more > TunedRanges::kReach * less) return std::nullopt;
    if (less < more) changes.emplace(tuned[axis], job.sizes[axis]);
    factor *= static_cast<double>(more) / static_cast<double>(less);
  }
  if (changes.size() > job.most_changes) return std::nullopt;
  return Distance{changes.size(), factor};
}

}  // namespace

void TunedRanges::add(const SizedJob& job, std::uint64_t plan, std::string winner) {
  const std::scoped_lock lock(mutex_);
  if (races_.size() >= kCapacity) races_.clear();
  races_.emplace(job.family, Race{.sizes = job.sizes, .plan = plan, .winner = std::move(winner)});
}

std::optional<std::string> TunedRanges::find(const SizedJob& job, std::uint64_t plan) const {
  const std::scoped_lock lock(mutex_);
  std::optional<std::string> winner;
  std::optional<Distance> least;
  for (auto [next, end] = races_.equal_range(job.family); next != end; ++next) {
    const Race& race = next->second;
    const std::optional<Distance> own = distance_to(job, race.sizes);
    if (race.plan >= plan || !own || (least && *least <= *own)) continue;
    least = own;
    winner = race.winner;
  }
  return winner;
}

}  // namespace reprise::ops
