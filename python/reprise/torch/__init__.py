"""Reprise as a backend of `torch.compile`.

model = torch.compile(model, backend="reprise")
with reprise.torch.profile() as p:
    model(batch).backward()
print(p)
"""

from reprise.torch._backend import backend
from reprise.torch._coverage import Coverage, Fallback, coverage
from reprise.torch._profiling import ProfileSession, profile

__all__ = ["Coverage", "Fallback", "ProfileSession", "backend", "coverage", "profile"]
