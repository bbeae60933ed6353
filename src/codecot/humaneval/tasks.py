"""HumanEval's 164 tasks, and the rules by which EvalPlus grades its larger tests of them.

The tests that EvalPlus publishes for other harnesses leave out part of what its own checker does, and are mended here.
"""

import gzip
import hashlib
import importlib.util
import json
import re
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.storage.reading import Row, is_list_of, json_in

# Of the file that OpenAI published. The package's publisher is unverified, so its copy is checked and its code unused.
_SHA256 = "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef"

# A row of HumanEvalPlus.jsonl has no outputs. As in EvalPlus, they are whatever the canonical solution returns.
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

_PUBLISHED_HELPERS = ("def assertion(out, exp, atol):", "def _poly(xs: list, x: float):")
# In three rows of MBPP+ the helper works out whether the answer matches and then ends, so that anything would pass.
_UNASSERTED_MATCH = re.compile(r"^ +exact_match = .*\n(?=\n*+\S)", re.MULTILINE)
_MENDS = {
    # numpy would stretch a result of another length to fit.
    "assert np.allclose(out, exp,": (
        "assert not isinstance(exp, (list, tuple)) or (type(out), len(out)) == (type(exp), len(exp)); "
        "assert np.allclose(out, exp,"
    ),
    # As published, this fails every answer.
    "assert _poly(*candidate(*inp), inp) <=": "assert abs(_poly(*inp, candidate(*inp))) <=",
}
# These statements have a second reading, whose results the checker accepts too.
_OTHER_READINGS = {
    "surface_Area": "lambda edge, height: round(edge**2 + 2 * edge * np.sqrt((edge / 2) ** 2 + height**2))",
    "digit_distance_nums": (
        "lambda a, b: sum(abs(int(x) - int(y)) for x, y in zip(str(a).zfill(len(str(b))), str(b).zfill(len(str(a)))))"
    ),
}


def humaneval_rows() -> list[Row]:
    """The tasks in the file of the human-eval package."""
    spec = importlib.util.find_spec("human_eval")
    for folder in (spec and spec.submodule_search_locations) or []:
        path = Path(folder, "data", "HumanEval.jsonl.gz")
        if path.is_file() and hashlib.sha256(content := path.read_bytes()).hexdigest() == _SHA256:
            return [json.loads(line) for line in gzip.decompress(content).splitlines()]
    raise CodeCoTError(
        "The human-eval package's file of tasks is missing, or its hash differs from that of the one that OpenAI "
        "published. Run: pip install --force-reinstall human-eval==1.0.3"
    )


def is_plus_test(test: str) -> bool:
    """Say whether this is a published test of HumanEval+ or MBPP+, by the helper near its start."""
    return any(helper in test[:1000] for helper in _PUBLISHED_HELPERS)


def with_missing_assert(test: str) -> str:
    if "def assertion(" not in test or "assert " in test:
        return test
    return _UNASSERTED_MATCH.sub(lambda line: f"{line[0]}    assert exact_match\n", test, count=1)


def mended_plus_test(test: str, entry_point: str) -> str:
    """Make a published test give the verdicts of the checker. Unlike the missing assert, this is no part of a hash."""
    for published, mended in _MENDS.items():
        test = test.replace(published, mended)
    if other := _OTHER_READINGS.get(entry_point):
        either = f"out = {entry_point}(*inp); out != exp and out == ({other})(*inp) or assertion(out,"
        test = test.replace(f"assertion({entry_point}(*inp),", either)
    return test


def plus_test(row: Row, prompt: str, entry_point: str, canonical: str | None) -> str:
    """Source that defines `check(candidate)`, which tries the inputs in a row of HumanEvalPlus.jsonl."""
    if canonical is None:
        raise InputError('"plus_input" needs a "canonical_solution", which gives the expected results.')
    base, plus = (json_in(row.get(name) or []) for name in ("base_input", "plus_input"))
    if not (is_list_of(base, list) and is_list_of(plus, list)):
        raise InputError('"base_input" and "plus_input" must be lists that hold a list of arguments for each call.')
    try:
        tolerance = float(row.get("atol") or 0)
    except (TypeError, ValueError):
        raise InputError('"atol" must be a number.') from None
    rule = _IS_A_ROOT if entry_point == "find_zero" and "def poly(" in prompt else _SAME_AS_CANONICAL
    is_right = rule.format(entry_point=entry_point, tolerance=tolerance)
    return _TEST.format(program=prompt + canonical, inputs=json.dumps(base + plus), is_right=is_right)
