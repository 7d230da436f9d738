#pragma once

// Two nodes may see the same memory through different views: reshaped, permuted, sliced or
// broadcast. This lays the elements of one, the guest, over those of the other, the host.

#include <optional>

#include "ops/fusion/loop.h"

namespace reprise::ops {

/// The two over one shape. That is the host's, of which some axes may be split.
struct AlignedLoops {
  Loop host;
  Loop guest;
  bool one_to_one = false;  ///< Whether each element of the guest comes up exactly once.
  bool same_order = false;  ///< For a guest that `is_ordered`, whether they also keep that order.
};

/// At each element of `host`, takes the element of `guest` whose `own` operand is where the host's
/// operand `seen` is. There is no result if one has no such element, or strides cannot express it.
[[nodiscard]] std::optional<AlignedLoops> align_loops(Loop host, graph::Operand seen, Loop guest,
                                                      graph::Operand own);

}  // namespace reprise::ops
