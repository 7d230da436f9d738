"""PyTorch's private names are in two modules, which say so when a release lacks one."""

import ast
import re
import runpy
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch
from against_eager import check_function, compiled, random

import reprise as rp
from reprise.torch import _private

PRIVATE_MODULE = Path(_private.__file__)
DOCUMENTED_BY_PYTHON = ("_fields", "_getframe", "_replace")


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED_BY_PYTHON


def foreign_private_names(source) -> Iterator[str]:
    """A module may use the private attributes that it defines, and Reprise's private modules."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self"
    }
    suffixes = [
        part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values[1:]
    ]
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = [*getattr(node, "module", "").split("."), *alias.name.split(".")]
                if parts[0] != "reprise":
                    yield from filter(is_private, parts)
        elif isinstance(node, ast.Attribute):
            if is_private(node.attr) and node.attr not in own:
                yield node.attr
        elif isinstance(node, ast.Call) and re.fullmatch(
            "(get|has|set)attr", ast.unparse(node.func)
        ):
            yield from filter(is_private, re.findall(r"'(_[a-zA-Z]\w*)", ast.unparse(node.args[1])))
        elif (
            isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in suffixes
        ):
            words = filter(is_private, node.value.split())
            yield from (word for word in words if hasattr(torch.ops.aten, word))


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo.config",
        "from torch._ops import OpOverload",
        "from torch.fx.node import _side_effectful_functions",
        "torch._C",
        "node.target._schema",
        "aten._softmax.default",
        "getattr(x, '_base')",
        "NAMES = 'elu _unsafe_view'",
    ],
)
def test_each_way_to_use_a_private_name_is_noticed(source):
    assert len(list(foreign_private_names(source))) == 1


def test_only_two_modules_use_private_names():
    paths = sorted(PRIVATE_MODULE.parent.rglob("*.py"))
    users = [path.name for path in paths if any(foreign_private_names(path.read_text()))]
    assert users == [PRIVATE_MODULE.name, "_private_tracing.py"]


def test_a_missing_name_is_reported_with_the_versions(monkeypatch):
    monkeypatch.delattr(torch._functorch.partitioners, "_is_tangent")
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.raises(rp.InvalidState, match=r"_is_tangent.* 2\.99\.0 .* 2\.11 and 2\.16"):
        runpy.run_path(str(PRIVATE_MODULE))


def test_a_name_that_is_missing_only_while_compiling_is_reported_too(monkeypatch):
    monkeypatch.setattr(_private, "_forward_metadata", object)
    with pytest.raises(RuntimeError, match=rf"needs object\.\w+, .*{re.escape(torch.__version__)}"):
        compiled(torch.exp)(random(3))


def test_the_running_version_is_a_tested_one():
    assert torch.__version__.rpartition(".")[0] in _private.TESTED_VERSIONS


def test_an_untested_version_gets_the_saved_tensors_that_it_traced(monkeypatch):
    def function(x):
        return ((x @ x).tanh() @ x).tanh().sum()

    monkeypatch.setattr(_private, "_VERSION", "2.99")
    loss = compiled(function)(random(3, 3))
    assert {x.dtype for x in loss.grad_fn.saved_tensors} == {torch.float32}
    check_function(function, random(3, 3))


def test_other_backends_trace_as_they_did_before():
    def tables():
        return (
            dict(torch.ops.aten.dropout.default.py_kernels),
            dict(torch.ops.aten.one_hot.default.py_kernels),
            list(torch._functorch.compile_utils.rand_ops),
            torch.ops.aten._linalg_check_errors.default in torch.fx.node._side_effectful_functions,
            torch._inductor.config.fallback_random,
        )

    before = tables()
    compiled(lambda x: x * torch.randn_like(x))(random(3))
    assert tables() == before
