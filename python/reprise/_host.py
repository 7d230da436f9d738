"""Turns values on the host into the bytes of a tensor and back, for the extension."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from reprise._core import DType, Layout
from reprise._errors import InvalidArgument

# How NumPy holds each dtype. It has no bfloat16, so that is held as its bits.
_STORAGE: dict[DType, type[np.generic]] = {
    DType.float32: np.float32,
    DType.bfloat16: np.uint16,
    DType.float16: np.float16,
    DType.int32: np.int32,
    DType.int64: np.int64,
    DType.uint8: np.uint8,
    DType.boolean: np.bool_,
}
_FLOATING = (DType.float32, DType.bfloat16, DType.float16)


def encode(values: object, dtype: DType | None) -> tuple[NDArray[Any], DType]:
    """`values` as a dense array with the bytes of `dtype`, or else of the dtype nearest theirs."""
    # NumPy cannot read this dtype. Its own are slow to turn into text.
    if not isinstance(values, np.ndarray) and str(getattr(values, "dtype", "")) == "torch.bfloat16":
        return encode(cast(Any, values).float(), DType.bfloat16 if dtype is None else dtype)
    array = np.asarray(values)
    natural = _nearest_dtype(array.dtype)
    if dtype is None:
        dtype = natural
    if dtype is DType.bfloat16:
        return _round_to_bfloat16(array.astype(np.float32)), dtype
    # Rounding is expected of a floating dtype, but any other must hold the very values.
    with np.errstate(invalid="ignore"):
        stored = np.asarray(array, dtype=_STORAGE[dtype], order="C")
    if dtype not in _FLOATING and stored.dtype != array.dtype and not np.array_equal(stored, array):
        lost = array[stored != array][0]
        raise InvalidArgument(f"{dtype.name} cannot hold the value {lost}")
    return stored, dtype


def decode(extent: bytearray, layout: Layout) -> NDArray[Any]:
    """The dense array of a tensor whose memory, from first element to last, is `extent`."""
    storage = np.dtype(_STORAGE[layout.dtype])
    strides = [stride * storage.itemsize for stride in layout.strides]
    array = np.asarray(np.ndarray(layout.shape, storage, extent, strides=strides), order="C")
    if layout.dtype is not DType.bfloat16:
        return array
    bits = array.astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def write_counter(array: Any) -> Callable[[], int] | None:
    """What counts the writes to another library's array, as PyTorch does outside inference mode."""
    if not hasattr(array, "is_inference") or array.is_inference() or not hasattr(array, "_version"):
        return None
    # The count is shared with every view, and this one keeps no history of PyTorch's alive.
    view = array.detach()
    return lambda: int(view._version)


def _nearest_dtype(given: np.dtype[Any]) -> DType:
    if given.name in DType.__members__:  # With JAX, NumPy does have a bfloat16.
        return DType[given.name]
    if given.kind == "b":
        return DType.boolean
    if given.kind == "f":
        return DType.float32
    if given.kind in "iu":
        return DType.int32 if np.can_cast(given, np.int32) else DType.int64
    raise InvalidArgument(f"a tensor holds real numbers or booleans, not {given}")


def _round_to_bfloat16(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    """To the nearest, and a tie to the even one."""
    bits = np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)
    return np.asarray((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, dtype=np.uint16, order="C")
