"""Finds the tests that are probably wrong, so that right code is not repaired to fit them."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from codecot.parsing.normal_form import normal_form
from codecot.parsing.testcode.lenient import parse
from codecot.parsing.testcode.trees import source_of
from codecot.pipeline.selection import WITNESSES, Candidate
from codecot.solution import Case, Doubt

_LONGEST_VALUE = 80  # characters quoted in a reason
_GIVEN = {"example": "the task's example", "user": "your test"}


def find_doubts(cases: Sequence[Case], candidates: Sequence[Candidate], entry_point: str) -> list[Doubt]:
    """The doubted tests, in order. A user's test is never doubted.

    Candidates count as independent witnesses. A repair inherits its parent's mistakes, so pass drafts, or repairs
    that were shown the test's failure and still disagree.
    """
    loaded = [candidate for candidate in candidates if candidate.run.load_error is None]
    reasons: dict[int, str | None] = {}
    for number, case in enumerate(cases):
        if case.origin == "example":
            reasons[number] = _outvoted(number, _flawless_but_for(number, cases, loaded), loaded)
    given = [n for n, case in enumerate(cases) if case.origin != "generated" and not reasons.get(n)]
    claims = {claim[0]: (claim[1], cases[n]) for n in given if (claim := _claim(cases[n].source))}
    confirmed = {cases[number].source for number in given}
    # Code that fails what the task itself shows is no witness against a test.
    witnesses = [candidate for candidate in loaded if all(map(candidate.passes, given))]
    for number, case in enumerate(cases):
        if case.origin == "generated" and case.source not in confirmed:
            reasons[number] = (
                _contradiction(case, claims)
                or _undefined_name(number, case, loaded, entry_point)
                or _outvoted(number, witnesses, witnesses)
            )
    return [Doubt(case=number, reason=reason) for number, reason in sorted(reasons.items()) if reason]


def _outvoted(case: int, witnesses: Sequence[Candidate], rivals: Sequence[Candidate]) -> str | None:
    """Enough differently written witnesses return one other value, and the rivals that pass do not refute them."""
    votes: defaultdict[tuple[str, ...], list[Candidate]] = defaultdict(list)
    for candidate in witnesses:
        if candidate.run.results[case].status == "failed" and candidate.outputs[case] and not candidate.is_hollow:
            votes[candidate.outputs[case]].append(candidate)
    voters = max(votes.values(), key=_spellings, default=[])
    passing = [candidate for candidate in rivals if candidate.passes(case)]
    if _spellings(voters) < WITNESSES or _spellings(voters) <= 2 * _spellings(passing):
        return None
    # Code that obeys a wrong test tends to pay for it elsewhere. Code that passes them all has found an edge case.
    if any(rival.passed == len(rival.outputs) for rival in passing):
        return None
    value = _short(voters[0].outputs[case][-1])
    return f"{_spellings(voters)} differently written candidates agree on {value} instead."


def _spellings(candidates: Sequence[Candidate]) -> int:
    return len({normal_form(candidate.code) for candidate in candidates})


def _flawless_but_for(example: int, cases: Sequence[Case], candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that may speak against an example: they pass every test of another call, and there are several."""
    call = _call(cases[example])
    others = [n for n, case in enumerate(cases) if n != example and (call is None or _call(case) != call)]
    return [candidate for candidate in candidates if len(others) >= WITNESSES and all(map(candidate.passes, others))]


def _contradiction(case: Case, claims: dict[str, tuple[object, Case]]) -> str | None:
    claim = _claim(case.source)
    if claim is None or claim[0] not in claims:
        return None
    value, given = claims[claim[0]]
    if _compatible(claim[1], value):
        return None
    return f"It contradicts {_GIVEN[given.origin]}: {_short(given.source.splitlines()[-1])}"


def _undefined_name(number: int, case: Case, candidates: Collection[Candidate], entry_point: str) -> str | None:
    """The test itself uses a name that nothing defines."""
    missing = [re.match(r"NameError: name '(\w+)'", c.run.results[number].message) for c in candidates]
    names = {found[1] if found else None for found in missing}
    if len(names) != 1 or (name := names.pop()) in (None, entry_point):
        return None
    in_code = any(re.search(rf"\b{name}\b", candidate.code) for candidate in candidates)
    return None if in_code or name not in case.source else f"It uses {name}, which nothing defines."


class _Truth(int):
    """What `assert f(x)` claims: not True itself, but anything true."""


def _claim(source: str) -> tuple[str, object] | None:
    """The call that a case makes, with its set-up, and the value that it expects; None unless both are plain."""
    match parse(source):
        case [*set_up, ast.Assert(test)]:
            pass
        case _:
            return None
    match test:
        case ast.Compare(ast.Call() as call, [ast.Eq() | ast.Is()], [expected]):
            pass
        case ast.Compare(expected, [ast.Eq()], [ast.Call() as call]):
            pass
        case ast.Call() as call:
            return source_of([*set_up, ast.Expr(call)]), _Truth(True)
        case ast.UnaryOp(ast.Not(), ast.Call() as call):
            return source_of([*set_up, ast.Expr(call)]), _Truth(False)
        case _:
            return None
    match call:
        case ast.Call(ast.Name("round"), [ast.Call() as unrounded, ast.Constant(9)]):  # as examples compare floats
            call = unrounded
    try:
        return source_of([*set_up, ast.Expr(call)]), ast.literal_eval(expected)
    except (ValueError, TypeError):
        return None


def _call(case: Case) -> str | None:
    claim = _claim(case.source)
    return claim[0] if claim else None


def _compatible(one: object, other: object) -> bool:
    if isinstance(one, _Truth) or isinstance(other, _Truth):
        return bool(one) == bool(other)
    if isinstance(one, float) and isinstance(other, float):
        return one == other or round(one, 9) == round(other, 9)
    return one == other


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
