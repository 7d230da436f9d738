"""The transport that a communicator borrows from PyTorch under torchrun, which has no MPI."""

import itertools
import os
import time
from collections.abc import Sequence
from datetime import timedelta

from reprise._errors import CommunicationError

try:
    import torch
    import torch.distributed as dist
except ImportError as error:
    raise CommunicationError(
        "RANK and WORLD_SIZE say that this process is one of several, which join through PyTorch: "
        "install it, or start them with mpirun"
    ) from error

# Gloo takes a limit of zero for none.
_SHORTEST_WAIT = timedelta(milliseconds=1)

_join_numbers = itertools.count()


class Gloo:
    """A process group of its own, so that `torch.distributed` stays the user's to start and end."""

    def __init__(self, timeout: timedelta) -> None:
        self._timeout = timeout
        # The launcher's store outlives a restart of the ranks.
        prefix = f"reprise/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_join_numbers)}"
        try:
            store, self.rank, self.size = next(dist.rendezvous("env://", timeout=timeout))
            self._group = dist.ProcessGroupGloo(
                dist.PrefixStore(prefix, store), self.rank, self.size, timeout
            )
        except (RuntimeError, ValueError) as error:
            raise CommunicationError(f"the ranks cannot join through gloo: {error}") from error

    def exchange(
        self, tag: int, transfers: Sequence[tuple[int, memoryview | None, memoryview | None]]
    ) -> list[int]:
        """Takes a rank, what goes to it and what comes from it. Returns a silent rank, if any."""
        deadline = time.monotonic() + self._timeout.total_seconds()
        started = []
        # One failure closes all of gloo's connections, so only the first tells who is at fault.
        try:
            for rank, sent, received in transfers:
                for start, memory in ((self._group.recv, received), (self._group.send, sent)):
                    if memory is not None:
                        tensor = torch.frombuffer(memory, dtype=torch.uint8)
                        started.append((rank, start([tensor], rank, tag)))
            for rank, work in started:  # noqa: B007
                work.wait(max(timedelta(seconds=deadline - time.monotonic()), _SHORTEST_WAIT))
        except RuntimeError:
            return [rank]
        return []
