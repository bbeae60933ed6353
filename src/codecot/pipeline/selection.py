"""Judges versions of a function by what they did when they ran: which is best, when to stop, and which tests to doubt.

Right programs return the same values and wrong ones differ, so agreement counts beside the tests. Programs are
*differently written* if they differ in more than local names, docstrings, annotations and imports.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from codecot.parsing.code import Code
from codecot.parsing.syntax import literal_value, normal_form, parse_statements, source_of
from codecot.sandbox import CasesRun, Limits
from codecot.solution import Attempt, Case, Doubt, Evidence, Failure, most_trusted

CASE_LIMITS = Limits(cpu_seconds=1.0)
# So many differently written programs that agree are taken to know better than a generated test.
WITNESSES = 3

_KINDS = {"user": "user test", "example": "example", "generated": "generated test"}
BY_TRUST = tuple(_KINDS)  # the most trusted first
_GIVEN = {"example": "the task's example", "user": "your test"}
_LONGEST_VALUE = 80  # characters quoted in a reason


def attempt_of(code: Code, run: CasesRun, **facts: Any) -> Attempt:
    """Records what `code` did on the cases. `facts` are the attempt's other fields."""
    results = [] if run.load_error else list(enumerate(run.results))
    return Attempt(
        reasoning=code.reasoning,
        code=code.source,
        completion=code.completion,
        load_error=run.load_error,
        passed=[n for n, result in results if result.status == "passed"],
        failures=[
            Failure(case=n, message=r.message, expected=r.expected, actual=r.actual, crashed=r.status != "failed")
            for n, r in results
            if r.status != "passed"
        ],
        returned=[result.outputs for result in run.results],
        **facts,
    )


# Choosing


@dataclass(frozen=True)
class Choice:
    index: int
    reason: str
    equals: int = 0  # later candidates with the same support


class _Support(NamedTuple):
    """Compared field by field, so each outranks all below it."""

    loads: bool
    user_tests: int
    examples: int
    answers: bool
    passes_all: bool
    passes_most: bool
    agreement: float


def choose(cases: Sequence[Case], candidates: Sequence[Attempt], doubted: Collection[int] = ()) -> Choice:
    """Chooses the best supported candidate; of equals, the earliest. Passing a `doubted` test earns nothing."""
    supports = _supports(cases, candidates, doubted)
    index = supports.index(max(supports))
    return Choice(index, _reason(cases, candidates[index], candidates, doubted), supports.count(supports[index]) - 1)


def _supports(cases: Sequence[Case], candidates: Sequence[Attempt], doubted: Collection[int]) -> list[_Support]:
    trusted, outputs = _by_origin(cases, doubted), [_outputs(candidate) for candidate in candidates]
    alike = Counter(outputs)

    def support(candidate: Attempt, agreeing: int) -> _Support:
        passed = {origin: sum(map(candidate.passes, numbers)) for origin, numbers in trusted.items()}
        crashes = sum(failure.crashed and not candidate.returned[failure.case] for failure in candidate.failures)
        survived = len(candidate.passed) + len(candidate.failures) - crashes
        return _Support(
            loads=candidate.load_error is None,
            user_tests=passed["user"],
            examples=passed["example"],
            answers=not _is_hollow(candidate),
            passes_all=passed["generated"] == len(trusted["generated"]),
            passes_most=2 * passed["generated"] > len(trusted["generated"]),
            # Agreement holds even where every expected value is wrong, so passing nothing still earns half a test.
            agreement=(passed["generated"] + 0.5) * survived * agreeing,
        )

    return [support(candidate, alike[own]) for candidate, own in zip(candidates, outputs, strict=True)]


def _reason(cases: Sequence[Case], chosen: Attempt, candidates: Sequence[Attempt], doubted: Collection[int]) -> str:
    loaded = [candidate for candidate in candidates if candidate.load_error is None]
    if not loaded:
        return "No candidate loads."
    if not cases:
        return f"There are no usable tests, and {len(loaded)} of {len(candidates)} candidates load."
    counts = [
        f"{sum(map(chosen.passes, numbers))} of {len(numbers)} {_KINDS[origin]}{'s' * (len(numbers) > 1)}"
        for origin, numbers in _by_origin(cases, doubted).items()
        if numbers
    ]
    aside = f", with {len(set(doubted))} more set aside as doubtful" if doubted else ""
    sentences = [f"It passes {' and '.join(counts)}{aside}." if counts else "Every test is doubted."]
    agreeing = list(map(_outputs, loaded)).count(_outputs(chosen))
    if agreeing > 1 and any(_outputs(chosen)):
        sentences.append(f"{agreeing} of {len(candidates)} candidates return the same values on the tests' inputs.")
    return " ".join(sentences)


def _by_origin(cases: Sequence[Case], doubted: Collection[int] = ()) -> dict[str, list[int]]:
    return {kind: [n for n, case in enumerate(cases) if case.origin == kind and n not in doubted] for kind in _KINDS}


def _outputs(attempt: Attempt) -> tuple[tuple[str, ...], ...]:
    return tuple(_output(attempt, case) for case in range(len(attempt.returned)))


def _output(attempt: Attempt, case: int) -> tuple[str, ...]:
    """What it gave in one case; empty where it gave nothing that could be compared with another's."""
    returned, failure = attempt.returned[case], attempt.failure_of.get(case)
    if not returned or not all(value == "None" or value.startswith("<") for value in returned):
        return returned
    # All generators and coroutines look alike, and code that works in place returns None. What the test then
    # compared says more.
    if not failure:
        return ("as expected",)
    return (failure.actual,) if failure.actual and not failure.actual.startswith("<") else ()


