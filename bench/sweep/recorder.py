"""Records the problems of one training step, which runs on fake CUDA tensors and needs no GPU."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from architectures import Architecture, Size
from backend_hooks import intercepting
from problems import Constant, Entry, Operand, Problem, merge
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# These are recorded as the model calls them, ahead of autograd, and their backward pass is one
# problem. Below that level, eager PyTorch and the backend run different ops for them.
WHOLE_OPS = (
    *(aten.batch_norm.default, aten.group_norm.default, aten.instance_norm.default),
    *(aten.layer_norm.default, aten.rms_norm.default),
    *(aten.scaled_dot_product_attention.default, aten.cross_entropy_loss.default),
    *(aten.max_pool2d.default, aten.dropout.default),
    *(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_linear1d.vec),
    *(aten.upsample_bilinear2d.vec, aten.upsample_bicubic2d.vec),
    *(aten.reflection_pad2d.default, aten.replication_pad2d.default),
)

# They move no data, though their schemas do not call them views.
_FREE = ("_unsafe_view", "empty", "new_empty", "lift_fresh", "unsafe_split", "_assert")


def record_step(architecture: Architecture, size: Size, label: str) -> list[Entry]:
    """Returns the problems of the forward and the backward pass, counted under `label`."""
    try:
        with torch.device("meta"):
            model = architecture.build(size)
    except (NotImplementedError, RuntimeError):  # Its constructor reads a tensor's values.
        model = architecture.build(size)
    recorder = _Recorder()
    with _fake_gpu():
        _move_to_gpu(model.train(), channels_last=architecture.channels_last)
        with recorder.recording():
            with _autocast(enabled=architecture.autocast):
                loss = architecture.loss(model, size)
            with torch.no_grad():
                _run_backward(loss)
    return merge(Entry(problem, {label: 1}) for problem in recorder.problems)


def _run_backward(loss: Tensor) -> None:
    """Does the job of autograd's engine, which would ask the driver for its streams."""
    pending: dict[Any, dict[int, Tensor]] = {loss.grad_fn: {0: torch.ones_like(loss)}}
    while pending:
        node = max(pending, key=lambda each: each._sequence_nr())  # All its users have run.
        given = pending.pop(node)
        gradients = [given.get(index) for index in range(len(node._input_metadata))]
        edges = node.next_functions
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            found = node.apply(*gradients)
            found = [found] if isinstance(found, Tensor) else found
            found = list(itertools.compress(found, node.needs_input_grad))
            edges = [edge for edge in edges if edge[0] is not None]
        else:
            found = node(*gradients)
        for (target, index), gradient in zip(
            edges, found if isinstance(found, list | tuple) else [found], strict=True
        ):
            if target is None or gradient is None:
                continue
            form = target._input_metadata[index]
            gradient = gradient.sum_to_size(form.shape).to(form.dtype)
            if target.next_functions:
                sums = pending.setdefault(target, {})
                sums[index] = sums[index] + gradient if index in sums else gradient


@contextlib.contextmanager
def _fake_gpu() -> Iterator[None]:
    cudnn = torch._C._ConvBackend.Cudnn
    with (
        # Choosing a convolution's library, for the layout of its result, would ask the driver.
        mock.patch("torch._C._select_conv_backend", lambda *_, **__: cudnn),
        # Libraries then leave out the branches that depend on values, as under torch.compile.
        mock.patch("torch.compiler.is_compiling", lambda: True),
        FakeTensorMode(allow_non_fake_inputs=True),
    ):
        yield


@contextlib.contextmanager
def _autocast(*, enabled: bool) -> Iterator[None]:
    """`torch.autocast` turns itself off where there is no GPU."""
    dtype = torch.get_autocast_dtype("cuda")
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    torch.set_autocast_enabled("cuda", enabled)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", dtype)
        torch.clear_autocast_cache()


