"""Every name of PyTorch's that it does not promise to keep. Only `_private_tracing` has more.

Most are looked up at import, so that a release which lacks one says so before anything runs.
"""

import contextlib
import functools
import inspect
import pkgutil
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.checkpoint import CheckpointPolicy

import reprise as rp

TESTED_VERSIONS = ("2.11", "2.16")
_VERSION = ".".join(torch.__version__.split(".")[:2])


def _missing(name: str) -> rp.InvalidState:
    return rp.InvalidState(
        f"Reprise's backend needs {name}, which PyTorch {torch.__version__} does not have. It is "
        f"tested with PyTorch {' and '.join(TESTED_VERSIONS)}: install one of those, or a newer "
        "Reprise"
    )


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError) as error:
        raise _missing(name) from error


def _attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        raise _missing(f"{type(owner).__name__}.{name}") from error


def _find_for_cuda(name: str) -> Any:
    return _find(name) if torch.backends.cuda.is_built() else None


def _op(name: str) -> Any:
    return _find(f"torch:ops.aten.{name}")


class PrivateOps:
    """ATen's ops whose names start with an underscore."""

    adaptive_avg_pool2d = _op("_adaptive_avg_pool2d.default")
    adaptive_avg_pool2d_backward = _op("_adaptive_avg_pool2d_backward.default")
    assert_async = _op("_assert_async.msg")
    assert_without_message = _op("_assert_async.default")
    batch_norm = _op("_native_batch_norm_legit.default")
    batch_norm_functional = _op("_native_batch_norm_legit_functional.default")
    batch_norm_no_statistics = _op("_native_batch_norm_legit.no_stats")
    batch_norm_no_training = _op("_native_batch_norm_legit_no_training.default")
    encoder_layer = _op("_transformer_encoder_layer_fwd.default")
    flash_attention = _op("_scaled_dot_product_flash_attention.default")
    gru_cell = _op("_thnn_fused_gru_cell.default")
    linalg_check = _op("_linalg_check_errors.default")
    log_softmax = _op("_log_softmax.default")
    log_softmax_backward = _op("_log_softmax_backward_data.default")
    lstm_cell = _op("_thnn_fused_lstm_cell.default")
    multi_head_attention = _op("_native_multi_head_attention.default")
    prelu = _op("_prelu_kernel.default")
    prelu_backward = _op("_prelu_kernel_backward.default")
    reshape_alias = _op("_reshape_alias.default")
    rms_norm = _op("_fused_rms_norm.default")
    rms_norm_backward = _op("_fused_rms_norm_backward.default")
    safe_softmax = _op("_safe_softmax.default")
    softmax = _op("_softmax.default")
    softmax_backward = _op("_softmax_backward_data.default")
    to_copy = _op("_to_copy.default")
    unsafe_index = _op("_unsafe_index.Tensor")
    unsafe_index_put = _op("_unsafe_index_put.default")
    unsafe_view = _op("_unsafe_view.default")
    weight_norm = _op("_weight_norm_interface.default")
    weight_norm_backward = _op("_weight_norm_interface_backward.default")
    # Each kernel's forward and backward op.
    attention_kernels = tuple(
        (_op(f"{name}.default"), _op(f"{name}_backward.default"))
        for name in (
            "_scaled_dot_product_flash_attention_for_cpu",
            "_scaled_dot_product_flash_attention",
            "_scaled_dot_product_efficient_attention",
            "_scaled_dot_product_cudnn_attention",
        )
    )


# The ops that only check values. Nothing uses a result of theirs.
ASSERTIONS = frozenset(
    {PrivateOps.assert_async, PrivateOps.assert_without_message, PrivateOps.linalg_check}
)

# Ops and tensors.

_OP_OVERLOAD = _find("torch._ops:OpOverload")
_overlapping = _find("torch:_C._dynamo.guards.compute_overlapping_tensors")
_attribute(PrivateOps.softmax, "_schema")


def schema_of(target: object) -> Any:
    """Returns the schema of a registered op, and None for any other target of a node."""
    return target._schema if isinstance(target, _OP_OVERLOAD) else None


def may_overlap(a: Tensor, b: Tensor) -> bool:
    """Judges two tensors in one storage as tracing does."""
    return bool(_overlapping([a, b], symbolic=False))


is_zero_tensor: Callable[[Tensor], bool] = _find("torch:Tensor._is_zerotensor")

