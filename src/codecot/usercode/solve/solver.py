"""Fills stubs one by one, tests the finished files, and goes back to those that were judged too early."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from codecot.models.model import Model
from codecot.pipeline.workflow import Variant
from codecot.sandbox import CaseResult
from codecot.solution import Attempt, Solution
from codecot.usercode.changes import Changes
from codecot.usercode.context import Project
from codecot.usercode.functions import Target
from codecot.usercode.project import as_modules, imported_words
from codecot.usercode.solve.blame import excused
from codecot.usercode.solve.environment import StubEnvironment
from codecot.usercode.solve.report import Finding, SolveReport
from codecot.usercode.solve.stub_tests import StubTests
from codecot.usercode.solve.stubs import find_stubs
from codecot.usercode.testing.runner import TestRunner, is_within
from codecot.usercode.testing.user_tests import UserTest
from codecot.usercode.verdict import JudgedTest
from codecot.usercode.writing.fit import Unfit
from codecot.usercode.writing.patch import Patch, tripped

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Turn:
    solution: Solution
    user_tests: list[UserTest]
    has_waited: bool
    unfilled: str | None


class Solver:
    """With `always_generates`, the model writes tests even for a stub that the user's tests reach."""

    def __init__(
        self,
        variant: Variant,
        model: Model,
        runner: TestRunner,
        project: Project,
        stubs: Sequence[Target],
        always_generates: bool,
    ) -> None:
        self._variant, self._model, self._project, self._stubs = variant, model, project, stubs
        self._always_generates = always_generates
        imported = {word for module in project.modules for word in imported_words(module.text)}
        nearby = as_modules(neighbour for neighbour in project.neighbours if neighbour.short_name in imported)
        others = [stub for stub in find_stubs([*project.modules, *nearby]) if stub not in stubs]
        self._runs = StubTests(runner, others)

    def solve(self, has_check: bool) -> SolveReport:
        patch = Patch(tuple(self._stubs))
        self._runs.begin(patch, has_check)
        turns: dict[Target, _Turn] = {}
        for stub in self._stubs:
            patch, turns[stub] = self._fill(patch, stub, turns)
        report = self._judge(patch, turns)

        # One stub's second turn can show that an earlier one is at fault too.
        waiting = list(self._stubs)
        while due := [s for s in waiting if report.findings[s].failures and self._knew_less(patch, s, turns[s])]:
            waiting.remove(stub := due[0])
            log.info("%s: it fails now that the other stubs are filled, so it gets another turn", stub)
            new_patch, again = self._fill(patch, stub, turns)
            new_report = self._judge(new_patch, turns | {stub: again})
            if not again.unfilled and new_report.merit > report.merit:
                patch, turns[stub], report = new_patch, again, new_report
        return report

    def _knew_less(self, patch: Patch, stub: Target, turn: _Turn) -> bool:
        """Whether the stub seemed right in its turn, when some of its tests had no say yet."""
        seemed_right = turn.solution.verdict != "failing"
        return seemed_right and (turn.has_waited or self._reaching(patch, stub) != turn.user_tests)

    def _reaching(self, patch: Patch, stub: Target) -> list[UserTest]:
        # With one stub the first run has shown that, whatever imports and helpers have come since.
        return self._runs.reaching(patch if self._stubs[1:] else patch.without(stub), stub)

    def _wrong_without(self, patch: Patch, stub: Target, turns: dict[Target, _Turn]) -> list[Target]:
        """The stubs that fail a test which no model wrote, and in which `stub` has no part."""
        suspects = {
            other: turn for other, turn in turns.items() if other != stub and turn.solution.verdict == "failing"
        }
        findings = self._judge(patch.without(stub), suspects).findings if suspects else {}
        return [other for other, found in findings.items() if any(t.origin != "generated" for t in found.failures)]

    def _fill(self, patch: Patch, stub: Target, turns: dict[Target, _Turn]) -> tuple[Patch, _Turn]:
        tests = self._reaching(patch, stub)
        variant = self._variant.changed(tests=False) if tests and not self._always_generates else self._variant
        wrong = self._wrong_without(patch, stub, turns)
        environment = StubEnvironment(stub, patch, self._project, self._runs, tests, wrong)
        solution = variant.build(self._model).solve(environment)
        answer = _answer(solution)
        unfilled = answer.load_error
        if not unfilled:
            try:
                environment.patch_of(answer).texts()
                patch = environment.patch_of(answer)
            except Unfit as error:  # a recipe without tests has not tried it
                unfilled = str(error)
        if unfilled and solution.is_cut_off(answer):
            unfilled += "\nThe reply was cut off. Raise --max-tokens."
        return patch, _Turn(solution, tests, environment.has_waited, unfilled)

    def _judge(self, patch: Patch, turns: dict[Target, _Turn]) -> SolveReport:
        own = {test: JudgedTest.of_user(test, r, _waits(r)) for test, r in self._runs.results(patch).items()}
        findings, reached = {}, set()
        for stub, turn in turns.items():
            reaching = set(self._reaching(patch, stub))
            groups = [test for test in reaching if test.is_group]
            tests = [test for test in own if test in reaching or any(is_within(test, group) for group in groups)]
            reached.update(tests)
            judged = [own[test] for test in tests]
            findings[stub] = Finding(judged + self._recheck(patch, stub, turn.solution, judged), turn.unfilled)
        load_error = self._runs.load_error(patch)
        return SolveReport(
            changes=Changes(self._project.modules, patch.texts()),
            findings=excused(findings, patch, self._runs.runner),
            others=[judged for test, judged in own.items() if test not in reached],
            load_error=load_error and load_error[1],
        )

    def _recheck(self, patch: Patch, stub: Target, solution: Solution, own: list[JudgedTest]) -> list[JudgedTest]:
        """The examples and generated tests once more, since a later stub may have changed how they go."""
        cases = {number: case for number, case in enumerate(solution.tests) if case.origin != "user"}
        results = self._runs.run_cases(patch, stub, [case.source for case in cases.values()]).results if cases else ()
        doubts = {doubt.case: doubt.reason for doubt in solution.doubted}
        is_vouched_for = any(test.passed for test in own) and not any(test.counts_against for test in own)
        judged = []
        for (number, case), result in zip(cases.items(), results, strict=True):
            outranked = "Your tests pass, and outrank it." if is_vouched_for and case.origin == "generated" else None
            set_aside = None if result.status == "passed" else _waits(result) or doubts.get(number) or outranked
            judged.append(JudgedTest(case.source.strip(), case.origin, result, case.source, set_aside))
        return judged


def _waits(result: CaseResult) -> str | None:
    return f"It needs {stub}, which is still a stub." if (stub := tripped(result.message)) else None


def _answer(solution: Solution) -> Attempt:
    """The recipe's choice, unless another version does better on the user's tests, as it may without the guard."""

    def rank(attempt: Attempt) -> tuple[bool, int]:
        return attempt.load_error is None, sum(solution.tests[n].origin == "user" for n in attempt.passed)

    return max([solution.answer, *solution.attempts], key=rank)
