# Written by tests/python/test_stub.py.
# fmt: off
# ruff: noqa

import builtins
from numpy.typing import NDArray
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence
)
import enum
import os
from typing import Any, Generic, TypeVar, overload



class DType(enum.Enum):
    """The type of a tensor's elements."""

    float32 = 0

    bfloat16 = 1

    float16 = 2

    int32 = 3

    int64 = 4

    uint8 = 5

    boolean = 6

class Phase(enum.Enum):
    """The part of a training step that a node belongs to."""

    forward = 0

    backward = 1

    update = 2

class Scope:
    """
    Names the ops that this thread issues inside a `with` block. Scopes nest.
    """

    def __init__(self, name: str, phase: Phase | None = None, *, source: tuple[str, int] | None = None) -> None:
        """
        `source` is a file and a line that the ops report in place of their own.
        """

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

class Recomputation:
    """
    The ops inside a `with` block take no result from earlier ones of the step outside it.
    """

    def __init__(self) -> None: ...

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

class Autocast:
    """
    Mixed precision, by PyTorch's policy, for this thread's ops inside a `with` block.
    """

    def __init__(self, dtype: DType) -> None:
        """`dtype` is bfloat16 or float16. Float32 switches an outer policy off."""

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

class NoGradients:
    """This thread's ops inside a `with` block keep no history."""

    def __init__(self) -> None: ...

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