def _move_to_gpu(model: Any, *, channels_last: bool) -> None:
    @functools.cache  # Tied weights stay tied.
    def moved(x: Tensor) -> Tensor:
        is_last = channels_last and x.dim() == 4
        order = torch.channels_last if is_last else torch.contiguous_format
        fake = torch.empty(x.shape, dtype=x.dtype, device="cuda", memory_format=order)
        return torch.nn.Parameter(fake, x.requires_grad) if x.requires_grad else fake

    for module in model.modules():
        for table in (module._parameters, module._buffers, vars(module)):
            table.update({name: moved(x) for name, x in table.items() if isinstance(x, Tensor)})


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.problems: list[Problem] = []
        self._is_paused = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        whole = {op: functools.partial(self._call_whole, op) for op in WHOLE_OPS}
        with enable_python_dispatcher(), intercepting(whole), self:
            yield

    def __torch_dispatch__(
        self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if op is aten._local_scalar_dense.default and args[0].constant is None:
            # A model that reads a value takes its usual branch: it drops no layer, say.
            return False if args[0].dtype == torch.bool else 1
        result = op(*args, **kwargs or {})
        if not self._is_paused and op.namespace == "aten" and not _is_free(op):
            problem = _describe(op, args, kwargs or {}, result)
            self.problems += _parts(problem) if problem else []
        return result

    def _call_whole(self, op: Any, traced: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._is_paused:
            return traced(*args, **kwargs)
        if op is aten.dropout.default and not (args[1] and args[2]):
            return args[0]
        with mock.patch.object(self, "_is_paused", True), torch.no_grad():
            is_attention = op is aten.scaled_dot_product_attention.default
            result = _attention_result(*args) if is_attention else traced(*args, **kwargs)
        problem = _describe(op, args, kwargs, result)
        if problem is None:
            return result
        self.problems.append(problem)
        named = zip(problem.arguments, args, strict=False)
        tracked = {name: x for name, x in named if isinstance(x, Tensor) and x.requires_grad}

        def note_backward(gradient: Tensor) -> None:
            form, wanted = _operand(gradient), tuple(tracked)
            self.problems.append(dataclasses.replace(problem, gradient=form, wanted=wanted))

        return _Opaque.apply(lambda: result, note_backward, *tracked.values())


class _Opaque(torch.autograd.Function):
    """Joins a result to its operands, with a backward pass that only reports its gradient."""

    @staticmethod
    def forward(context: Any, result: Any, note_backward: Any, *operands: Tensor) -> Tensor:
        context.note_backward, context.operands = note_backward, operands
        return result()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        context.note_backward(gradient)
        return None, None, *map(torch.empty_like, context.operands)


def _attention_result(query: Tensor, _: Tensor, value: Tensor, *__: Any) -> Tensor:
    """Choosing a kernel would ask the driver. The fused ones put the heads inside the tokens."""
    *batch, heads, length, _width = query.shape
    return query.new_empty((*batch, length, heads, value.shape[-1])).transpose(-2, -3).detach()


def _is_free(op: Any) -> bool:
    return op.is_view or torch.Tag.inplace_view in op.tags or op.__name__.startswith(_FREE)


def _describe(op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Problem | None:
    """Returns None for a call that has no work for the GPU, or that involves the host's memory."""
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    results = _tensors([result])
    if not results or not all(x.is_cuda and x.numel() for x in _tensors([result, *given.values()])):
        return None
    arguments = {name: _argument(value) for name, value in given.items()}
    return Problem(_functional_name(op), arguments, tuple(map(_operand, results)))


def _functional_name(op: Any) -> str:
    """The backend is given graphs in which no op writes in place."""
    name, overload = op.__name__.split(".")
    if op is aten.bernoulli_.float:
        return "bernoulli.p"
    if not name.endswith("_") or name.endswith("__"):
        return f"{name}.{overload}"
    return f"{name}functional.{overload}" if name == "normal_" else f"{name[:-1]}.{overload}"


def _parts(problem: Problem) -> list[Problem]:
    """A convolution's three gradients share no work, so each is a problem."""
    if problem.name != "convolution_backward":
        return [problem]
    given = problem.arguments
    of_input, of_weight, of_bias = given["output_mask"]
    parts = [
        Problem(problem.op, given | {"output_mask": mask, "bias_sizes": None}, (result,))
        for is_wanted, mask, result in (
            (of_input, (True, False, False), given["input"]),
            (of_weight, (False, True, False), given["weight"]),
        )
        if is_wanted
    ]
    if of_bias:
        gradient = given["grad_output"]
        summed = {"self": gradient, "dim": (0, *range(2, len(gradient.shape)))}
        parts.append(Problem("sum.dim_IntList", summed, problem.results[-1:]))
    return parts


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    flat = itertools.chain.from_iterable(x if isinstance(x, list | tuple) else [x] for x in values)
    return [x for x in flat if isinstance(x, Tensor)]


def _operand(x: Tensor) -> Operand:
    offset = x.storage_offset() % (16 // x.itemsize)
    return Operand(str(x.dtype).removeprefix("torch."), tuple(x.shape), x.stride(), offset)


def _argument(value: Any) -> Any:
    if isinstance(value, Tensor):
        return _operand(value)
    if isinstance(value, list | tuple):
        return tuple(map(_argument, value))
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return Constant(str(value).removeprefix("torch."))
    return Constant("device") if isinstance(value, torch.device) else value
