"""`record`: a function that holds a whole training step, as one planned graph.

The function runs once on tensors without values:

    tracer, aliases, ops     its ATen ops, as a graph without writes to temporaries
    optimizers, scaling      updates as nodes of that graph, over PyTorch's own state
    gradients                what it does with each `.grad`
    data_parallel, buckets   the collectives of DistributedDataParallel, which `ranks` runs
    reads, effects           the Python values that it reads, and those that it changes
    interceptions, builtins  what it does past the dispatcher
    tracing                  all of these together, for one call

A `replay` then checks what was read, runs the graph and repeats the effects.
"""

from reprise.torch._record.function import record

__all__ = ["record"]