class Layout:
    """How a tensor's elements lie in memory."""

    def __init__(self, dtype: DType, shape: Sequence[int], strides: Sequence[int]) -> None:
        """Strides count elements."""

    @staticmethod
    def dense(shape: Sequence[int], dtype: DType = DType.float32) -> Layout:
        """Row-major and without gaps."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]: ...

    @property
    def element_count(self) -> int: ...

    @property
    def extent_bytes(self) -> int:
        """From the first element to the end of the last, gaps included."""

    @property
    def is_dense(self) -> bool: ...

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __repr__(self) -> str: ...

class Tensor:
    """
    A typed, strided view of memory on one device.

    One that was made while recording stands for a buffer of the plan, and has no value of its own.
    """

    @property
    def layout(self) -> Layout: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def device(self) -> Device: ...

    def view(self, layout: Layout, offset_bytes: int = 0) -> Tensor:
        """The same memory seen as `layout`. Gradients do not pass through it."""

    def data(self) -> int:
        """
        The device address of the first element, ordered on the compute stream.
        """

    @overload
    def to(self, device: Device) -> Tensor:
        """A copy on `device`. No gradient passes through it."""

    @overload
    def to(self, dtype: DType) -> Tensor:
        """The same tensor if it has `dtype`, and else a `cast`."""

    def float(self) -> Tensor: ...

    def half(self) -> Tensor: ...

    def bfloat16(self) -> Tensor: ...

    def long(self) -> Tensor: ...

    def detach(self) -> Tensor:
        """As `stop_gradient`."""

    @property
    def ndim(self) -> int: ...

    def dim(self) -> int: ...

    @overload
    def size(self) -> tuple[int, ...]: ...

    @overload
    def size(self, axis: int) -> int: ...

    def numel(self) -> int: ...

    @property
    def T(self) -> Tensor:
        """A view with all axes in reverse order."""

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""

    def reshape(self, *shape: int | Sequence[int]) -> Tensor: ...

    def permute(self, *axes: int | Sequence[int]) -> Tensor: ...

    def expand(self, *shape: int | Sequence[int]) -> Tensor:
        """As `broadcast_to`, where -1 keeps an axis's size."""

    def upload(self, values: object) -> None:
        """
        Fills a dense tensor from nested lists or a host array of its shape, without waiting.
        """

    def numpy(self) -> NDArray[Any]:
        """A copy on the host. NumPy has no bfloat16, which becomes float32."""

    def tolist(self) -> Any:
        """The elements as nested lists."""

    def item(self) -> builtins.float:
        """The value of a tensor of one element: a float, an int or a bool."""

    def __float__(self) -> builtins.float: ...

    def __int__(self) -> int: ...

    def __bool__(self) -> bool: ...

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray[Any]: ...

    def __repr__(self) -> str: ...

    __array_ufunc__: None = None

    def __getitem__(self, subscript: object | None) -> Tensor: ...

    def __setitem__(self, subscript: object | None, value: Tensor | builtins.float) -> None: ...

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Tensor]: ...

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def abs(self) -> Tensor: ...

    def sign(self) -> Tensor: ...

    def floor(self) -> Tensor: ...

    def ceil(self) -> Tensor: ...

    def round(self) -> Tensor:
        """Ties go to the even neighbour."""

    def exp(self) -> Tensor: ...

    def expm1(self) -> Tensor: ...

    def log(self) -> Tensor: ...

    def log1p(self) -> Tensor: ...

    def sqrt(self) -> Tensor: ...

    def rsqrt(self) -> Tensor: ...

    def sin(self) -> Tensor: ...

    def cos(self) -> Tensor: ...

    def erf(self) -> Tensor: ...

    def relu(self) -> Tensor: ...

    def gelu(self) -> Tensor: ...

    def gelu_tanh(self) -> Tensor:
        """The approximation of `gelu` by a tanh, which GPT-2 uses."""

    def silu(self) -> Tensor: ...

    def sigmoid(self) -> Tensor: ...

    def tanh(self) -> Tensor: ...

    def logical_not(self) -> Tensor: ...

    def is_finite(self) -> Tensor: ...

    def pow(self, exponent: Tensor | builtins.float) -> Tensor: ...

    def masked_fill(self, mask: Tensor, value: Tensor | builtins.float) -> Tensor:
        """As `where(mask, value, self)`."""

    def clamp(self, low: Tensor | builtins.float | None = None, high: Tensor | builtins.float | None = None) -> Tensor: ...

    def cast(self, dtype: DType) -> Tensor:
        """
        A copy in `dtype`. A floating value becomes an integer by truncation toward zero.
        """

    def tril(self, diagonal: int = 0) -> Tensor:
        """Zeroes what lies above `diagonal` in the last two axes."""

    def triu(self, diagonal: int = 0) -> Tensor:
        """Zeroes what lies below `diagonal` in the last two axes."""

    def __add__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __radd__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __sub__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __rsub__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __mul__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __rmul__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __truediv__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __rtruediv__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __floordiv__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __rfloordiv__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __mod__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __rmod__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __pow__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __rpow__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __lt__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __le__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __gt__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __ge__(self, arg: Tensor | builtins.float, /) -> Tensor: ...

    def __eq__(self, other: object, /) -> Any: ...

    def __ne__(self, other: object, /) -> Any: ...

    def __hash__(self) -> int: ...

    def __matmul__(self, arg: Tensor, /) -> Tensor: ...

    def __neg__(self) -> Tensor: ...

    def __abs__(self) -> Tensor: ...

    def __invert__(self) -> Tensor: ...

    def __and__(self, arg: Tensor, /) -> Tensor: ...

    def __or__(self, arg: Tensor, /) -> Tensor: ...

    def __iadd__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __isub__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __imul__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __itruediv__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __ifloordiv__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __imod__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __ipow__(self, other: Tensor | builtins.float, /) -> Tensor: ...

    def __imatmul__(self, other: Tensor, /) -> Tensor: ...

    def __iand__(self, other: Tensor, /) -> Tensor: ...

    def __ior__(self, other: Tensor, /) -> Tensor: ...

    def transpose(self, axis0: int = -2, axis1: int = -1) -> Tensor: ...

    def flatten(self, first: int = 0, last: int = -1) -> Tensor:
        """Reshapes the axes from `first` to `last`, both included, into one."""

    def squeeze(self, axis: int | None = None) -> Tensor:
        """
        Drops `axis` if its size is 1 or, if none is given, all axes of that size.
        """

    def unsqueeze(self, axis: int) -> Tensor: ...

    def broadcast_to(self, shape: Sequence[int]) -> Tensor: ...

    def split(self, size: int, axis: int = 0) -> list[Tensor]:
        """Views of `size` indices each along `axis`. The last may be shorter."""

    def unbind(self, axis: int = 0) -> list[Tensor]:
        """A view for each index along `axis`, without that axis."""

    def contiguous(self) -> Tensor:
        """
        `x` itself if it is in row-major order without gaps, and else such a copy.
        """

    def clone(self) -> Tensor:
        """A copy without gaps, in the order of axes in memory that `x` has."""

    def flip(self, axes: int | Sequence[int]) -> Tensor:
        """A copy with the indices along each of `axes` in reverse order."""

    def gather(self, axis: int, indices: Tensor) -> Tensor:
        """For `axis` 0, result[i][j] = x[indices[i][j]][j]."""

    def scatter_add(self, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
        """
        A copy of `x` where, for `axis` 0, each updates[i][j] was added at [indices[i][j]][j].
        """

    def scatter(self, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
        """
        Like `scatter_add`, but it writes. Of several updates with one index, any may win.
        """

    def sum(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """Over all axes if none is given. Integers add up to an int64."""

    def mean(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """Over all axes if none is given."""

    def max(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """As PyTorch's `amax`: NaN wins, and ties share the gradient evenly."""

    def min(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """As PyTorch's `amin`."""

    def logsumexp(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """The logarithm of the sum of exponentials, without overflow."""

    def any(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """Whether any element is not zero."""

    def all(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """Whether no element is zero."""

    def argmax(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """The row-major position of the first largest among the axes."""

    def argmin(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
        """The row-major position of the first smallest among the axes."""

    def variance(self, axes: int | Sequence[int] = (), *, keep_axes: bool = False, correction: builtins.float = 1.0) -> Tensor:
        """The squared deviations over their count less `correction`."""

    def softmax(self, axis: int = -1) -> Tensor: ...

    def log_softmax(self, axis: int = -1) -> Tensor: ...

    def cumsum(self, axis: int) -> Tensor: ...

    def top_k(self, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
        """The `k` largest values, largest first, and their indices."""

    def sort(self, axis: int = -1, *, descending: bool = False) -> tuple[Tensor, Tensor]:
        """
        The values in order, and their indices. It is stable, and NaN is the largest.
        """

    def argsort(self, axis: int = -1, *, descending: bool = False) -> Tensor:
        """The indices of `sort` alone."""

class Checks:
    """
    Slow ways of running that find the node at fault. $REPRISE_CHECKS adds more.
    """

    def __init__(self, *, faults: bool = False, finite: bool = False, closures: bool = False) -> None: ...

    @property
    def faults(self) -> bool:
        """Waits for each node, so that `DeviceLost` names it."""

    @property
    def finite(self) -> bool:
        """Raises `CheckFailed` for the first NaN or infinity."""

    @property
    def closures(self) -> bool:
        """Raises `CheckFailed` for a closure that breaks its promises."""

class DeviceProperties:
    """A piece of hardware."""

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def memory_bytes(self) -> int: ...

    @property
    def processors(self) -> int: ...

    @property
    def compute_major(self) -> int: ...

    @property
    def compute_minor(self) -> int: ...

    @property
    def max_threads_per_block(self) -> int: ...

    @property
    def shared_memory_bytes_per_block(self) -> int: ...

    @property
    def supported(self) -> bool: ...

    def __repr__(self) -> str: ...

def list_devices() -> list[DeviceProperties]:
    """The CPU, then every visible GPU."""

class Space(enum.Enum):
    """Where memory comes from."""

    device = 0

    temporary = 1

    unified = 2

    pinned = 3

class TagUsage:
    """What one tag holds in one space, in requested bytes."""

    @property
    def tag(self) -> str: ...

    @property
    def space(self) -> Space: ...

    @property
    def live_bytes(self) -> int: ...

    @property
    def peak_bytes(self) -> int: ...

    @property
    def live_count(self) -> int: ...

    @property
    def total_count(self) -> int: ...

class MemoryReport:
    """A device's memory at one moment."""

    @property
    def tags(self) -> list[TagUsage]: ...

    @property
    def pool_bytes(self) -> int: ...

    @property
    def pool_peak_bytes(self) -> int: ...

    @property
    def live_bytes(self) -> int: ...

    @property
    def live_peak_bytes(self) -> int: ...

    @property
    def allocation_count(self) -> int: ...

    @property
    def scratch_bytes(self) -> int: ...

    @property
    def scratch_left_bytes(self) -> int: ...

    @property
    def overflow_count(self) -> int: ...

    @property
    def free_bytes(self) -> int: ...

    @property
    def total_bytes(self) -> int: ...

    def usage(self, tag: str, space: Space = Space.device) -> TagUsage:
        """The figures of one tag, all zero if it was never used."""

    def table(self) -> str:
        """A row for each tag, then the totals."""

    def __str__(self) -> str: ...

class Device:
    """A CPU or one GPU, with its own streams, memory and random state."""

    @staticmethod
    def open(name: str = 'auto', *, alternate_streams: int = 3, compute_stream: int | None = None, allocator: object | None = None, share_pool_with: Device | None = None, pool_limit_bytes: int | None = None, scratch: int | float = 67108864, staging_bytes: int = 8388608, seed: int = 0, random_sequence: int = 0, tf32: bool = False, deterministic: bool = False, plan_only: bool = False, cache_folder: str | os.PathLike[str] | None = None, checks: Checks | None = None) -> Device:
        """
        Opens "cpu", "cuda", "cuda:N" or "auto". Each call makes an independent device.

        `compute_stream` is the handle of a CUDA stream that outlives the device. `allocator` has
        `allocate(bytes) -> int`, which gives an address aligned to 256 bytes or else 0, and
        `deallocate(pointer, bytes)`; neither may use Reprise or run the garbage collector. `scratch` is a
        number of bytes, or as a float a share of the device's memory. Devices that differ in
        `random_sequence` draw unrelated numbers from one seed.
        """

    @property
    def id(self) -> str:
        """"cpu" or "cuda:N"."""

    @property
    def properties(self) -> DeviceProperties: ...

    @property
    def compute_stream(self) -> int:
        """
        The handle of the CUDA stream on which ops and programs run. Zero on the CPU.
        """

    def wait(self) -> None:
        """Blocks until the streams of this device are idle."""

    def memory(self) -> MemoryReport: ...

    def release_idle_memory(self) -> None:
        """Returns the pool's idle chunks to their allocator."""

    def seed(self, seed: int) -> None:
        """
        Starts the random sequence again, for eager work and recorded programs alike.
        """

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __repr__(self) -> str: ...

    def empty(self, shape: Sequence[int], *, dtype: DType = DType.float32, tag: str = 'activations') -> Tensor:
        """A dense tensor of unspecified values."""

    def zeros(self, shape: Sequence[int], *, dtype: DType = DType.float32, tag: str = 'activations') -> Tensor:
        """A dense tensor of zeros. Each replay clears it again."""

    def tensor(self, values: object, *, dtype: DType | None = None, tag: str = 'activations') -> Tensor:
        """
        A copy of a number, nested lists or a host array. Float64 becomes float32.
        """

    def borrow(self, pointer: int, layout: Layout, owner: object | None = None) -> Tensor:
        """
        A tensor over the caller's memory, which must stay valid until the last work on it has
        run. `owner` is kept until the last tensor over it is gone.
        """

    def exec(self, name: str, closure: Callable[[Context], object], *, reads: Sequence[Tensor] = (), writes: Sequence[Tensor] = (), capturable: bool = False, scratch_bytes: int = 0, flops: float = 0.0, arithmetic: str = 'float32') -> None:
        """
        Calls `closure` now or, while this thread records, makes it a node of the step.

        It touches no device memory but `reads`, `writes` and its scratch. A capturable closure only
        enqueues on its context's stream, and the same work each time: on a GPU it is called only to build
        replays. Any other is called again at every step.

        `flops` gives it a bound in a profile, at a GPU's rate for `arithmetic`: "float32", "tf32",
        "bfloat16" or "float16".
        """

    @overload
    def record(self, body: Callable[..., _Result], *, serial: bool = ..., without: Iterable[Pass] = (), autocast: DType | None = None, max_plans: int | None = None, memory_budget_bytes: int | None = None, fixed_body: bool = ...) -> Program[_Result]:
        """
        A program that records `body` at its first call with each new set of shapes.

        `body` takes and returns tensors, None, and tuples, lists and dictionaries of them. It runs again,
        without running its ops, when a value that it reads has changed, and now and then besides.
        """

    @overload
    def record(self, *, serial: bool = ..., without: Iterable[Pass] = (), autocast: DType | None = None, max_plans: int | None = None, memory_budget_bytes: int | None = None, fixed_body: bool = ...) -> Callable[[Callable[..., _Result]], Program[_Result]]:
        """A decorator that records with these options."""

def from_dlpack(device: Device, array: object) -> Tensor:
    """
    A tensor over the memory of another library's array, which lies on `device`.
    """

class Array:
    """
    Memory that a closure may use during its call.

    NumPy, CuPy and PyTorch take it with `from_dlpack`, and a Triton kernel takes it as it is.
    """

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def data_ptr(self) -> int:
        """The device address of the first element."""

    @property
    def layout(self) -> Layout: ...

    @property
    def dtype(self) -> DType: ...

class KeyedDraws:
    """
    Inside a `with` block, this thread's random draws follow from a key.

    The device's own sequence stays as it is. The same key and number give the same bits.
    """

    def __init__(self, key: Tensor, first: int = 0) -> None:
        """
        `key` is two int64 of any values. The block's draws are numbered from `first`.
        """

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

def abs(x: Tensor) -> Tensor: ...

def sign(x: Tensor) -> Tensor: ...

def floor(x: Tensor) -> Tensor: ...

def ceil(x: Tensor) -> Tensor: ...

def round(x: Tensor) -> Tensor:
    """Ties go to the even neighbour."""

def exp(x: Tensor) -> Tensor: ...

def expm1(x: Tensor) -> Tensor: ...

def log(x: Tensor) -> Tensor: ...

def log1p(x: Tensor) -> Tensor: ...

def sqrt(x: Tensor) -> Tensor: ...

def rsqrt(x: Tensor) -> Tensor: ...

def sin(x: Tensor) -> Tensor: ...

def cos(x: Tensor) -> Tensor: ...

def erf(x: Tensor) -> Tensor: ...

def relu(x: Tensor) -> Tensor: ...

def gelu(x: Tensor) -> Tensor: ...

def gelu_tanh(x: Tensor) -> Tensor:
    """The approximation of `gelu` by a tanh, which GPT-2 uses."""

def silu(x: Tensor) -> Tensor: ...

def sigmoid(x: Tensor) -> Tensor: ...

def tanh(x: Tensor) -> Tensor: ...

def logical_not(x: Tensor) -> Tensor: ...

def is_finite(x: Tensor) -> Tensor: ...

def floor_divide(a: Tensor | float, b: Tensor | float) -> Tensor:
    """For integers, a divisor of zero gives zero."""

def remainder(a: Tensor | float, b: Tensor | float) -> Tensor:
    """It has the sign of `b`."""

def maximum(a: Tensor | float, b: Tensor | float) -> Tensor:
    """NaN wins, and a tie shares the gradient evenly."""

def minimum(a: Tensor | float, b: Tensor | float) -> Tensor:
    """NaN wins, and a tie shares the gradient evenly."""

def equal(a: Tensor | float, b: Tensor | float) -> Tensor: ...

def not_equal(a: Tensor | float, b: Tensor | float) -> Tensor: ...

def less(a: Tensor | float, b: Tensor | float) -> Tensor: ...

def less_equal(a: Tensor | float, b: Tensor | float) -> Tensor: ...

def greater(a: Tensor | float, b: Tensor | float) -> Tensor: ...

def greater_equal(a: Tensor | float, b: Tensor | float) -> Tensor: ...

def pow(base: Tensor | float, exponent: Tensor | float) -> Tensor: ...

def logical_and(a: Tensor, b: Tensor) -> Tensor: ...

def logical_or(a: Tensor, b: Tensor) -> Tensor: ...

def where(condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
    """`a` where the boolean `condition` holds, and else `b`."""

def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor: ...

def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor: ...

def assign(to: Tensor, from_: Tensor | float) -> None:
    """
    Overwrites `to`. This is how a step updates state that outlives it. No gradient passes.
    """

def overwrite(to: Tensor, from_: Tensor | float) -> None:
    """`to[...] = from_`, which gradients pass."""

def dropout(x: Tensor, probability: float = 0.5) -> Tensor: ...

def clamp(x: Tensor, low: Tensor | float | None = None, high: Tensor | float | None = None) -> Tensor: ...

def cast(x: Tensor, dtype: DType) -> Tensor:
    """
    A copy in `dtype`. A floating value becomes an integer by truncation toward zero.
    """

def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what lies above `diagonal` in the last two axes."""

def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zeroes what lies below `diagonal` in the last two axes."""

def full(device: Device, shape: Sequence[int], value: float, dtype: DType = DType.float32) -> Tensor: ...

def arange(device: Device, end: float, *, start: float = 0.0, step: float = 1.0, dtype: DType = DType.int64) -> Tensor:
    """The numbers from `start` up to `end`, without `end` itself."""

def rand(device: Device, shape: Sequence[int], dtype: DType = DType.float32) -> Tensor:
    """Uniform numbers that are at least 0 and below 1."""

def randn(device: Device, shape: Sequence[int], dtype: DType = DType.float32) -> Tensor:
    """Normal numbers with mean 0 and deviation 1."""

def randint(device: Device, shape: Sequence[int], low: int, high: int) -> Tensor:
    """Uniform int64 that are at least `low` and below `high`."""

def full_like(x: Tensor, value: float, dtype: DType | None = None) -> Tensor: ...

def empty_like(x: Tensor, dtype: DType | None = None) -> Tensor: ...

def zeros_like(x: Tensor, dtype: DType | None = None) -> Tensor: ...

def ones_like(x: Tensor, dtype: DType | None = None) -> Tensor: ...

def rand_like(x: Tensor, dtype: DType | None = None) -> Tensor: ...

def randn_like(x: Tensor, dtype: DType | None = None) -> Tensor: ...

def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """
    One size may be -1. It is a view if the strides allow one, and else a copy.
    """

def permute(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Axis `i` of the view is axis `axes[i]` of `x`."""

def slice(x: Tensor, axis: int, begin: int, end: int) -> Tensor: ...

def strided_slice(x: Tensor, axis: int, begin: int, end: int, step: int) -> Tensor: ...

def to_channels_last(x: Tensor) -> Tensor:
    """
    Like `contiguous`, with the channels of [batch, channels, ...] innermost.
    """

def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor: ...

def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor: ...

def pad(x: Tensor, widths: Sequence[int], value: float = 0.0) -> Tensor:
    """`widths` has a pair for each of the last axes, starting with the last."""

def transpose(x: Tensor, axis0: int = -2, axis1: int = -1) -> Tensor: ...

def flatten(x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    """Reshapes the axes from `first` to `last`, both included, into one."""

def squeeze(x: Tensor, axis: int | None = None) -> Tensor:
    """
    Drops `axis` if its size is 1 or, if none is given, all axes of that size.
    """

def unsqueeze(x: Tensor, axis: int) -> Tensor: ...

def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor: ...

def split(x: Tensor, size: int, axis: int = 0) -> list[Tensor]:
    """Views of `size` indices each along `axis`. The last may be shorter."""

def unbind(x: Tensor, axis: int = 0) -> list[Tensor]:
    """A view for each index along `axis`, without that axis."""

def contiguous(x: Tensor) -> Tensor:
    """
    `x` itself if it is in row-major order without gaps, and else such a copy.
    """

def clone(x: Tensor) -> Tensor:
    """A copy without gaps, in the order of axes in memory that `x` has."""

def flip(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """A copy with the indices along each of `axes` in reverse order."""

def gather(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """For `axis` 0, result[i][j] = x[indices[i][j]][j]."""

def scatter_add(x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
    """
    A copy of `x` where, for `axis` 0, each updates[i][j] was added at [indices[i][j]][j].
    """

def scatter(x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
    """
    Like `scatter_add`, but it writes. Of several updates with one index, any may win.
    """

def one_hot(indices: Tensor, classes: int, dtype: DType = DType.int64) -> Tensor:
    """For each of `indices`, a row of zeros with a one at that index."""

def dynamic_slice(x: Tensor, axis: int, offset: Tensor, size: int) -> Tensor:
    """
    A copy of the `size` elements along `axis` from `offset` on. A new offset needs no new plan.
    """

def dynamic_update_slice(x: Tensor, axis: int, offset: Tensor, update: Tensor) -> None:
    """Writes `update` over such a slice of `x`, in place."""

def embedding(indices: Tensor, table: Tensor) -> Tensor:
    """The row of `table` for each of `indices`."""

def sum(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """Over all axes if none is given. Integers add up to an int64."""

def mean(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """Over all axes if none is given."""

def max(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """As PyTorch's `amax`: NaN wins, and ties share the gradient evenly."""

def min(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """As PyTorch's `amin`."""

def logsumexp(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials, without overflow."""

def any(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """Whether any element is not zero."""

def all(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """Whether no element is zero."""

def argmax(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """The row-major position of the first largest among the axes."""

def argmin(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False) -> Tensor:
    """The row-major position of the first smallest among the axes."""

def variance(x: Tensor, axes: int | Sequence[int] = (), *, keep_axes: bool = False, correction: float = 1.0) -> Tensor:
    """The squared deviations over their count less `correction`."""

def softmax(x: Tensor, axis: int = -1) -> Tensor: ...

def log_softmax(x: Tensor, axis: int = -1) -> Tensor: ...

def cumsum(x: Tensor, axis: int) -> Tensor: ...

def top_k(x: Tensor, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest values, largest first, and their indices."""

def sort(x: Tensor, axis: int = -1, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """
    The values in order, and their indices. It is stable, and NaN is the largest.
    """

def argsort(x: Tensor, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The indices of `sort` alone."""

def softmax_gradient(result: Tensor, result_gradient: Tensor, axis: int = -1) -> Tensor: ...

def sample_categorical(logits: Tensor) -> Tensor:
    """
    For each row of the last axis, an index drawn with the probabilities `softmax(logits)`.
    """

class Reduction(enum.Enum):
    """How the losses of rows or elements are combined."""

    mean = 0

    sum = 1

    none = 2

def cross_entropy(logits: Tensor, labels: Tensor, *, ignore_index: int = -100, label_smoothing: float = 0.0, reduction: Reduction = Reduction.mean) -> Tensor:
    """
    For `logits` [batch, classes, ...], with integer `labels` [batch, ...] or floating ones that give each class its probability.
    """

def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    """The share of rows whose first largest logit is at the label."""

def binary_cross_entropy_with_logits(logits: Tensor, targets: Tensor, reduction: Reduction = Reduction.mean) -> Tensor: ...

def squared_error(x: Tensor, targets: Tensor, reduction: Reduction = Reduction.mean) -> Tensor: ...

def matmul(a: Tensor, b: Tensor) -> Tensor: ...

def einsum(equation: str, /, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """
    Sums of products in Einstein's notation. It multiplies from left to right.
    """

def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """For [..., in], [out, in] and [out]."""

def attention(query: Tensor, key: Tensor, value: Tensor, *, causal: bool = False, mask: Tensor | None = None, dropout: float = 0.0, scale: float | None = None) -> Tensor:
    """
    Scaled dot-product attention of tensors [batch, heads, positions, width].
    """

def conv1d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1, output_padding: int = 0) -> Tensor:
    """`weight` is [out, in / groups, kernel...]."""

def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, stride: int | tuple[int, int] = 1, padding: int | tuple[int, int] = 0, dilation: int | tuple[int, int] = 1, groups: int = 1, output_padding: int | tuple[int, int] = 0) -> Tensor:
    """`weight` is [out, in / groups, kernel...]."""

def conv_transpose1d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1, output_padding: int = 0) -> Tensor:
    """`weight` is [in, out / groups, kernel...]."""

def conv_transpose2d(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, stride: int | tuple[int, int] = 1, padding: int | tuple[int, int] = 0, dilation: int | tuple[int, int] = 1, groups: int = 1, output_padding: int | tuple[int, int] = 0) -> Tensor:
    """`weight` is [in, out / groups, kernel...]."""

def batch_norm(x: Tensor, running_mean: Tensor | None, running_variance: Tensor | None, weight: Tensor | None = None, bias: Tensor | None = None, *, training: bool = False, momentum: float = 0.1, epsilon: float = 1e-05) -> Tensor:
    """
    For [batch, channels, ...]. Training moves the running statistics in place.
    """

def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axes: int = 1, epsilon: float | None = None) -> Tensor:
    """Over so many of the last `axes`. By default `epsilon` is 1e-5."""

def rms_norm(x: Tensor, weight: Tensor | None = None, *, axes: int = 1, epsilon: float | None = None) -> Tensor:
    """
    Over so many of the last `axes`. By default `epsilon` is that of float32.
    """

def group_norm(x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-05) -> Tensor: ...

def max_pool2d(x: Tensor, kernel: int | tuple[int, int], *, stride: int | tuple[int, int] | None = None, padding: int | tuple[int, int] = 0, ceil_mode: bool = False) -> Tensor:
    """The stride is the kernel's size by default."""

def avg_pool2d(x: Tensor, kernel: int | tuple[int, int], *, stride: int | tuple[int, int] | None = None, padding: int | tuple[int, int] = 0, ceil_mode: bool = False, count_include_pad: bool = True) -> Tensor:
    """Like `max_pool2d`. Padding counts as zeros, or else is left out."""

class Interpolation(enum.Enum):
    nearest = 0

    bilinear = 1

def adaptive_avg_pool2d(x: Tensor, size: int | tuple[int, int]) -> Tensor: ...

def adaptive_max_pool2d(x: Tensor, size: int | tuple[int, int]) -> Tensor: ...

def resize(x: Tensor, size: int | tuple[int, int], *, interpolation: Interpolation = Interpolation.nearest, align_corners: bool = False) -> Tensor: ...

def fill_uniform(tensor: Tensor, low: float = 0.0, high: float = 1.0) -> None: ...

def fill_normal(tensor: Tensor, mean: float = 0.0, deviation: float = 1.0) -> None: ...

def fill_bernoulli(tensor: Tensor, probability: float) -> None: ...

def track_gradient(tensor: Tensor) -> Tensor:
    """
    `tensor` as a starting point for gradients. It shares the memory, and not the history.
    """

def stop_gradient(tensor: Tensor) -> Tensor:
    """`tensor` as a constant. It shares the memory."""

def gradients(loss: Tensor, targets: Sequence[Tensor], *, keep_history: bool = False, allow_unused: bool = False) -> list[Tensor]:
    """
    The gradient of `loss`, which has one element, for each of `targets`.

    With `keep_history` the ops can be passed again, and a later loss may use these gradients.
    With `allow_unused`, a target that the loss does not depend on gets zeros.
    """

def pull_back(result: Tensor, result_gradient: Tensor, targets: Sequence[Tensor], *, keep_history: bool = False, allow_unused: bool = False) -> list[Tensor]:
    """
    `gradients` for a loss that lies elsewhere. They may share memory, so do not write them.
    """

class Context:
    """
    What a closure is given. It and its arrays serve during that call only.
    """

    def read(self, tensor: Tensor) -> Array:
        """The memory of a tensor within a declared read or write."""

    def write(self, tensor: Tensor) -> Array:
        """The memory of a tensor within a declared write."""

    @property
    def scratch(self) -> Array:
        """The `scratch_bytes` that the closure asked for, as uint8."""

    @property
    def stream(self) -> int:
        """The handle of the CUDA stream to enqueue on. Zero on the CPU."""

class BackwardArguments:
    """One call of a custom op, as its gradient sees it."""

    @property
    def inputs(self) -> list[Tensor]: ...

    @property
    def outputs(self) -> list[Tensor]: ...

    @property
    def output_gradients(self) -> list[Any]:
        """
        A dense tensor for each floating output, and None for any other. Do not write them.
        """

    @property
    def wanted(self) -> list[bool]: ...

def custom_op(name: str, inputs: Sequence[Tensor], forward: Callable[..., Tensor | Sequence[Tensor]], backward: Callable[[BackwardArguments], Tensor | Sequence[Tensor | None]]) -> list[Tensor]:
    """
    The outputs of `forward(*inputs)`, for which `backward` gives each input's gradient.
    """

class Pass(enum.Enum):
    """A way in which a recorded step is made faster or smaller."""

    share_values = 0

    merge_products = 1

    fuse_epilogues = 2

    fuse_loss = 3

    elide_copies = 4

    fuse_elementwise = 5

    recompute_cheap = 6

    bucket_gradients = 7

    reorder = 8

    work_in_place = 9

    tune = 10

    launch_early = 11

    recognize_attention = 12

    merge_siblings = 13

    pad_matmuls = 14

    fuse_joins = 15

    batch_small_ops = 16

    drop_activations = 17

    chunk_loss = 18

    trim_filters = 19

    unfold_images = 20

    carry_casts = 21

def all_passes() -> set[Pass]: ...

class Plan:
    """The order, streams and memory of a step for one set of shapes."""

    @property
    def node_count(self) -> int: ...

    @property
    def arena_bytes(self) -> int:
        """The size of the one block that holds all intermediates and workspaces."""

    @property
    def live_peak_bytes(self) -> int: ...

    @property
    def carried_bytes(self) -> int: ...

    def text(self) -> str:
        """A listing of the nodes and buffers."""

    def dot(self) -> str:
        """The nodes and their dependences, for Graphviz."""

    def __str__(self) -> str: ...

_Result = TypeVar("_Result", covariant=True)

class Program(Generic[_Result]):
    """
    A step that is recorded for each set of input shapes, and then replayed.
    """

    def __call__(self, *inputs: Tensor | dict[str, Any] | Sequence[Any] | None) -> _Result:
        """
        Runs a step, without waiting for the device, and returns what the body does.
        """

    def run(self, inputs: Sequence[Any]) -> list[Tensor]:
        """Runs a step, and returns all its results as a list."""

    def run_into(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        """
        Runs a step that writes its results into `outputs`, which have the results' layouts.
        """

    def plan(self, inputs: Sequence[Any]) -> Plan:
        """Records and plans the step for such inputs. Nothing runs."""

    def recheck(self) -> None:
        """
        Has the next call run the body, after a change that the program cannot see by itself.
        """

    @property
    def __wrapped__(self) -> object: ...

    def kept(self, name: str) -> Tensor:
        """The value that the latest step passed to `keep` under `name`."""

def keep(name: str, tensor: Tensor) -> None:
    """
    Makes a value an output of the step being recorded: see `Program.kept`.
    """

def _check_not_rebound(arg0: str, arg1: Sequence[Tensor], arg2: Sequence[Tensor], /) -> None: ...

class Host:
    """
    The framework, as the body of a staged step sees it. Each `take` or `give` stands for its next memory.
    """

    def take(self, layout: Layout, misalignment: int = 0) -> Tensor:
        """
        A tensor that the host has filled, so many bytes past a multiple of 16.
        """

    def give(self, tensor: Tensor) -> None:
        """Has the step leave a tensor without gaps in a memory of the host."""

    def holds(self, tensor: Tensor) -> bool:
        """Whether a tensor lies in a memory of the host."""

    def pause(self, changed: Sequence[int]) -> None:
        """
        Ends a part of the step. The host may then write or free the `changed` memories.
        """

class Stage:
    """One launch of a staged step."""

    @property
    def part(self) -> int:
        """How many pauses come before it."""

    @property
    def memories(self) -> list[int]:
        """The numbers of the host's memories and of the blocks that it uses."""

    @property
    def plan(self) -> Plan: ...

    def run(self, addresses: Sequence[int]) -> None:
        """Enqueues it, with an address for each of `memories`."""

def plan_in_stages(device: Device, body: Callable[[Host], object], *, frees_early: bool = True) -> tuple[list[Stage], list[int]]:
    """
    Plans a step for a framework that owns its memory and runs some of it itself.

    It returns the stages, and the size of each block. Blocks are numbered after the host's memories.
    With `frees_early`, a stage also ends where the host could then free much memory.
    """

class View(enum.Enum):
    """A step is timed one node at a time, or with its overlap."""

    alone = 0

    as_run = 1

class Timing:
    """The readings of a node or a step, in microseconds."""

    @property
    def calls(self) -> int: ...

    @property
    def median(self) -> float: ...

    @property
    def p95(self) -> float: ...

    @property
    def spread(self) -> float:
        """From the first quartile to the third."""

class Timings:
    """A timing for each view."""

    @property
    def alone(self) -> Timing: ...

    @property
    def as_run(self) -> Timing: ...

class Interval:
    """A part of the typical step, in microseconds."""

    @property
    def start(self) -> float: ...

    @property
    def end(self) -> float: ...

class FusedOp:
    """An op that a pass fused into another's node."""

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def source(self) -> str: ...

class KernelProfile:
    """A kernel, copy or fill that CUPTI saw."""

    @property
    def name(self) -> str: ...

    @property
    def median(self) -> float: ...

class NodeProfile:
    """One node of a profile."""

    @property
    def name(self) -> str: ...

    @property
    def op(self) -> str: ...

    @property
    def phase(self) -> Phase: ...

    @property
    def source(self) -> str: ...

    @property
    def fused(self) -> list[FusedOp]: ...

    @property
    def forward(self) -> int | None: ...

    @property
    def reads(self) -> list[str]: ...

    @property
    def writes(self) -> list[str]: ...

    @property
    def slow_path(self) -> str:
        """
        Empty, unless it runs a fallback that is known to be slow. Then this is the reason.
        """

    @property
    def segment(self) -> int: ...

    @property
    def lane(self) -> int: ...

    @property
    def predecessors(self) -> list[int]: ...

    @property
    def flops(self) -> float: ...

    @property
    def bytes(self) -> float: ...

    @property
    def arithmetic(self) -> str: ...

    @property
    def time(self) -> Timings: ...

    @property
    def typical(self) -> Interval: ...

    @property
    def kernels(self) -> list[KernelProfile]: ...

    @property
    def kernel_time(self) -> Timing: ...

    def __repr__(self) -> str: ...

class Ceilings:
    """The most that the device was measured to do."""

    @property
    def bytes_per_second(self) -> float: ...

    @property
    def flops_per_second(self) -> dict[str, float]: ...

class BufferProfile:
    """A temporary, and its place in the arena."""

    @property
    def name(self) -> str: ...

    @property
    def bytes(self) -> int: ...

    @property
    def offset_bytes(self) -> int: ...

    @property
    def first_node(self) -> int: ...

    @property
    def last_node(self) -> int: ...

class MemoryProfile:
    """The memory of a step."""

    @property
    def arena_bytes(self) -> int: ...

    @property
    def external_bytes(self) -> int: ...

    @property
    def temporaries(self) -> list[BufferProfile]: ...

class ReportFormat(enum.Enum):
    table = 0

    csv = 1

    json = 2

    html = 3

    trace = 4

    dot = 5

class GroupBy(enum.Enum):
    """What each row of a report stands for."""

    node = 0

    op = 1

    scope = 2

    phase = 3

class Profile:
    """The times of a step's nodes. A notebook shows its page."""

    @property
    def device(self) -> str: ...

    @property
    def device_name(self) -> str: ...

    @property
    def inputs(self) -> str: ...

    @property
    def steps(self) -> int: ...

    @property
    def step(self) -> Timings: ...

    @property
    def between_steps(self) -> Timing: ...

    @property
    def input_wait(self) -> Timing: ...

    @property
    def launch_gap(self) -> float: ...

    @property
    def starts_measured(self) -> bool: ...

    @property
    def ceilings(self) -> Ceilings: ...

    @property
    def memory(self) -> MemoryProfile: ...

    @property
    def nodes(self) -> list[NodeProfile]: ...

    @property
    def ranks(self) -> list[RankProfile]:
        """From `Communicator.merge`: every rank of the job."""

    @property
    def rank(self) -> int:
        """The one of `ranks` that all else here is of."""

    @property
    def notes(self) -> list[str]: ...

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Profile:
        """Reads what `save` wrote."""

    def render(self, format: ReportFormat = ReportFormat.table, *, by: GroupBy = GroupBy.node, top: int | None = None, view: View | None = None, columns: int | None = None) -> str:
        """A report. A format ignores the options that are not for it."""

    def table(self, view: View | None = None) -> str: ...

    def json(self) -> str:
        """Both views, as the profile file has them."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile file."""

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

class Profiler:
    """Times every node of a program's real steps while it lives."""

    def __init__(self, program: Program[object] | Stage, *, every: int = ..., warm_up: int = ..., max_samples: int = ..., view: View | None = None, kernels: bool = ...) -> None:
        """Times one step in `every`, after the first `warm_up` of each plan."""

    def set_enabled(self, enabled: bool) -> None:
        """While off, steps run exactly as without a profiler."""

    def report(self) -> Profile:
        """
        One profile of all plans, weighted by their calls. Waits for the device.
        """

    def reports(self) -> list[Profile]:
        """
        A profile for each set of input shapes that was timed, most timed first.
        """

class Communicator:
    """
    One rank of a job, with its device.

    Every rank must make the same calls in the same order. Use it from one thread at a time.
    """

    def __init__(self, device: Device, *, timeout: float = 300.0, lent_mpi: int | None = None, lent_nccl: int | None = None) -> None:
        """Joins with a device that is open already."""

    @staticmethod
    def join(name: str = 'auto', *, seed: int = 0, tf32: bool = False, deterministic: bool = False, pool_limit_bytes: int | None = None, checks: Checks | None = None, timeout: float = 300.0, lent_mpi: int | None = None, lent_nccl: int | None = None) -> Communicator:
        """
        Joins the processes that mpirun or torchrun started, and opens this one's device.

        A process that no launcher started is a job of one rank. "auto" and "cuda" give the ranks of a
        machine its GPUs in turn. `timeout` is how many seconds a rank waits for the others. `lent_mpi` is
        what `py2f()` gives of a communicator of mpi4py's, and `lent_nccl` an `ncclComm_t`.
        """

    @property
    def device(self) -> Device: ...

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def carrier(self) -> str:
        """What carries the tensors: "NCCL", "MPI", "gloo" or "nothing"."""

    def check_same(self, what: str, text: str) -> None:
        """
        Raises `CommunicationError` on every rank unless all give the same `text`.
        """

    def merge(self, own: Profile) -> Profile:
        """
        From each rank's own profile, that of the slowest rank, with a row for each.
        """

    def __repr__(self) -> str: ...

class RankProfile:
    """One rank's typical step, in microseconds."""

    @property
    def host(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def step(self) -> float: ...

    @property
    def input_wait(self) -> float: ...

    @property
    def work(self) -> float:
        """In which a node other than a collective runs."""

    @property
    def communication(self) -> float:
        """In which a collective runs."""

    @property
    def exposed(self) -> float:
        """In which only a collective runs."""

class Combination(enum.Enum):
    """How the ranks' elements are combined."""

    sum = 0

    max = 1

    min = 2

@overload
def all_reduce(ranks: Communicator, x: Tensor, combination: Combination = Combination.sum) -> Tensor:
    """On every rank, the combination of all ranks' `x`."""

@overload
def all_reduce(ranks: Communicator, tensors: Sequence[Tensor], combination: Combination = Combination.sum, *, bucket_bytes: int = 26214400) -> list[Tensor]:
    """
    That of each of `tensors`, in few messages. Give first those that are made first.
    """

def broadcast(ranks: Communicator, x: Tensor, root: int = 0) -> None:
    """Overwrites `x` with the `x` of rank `root`."""

def all_gather(ranks: Communicator, x: Tensor) -> Tensor:
    """The row-major `x` [...] of every rank, as [ranks, ...]."""

def reduce_scatter(ranks: Communicator, x: Tensor, combination: Combination = Combination.sum) -> Tensor:
    """
    For row-major `x` [ranks, ...], the combination of all ranks' `x[rank]`.
    """

class DataParallel:
    """Has an optimizer take the mean of the ranks' gradients."""

    def __init__(self, ranks: Communicator, *, dtype: DType = DType.float32, bucket_bytes: int = 26214400, shard: bool = False) -> None:
        """
        `dtype` is what gradients travel and are summed in: float32 or bfloat16.

        With `shard` each rank keeps and updates only its share of the optimizer's state, and every rank
        must call `save_checkpoint` for that state.
        """

    @property
    def ranks(self) -> Communicator: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def bucket_bytes(self) -> int: ...

    @property
    def shard(self) -> bool: ...

class InputSpec:
    """One tensor of a full batch. Its first axis counts the rows."""

    def __init__(self, shape: Sequence[int], dtype: DType = DType.float32) -> None: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...

class InputQueue:
    """
    An iterator over batches that a thread of its own makes and uploads while steps run.
    """

    def __init__(self, device: Device, tensors: Sequence[InputSpec], batches: Iterable[Sequence[object]]) -> None:
        """
        Starts to read `batches` at once, up to three ahead.

        Each is a tuple or list with a host array for each of `tensors`, and may have fewer rows. What
        `batches` raises comes after the batches before it.
        """

    def __iter__(self) -> InputQueue: ...

    def __next__(self) -> tuple[Tensor, ...]: ...

def parameter(device: Device, name: str, shape: Sequence[int], dtype: DType = DType.float32) -> Tensor:
    """A floating tensor of zeros that is tracked for gradients."""

class Module:
    """
    A place in a model's tree of named tensors, where layers register theirs.
    """

    def __init__(self, device: Device, dtype: DType = DType.float32) -> None:
        """The root of a new tree."""

    @property
    def dtype(self) -> DType:
        """That of the parameters that it and its children make."""

    def with_dtype(self, dtype: DType) -> Module:
        """The same place, for making parameters of another dtype."""

    @property
    def device(self) -> Device: ...

    def child(self, name: str) -> Module:
        """The place `name` below this one."""

    def parameter(self, name: str, shape: Sequence[int]) -> Tensor:
        """Registers a new `reprise.parameter`."""

    def buffer(self, name: str, shape: Sequence[int]) -> Tensor:
        """Registers a new float32 tensor that is saved but not trained."""

    def tie(self, name: str, tensor: Tensor) -> None:
        """
        Registers a tensor of this tree under a second name. It is still trained once.
        """

    def set_frozen(self, frozen: bool) -> None:
        """
        Leaves the parameters below this place out of `parameters`, or puts them back.
        """

    def parameters(self) -> list[Tensor]:
        """The parameters below this place that are not frozen, each once."""

    def tensors(self) -> dict[str, Tensor]:
        """
        All tensors below this place, named from it: what a checkpoint saves and loads.
        """

class Layer:
    """
    A layer with PyTorch's tensor names and first values.

    It registers its tensors below `parent` under `name`, which is also the scope of its ops.
    """

    @property
    def weight(self) -> Tensor: ...

    @property
    def bias(self) -> Tensor | None: ...

    def parameters(self) -> list[Tensor]:
        """The weight, then the bias if there is one."""

class Linear(Layer):
    """Over the last axis."""

    def __init__(self, parent: Module | Device, name: str, inputs: int, outputs: int, *, bias: bool = True) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class Conv1d(Layer):
    """A convolution of [batch, channels, ...]."""

    def __init__(self, parent: Module | Device, name: str, inputs: int, outputs: int, kernel: int, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1, output_padding: int = 0, bias: bool = True) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class Conv2d(Layer):
    """A convolution of [batch, channels, ...]."""

    def __init__(self, parent: Module | Device, name: str, inputs: int, outputs: int, kernel: int | tuple[int, int], *, stride: int | tuple[int, int] = 1, padding: int | tuple[int, int] = 0, dilation: int | tuple[int, int] = 1, groups: int = 1, output_padding: int | tuple[int, int] = 0, bias: bool = True) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class ConvTranspose1d(Layer):
    """A convolution of [batch, channels, ...]."""

    def __init__(self, parent: Module | Device, name: str, inputs: int, outputs: int, kernel: int, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1, output_padding: int = 0, bias: bool = True) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class ConvTranspose2d(Layer):
    """A convolution of [batch, channels, ...]."""

    def __init__(self, parent: Module | Device, name: str, inputs: int, outputs: int, kernel: int | tuple[int, int], *, stride: int | tuple[int, int] = 1, padding: int | tuple[int, int] = 0, dilation: int | tuple[int, int] = 1, groups: int = 1, output_padding: int | tuple[int, int] = 0, bias: bool = True) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class Embedding(Layer):
    """A row for each index."""

    def __init__(self, parent: Module | Device, name: str, count: int, width: int) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class LayerNorm(Layer):
    """Over the last axis."""

    def __init__(self, parent: Module | Device, name: str, channels: int, *, epsilon: float = 1e-05, bias: bool = True) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class RmsNorm(Layer):
    """Over the last axis."""

    def __init__(self, parent: Module | Device, name: str, channels: int, *, epsilon: float | None = None) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class GroupNorm(Layer):
    """For [batch, channels, ...]."""

    def __init__(self, parent: Module | Device, name: str, groups: int, channels: int, *, epsilon: float = 1e-05) -> None: ...

    def __call__(self, x: Tensor) -> Tensor: ...

class Mode(enum.Enum):
    """An argument and not a state, which a recorded step would freeze."""

    training = 0

    evaluation = 1

class BatchNorm(Layer):
    """Over all axes but the second."""

    def __init__(self, parent: Module | Device, name: str, channels: int, *, epsilon: float = 1e-05, momentum: float = 0.1) -> None: ...

    def __call__(self, x: Tensor, mode: Mode) -> Tensor: ...

def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """The 2-norm of all elements of floating tensors. It has no gradient."""

def bad_index_flag(device: Device) -> Tensor:
    """
    A float32 scalar that is not zero from an index out of range until its error is raised.
    """

def constant_schedule(warmup_steps: int) -> Callable[[Tensor], Tensor]:
    """The factor (step + 1) / warmup_steps, until that is 1."""

def linear_schedule(*, warmup_steps: int = 0, total_steps: int, final_factor: float = 0.0) -> Callable[[Tensor], Tensor]:
    """
    After the warm-up, a factor that falls to `final_factor` at `total_steps`.
    """

def cosine_schedule(*, warmup_steps: int = 0, total_steps: int, final_factor: float = 0.0) -> Callable[[Tensor], Tensor]:
    """
    After the warm-up, a factor that falls to `final_factor` at `total_steps`.
    """

def step_schedule(*, warmup_steps: int = 0, period: int, factor: float = 0.1) -> Callable[[Tensor], Tensor]:
    """After the warm-up, every `period` steps multiply the rate by `factor`."""

class LossScaling:
    """Keeps float16 gradients in range."""

    def __init__(self, *, initial_scale: float = 65536.0, growth_factor: float = 2.0, backoff_factor: float = 0.5, growth_interval: int = 2000) -> None: ...

class ParameterGroup:
    """Parameters with settings of their own."""

    def __init__(self, parameters: Sequence[Tensor], *, rate: float | None = None, weight_decay: float | None = None) -> None: ...

class Optimizer:
    """Its state lives on the device, so a recorded `step` stays right."""

    def parameters(self) -> list[Tensor]:
        """Those of all groups, in order."""

    def scale_loss(self, loss: Tensor) -> Tensor:
        """
        The loss to take the gradients of. Without loss scaling it is `loss` itself.
        """

    def step(self, gradients: Sequence[Tensor]) -> None:
        """Updates the parameters in place, from one gradient for each."""

    def set_rate(self, rate: float) -> None:
        """
        Sets the learning rate for all later steps. Groups keep their ratios to it.
        """

    def set_group_rate(self, group: int, rate: float) -> None: ...

    def gradient_norm(self) -> Tensor:
        """
        A copy of the latest update's gradient norm. It needs `clip_norm` or `loss_scaling`.
        """

    def loss_scale(self) -> Tensor: ...

    def state(self) -> dict[str, Tensor]:
        """The live tensors of all that it remembers, for a checkpoint."""

class Sgd(Optimizer):
    """With PyTorch's update rule and defaults."""

    def __init__(self, parameters: Sequence[Tensor] | Sequence[ParameterGroup], *, rate: float = 0.001, momentum: float = 0.0, weight_decay: float = 0.0, dampening: float = 0.0, nesterov: bool = False, schedule: Callable[[Tensor], Tensor] | None = None, clip_norm: float | None = None, accumulation_steps: int = 1, loss_scaling: LossScaling | None = None, data_parallel: DataParallel | None = None) -> None: ...

class AdamW(Optimizer):
    """With PyTorch's update rule and defaults."""

    def __init__(self, parameters: Sequence[Tensor] | Sequence[ParameterGroup], *, rate: float = 0.001, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, weight_decay: float = 0.01, schedule: Callable[[Tensor], Tensor] | None = None, clip_norm: float | None = None, accumulation_steps: int = 1, loss_scaling: LossScaling | None = None, data_parallel: DataParallel | None = None) -> None: ...

class Update:
    """What a rule is given for one parameter: float32 copies."""

    @property
    def parameter(self) -> Tensor: ...

    @property
    def gradient(self) -> Tensor:
        """Averaged, unscaled and clipped."""

    @property
    def state(self) -> dict[str, Tensor]:
        """Each has the parameter's shape, and starts at zero."""

    @property
    def rate(self) -> Tensor:
        """The group's learning rate, times the schedule's factor."""

    @property
    def step(self) -> Tensor:
        """It is 1 in the first update."""

    @property
    def weight_decay(self) -> float:
        """Applying it is up to the rule."""

class CustomOptimizer(Optimizer):
    """
    An optimizer with an update rule of your own, written in ops.

    `update` returns the new parameter, and a dictionary with a new value for each name in `state`.
    If it is `elementwise`, sharding may give it any run of a parameter's elements, as one axis.
    """

    def __init__(self, parameters: Sequence[Tensor] | Sequence[ParameterGroup], *, update: Callable[[Update], tuple[Tensor, Mapping[str, Tensor]]], state: Sequence[str] = (), rate: float = 0.001, weight_decay: float = 0.0, elementwise: bool = False, schedule: Callable[[Tensor], Tensor] | None = None, clip_norm: float | None = None, accumulation_steps: int = 1, loss_scaling: LossScaling | None = None, data_parallel: DataParallel | None = None) -> None: ...

def save_checkpoint(path: str | os.PathLike[str], tensors: Mapping[str, Tensor], *, metadata: Mapping[str, str] | None = None) -> None:
    """
    Writes a safetensors file. A failure leaves the old file whole.

    With an optimizer's sharded state every rank must call this, and rank 0 writes.
    """

def load_checkpoint(path: str | os.PathLike[str], tensors: Mapping[str, Tensor], *, allow_extra: bool | None = None, allow_overflow: bool = False) -> dict[str, str]:
    """
    Fills `tensors` in place, once all are found to fit, and returns the file's metadata.

    Unless `allow_extra` says otherwise, it is an error to leave out a model's tensor from a file that
    Reprise wrote. Without `allow_overflow`, it is one to make a finite value infinite.
    """

def read_checkpoint(path: str | os.PathLike[str], device: Device) -> dict[str, Tensor]:
    """All tensors of a safetensors file, as new ones on `device`."""

def random_state(device: Device) -> dict[str, Tensor]:
    """The live state of the device's random sequence, for a checkpoint."""

class Readback:
    """Brings numbers, such as losses, to the host while the device works on."""

    def __init__(self, device: Device) -> None: ...

    def add(self, scalar: Tensor) -> None:
        """Enqueues a copy of a tensor of one element."""

    def take_arrived(self) -> list[float]:
        """The values that have reached the host by now. Never blocks."""

    def take_all(self) -> list[float]:
        """Waits for all values that were added, and returns those not yet taken."""

__version__: str
