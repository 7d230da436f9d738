#pragma once

#include "compile/rewriting.h"
#include "graph/ir/graph.h"

namespace reprise::ops {

/// Compiles the kernels of `graph` side by side, so that `prepare` finds them. For a GPU only.
void compile_ahead(const graph::Graph& graph, const runtime::Rewriting& rewriting);

}  // namespace reprise::ops
