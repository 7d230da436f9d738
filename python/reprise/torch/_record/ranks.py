"""The collectives of a step as it runs, and how the ranks learn that one of them has failed.

PyTorch's process group carries the tensors, between the step's stages. The hosts meet through gloo
before the first collective and before any result is used. A rank that fails in between still takes
part in each collective, so that none waits for it, and all raise an error at the next meeting.
"""

import collections
import contextlib
import functools
import hashlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

import reprise as rp
from reprise.torch import _private_tracing as private
from reprise.torch._value_checks import raise_if_from_a_check

# A loop may catch these and go on, so all ranks raise them alike.
_BAD_DATA = (rp.IndexOutOfRange, rp.CheckFailed)


class Collective(NamedTuple):
    description: str
    """All ranks must have the same."""
    stand_in: Callable[[], None] | None
    """Takes part without the step's values. A meeting has none."""


MEETING = Collective("a wait for the others", None)


class Ranks:
    """The ranks of one process group. Making this communicates nothing."""

    def __init__(self, group: Any) -> None:
        self.device: rp.Device | None = None
        """Of the step that runs."""
        self._group = weakref.ref(group)
        self._pending: collections.deque[Collective] = collections.deque()
        self._works: list[Any] = []

    def broadcast(self, buffers: Sequence[Tensor], bucket_bytes: int) -> None:
        with self._next():
            private.broadcast_coalesced(self._group(), list(buffers), bucket_bytes)

    def start_sum(self, x: Tensor) -> None:
        with self._next():
            self._works.append(dist.all_reduce(x, group=self._group(), async_op=True))

    def finish(self) -> None:
        """Raises an error unless every rank has come this far without one."""
        assert self.device is not None
        try:
            self.device.wait()
        except rp.IndexOutOfRange as error:
            raise_if_from_a_check(error)
            raise
        self._pending.popleft()
        self.meet(MEETING.description)

    @contextlib.contextmanager
    def running(self, collectives: Sequence[Collective]) -> Iterator[None]:
        """If the block fails, this rank stands in for it up to the next meeting."""
        self._pending = collections.deque(collectives)
        try:
            yield
        except Exception as error:
            with contextlib.suppress(rp.CommunicationError):
                while self._pending and (stand_in := self._pending[0].stand_in):
                    stand_in()
                if self._pending:
                    self.report(error)
            raise

    def meet(self, agenda: str) -> None:
        """Raises an error unless all ranks come with the same lines, and none with an error."""
        with self._communicating():
            texts = self._exchange(agenda, kind=0)
        if texts is None:
            return
        self._pending.clear()
        for rank, (kind, text) in enumerate(texts):
            if kind:
                error = (rp.CommunicationError, *_BAD_DATA)[kind - 1]
                raise error(f"rank {rank} has failed, so no rank finishes this step: {text}")
        rank, other = next((i, text) for i, (_, text) in enumerate(texts) if text != texts[0][1])
        lines = itertools.zip_longest(texts[0][1].split("\n"), other.split("\n"))
        first, second = next(pair for pair in lines if pair[0] != pair[1])
        raise rp.CommunicationError(
            f"the ranks disagree about a recorded step: where rank 0 has {first or 'no more'}, "
            f"rank {rank} has {second or 'no more'}. All must use no_sync, no_grad and frozen "
            "weights alike"
        )

    def report(self, error: Exception) -> None:
        """Comes to a meeting with an error, which the caller then raises."""
        kind = _BAD_DATA.index(type(error)) + 2 if type(error) in _BAD_DATA else 1
        with contextlib.suppress(rp.CommunicationError), self._communicating():
            self._exchange(f"{type(error).__name__}: {error}", kind)

    def true_anywhere(self, flags: Sequence[bool]) -> list[bool]:
        with self._communicating():
            found: list[bool] = self._gather(flags, torch.uint8).bool().any(0).tolist()
        return found

    def _exchange(self, text: str, kind: int) -> list[tuple[int, str]] | None:
        """Returns each rank's kind of error and text, unless all have none and the same."""
        encoded = text.encode(errors="replace")
        digest = int.from_bytes(hashlib.blake2b(encoded, digest_size=7).digest(), "little")
        rows = self._gather([kind, len(encoded), digest], torch.int64).tolist()
        while self._works:
            self._works.pop().wait()
        if all(row == [0, *rows[0][1:]] for row in rows):
            return None
        texts = self._gather(list(encoded.ljust(max(row[1] for row in rows))), torch.uint8)
        pairs = zip(rows, texts.tolist(), strict=True)
        return [(row[0], bytes(own[: row[1]]).decode()) for row, own in pairs]

    def _gather(self, numbers: Sequence[int], dtype: torch.dtype) -> Tensor:
        # Gloo's threads write it, and they are not in inference mode.
        with torch.inference_mode(False):
            own = torch.tensor(numbers, dtype=dtype, device="cpu")
            rows = own.new_empty(self._hosts.size(), len(own))
            self._hosts.allgather([list(rows)], [own]).wait()
        return rows

    @functools.cached_property
    def _hosts(self) -> Any:
        """A message of NCCL's would stand behind the device's work."""
        group: Any = self._group()
        store = group.get_group_store()
        # The launcher's store outlives a group, and the next one has the same name.
        number = store.add(f"reprise/groups of {group.rank()}", 1)
        own = dist.PrefixStore(f"reprise/{number}", store)
        return dist.ProcessGroupGloo(own, group.rank(), group.size(), private.timeout_of(group))

    @contextlib.contextmanager
    def _next(self) -> Iterator[None]:
        self._pending.popleft()
        with self._communicating():
            yield

    @contextlib.contextmanager
    def _communicating(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self._pending.clear()
            self._works.clear()
            raise rp.CommunicationError(
                f"reprise.torch.record: a rank is dead, stuck or outside the step: {error}"
            ) from error


_ranks: weakref.WeakKeyDictionary[Any, Ranks] = weakref.WeakKeyDictionary()


def ranks_of(group: Any) -> Ranks:
    return _ranks.setdefault(group, Ranks(group))


@dataclass
class Communication:
    """What one trace does with other ranks. It does not depend on the sizes of a batch."""

    used_elsewhere: frozenset[int]
    """The places in `used` of the weights that only other ranks are taken to use."""
    ranks: Ranks | None = None
    """Set as soon as the step is known to communicate."""
    collectives: list[Collective] = field(default_factory=list)
    used: list[bool] = field(default_factory=list)
    """Whether this rank has a gradient, for each weight and all-reduce that need not have one."""

    @contextlib.contextmanager
    def step(self) -> Iterator[frozenset[int]]:
        """Meets the other ranks, and gives what `used_elsewhere` is in this step."""
        assert self.ranks is not None
        self.ranks.meet(self._agenda)
        anywhere = self.ranks.true_anywhere(self.used) if self.used else []
        with self.ranks.running(self.collectives):
            yield frozenset(i for i, is_used in enumerate(anywhere) if is_used > self.used[i])

    @functools.cached_property
    def _agenda(self) -> str:
        return "\n".join(x.description for x in self.collectives)
