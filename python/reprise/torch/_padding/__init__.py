"""One plan for a range of sizes, with the results of the exact sizes.

A graph with symbolic sizes is planned at the upper end of a range. Its tensors then have padding,
which may hold anything. `padder` rewrites the graph so that no padding reaches a result: before an
op mixes the places of a padded axis, the padding is set to a value that has no effect, as zero has
in a sum. The true sizes are inputs. An op without a rule runs in PyTorch, on the valid part alone.
"""

from reprise.torch._padding import (  # noqa: F401
    indexing,
    layers,
    moves,
    norms,
    pointwise,
    reductions,
)
from reprise.torch._padding.graphs import NotPaddableError, PaddedGraph, pad_graphs, size_symbols
from reprise.torch._padding.ranges import Ranges
from reprise.torch._padding.regions import Sizes

__all__ = ["NotPaddableError", "PaddedGraph", "Ranges", "Sizes", "pad_graphs", "size_symbols"]