# Every call of compiled code uses these, and their public wrappers take several times as long.
empty_strided_cpu = _find("torch:_C._dynamo.guards._empty_strided_cpu")
empty_strided_cuda = _find("torch:_C._dynamo.guards._empty_strided_cuda")
current_gpu = _find_for_cuda("torch:_C._cuda_getDevice")
current_stream = _find_for_cuda("torch:_C._cuda_getCurrentRawStream")
float32_precision = _find("torch:_C._get_fp32_precision_getter")
is_deterministic = _find("torch:_C._get_deterministic_algorithms")
is_cudnn_deterministic = _find("torch:_C._get_cudnn_deterministic")
without_autocast = _find("torch:_C._DisableAutocast")

_top_saved_tensors_hooks = _find("torch:_C._autograd._top_saved_tensors_default_hooks")
_is_forward_ad_enabled = _find("torch:_C._is_fwd_grad_enabled")
_FORWARD_AD = _find("torch.autograd.forward_ad")
_find("torch.autograd.forward_ad:_current_level")


keeps_graph = _find("torch:_C._autograd._get_current_graph_task_keep_graph")


def has_saved_tensors_hooks() -> bool:
    return _top_saved_tensors_hooks(True) is not None


def is_making_graph() -> bool:
    """Returns whether a backward graph that is about to run was called with `create_graph`."""
    if torch.is_grad_enabled():
        return True
    # PyTorch may have wrapped the call in the forward of a Function, which turns both modes off.
    return not _is_forward_ad_enabled() and _is_within_double_backward()


def _is_within_double_backward() -> bool:
    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe()))
    nearest = (name for name in names if name in ("backward", "_double_backward"))
    return next(nearest, None) == "_double_backward"


def is_in_dual_level() -> bool:
    return bool(_FORWARD_AD._current_level >= 0)


# Tracing.

aot_autograd = _find("torch._dynamo.backends.common:aot_autograd")
get_decompositions = _find("torch._decomp:get_decompositions")
is_gradient_input = _find("torch._functorch.partitioners:_is_tangent")
is_number = _find("torch._functorch.partitioners:is_sym_node")
outside_tracing = _find("torch.utils._python_dispatch:_disable_current_modes")
inductor_modes = _find("torch._inductor:list_mode_options")
inductor_options = _find("torch._inductor:list_options")

# The attributes that Dynamo passes through on its way to a module.
NOT_MODULES = frozenset({"_modules", "_orig_mod"})

_AOT_CONFIG = _find("torch._functorch.config")
_DYNAMO_CONFIG = _find("torch._dynamo.config")
_INDUCTOR_CONFIG = _find("torch._inductor.config")
_UNMERGED_OPS = _find("torch._functorch.compile_utils:rand_ops")
_KEPT_OPS = _find("torch.fx.node:_side_effectful_functions")
_TRACING_CONTEXT = _find("torch._guards:TracingContext")
_MERGED_INPUTS = (
    _find("torch._functorch._aot_autograd.descriptors:SyntheticBaseAOTInput"),
    _find("torch._functorch._aot_autograd.descriptors:ViewBaseAOTInput"),
)
_DISPATCH_KEY = _find("torch:_C.DispatchKey")
_min_cut = _find("torch._functorch.partitioners:min_cut_rematerialization_partition")
_has_kernel = _find("torch:_C._dispatch_has_kernel_for_dispatch_key")
_is_subclass = _find("torch.utils._python_dispatch:is_traceable_wrapper_subclass")
_tree_leaves = _find("torch.utils._pytree:tree_leaves")

_AOT_SETTINGS = {
    # A saved view would cost the host a call at each step, and one made again costs nothing.
    "recompute_views": True,
    # Eager training runs its backward pass outside autocast.
    "backward_pass_autocast": "off",
    # On a GPU, checkpoints would draw from generators of their own, which no seed reaches again.
    "graphsafe_rng_functionalization": False,
    # It refuses a checkpoint that draws numbers, even in a graph that has no backward pass.
    "remat_using_tags_for_fwd_loss_bwd_graph": False,
}
for _setting in _AOT_SETTINGS:
    _find(f"torch._functorch.config:{_setting}")
_find("torch._functorch.config:activation_memory_budget")
_find("torch._inductor.config:fallback_random")


def inductor_falls_back_for_draws() -> bool:
    return bool(_INDUCTOR_CONFIG.fallback_random)


def compiles_autograd() -> bool:
    """Returns whether PyTorch will trace the ops of backward graphs a second time."""
    return bool(_attribute(_DYNAMO_CONFIG, "compiled_autograd"))


