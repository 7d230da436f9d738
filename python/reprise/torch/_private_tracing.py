"""The private names of PyTorch's that symbolic sizes and `record` need. See `_private`."""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import symbolic_shapes

from reprise.torch._private import _attribute, _find, _op

# Symbols.

_Printer = _find("torch.utils._sympy.printers:PythonPrinter")
_ConstantSource = _find("torch._dynamo.source:ConstantSource")
FloorDiv = _find("torch.utils._sympy.functions:FloorDiv")
FakeTensorMode = _find("torch._subclasses.fake_tensor:FakeTensorMode")
python_dispatcher = _find("torch._dispatch.python:enable_python_dispatcher")
SYMBOLIC_MATH = {name: _find(f"torch:_sym_{name}") for name in ("cos", "sin")}


def python_code(expression: Any) -> str:
    """Returns code that computes a SymPy expression, with `symbolic_shapes.SYMPY_INTERP`."""
    return str(_Printer().doprint(expression))


def new_symbol(shapes: Any, value: float, name: str, *, is_size: bool) -> Any:
    """Returns a SymInt or a SymFloat of a `ShapeEnv`, which has `value` while it is traced."""
    create = shapes.create_symbol if is_size else shapes.create_unspecified_symbol
    symbol = create(value, _ConstantSource(name), symbolic_shapes.DimDynamic.DYNAMIC)
    wrap = shapes.create_symfloatnode if isinstance(value, float) else shapes.create_symintnode
    return wrap(symbol, hint=value)


def conditions_of(shapes: Any) -> list[Any]:
    """Returns what must hold of a `ShapeEnv`'s symbols for all that was traced with it."""
    conditions = [guard.expr for guard in _attribute(shapes, "guards")]
    for symbol, allowed in _attribute(shapes, "var_to_range").items():
        if symbol.is_integer and not symbolic_shapes.free_unbacked_symbols(symbol):
            conditions += [symbol >= allowed.lower] if allowed.lower.is_Integer else []
            conditions += [symbol <= allowed.upper] if allowed.upper.is_Integer else []
    return conditions


def take_fresh_symbols(shapes: Any) -> list[Any]:
    """Returns the symbols for data that have been made since the last call."""
    fresh = _attribute(shapes, "pending_fresh_unbacked_symbols")
    taken = list(fresh)
    fresh.clear()
    return taken


def checks_of_data(shapes: Any) -> list[Any]:
    """Returns the conditions of `torch._check` that depend on data."""
    lists = _attribute(shapes, "deferred_runtime_asserts").values()
    return [check.expr for checks in lists for check in checks]


ERRORS_OF_DATA = (
    symbolic_shapes.GuardOnDataDependentSymNode,
    _find("torch._subclasses.fake_tensor:DynamicOutputShapeException"),
    _find("torch._subclasses.fake_tensor:DataDependentOutputException"),
)
UnknownResultError = _find("torch._subclasses.fake_tensor:UnsupportedOperatorException")


@contextlib.contextmanager
def noting_errors_of_data(shapes: Any, note: Callable[[Exception], None]) -> Iterator[None]:
    make = _attribute(shapes, "_make_data_dependent_error")

    def make_and_note(*args: Any, **kwargs: Any) -> Any:
        note(error := make(*args, **kwargs))
        return error

    shapes._make_data_dependent_error = make_and_note
    try:
        yield
    finally:
        del shapes._make_data_dependent_error


# Ops and tensors.


class TracingOps:
    check_and_unscale = _op("_amp_foreach_non_finite_check_and_unscale_.default")
    is_all_true = _op("_is_all_true.default")
    is_any_true = _op("_is_any_true.default")
    item = _op("_local_scalar_dense.default")
    update_scale = _op("_amp_update_scale_.default")


FOR_EACH = "_foreach_"


