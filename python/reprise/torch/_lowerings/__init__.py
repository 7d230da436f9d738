"""How each ATen op is issued as Reprise's ops. Importing a family registers its ops."""

from reprise.torch._lowerings import (  # noqa: F401
    draws,
    factories,
    indexing,
    joins,
    losses,
    norms,
    pointwise,
    pooling,
    rearrangements,
    reductions,
    resizing,
    sorting,
    updates,
    views,
    weight_norm,
)
from reprise.torch._lowerings.products import CONVOLUTIONS, PRODUCTS
from reprise.torch._lowerings.registry import (
    LOWERINGS,
    SEE_THEIR_SURROUNDINGS,
    UnsupportedError,
    lower,
    require,
)

__all__ = [
    "CONVOLUTIONS",
    "LOWERINGS",
    "PRODUCTS",
    "SEE_THEIR_SURROUNDINGS",
    "UnsupportedError",
    "lower",
    "require",
]
