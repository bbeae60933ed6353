"""Picks one of several versions of a function by what they did when they ran."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from codecot.parsing.normal_form import normal_form
from codecot.sandbox import CaseResult, CasesRun, Limits
from codecot.solution import Case

CASE_LIMITS = Limits(cpu_seconds=1.0)
# So many differently written programs that agree are taken to know better than a generated test.
WITNESSES = 3

_KINDS = {"user": "user test", "example": "example", "generated": "generated test"}
BY_TRUST = tuple(_KINDS)  # the most trusted first


@dataclass(frozen=True)
class Candidate:
    code: str  # as the model wrote it
    run: CasesRun

    def passes(self, case: int) -> bool:
        return self.run.results[case].status == "passed"

    @cached_property
    def passed(self) -> int:
        return sum(result.status == "passed" for result in self.run.results)

    @cached_property
    def outputs(self) -> tuple[tuple[str, ...], ...]:
        """What it gave in each case; empty where it gave nothing that could be compared with another's."""
        return tuple(map(_outputs, self.run.results))

    @cached_property
    def is_hollow(self) -> bool:
        """It returns nothing, whatever it is asked, and the tests do not want that: a stub, or code cut short."""
        returns = any(value != "None" for result in self.run.results for value in result.outputs)
        return not returns and 2 * self.passed <= len(self.outputs)


def _outputs(result: CaseResult) -> tuple[str, ...]:
    # All generators and coroutines look alike, and code that works in place returns None. What the test then
    # compared says more.
    if not result.outputs or not all(value == "None" or value.startswith("<") for value in result.outputs):
        return result.outputs
    if result.status == "passed":
        return ("as expected",)
    return (result.actual,) if result.actual and not result.actual.startswith("<") else ()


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


def passed_by_trust(cases: Sequence[Case], passing: Iterable[int]) -> tuple[int, ...]:
    """How many tests of each origin pass. Compared as tuples, one trusted test outranks any number of lesser ones."""
    counts: Counter[str] = Counter(cases[number].origin for number in passing)
    return tuple(counts[origin] for origin in BY_TRUST)


def choose(cases: Sequence[Case], candidates: Sequence[Candidate], doubted: Collection[int] = ()) -> Choice:
    """The best supported candidate; of equals, the earliest. Passing a `doubted` test earns nothing."""
    trusted = {kind: [n for n, case in enumerate(cases) if case.origin == kind and n not in doubted] for kind in _KINDS}
    alike = Counter(candidate.outputs for candidate in candidates)
    supports = [_support(candidate, trusted, alike[candidate.outputs]) for candidate in candidates]
    index = supports.index(max(supports))
    equals = supports.count(supports[index]) - 1
    return Choice(index, _reason(candidates[index], candidates, trusted, len(set(doubted))), equals)


def _support(candidate: Candidate, trusted: dict[str, list[int]], alike: int) -> _Support:
    passed = {kind: sum(map(candidate.passes, numbers)) for kind, numbers in trusted.items()}
    survived = sum(result.status in ("passed", "failed") or bool(result.outputs) for result in candidate.run.results)
    return _Support(
        loads=candidate.run.load_error is None,
        user_tests=passed["user"],
        examples=passed["example"],
        answers=not candidate.is_hollow,
        passes_all=passed["generated"] == len(trusted["generated"]),
        passes_most=2 * passed["generated"] > len(trusted["generated"]),
        # Right programs all return the same, and wrong ones differ. That holds even where every expected value is
        # wrong, so a candidate that passes nothing still gets half a test's credit.
        agreement=(passed["generated"] + 0.5) * survived * alike,
    )


def _reason(chosen: Candidate, candidates: Sequence[Candidate], trusted: dict[str, list[int]], doubted: int) -> str:
    loaded = [candidate for candidate in candidates if candidate.run.load_error is None]
    if not loaded:
        return "No candidate loads."
    if not chosen.run.results:
        return f"There are no usable tests, and {len(loaded)} of {len(candidates)} candidates load."
    counts = [
        f"{sum(map(chosen.passes, numbers))} of {len(numbers)} {_KINDS[kind]}{'s' * (len(numbers) > 1)}"
        for kind, numbers in trusted.items()
        if numbers
    ]
    aside = f", with {doubted} more set aside as doubtful" if doubted else ""
    sentences = [f"It passes {' and '.join(counts)}{aside}." if counts else "Every test is doubted."]
    agreeing = sum(candidate.outputs == chosen.outputs for candidate in loaded)
    if agreeing > 1 and any(chosen.outputs):
        sentences.append(f"{agreeing} of {len(candidates)} candidates return the same values on the tests' inputs.")
    return " ".join(sentences)


def is_decisive(cases: Sequence[Case], candidates: Sequence[Candidate]) -> bool:
    """Whether more drafts are not worth asking for."""
    loaded = [candidate for candidate in candidates if candidate.run.load_error is None]
    # With no tests this is any candidate that loads: nothing could show that another is better.
    if any(candidate.passed == len(cases) for candidate in loaded):
        return True
    # Otherwise some test may be wrong, and then no draft will ever pass them all. Agreement has to settle it.
    given = [number for number, case in enumerate(cases) if case.origin != "generated"]
    generated = [number for number, case in enumerate(cases) if case.origin == "generated"]
    sound = [c for c in loaded if all(map(c.passes, given)) and 2 * sum(map(c.passes, generated)) > len(generated)]
    sound = [c for c in sound if all(result.status in ("passed", "failed") for result in c.run.results)]
    spellings = Counter(outputs for outputs, _ in {(c.outputs, normal_form(c.code)) for c in sound})
    return any(count >= WITNESSES and 2 * count > len(loaded) for count in spellings.values())
