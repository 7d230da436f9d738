"""Keeps the extension's types current. Run as a script, this writes them again."""

import importlib
import re
from pathlib import Path

import pytest

from reprise import _core

STUB = Path(_core.__file__).with_name("_core.pyi")
HEAD = """\
# Written by tests/python/test_stub.py.
# fmt: off
# ruff: noqa

import builtins
from numpy.typing import NDArray
"""


def generate() -> str:
    stubgen = importlib.import_module("nanobind.stubgen")
    generator = stubgen.StubGen(_core, include_private=True, quiet=True)
    generator.put(_core)
    text: str = generator.get()
    # Inside Tensor, "numpy" and "float" name methods.
    tensor = text[text.index("\nclass Tensor:") :].partition("\n\nclass ")[0]
    text = text.replace(tensor, re.sub(r"(?<=[:>|] )float\b", "builtins.float", tensor))
    text = text.replace("import numpy.typing\n", "").replace("numpy.typing.", "")
    return HEAD + text.replace("os.PathLike", "os.PathLike[str]") + "\n__version__: str\n"


def test_the_stub_is_what_the_extension_says() -> None:
    pytest.importorskip("nanobind", reason="only a build of the extension needs nanobind")
    assert STUB.read_text(encoding="utf-8") == generate(), f"run python {__file__}"


def test_the_package_says_that_it_is_typed() -> None:
    assert STUB.is_file()
    assert STUB.with_name("py.typed").is_file()


if __name__ == "__main__":
    STUB.write_text(generate(), encoding="utf-8")