class DispatchMode(_find("torch.utils._python_dispatch:TorchDispatchMode")):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Dynamo is off while tracing, and its wrapper would take longer than most ops."""
        return False


no_torch_function = _find("torch:_C._disabled_torch_function_impl")
TensorBase = _find("torch:_C.TensorBase")
_new_wrapper = _find("torch:Tensor._make_wrapper_subclass")
_refuse_address = _find("torch:_C._set_throw_on_mutable_data_ptr")
_no_dispatch = _find("torch:_C._DisableTorchDispatch")
_TensorGuards = _find("torch:_C._dynamo.guards.TensorGuards")
_storage_use_count = _find("torch:_C._storage_Use_Count")
_Keys = _find("torch:_C.DispatchKey")
_dispatch_keys = _find("torch:_C._dispatch_keys")
_has_kernel = _find("torch:_C._dispatch_has_kernel_for_dispatch_key")


def new_wrapper(
    cls: type,
    shape: Sequence[Any],
    strides: Sequence[Any],
    offset: Any,
    dtype: torch.dtype,
    device: torch.device,
    **options: Any,
) -> Any:
    """Returns an instance of a subclass of `Tensor` that has no memory, and gives no address."""
    wrapper = _new_wrapper(cls, shape, strides, offset, dtype=dtype, device=device, **options)
    _refuse_address(wrapper)
    return wrapper


def is_refusal_of_address(error: RuntimeError) -> bool:
    return str(error).startswith("Cannot access data pointer")


def take_form_of(wrapper: Tensor, other: Tensor) -> None:
    with _no_dispatch():
        TensorBase.data.__set__(wrapper, other)


def has_own_dispatch(x: Tensor) -> bool:
    return bool(_dispatch_keys(x).has(_Keys.Python))


def is_composite(op: Any, device: torch.device | None) -> bool:
    """Returns whether autograd, had it seen the op, would have run other ops in its place."""
    own = _Keys.CUDA if device is not None and device.type == "cuda" else _Keys.CPU
    keys = (_Keys.CompositeImplicitAutograd, own)
    return [_has_kernel(op.name(), key) for key in keys] == [True, False]


def form_check(tensors: Sequence[Tensor]) -> Callable[..., bool]:
    """Returns a test that tensors have the sizes, strides, dtypes, devices and flags of these."""
    guards = _TensorGuards(
        *tensors,
        dynamic_dims_sizes=[list(x.shape) for x in tensors],
        dynamic_dims_strides=[list(x.stride()) for x in tensors],
    )
    check: Callable[..., bool] = guards.check
    return check


def memory_use_count(x: Tensor) -> int:
    """Returns a number that rises with each tensor in the memory of `x`."""
    return int(_storage_use_count(_attribute(x.untyped_storage(), "_cdata")))


_USE_COUNT_OF_ONE = memory_use_count(torch.empty(1, device="cpu"))


def is_shared(x: Tensor) -> bool:
    """Returns whether another tensor lies in the memory of `x`."""
    return memory_use_count(x) > _USE_COUNT_OF_ONE


TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")

# Autograd and modules.

next_autograd_number: Callable[[], int] = _find("torch.autograd:_get_sequence_nr")
_current_autograd_node = _find("torch:_C._current_autograd_node")
CALL_OF_A_MODULE: types.CodeType = _find("torch.nn:Module._call_impl").__code__


def running_autograd_number() -> int | None:
    """In a backward pass, returns what `next_autograd_number` was at the forward op."""
    node = _current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def python_of(script: Any) -> Callable[..., Any] | None:
    """Returns the function from which TorchScript has made one, unless that was loaded."""
    return getattr(script, "_torchdynamo_inline", None)


@contextlib.contextmanager
def _with_compiling_flag() -> Iterator[None]:
    before = _attribute(torch.compiler, "_is_compiling_flag")
    torch.compiler._is_compiling_flag = True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


# Libraries then leave out their shortcuts that look at data. PyTorch 2.11 has only the flag.
as_if_compiling = getattr(torch.compiler, "_compile_session_context", _with_compiling_flag)


# Optimizers. Each pair is a class or a module, and the name of a function in it.

TOTAL_NORM = (_find("torch.nn.utils.clip_grad"), "_get_total_norm")
SCALER_STEP = (torch.amp.GradScaler, "_maybe_opt_step")
SCALER_START = (torch.amp.GradScaler, "_lazy_init_scale_growth_tracker")
for _owner, _name in (TOTAL_NORM, SCALER_STEP, SCALER_START):
    _attribute(_owner, _name)

SCALER_SETTINGS = (
    *("_enabled", "_scale", "_growth_tracker"),
    *("_growth_factor", "_backoff_factor", "_growth_interval"),
)
SCHEDULER_STATE = frozenset({"last_epoch", "_last_lr"})
OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_OPTIMIZERS = _find("torch.optim.optimizer")
GLOBAL_OPTIMIZER_HOOKS = tuple(
    _attribute(_OPTIMIZERS, f"_global_optimizer_{when}_hooks") for when in ("pre", "post")
)


def unfinished_steps(scaler: torch.amp.GradScaler) -> dict[int, Any]:
    """Returns what a scaler keeps of each optimizer until its `update`."""
    steps: dict[int, Any] = _attribute(scaler, "_per_optimizer_states")
    return steps


def is_own_step(step: Callable[..., Any], kind: type) -> bool:
    """Returns whether a subclass has left `step` as it is."""
    return inspect.unwrap(step) is inspect.unwrap(_attribute(kind, "step"))


def needs_closure(step: Callable[..., Any]) -> bool:
    closure = inspect.signature(step).parameters.get("closure")
    return closure is not None and closure.default is inspect.Parameter.empty


def cell_of_step(optimizer: torch.optim.Optimizer) -> types.CellType:
    """Returns where PyTorch's wrapper, which runs the hooks, keeps the class's own `step`."""
    step = type(optimizer).step
    while "func" not in step.__code__.co_freevars:
        step = _attribute(step, "__wrapped__")
    cell: types.CellType = step.__closure__[step.__code__.co_freevars.index("func")]
    return cell


# Data parallelism.

DDP_BEFORE_FORWARD = (torch.nn.parallel.DistributedDataParallel, "_pre_forward")
DDP_AFTER_FORWARD = (torch.nn.parallel.DistributedDataParallel, "_post_forward")
RUN_BACKWARD = (torch.autograd, "_engine_run_backward")
for _owner, _name in (DDP_BEFORE_FORWARD, DDP_AFTER_FORWARD, RUN_BACKWARD):
    _attribute(_owner, _name)

# The attributes that `unsupported_feature_of` reads and that may change.
DDP_FEATURES = ("_comm_hooks", "_join_config", "_require_manual_backward_finalization")


def unsupported_feature_of(ddp: Any) -> str | None:
    hook = _attribute(ddp, "_get_ddp_logging_data")().get("comm_hook")
    features = {
        "mixed_precision": ddp.mixed_precision is not None,
        f"the communication hook {hook}": hook,
        "a hook for its buffers": hasattr(ddp, "buffer_hook"),
        "static_graph": ddp.static_graph,
        "join()": _attribute(ddp, "_join_config").enable,
        "delay_all_reduce_named_params": _attribute(ddp, "_delay_all_reduce_params"),
        "the Python reducer": _attribute(ddp, "_use_python_reducer"),
        "manual finalization": getattr(ddp, "require_manual_backward_finalization", False),
        "an optimizer in its backward pass": any(
            hasattr(x, "_in_backward_optimizers") for x in ddp.parameters()
        ),
    }
    return next((name for name, is_used in features.items() if is_used), None)


def codes_with_collectives() -> dict[str, types.CodeType]:
    """Returns the code at which each of PyTorch's other parallel modules starts to communicate."""
    names = {"SyncBatchNorm": "torch.nn.modules._functions:SyncBatchNorm.forward"}
    if "torch.distributed.fsdp" in sys.modules:
        names["FSDP"] = "torch.distributed.fsdp:FullyShardedDataParallel.forward"
        names["FSDP's fully_shard"] = (
            "torch.distributed.fsdp._fully_shard._fsdp_state:FSDPState._pre_forward"
        )
    return {name: inspect.unwrap(_find(place)).__code__ for name, place in names.items()}


def accumulating_weight() -> Tensor | None:
    """Returns the leaf whose gradient autograd is storing, or whose hooks it is running."""
    return getattr(_current_autograd_node(), "variable", None)


def moved_to(device: torch.device, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Returns the arguments of a forward pass, with their tensors on `device`."""
    moved = _find("torch.distributed.utils:_to_kwargs")(args, kwargs, device, False)
    return (moved[0][0], moved[1][0]) if moved[0] else (args, kwargs)


def broadcast_coalesced(group: Any, tensors: list[Tensor], bucket_bytes: int) -> None:
    _attribute(torch.distributed, "_broadcast_coalesced")(group, tensors, bucket_bytes, 0)


def timeout_of(group: Any) -> timedelta:
    backend = _attribute(group, "_get_backend")(_attribute(group, "_device_types")[0])
    timeout: timedelta = _attribute(_attribute(backend, "options"), "_timeout")
    return timeout
