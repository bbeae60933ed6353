"""Picks one of several versions of a function by what they did when they ran."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from codecot.sandbox import CasesRun, Limits
from codecot.solution import Case

CASE_LIMITS = Limits(cpu_seconds=1.0)


@dataclass(frozen=True)
class Candidate:
    code: str  # as the model wrote it
    run: CasesRun

    def passes(self, case: int) -> bool:
        return self.run.results[case].status == "passed"


@dataclass(frozen=True)
class Choice:
    index: int
    reason: str


def choose(cases: Sequence[Case], candidates: Sequence[Candidate], doubted: Collection[int] = ()) -> Choice:
    """The best supported candidate; of equals, the earliest. Passing a `doubted` test earns nothing."""
    trusted = [number for number in range(len(cases)) if number not in doubted]
    alike = Counter(tuple(result.outputs for result in candidate.run.results) for candidate in candidates)

    def passed(candidate: Candidate, origin: str) -> int:
        return sum(candidate.passes(number) for number in trusted if cases[number].origin == origin)

    def support(index: int) -> tuple[bool, int, int, float]:
        candidate = candidates[index]
        outputs = tuple(result.outputs for result in candidate.run.results)
        score = (passed(candidate, "generated") + 0.5) * sum(map(bool, outputs)) * math.sqrt(alike[outputs])
        return candidate.run.load_error is None, passed(candidate, "user"), passed(candidate, "example"), score

    best = max(range(len(candidates)), key=support)
    return Choice(best, f"It passes {sum(map(candidates[best].passes, trusted))} of {len(trusted)} tests.")


def is_decisive(cases: Sequence[Case], candidates: Sequence[Candidate]) -> bool:
    """Whether more drafts are not worth asking for."""
    return any(c.run.load_error is None and all(map(c.passes, range(len(cases)))) for c in candidates)
