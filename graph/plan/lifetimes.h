#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/ir/accesses.h"
#include "graph/ir/graph.h"

namespace reprise::graph {

/// A temporary holds its bytes from node `first` to node `last` of program order, both included.
struct Lifetime {
  BufferId buffer = 0;
  NodeId first = 0;
  NodeId last = 0;
  std::size_t bytes = 0;  ///< A multiple of `kBlockAlignment`.
};

/// From first use to last, for each temporary that a node touches, in the order of first use.
/// Throws `InvalidArgument` if their sizes add up to `kSizeLimitBytes`.
[[nodiscard]] std::vector<Lifetime> find_lifetimes(const Graph& graph, const Accesses& accesses);

/// The most bytes that are held at one node.
[[nodiscard]] std::size_t peak_bytes(std::span<const Lifetime> lifetimes);

/// Holds each temporary while a node that uses it may still be running (`last_concurrent`, for each
/// node), since reuse before then costs a wait. Where that would hold more than `budget_bytes`, the
/// temporaries whose last use is longest past are let go.
[[nodiscard]] std::vector<Lifetime> prolong(std::vector<Lifetime> lifetimes,
                                            const Accesses& accesses,
                                            std::span<const NodeId> last_concurrent,
                                            std::size_t budget_bytes);

}  // namespace reprise::graph
