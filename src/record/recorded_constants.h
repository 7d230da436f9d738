#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "graph/ir/graph.h"

namespace reprise::runtime {

/// How a recording made those of its temporaries that depend on no tensor from outside. A body may
/// cache one, such as a mask, and a later recording that meets it makes it again.
class RecordedConstants {
 public:
  void collect(const graph::Graph& recorded);

  /// Appends to `graph` the nodes that make `buffer`, and returns its buffer there. Returns nothing
  /// if it is no constant.
  [[nodiscard]] std::optional<graph::BufferId> make_again(graph::BufferId buffer,
                                                          graph::Graph& graph) const;

 private:
  std::vector<graph::Node> nodes_;
  std::map<graph::BufferId, graph::Buffer> buffers_;  // All that those write.
  std::set<graph::BufferId> changed_;                 // Those that another node writes later.
};

}  // namespace reprise::runtime
