"""Which names a function's code reads, and how."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_LOCAL_LOADS = {"LOAD_FAST", "LOAD_FAST_BORROW"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_STORES = {"STORE_GLOBAL", "STORE_NAME", "STORE_DEREF", "STORE_ATTR"}
_DELETIONS = {"DELETE_GLOBAL", "DELETE_DEREF", "DELETE_ATTR"}
_BOOKKEEPING = {"EXTENDED_ARG", "SWAP", "ROT_TWO", "PUSH_NULL", "NOP"}
_COLLECTING = {"append", "add", "extend"}


class Reads(NamedTuple):
    """Of one code object, without those inside it."""

    globals: frozenset[str]
    cells: frozenset[str]
    # Those that it does not only call, with the strings that it holds, which `getattr` may take.
    attributes: frozenset[str]
    methods: frozenset[str]
    # The names whose values it uses, unlike in `calls += 1` and `seen.append(x)`.
    used: frozenset[str]
    # The names that it uses otherwise than in `name["key"]`, and the keys of those.
    whole: frozenset[str]
    keys: frozenset[object]
    # The modules that it imports by itself.
    imports: frozenset[str]
    stores: frozenset[str]


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _BOOKKEEPING]
    strings = frozenset(x for x in code.co_consts if isinstance(x, str) and x.isidentifier())
    uses: dict[str, int] = {}
    whole, keys = set(strings), set()
    for index, step in enumerate(steps):
        if step.opname in _GLOBAL_LOADS | _CELL_LOADS | _ATTRIBUTE_LOADS:
            following = steps[index + 1 : index + 6]
            uses[step.argval] = uses.get(step.argval, 0) + (not _only_collects(following))
            if _takes_one_item(following):
                keys.add(following[0].argval)
            else:
                whole.add(step.argval)
        elif step.opname in _STORES and _is_in_place(steps[index - 1]):
            uses[step.argval] = uses.get(step.argval, 0) - 1

    def named_by(opnames: set[str]) -> frozenset[str]:
        return frozenset(step.argval for step in steps if step.opname in opnames)

    values = (s.argval for s in steps if s.opname in _ATTRIBUTE_LOADS and not _loads_method(s))
    return Reads(
        globals=named_by(_GLOBAL_LOADS),
        cells=named_by(_CELL_LOADS),
        attributes=frozenset(values) | strings,
        methods=frozenset(step.argval for step in steps if _loads_method(step)),
        used=frozenset(name for name, count in uses.items() if count > 0) | strings,
        whole=frozenset(whole),
        keys=frozenset(keys),
        imports=named_by({"IMPORT_NAME"}),
        stores=named_by(_STORES | _DELETIONS),
    )


def _loads_method(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_METHOD" or (step.opname == "LOAD_ATTR" and "NULL" in step.argrepr)


def _is_in_place(step: dis.Instruction) -> bool:
    return step.opname.startswith("INPLACE_") or (
        step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    )


def _is_constant(step: dis.Instruction) -> bool:
    return step.opname in {"LOAD_CONST", "LOAD_SMALL_INT"} and isinstance(step.argval, str | int)


def _takes_one_item(following: list[dis.Instruction]) -> bool:
    return len(following) > 1 and _is_constant(following[0]) and _is_subscript(following[1])


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"


def _only_collects(following: list[dis.Instruction]) -> bool:
    """Whether the value just loaded is appended to, or has an item set or counted up."""
    if following and following[0].opname in _ATTRIBUTE_LOADS:
        return following[0].argval in _COLLECTING
    # As in `history[name].append(x)`.
    is_key = following and (_is_constant(following[0]) or following[0].opname in _LOCAL_LOADS)
    if is_key and len(following) > 2 and _is_subscript(following[1]):
        return _only_collects(following[2:])
    if len(following) < 2 or not _is_constant(following[0]):
        return False
    opname, argument = following[1].opname, following[1].arg
    return opname in {"STORE_SUBSCR", "DUP_TOP_TWO"} or (opname, argument) == ("COPY", 2)