def _is_hollow(attempt: Attempt) -> bool:
    """It returns nothing, whatever it is asked, and the tests do not want that: a stub, or code cut short."""
    returns = any(value != "None" for values in attempt.returned for value in values)
    return not returns and 2 * len(attempt.passed) <= len(attempt.returned)


# Stopping


def is_decisive(cases: Sequence[Case], drafts: Sequence[Attempt]) -> bool:
    """Whether more drafts from the same model are not worth asking for."""
    loaded = [draft for draft in drafts if draft.load_error is None]
    # With no tests this is any draft that loads: nothing could show that another is better.
    if any(not draft.failures for draft in loaded):
        return True
    # Otherwise some test may be wrong, and then no draft will ever pass them all. Agreement has to settle it.
    generated = set(_by_origin(cases)["generated"])
    sound = [
        draft
        for draft in loaded
        if all(failure.case in generated and not failure.crashed for failure in draft.failures)
        and 2 * len(draft.failures) < len(generated)
    ]
    spellings = Counter(outputs for outputs, _ in {(_outputs(draft), normal_form(draft.code)) for draft in sound})
    return any(count >= WITNESSES and 2 * count > len(loaded) for count in spellings.values())


def is_settled(
    cases: Sequence[Case], answer: Attempt, drafts: Sequence[Attempt], doubted: Collection[int] = ()
) -> bool:
    """Whether a ladder's next rung is not worth asking: the answer passes its tests, or two models agree on it."""
    return _passes(answer, doubted) or evidence_for(cases, answer, drafts, doubted) == "agreement"


def evidence_for(
    cases: Sequence[Case], answer: Attempt, drafts: Sequence[Attempt], doubted: Collection[int] = ()
) -> Evidence:
    """Says which kind of evidence decides on `answer`.

    A generated test may be wrong, or there may be none. Two models whose drafts agree then outweigh it, but never an
    example or a user's test.
    """
    tests = most_trusted(case for number, case in enumerate(cases) if number not in doubted)
    if tests in ("user tests", "examples") or _passes(answer, doubted):
        return tests
    others = (draft for draft in drafts if draft.model != answer.model)
    return "agreement" if any(_agree(answer, draft) for draft in others) else tests


def _passes(answer: Attempt, doubted: Collection[int]) -> bool:
    return bool(answer.passing(doubted)) and not answer.needs_repair(doubted)


def _agree(one: Attempt, other: Attempt) -> bool:
    """Whether both return the same values on the tests' inputs. With no inputs, they must be the same program."""
    if one.load_error or other.load_error:
        return False
    if not any(_outputs(one)):
        return not one.failures and normal_form(one.code) == normal_form(other.code)
    return _outputs(one) == _outputs(other) and not _is_hollow(one)


# Doubting


def find_doubts(cases: Sequence[Case], candidates: Sequence[Attempt], entry_point: str) -> list[Doubt]:
    """Finds the tests that are probably wrong, so that right code is not repaired to fit them.

    A user's test is never doubted. Candidates count as independent witnesses, so pass drafts: a repair inherits its
    parent's mistakes.
    """
    loaded = [candidate for candidate in candidates if candidate.load_error is None]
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


def _outvoted(case: int, witnesses: Sequence[Attempt], rivals: Sequence[Attempt]) -> str | None:
    """Enough differently written witnesses return one other value, and the rivals that pass do not refute them."""
    votes: defaultdict[tuple[str, ...], list[Attempt]] = defaultdict(list)
    for candidate in witnesses:
        failure = candidate.failure_of.get(case)
        if failure and not failure.crashed and _output(candidate, case) and not _is_hollow(candidate):
            votes[_output(candidate, case)].append(candidate)
    voters = max(votes.values(), key=_spellings, default=[])
    passing = [candidate for candidate in rivals if candidate.passes(case)]
    if _spellings(voters) < WITNESSES or _spellings(voters) <= 2 * _spellings(passing):
        return None
    # Code that obeys a wrong test tends to pay for it elsewhere. Code that passes them all has found an edge case.
    if any(not rival.failures for rival in passing):
        return None
    value = _short(_output(voters[0], case)[-1])
    return f"{_spellings(voters)} differently written candidates agree on {value} instead."


def _spellings(candidates: Sequence[Attempt]) -> int:
    return len({normal_form(candidate.code) for candidate in candidates})


def _flawless_but_for(example: int, cases: Sequence[Case], candidates: Sequence[Attempt]) -> list[Attempt]:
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


def _undefined_name(number: int, case: Case, candidates: Collection[Attempt], entry_point: str) -> str | None:
    """The test itself uses a name that nothing defines."""
    failures = [candidate.failure_of.get(number) for candidate in candidates]
    missing = [failure and re.match(r"NameError: name '(\w+)'", failure.message) for failure in failures]
    names = {found[1] if found else None for found in missing}
    if len(names) != 1 or (name := names.pop()) in (None, entry_point):
        return None
    in_code = any(re.search(rf"\b{name}\b", candidate.code) for candidate in candidates)
    return None if in_code or name not in case.source else f"It uses {name}, which nothing defines."


class _Truth(int):
    """What `assert f(x)` claims: not True itself, but anything true."""


def _claim(source: str) -> tuple[str, object] | None:
    """The call that a case makes, with its set-up, and the value that it expects; None unless both are plain."""
    match parse_statements(source):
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
        return source_of([*set_up, ast.Expr(call)]), literal_value(expected)
    except ValueError:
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
