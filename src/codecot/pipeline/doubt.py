"""Finds the tests that are probably wrong, so that right code is not repaired to fit them."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from codecot.pipeline.selection import Candidate
from codecot.pipeline.spelling import spelling
from codecot.replies.testcode.lenient import parse
from codecot.replies.testcode.trees import source_of
from codecot.solution import Case, Doubt

WITNESSES = 3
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
            reasons[number] = _outvoted(number, _sound_but_for(number, cases, loaded), loaded)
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
    """Enough differently written witnesses return one other value, and far outnumber the rivals that pass."""
    passing = [candidate for candidate in rivals if candidate.passes(case)]
    if any(all(map(candidate.passes, range(len(candidate.run.results)))) for candidate in passing):
        return None  # one program meets every test, which wrong tests seldom allow
    votes: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for candidate in witnesses:
        result = candidate.run.results[case]
        # Stubs agree too: on returning nothing, whatever they are asked.
        answers = any(output != "None" for other in candidate.run.results for output in other.outputs)
        if result.status == "failed" and result.outputs and answers:
            votes[result.outputs].add(spelling(candidate.code))
    outputs, voters = max(votes.items(), key=lambda vote: len(vote[1]), default=((), set[str]()))
    if len(voters) < WITNESSES or len(voters) <= 2 * len({spelling(candidate.code) for candidate in passing}):
        return None
    return f"{len(voters)} differently written candidates agree on {_short(outputs[-1])} instead."


def _sound_but_for(example: int, cases: Sequence[Case], candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that may speak against an example: they pass all other given tests, and most generated ones."""
    call = _call(cases[example])
    others = [n for n, case in enumerate(cases) if n != example and (call is None or _call(case) != call)]
    given = [number for number in others if cases[number].origin != "generated"]
    generated = [number for number in others if cases[number].origin == "generated"]
    return [
        candidate
        for candidate in candidates
        if all(map(candidate.passes, given)) and 2 * sum(map(candidate.passes, generated)) > len(generated)
    ]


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
