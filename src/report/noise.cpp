// The rule that tells noise from change. docs/reports.md states it, with these figures.

#include "report/noise.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace reprise::report {
namespace {

// Another process has other addresses and clocks, which no spread within one run shows.
constexpr Microseconds kNodeFloor(0.6);
constexpr double kNodeFloorShare = 0.05;
constexpr Microseconds kStepFloor(3.0);
constexpr double kStepFloorShare = 0.05;

// The chance that sampling alone raises any node at all.
constexpr double kFalseAlarms = 0.001;
// Readings drift together, so more than this many add nothing.
constexpr std::size_t kMostIndependentCalls = 64;
// The standard deviation that is assumed of too few readings.
constexpr double kAssumedShare = 0.1;

// Most nodes do not change, so together they show how unlike the two runs were: short ones in
// microseconds, and long ones in shares. Each is capped, or a change to most would hide itself.
constexpr std::size_t kFewNodes = 8;
constexpr Microseconds kLongNode(20.0);
constexpr double kJitterFactor = 4;  // On the 90th percentile, as the tail is far from normal.
constexpr Microseconds kMostJitter(5.0);
constexpr double kMostDrift = 0.03;
constexpr double kMostScatterShare = 0.3;

// Of a normal distribution, in standard deviations.
constexpr double kQuartilesApart = 1.349;
constexpr double kToP95 = 1.645;
constexpr double kMedianDeviation = 0.6745;
constexpr double kErrorOfMedian = 1.2533;

double percentile(std::vector<double>& values, std::ptrdiff_t percent) {
  const auto place = values.begin() + (std::ssize(values) - 1) * percent / 100;
  std::ranges::nth_element(values, place);
  return *place;
}

// A normal value lies further out than this with a chance below `kFalseAlarms / comparisons`.
double sigmas_for(std::size_t comparisons) {
  return std::sqrt(
      2 * std::log(static_cast<double>(std::max<std::size_t>(comparisons, 1)) / kFalseAlarms));
}

// The standard error of the difference between the two medians.
Microseconds sampling_error(const TimingPair& pair) {
  const auto error_of = [&](const Timing& timing) {
    Microseconds deviation = timing.spread.count() > 0 ? timing.spread / kQuartilesApart
                                                       : (timing.p95 - timing.median) / kToP95;
    if (timing.calls < kFewCalls) {
      const Microseconds shorter = std::min(pair.before.median, pair.after.median);
      deviation = std::max(deviation, kAssumedShare * shorter);
    }
    const std::size_t calls = std::clamp<std::size_t>(timing.calls, 1, kMostIndependentCalls);
    return kErrorOfMedian * std::max(deviation.count(), 0.0) /
           std::sqrt(static_cast<double>(calls));
  };
  return Microseconds(std::hypot(error_of(pair.before), error_of(pair.after)));
}

}  // namespace

Noise::Noise(std::span<const TimingPair> nodes) : sigmas_(sigmas_for(nodes.size())) {
  std::vector<double> jitters;
  std::vector<double> shares;
  for (const auto& [before, after] : nodes) {
    if (before.median < kLongNode) {
      jitters.push_back(std::abs((after.median - before.median).count()));
    } else {
      shares.push_back(after.median / before.median - 1);
    }
  }
  if (jitters.size() >= kFewNodes) jitter_ = Microseconds(percentile(jitters, 90));
  if (shares.size() < kFewNodes) return;
  drift_ = percentile(shares, 50);
  for (double& share : shares) share = std::abs(share - drift_);
  scatter_ = percentile(shares, 50) / kMedianDeviation;
}

Microseconds Noise::of_node(const TimingPair& node) const {
  const Microseconds median = node.before.median;
  // A drift excuses only the nodes that moved with it.
  const double drift = std::clamp(node.after.median > median ? drift_ : -drift_, 0.0, kMostDrift);
  const double share = std::clamp(sigmas_ * scatter_, kNodeFloorShare, kMostScatterShare);
  // Readings often have two peaks, and then their median can be anywhere between the quartiles.
  const Microseconds spread = std::min(node.before.spread, node.after.spread);
  return std::max({std::clamp(kJitterFactor * jitter_, kNodeFloor, kMostJitter),
                   (share + drift) * median, spread, sigmas_ * sampling_error(node)});
}

Microseconds Noise::of_step(const TimingPair& step) const {
  const double sigmas = sigmas_for(1);
  const double share = std::clamp(sigmas * scatter_, kStepFloorShare, kMostScatterShare);
  return std::max({kStepFloor, share * step.before.median, sigmas * sampling_error(step)});
}

}  // namespace reprise::report
