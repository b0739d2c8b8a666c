"""A fingerprint of Python objects, to tell apart environments that share a name."""

import copyreg
import dis
import hashlib
import inspect
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from seedbed_protos.objects import is_importable

_PLAIN = (type(None), bool, int, float, complex, str)
# The entries of a class that say only where it was written, or what Python has cached.
_BOOKKEEPING = ("__doc__", "__firstlineno__", "__module__", "__slotnames__")
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_MEMBER_TOKENS = 100


def fingerprint(*values: Any, registry: Mapping[str, Any] | None = None) -> str:
    """The same in every process for the same code and the same values of the variables it uses.

    A pickle would not do: it also holds line numbers, file names and a random id for each class.
    An entry of `registry` counts if a text that is reached names it.
    """
    return _digest(_tokens(list(values), registry or {}))


def _digest(tokens: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for token in tokens:
        digest.update(token)
    return digest.hexdigest()[:8]


def _tokens(waiting: list[Any], registry: Mapping[str, Any], in_set: bool = False) -> Iterator[Any]:
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id stays its own
    while waiting:
        value = waiting.pop()
        if type(value) in (bytes, bytearray):
            yield value
        elif type(value) in _PLAIN:
            yield f"{value!r},".encode()
            if value in registry:
                waiting.append(registry[value])
        elif id(value) in seen:
            yield f"@{seen[id(value)][0]},".encode()
        else:
            if type(value) is not tuple:  # whether equal tuples are one object is chance
                seen[id(value)] = len(seen), value
            if type(value) in (set, frozenset):
                parts: list[Any] = [len(value) if in_set else _of_member(value)]
            else:
                parts = _parts(value)
            yield f"{type(value).__name__}({len(parts)})".encode()
            waiting += parts


def _of_member(value: Any) -> str:
    """A set's order differs from process to process, so each member is taken by itself.

    Of an object only the beginning counts: a graph's node leads to all others, and back.
    """
    if type(value) in (set, frozenset):
        return fingerprint(*sorted(map(_of_member, value)))
    if type(value) is tuple:
        return fingerprint(*map(_of_member, value))
    return _digest(islice(_tokens([value], {}, in_set=True), _MEMBER_TOKENS))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, type | FunctionType) and _is_from_a_module(value):
        return [value.__module__, value.__qualname__]
    if isinstance(value, type):
        own = [item for item in vars(value).items() if item[0] not in _BOOKKEEPING]
        return [value.__bases__, *own]
    if isinstance(value, FunctionType):
        names = value.__globals__.keys() & set(_global_names(value.__code__))
        used = [(name, value.__globals__[name]) for name in sorted(names)]
        cells = [_contents(cell) for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used, *cells]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, classmethod | staticmethod):
        return [value.__func__]
    if isinstance(value, _GENERATORS):  # whose state is chance, as behind `random.choice`
        return []
    # A tensor's pickle holds its address in memory.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        with suppress(TypeError, RuntimeError):  # NumPy cannot hold every kind
            return [value.numpy(force=True)]
        return [value.dtype]
    if type(value) in (list, tuple, dict):
        return list(value.items() if isinstance(value, dict) else value)
    return _reduced(value)


def _is_from_a_module(value: type | FunctionType) -> bool:
    module = inspect.getmodule(value)
    is_found_there = getattr(module, value.__qualname__, None) is value
    return bool(module and is_found_there and is_importable(module.__name__))


def _global_names(code: CodeType) -> Iterator[str]:
    """Not all of `co_names`, where `self.seed` would bring in a script's own `seed`."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in loads)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None


def _reduced(value: Any) -> list[Any]:
    """What pickle would keep of an instance. A lock or a file counts only by its type."""
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        parts = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        return []
    if isinstance(parts, str):
        return [parts]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
