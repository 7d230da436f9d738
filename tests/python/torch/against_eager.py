"""Runs the same code eagerly and under the backend, and compares all that comes of it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import reprise.torch
from reprise.torch import Coverage

# TF32 would round the two sides differently.
torch.backends.cudnn.allow_tf32 = False

# The options of `compiled` under which random ops draw eager's numbers.
EAGER_DRAWS: Any = {"options": {"fallback_random": True}}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles `function` afresh, in one graph unless `options` say otherwise."""
    torch.compiler.reset()
    return torch.compile(function, backend=reprise.torch.backend, **{"fullgraph": True} | options)


def assert_close(actual: Any, expected: Any, tolerance: float = 2e-5) -> None:
    """Each tensor's error must be small beside its largest finite element."""
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    for index, (ours, theirs) in enumerate(pairs):
        largest = 0.0
        if isinstance(theirs, Tensor) and theirs.is_floating_point() and theirs.numel():
            largest = max(theirs.detach().nan_to_num(0, 0, 0).abs().max().item(), 0.1)
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=0,
            atol=tolerance * largest,
            equal_nan=True,
            msg=lambda text, index=index: f"value {index}: {text}",
        )


def results_and_gradients(
    function: Callable[..., Any], inputs: Sequence[Tensor], parameters: Sequence[Tensor] = ()
) -> tuple[Any, list[Tensor]]:
    """Calls `function` from a fixed seed, and sends random gradients back through its results."""
    torch.manual_seed(1)
    results = function(*inputs)
    roots = [x for x in tree_leaves(results) if isinstance(x, Tensor) and x.requires_grad]
    leaves = [x for x in (*inputs, *parameters) if x.requires_grad]
    if not roots:
        return results, []
    given = [torch.randn(root.shape).to(root) for root in roots]
    return results, list(torch.autograd.grad(roots, leaves, given, materialize_grads=True))


def check_function(
    function: Callable[..., Any], *inputs: Tensor, tolerance: float = 2e-5, **options: Any
) -> Coverage:
    """Compares results and gradients, and returns which ops ran where."""
    expected = results_and_gradients(function, inputs)
    with reprise.torch.coverage() as coverage:
        actual = results_and_gradients(compiled(function, **options), inputs)
    assert_close(actual, expected, tolerance)
    return coverage


def check_training(
    model: nn.Module,
    loss_of: Callable[[Any, Any], Tensor],
    batches: Sequence[Any],
    *,
    tolerance: float = 2e-4,
    **options: Any,
) -> Coverage:
    """Trains `model` and a compiled copy, and compares losses, gradients, weights and buffers."""
    twin = copy.deepcopy(model)
    sides = [(model, model), (twin, compiled(twin, **options))]
    optimizers = [torch.optim.SGD(module.parameters(), lr=1e-3) for module, _ in sides]
    with reprise.torch.coverage() as coverage:
        for seed, batch in enumerate(batches):
            outcomes = []
            for (module, call), optimizer in zip(sides, optimizers, strict=True):
                torch.manual_seed(seed)
                optimizer.zero_grad()
                loss = loss_of(call, batch)
                loss.backward()
                optimizer.step()
                outcomes.append((loss, [p.grad for p in module.parameters()], module.state_dict()))
            assert_close(outcomes[1], outcomes[0], tolerance)
    return coverage


def random(*shape: int, device: str = "cpu") -> Tensor:
    """Returns normal values that need a gradient. They are the same for the same shape."""
    generator = torch.Generator().manual_seed(hash(shape) % 2**31)
    return torch.randn(shape, generator=generator).to(device).requires_grad_()


def fallback_ops(coverage: Coverage) -> set[str]:
    return {fallback.op for fallback in coverage.fallbacks}
