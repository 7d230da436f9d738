"""What the function does past the dispatcher: it is noted, put off until the replay, or refused."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from reprise.torch import _private
from reprise.torch import _private_tracing as private
from reprise.torch import _updates as updates
from reprise.torch._expressions import SYMBOLIC
from reprise.torch._record import known_values
from reprise.torch._record.builtins import Builtins
from reprise.torch._record.data_parallel import DataParallel
from reprise.torch._record.effects import Effect, put_off
from reprise.torch._record.errors import OUTSIDE, refusal
from reprise.torch._record.gradients import Gradients
from reprise.torch._record.kernels import trace_kernels
from reprise.torch._record.lightning_logs import put_off_logs
from reprise.torch._record.offsets import Offsets
from reprise.torch._record.optimizers import Optimizers
from reprise.torch._record.origins import users_line
from reprise.torch._record.patches import Patches, is_passed
from reprise.torch._record.ranks import Communication
from reprise.torch._record.reads import Reads
from reprise.torch._record.tracer import Tracer

Function = Callable[..., Any]

_USES_RATE = "both steps a scheduler and uses its state or the learning rate"


def _refuse(problem: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise refusal(problem, remedy)

    return refuse


class Interceptions:
    def __init__(self, tracer: Tracer, gradients: Gradients, communication: Communication) -> None:
        self.before: list[Effect] = []
        """What must be done before the graph runs."""
        self.after: list[Effect] = []
        self._patches = Patches()
        self.reads: Reads = Reads(lambda namespace, code: self._builtins.shadow(namespace, code))
        self.optimizers = Optimizers(tracer, self.reads, gradients)
        self.data_parallel = DataParallel(
            tracer, self.reads, gradients, self._patches, communication
        )
        self._builtins = Builtins(self.reads, self._patches, self.after)
        self._tracer = tracer
        self._gradients = gradients
        self._scalers: dict[int, torch.amp.GradScaler] = {}
        self._scheduled: dict[Optimizer, tuple[str, int] | None] = {}
        """Those whose scheduler the function steps, and where."""
        self._intercepted: set[int] = set()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with self._patches as patches:
            self._patch_tensors(patches)
            self._patch_training(patches)
            self._builtins.install()
            self.data_parallel.install()
            Offsets(self._tracer).install(patches)
            for script in (torch.jit.ScriptFunction, torch.ScriptMethod):
                patches.function(script, "__call__", _run_as_python)
            trace_kernels(patches, self._tracer)
            put_off_logs(patches, self.after)
            self._refuse_calls()
            try:
                yield
            finally:
                unfinished = [x for x in self._scalers.values() if private.unfinished_steps(x)]
                for scaler in unfinished:
                    private.unfinished_steps(scaler).clear()
        if unfinished:
            raise refusal("uses a GradScaler and does not call its update()", "Call it in the step")
        self._check_schedules()

    def _refuse_calls(self) -> None:
        refused = self.reads.refused
        refused[inspect.unwrap(torch.manual_seed).__code__] = _refuse(
            "sets a seed", "Set it before the call"
        )
        loader = torch.utils.data.DataLoader
        refused[loader.__iter__.__code__] = _refuse("reads from a DataLoader", OUTSIDE)
        for method in (random.SystemRandom.random, random.SystemRandom.getrandbits):
            refused[method.__code__] = _refuse("draws from the system's randomness", OUTSIDE)

    # Tensors.

    def _patch_tensors(self, patches: Patches) -> None:
        patches.function(Tensor, "tolist", self._read_values)
        patches.function(Tensor, "__deepcopy__", _deep_copy)
        for name in ("numpy", "data_ptr", "__array__", "__dlpack__", "share_memory_"):
            patches.function(Tensor, name, self._refuse_memory)
        for name in ("__repr__", "__format__"):
            patches.function(Tensor, name, self._refuse_text)
        base = private.TensorBase
        assign = patches.wrapped(base.data.__set__, self._assign_data)
        patches.attribute(Tensor, "data", property(base.data.__get__, assign))
        get = patches.wrapped(base.grad.__get__, lambda _, x: self._gradients.get(x))
        put = patches.wrapped(base.grad.__set__, lambda _, x, value: self._gradients.set(x, value))
        patches.attribute(Tensor, "grad", property(get, put, lambda x: put(x, None)))

    def _read_values(self, original: Function, x: Tensor) -> Any:
        if is_passed():
            return original(x)
        with _private.outside_tracing():
            value = known_values.value_of(self._tracer.node(x), self._tracer.constants)
            if value is not None:
                return original(value)
        return x.item() if x.dim() == 0 else [row.tolist() for row in x]

    def _refuse_memory(self, original: Function, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_passed():
            return original(x, *args, **kwargs)
        raise refusal(
            f"calls {original.__name__}() on a tensor",
            "Return the tensor and use it outside, or wrap that code in a torch.library.custom_op",
        )

    def _refuse_text(self, original: Function, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_passed():
            return original(x, *args, **kwargs)
        raise refusal("makes text of a tensor", "Pass the tensor itself to print, or return it")

    def _assign_data(self, original: Function, x: Tensor, value: Tensor) -> None:
        if is_passed():
            original(x, value)
            return
        with _private.outside_tracing():
            self._tracer.rebind(x, self._tracer.alias(value))

    # Optimizers and what goes with them.

    def _patch_training(self, patches: Patches) -> None:
        patches.function(Optimizer, "zero_grad", self._zero_gradients)
        patches.function(nn.Module, "zero_grad", self._zero_gradients)
        patches.function(*private.TOTAL_NORM, self._total_norm)
        patches.function(*private.SCALER_START, self._start_scaler)
        patches.function(*private.SCALER_STEP, _step_unless_overflowed)
        for name in ("scale", "unscale_", "step", "update"):
            patches.function(torch.amp.GradScaler, name, self._use_scaler)
        pending = [LRScheduler]
        for cls in pending:
            pending += [one for one in cls.__subclasses__() if one not in pending]
            for name, replacement in (("step", self._schedule), ("get_last_lr", self._last_rate)):
                if name in vars(cls):
                    patches.function(cls, name, replacement)
        patches.enter_context(register_optimizer_step_pre_hook(self._before_step))

    def _zero_gradients(self, original: Function, owner: Any, set_to_none: bool = True) -> None:
        if isinstance(owner, Optimizer):
            self.optimizers.watch_weights(owner)
            weights = [x for group in owner.param_groups for x in group["params"]]
        else:
            weights = list(owner.parameters())
        if not set_to_none:
            original(owner, set_to_none)
            return
        # It reads none, so the trace holds whatever they were.
        for weight in weights:
            self._gradients.set(weight, None)

    def _total_norm(
        self, original: Function, tensors: Any, norm_type: float = 2.0, *args: Any, **kwargs: Any
    ) -> Any:
        tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
        checks = kwargs.get("error_if_nonfinite", args and args[0])
        is_plain = (
            len({(x.dtype, x.device) for x in tensors}) == 1 and tensors[0].element_size() <= 4
        )
        if checks or float(norm_type) != 2 or not is_plain or not tensors[0].is_floating_point():
            return original(tensors, norm_type, *args, **kwargs)
        with self._tracer.labelled("clipping"):
            norm = self._tracer.scalar(
                updates.total_norm, (tensors,), torch.float32, tensors[0].device
            )
        return norm.to(tensors[0].dtype)

    def _start_scaler(self, original: Function, scaler: Any, device: torch.device) -> None:
        with _private.outside_tracing():
            original(scaler, device)
        self.reads.accept(vars(scaler), private.SCALER_SETTINGS)

    def _use_scaler(self, original: Function, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if id(scaler) not in self._scalers:
            self._scalers[id(scaler)] = scaler
            for name in private.SCALER_SETTINGS:
                self.reads.note(vars(scaler), name, "a setting of the GradScaler")
        return original(scaler, *args, **kwargs)

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        if not self._patches.is_own_thread():
            return
        if optimizer in self._scheduled and optimizer in self.optimizers.stepped:
            raise refusal(
                "changes the learning rate between two steps of one optimizer",
                "Record a function that makes one step",
            )
        self.optimizers.watch_hooks(optimizer)
        cell = private.cell_of_step(optimizer)
        if id(cell) not in self._intercepted:
            self._intercepted.add(id(cell))
            own_step = cell.cell_contents
            cell.cell_contents = self._patches.wrapped(own_step, self._step)
            self._patches.callback(setattr, cell, "cell_contents", own_step)

    def _step(self, own_step: Function, optimizer: Optimizer, closure: Any = None) -> Any:
        return self.optimizers.step(optimizer, own_step, closure)

    def _schedule(self, original: Function, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        if not self.reads.existed(scheduler):
            raise refusal("makes a scheduler", OUTSIDE)
        optimizer = scheduler.optimizer
        is_first = optimizer not in self.optimizers.stepped
        self._scheduled[optimizer] = users_line(inspect.currentframe())
        if is_first and any(isinstance(x, (Tensor, *SYMBOLIC)) for x in (*args, *kwargs.values())):
            raise refusal("steps a scheduler by a value before its optimizer", "Step it outside")
        (self.before if is_first else self.after).append(
            put_off(original, scheduler, *args, **kwargs)
        )

    def _last_rate(self, original: Function, scheduler: Any) -> Any:
        if scheduler.optimizer in self._scheduled:
            raise refusal(_USES_RATE, "Step it outside")
        return original(scheduler)

    def _check_schedules(self) -> None:
        """A scheduler's step is put off, so what it sets would be read one step late."""
        reads = self.reads
        for optimizer, line in self._scheduled.items():
            sees_groups = any(id(group) in reads.copies for group in optimizer.param_groups)
            if (sees_groups and "lr" in reads.loaded) or reads.loaded & private.SCHEDULER_STATE:
                raise refusal(_USES_RATE, "Step it outside", line)


def _run_as_python(_: Function, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    """TorchScript launches its fused kernels past the dispatcher, and keeps its state in C++."""
    function = private.python_of(script)
    if function is None:
        raise refusal("calls TorchScript", "Use the module or the function that it was made from")
    return function(*args, **kwargs)


def _deep_copy(original: Function, x: Tensor, copies: dict[int, Any]) -> Any:
    """PyTorch's own copies the memory. It also has the error for a tensor with history."""
    if is_passed() or not x.is_leaf:
        return original(x, copies)
    return x.detach().clone().requires_grad_(x.requires_grad)


def _step_unless_overflowed(
    _: Function, __: Any, optimizer: Any, state: Any, *args: Any, **kwargs: Any
) -> Any:
    """Tells the optimizer of an overflow as the scaler tells a fused one, which needs no wait."""
    optimizer.found_inf = sum(state["found_inf_per_device"].values())
    try:
        return optimizer.step(*args, **kwargs)
    finally:
        del optimizer.found_inf
