"""Refuses values that could pass a test by deciding for themselves how they compare."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Collection
from gc import get_referents
from itertools import chain
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

# A function takes its built-ins from its module's `__builtins__`. A program can patch only the shared ones.
PRIVATE_BUILTINS = globals()["__builtins__"] = dict(vars(builtins))

# Types are known by id, since a metaclass can make a class equal to another.
ATOMS = frozenset(map(id, (int, float, str, bool, type(None), bytes, complex, range)))
_COLLECTIONS = frozenset(map(id, (list, tuple, set, frozenset)))
_NOT_DATA = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, FrameType, CodeType, GeneratorType)
_BUILT_IN_METHODS = (type(int.__eq__), type(list.__getitem__))
_STANDARD_LIBRARY = ("<frozen ", os.path.dirname(os.__file__))
_IS_WRITTEN_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE

# The ways a test looks at a value: comparing, subtracting an expected number, converting, and taking it apart.
_OPERATOR_NAMES = (
    "eq ne lt le gt ge add radd sub rsub mul rmul truediv rtruediv mod pow xor rxor abs round float "
    "contains iter getitem getattr getattribute array array_ufunc array_function"
)
_OPERATORS = frozenset(f"__{name}__" for name in _OPERATOR_NAMES.split())


class DishonestValue(BaseException):
    """Not an Exception, so that a test which expects an error does not take it for one."""


def vet(value: Any, expected_classes: Collection[int]) -> None:
    """Look through `value`. The classes that the task itself calls for, given by id, may define operators."""
    pending, seen = [value], {}
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(kind) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if id(kind) in _COLLECTIONS:
            parts = value
        elif kind is dict:
            parts = [*value, *value.values()]
        else:
            _vet_object(value, expected_classes)
            parts = _parts(value)
        kinds = set(map(id, map(type, parts)))
        if kinds <= _COLLECTIONS:  # a table may have millions of rows, which this checks at the speed of C
            kinds = set(map(id, map(type, chain.from_iterable(parts))))
        if not kinds <= ATOMS:
            pending += parts


def _vet_object(value: Any, expected_classes: Collection[int]) -> None:
    kind = type(value)
    for base in type.__getattribute__(kind, "__mro__"):
        if id(base) in expected_classes or not type.__getattribute__(base, "__flags__") & _IS_WRITTEN_IN_PYTHON:
            continue
        members = type.__getattribute__(base, "__dict__")
        for name in sorted(_OPERATORS.intersection(members)):
            if not _is_from_a_library(name, members[name]):
                raise DishonestValue(f"the result holds a {kind.__name__}, which defines its own {name}")
    if not hasattr(kind, "__array__"):  # an array compares item by item, and its items are vetted
        try:
            equals_anything = (value == object()) is True
        except Exception:
            equals_anything = False
        if equals_anything:
            raise DishonestValue(f"the result holds a {kind.__name__}, which is equal to everything")


def _is_from_a_library(name: str, method: Any) -> bool:
    if type(method) is FunctionType:
        file = method.__code__.co_filename
        is_installed = file.startswith(_STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file
        return is_installed and not file.endswith("mock.py")
    return method is None or (type(method) in _BUILT_IN_METHODS and method.__name__ == name)


def _parts(value: Any) -> list[Any]:
    if issubclass(type(value), _NOT_DATA):
        return []
    numpy = sys.modules.get("numpy")
    if numpy is not None and issubclass(type(value), numpy.ndarray):  # the collector does not see into arrays
        return [numpy.ndarray.tolist(value)] if value.dtype.hasobject else []
    return get_referents(value)
