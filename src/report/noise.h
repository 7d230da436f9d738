#pragma once

#include <span>

#include "reprise/profile.h"

namespace reprise::report {

/// The timings of one node, or of the step, in two profiles.
struct TimingPair {
  Timing before;
  Timing after;
};

/// With fewer readings than this, their spread says little.
inline constexpr std::size_t kFewCalls = 5;

/// How far two runs of the same work may differ by chance.
class Noise {
 public:
  /// From all the nodes that both profiles have.
  explicit Noise(std::span<const TimingPair> nodes);

  /// The largest change of the median that is not taken for real.
  [[nodiscard]] Microseconds of_node(const TimingPair& node) const;
  [[nodiscard]] Microseconds of_step(const TimingPair& step) const;

 private:
  double sigmas_ = 0;
  Microseconds jitter_{};  ///< Nine in ten short nodes changed by no more.
  double drift_ = 0;       ///< The share by which the middle long node changed.
  double scatter_ = 0;     ///< The standard deviation of the long nodes' shares round that.
};

}  // namespace reprise::report
