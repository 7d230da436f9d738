"""The exceptions of Reprise. Each is also the built-in exception that fits it."""

# ruff: noqa: N818 - they have the names that they have in C++.


class Error(Exception):
    """The base of every exception that Reprise raises. The message says what failed and where."""


class InvalidArgument(Error, ValueError):
    """A shape, dtype, device or option that the call cannot take. Nothing was changed."""


class InvalidState(Error, RuntimeError):
    """A call that is not possible now, such as reading a value while its step is recorded."""


class DeviceUnavailable(Error, RuntimeError):
    """The device is absent or unsupported, or this build has no backend for it."""


class OutOfMemory(Error, MemoryError):
    """A request that does not fit. The device stays usable."""

    def __init__(self, message: str, requested_bytes: int = 0, free_bytes: int = 0) -> None:
        super().__init__(message)
        self.requested_bytes = requested_bytes
        self.free_bytes = free_bytes


class BackendError(Error, RuntimeError):
    """A call into CUDA or a math library failed."""


class DeviceLost(BackendError):
    """A kernel faulted. CUDA then refuses all work on that GPU for the rest of the process."""


class IndexOutOfRange(Error, IndexError):
    """An op met a label or an index outside its range, and touched no memory through it."""


class CheckFailed(Error, RuntimeError):
    """One of a device's `Checks` found what it looks for. The message names the node."""


class CommunicationError(Error, RuntimeError):
    """The ranks of a job disagree, or one of them is dead or stuck."""


class FileError(Error, OSError):
    """A file is missing, unreadable, cut off, or not of the expected format."""


class InternalError(Error, RuntimeError):
    """A fault in Reprise itself, such as a plan that its verifier rejects."""
