"""The `mode` and `options` of `torch.compile`, which are Inductor's. One has an effect here."""

import difflib
from collections.abc import Iterable, Mapping

import reprise as rp
from reprise.torch import _private


def check_options(mode: str | None, options: Mapping[str, object] | None) -> None:
    """Refuses the names that Inductor refuses, so that a slip does not pass for a setting."""
    modes = _private.inductor_modes()
    if mode is not None and mode not in modes:
        raise rp.InvalidArgument(f"torch.compile has no mode {mode!r}: use {_any_of(modes)}")
    known = _private.inductor_options() if options else []
    for name in options or ():
        if name.replace("-", "_") not in known:
            near = difflib.get_close_matches(name, known)
            advice = f"did you mean {_any_of(near)}?" if near else "leave it out"
            raise rp.InvalidArgument(f"torch.compile has no option {name!r}: {advice}")


def leaves_draws_to_pytorch(options: Mapping[str, object] | None) -> bool:
    """Returns Inductor's `fallback_random`, under which compiled code draws eager's numbers."""
    given = {name.replace("-", "_"): value for name, value in (options or {}).items()}
    return bool(given.get("fallback_random", _private.inductor_falls_back_for_draws()))


def _any_of(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))
