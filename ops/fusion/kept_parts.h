#pragma once

#include "compile/rewriting.h"
#include "graph/ir/graph.h"

namespace reprise::ops {

/// Where only a small part of a temporary is read after the node `peak`, as the values are of a
/// joint q, k and v, the readers there get a copy of that part. Returns what is left of `time_us`
/// after the copies.
[[nodiscard]] double keep_parts(graph::Graph& graph, const runtime::Rewriting& rewriting,
                                graph::NodeId peak, double time_us);

}  // namespace reprise::ops
