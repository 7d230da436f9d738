"""Reprise under PyTorch: `record` for a whole step, and a backend of `torch.compile`.

step = reprise.torch.record(step)
with reprise.torch.profile() as p:
    step(batch)
print(p)
"""

from reprise.torch._backend import backend
from reprise.torch._coverage import Coverage, Fallback, coverage
from reprise.torch._profiling import ProfileSession, profile
from reprise.torch._record import record

__all__ = ["Coverage", "Fallback", "ProfileSession", "backend", "coverage", "profile", "record"]
