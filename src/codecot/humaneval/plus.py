"""Turns the extra inputs in a row of EvalPlus's own HumanEvalPlus.jsonl into a test."""

import json
from collections.abc import Mapping
from typing import Any

from codecot.errors import InputError

# The row has no outputs. As in EvalPlus, they are whatever the canonical solution returns.
_TEST = """\
import json, numpy

def is_float_result(value):
    items = value if isinstance(value, (list, tuple)) else [value]
    return len(items) > 0 and all(isinstance(item, float) for item in items)

def is_same(result, expected, tolerance):
    tolerance = tolerance or 1e-6 * is_float_result(expected)
    if result == expected or not tolerance:
        return result == expected
    is_alike = type(result) is type(expected) and numpy.shape(result) == numpy.shape(expected)
    return is_alike and numpy.allclose(result, expected, rtol=1e-7, atol=tolerance)

def check(candidate):
    own = {{}}
    exec({program!r}, own)
    inputs = {inputs!r}
    for arguments, untouched in zip(json.loads(inputs), json.loads(inputs)):
        result = candidate(*arguments)
        assert {is_right}, f"wrong result for {{untouched!r:.200}}"
"""
_SAME_AS_CANONICAL = "is_same(result, own[{entry_point!r}](*untouched), {tolerance!r})"
# A polynomial has several roots, and EvalPlus accepts any of them.
_IS_A_ROOT = "abs(own['poly'](*untouched, result)) <= {tolerance!r}"


def plus_test(row: Mapping[str, Any], prompt: str, entry_point: str, canonical: str | None) -> str:
    """Source that defines `check(candidate)`, which tries the row's `base_input` and `plus_input`."""
    if canonical is None:
        raise InputError('"plus_input" needs a "canonical_solution", which gives the expected results.')
    inputs = [*_inputs(row, "base_input"), *_inputs(row, "plus_input")]
    try:
        tolerance = float(row.get("atol") or 0)
    except (TypeError, ValueError):
        raise InputError('"atol" must be a number.') from None
    rule = _IS_A_ROOT if entry_point == "find_zero" and "def poly(" in prompt else _SAME_AS_CANONICAL
    is_right = rule.format(entry_point=entry_point, tolerance=tolerance)
    return _TEST.format(program=prompt + canonical, inputs=json.dumps(inputs), is_right=is_right)


def _inputs(row: Mapping[str, Any], name: str) -> list[list[object]]:
    value = row.get(name) or []
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, list) or not all(isinstance(arguments, list) for arguments in value):
        raise InputError(f'"{name}" must be a list that holds a list of arguments for each call.')
    return value