def traced_sizes(sizes: Iterable[int | torch.SymInt]) -> list[int]:
    """Returns what sizes or strides were in the traced call, and adds no guard."""
    return [n if isinstance(n, int) else int(_attribute(n.node, "hint")) for n in sizes]


@contextlib.contextmanager
def aot_settings() -> Iterator[None]:
    """The scope in which to call `aot_autograd`."""
    # PyTorch would drop these as dead code.
    added = ASSERTIONS - _KEPT_OPS
    _KEPT_OPS.update(added)
    try:
        # So would it a draw that nothing uses, which shifts later ones.
        with _AOT_CONFIG.patch(_AOT_SETTINGS), _INDUCTOR_CONFIG.patch(fallback_random=True):
            yield
    finally:
        _KEPT_OPS.difference_update(added)


def partition(
    joint: fx.GraphModule, inputs: Any, draws: Iterable[fx.Node], **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Returns the forward and the backward graph.

    The partitioner merges equal calls. Its list of exceptions lacks `randn_like` and other draws.
    """
    count = len(_UNMERGED_OPS)
    _UNMERGED_OPS.extend({_attribute(node.target, "overloadpacket") for node in draws})
    try:
        forward, backward = _min_cut(joint, inputs, **options)
    finally:
        del _UNMERGED_OPS[count:]
    return forward, backward


def take_inputs_as_list(compiled: Any) -> None:
    """Has AOTAutograd pass one list. Dynamo's wrappers would not copy an attribute of the class."""
    compiled._boxed_call = True


def is_nested_region(joint_inputs: Any) -> bool:
    """The partitioner gets no inputs with the graph of a `nested_compile_region`."""
    return not joint_inputs


def is_of_backward(node: fx.Node) -> bool:
    """Returns whether autograd issued the node, and not the user's forward code."""
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def is_checkpointed(node: fx.Node) -> bool:
    """Returns whether the user has asked the backward graph to compute this forward op again."""
    policy = getattr(node.meta.get("recompute"), "name", "")
    is_asked = policy.endswith("RECOMPUTE") or _AOT_CONFIG.activation_memory_budget < 1
    return is_asked and not is_of_backward(node)


def tag_as_backward(node: fx.Node, *, is_repeat: bool) -> None:
    """Marks a node as AOTAutograd would, for `is_checkpointed` or `is_of_backward`."""
    if is_repeat:
        node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
    else:
        node.meta["partitioner_tag"] = "is_backward"


def tag_custom_gradients(nodes: Iterable[fx.Node]) -> None:
    """In a joint graph, the nodes of a `Function`'s backward are the ones without a tag."""
    for node in nodes:
        if node.meta.get("partitioner_tag") is None:
            node.meta["partitioner_tag"] = "is_backward"


def example_value(node: fx.Node) -> Any:
    """Returns what Dynamo knows of the value of a node of its own."""
    return node.meta.get("example_value")


def has_merged_inputs(graph: fx.Graph) -> bool:
    """Returns whether AOTAutograd has put one tensor in place of written inputs that overlap."""
    inputs = graph.find_nodes(op="placeholder")
    return any(isinstance(node.meta.get("desc"), _MERGED_INPUTS) for node in inputs)


@contextlib.contextmanager
def tracing_with(replacements: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Traces ops as other functions, ahead of autograd, where a decomposition comes too late.

    A function takes the op as PyTorch would have traced it, and then the op's arguments. Only
    tracing consults these tables, and Dynamo traces on one thread at a time.
    """
    keys = (_DISPATCH_KEY.Autograd, _DISPATCH_KEY.CompositeImplicitAutograd)
    before = {op: dict(_attribute(op, "py_kernels")) for op in replacements}

    def kernel(op: Any, key: Any) -> Callable[..., Any]:
        traced = before[op].get(key) or before[op].get(keys[1]) or eager_kernel(op)
        return lambda *args, **kwargs: replacements[op](traced, *args, **kwargs)

    try:
        for op in before:
            is_composite = op.has_kernel_for_dispatch_key(keys[1])
            op.py_kernels.update({key: kernel(op, key) for key in keys[: 1 + is_composite]})
            _attribute(op, "_dispatch_cache").clear()
        yield
    finally:
        for op, kernels in before.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()


def eager_kernel(op: Any) -> Callable[..., Any]:
    """Returns what eager PyTorch runs for an op, past any Python that tracing has in its place."""
    composite = _DISPATCH_KEY.CompositeImplicitAutograd
    key = composite if _has_kernel(op.name(), composite) else _DISPATCH_KEY.Autograd
    return functools.partial(_attribute(op, "_op_dk"), key)


# Saved tensors.

# PyTorch 2.11 finds them by counting from both ends of the forward graph's outputs. 2.16 takes as
# many as it traced, but lets any be None.
COUNTS_SAVED_TENSORS = _VERSION != "2.11"


def may_save_other_tensors(traced: fx.Graph, inputs: object) -> bool:
    """Returns whether PyTorch will let a graph of Dynamo's save other tensors than it traces.

    It checks them if there are tensor subclasses, and compiled autograd relies on the traced ones.
    """
    values = _tree_leaves([inputs, list(map(example_value, traced.nodes))])
    return _VERSION in TESTED_VERSIONS and not (
        compiles_autograd()
        or _attribute(_AOT_CONFIG, "debug_assert")
        or any(map(_is_subclass, values))
    )


def is_saved_by_autograd(node: fx.Node) -> bool:
    """Otherwise the value is kept beside the saved tensors, and comes after them."""
    return not node.meta.get("saved_tensor_with_no_vc_check")


def _forward_metadata() -> Any:
    return _attribute(_TRACING_CONTEXT.get(), "fw_metadata")


def written_inputs() -> list[int]:
    """Returns the indices of the inputs that the graph being compiled, or its caller, writes."""
    metadata = _forward_metadata()
    first = len(_attribute(metadata, "tokens"))
    inputs = enumerate(_attribute(metadata, "input_info"), first)
    return [index for index, info in inputs if _attribute(info, "mutates_data")]


def learned_inputs() -> list[int]:
    """Returns the indices of the inputs that require a gradient, even if this call records none."""
    metadata = _forward_metadata()
    first = len(_attribute(metadata, "tokens"))
    inputs = enumerate(_attribute(metadata, "input_info"), first)
    return [index for index, info in inputs if _attribute(info, "requires_grad")]


def learned_joint_inputs(inputs: object) -> list[int]:
    """Likewise for the inputs that the partitioner gets, before PyTorch offers that knowledge."""
    values = enumerate(_tree_leaves(inputs))
    return [index for index, x in values if isinstance(x, Tensor) and x.requires_grad]


def decline_saved_tensors() -> None:
    """PyTorch offers saved values to be overwritten, and then refuses `retain_graph`."""
    if donated := _attribute(_forward_metadata(), "bw_donated_idxs"):
        donated.clear()


def forget_saved_tensors() -> None:
    """Keeps PyTorch from treating each saved tensor by its traced position.

    It would mark symbolic sizes, for compiled autograd, and detach views, which is left to the
    forward graph.
    """
    metadata = _forward_metadata()
    _attribute(metadata, "dynamic_saved_tensors_idxs").clear()
    if COUNTS_SAVED_TENSORS:
        is_left_alone = _attribute(metadata, "saved_tensor_is_graph_input")
        is_left_alone[:] = [True] * len(is_left_alone)


# Profiles.

TorchDispatchMode = _find("torch.utils._python_dispatch:TorchDispatchMode")
count_dispatch_modes: Callable[[], int] = _find("torch:_C._len_torch_dispatch_stack")
dispatch_mode_at: Callable[[int], object] = _find("torch:_C._get_dispatch_stack_at")
push_dispatch_mode: Callable[[object], None] = _find("torch:_C._push_on_torch_dispatch_stack")
pop_dispatch_mode = functools.partial(_find("torch:_C._pop_torch_dispatch_stack"), None)
running_autograd_node = _find("torch:_C._current_autograd_node")
_dispatch_mode_for = _find("torch:_C._get_dispatch_mode")
_FAKE_MODE_KEY = _find("torch:_C._TorchDispatchModeKey.FAKE")
_FAKE_TENSOR_TYPE = _find("torch._subclasses.fake_tensor:FakeTensor")


def is_faking(operand_types: Iterable[type] = ()) -> bool:
    """Returns whether an op would only be traced, and not run."""
    return _dispatch_mode_for(_FAKE_MODE_KEY) is not None or _FAKE_TENSOR_TYPE in operand_types


def is_within_compiled_call() -> bool:
    """Returns whether a function from `torch.compile` is among the callers."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_code.co_name == "compile_wrapper" for frame, _ in frames)
