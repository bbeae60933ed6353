"""Fills stubs one by one, tests the finished file, and goes back to those that were judged too early."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from codecot.models.model import Model
from codecot.pipeline.program import CodeCoT
from codecot.recipe import Recipe
from codecot.sandbox import CaseResult
from codecot.solution import Attempt, Solution
from codecot.usercode.solve.bench import StubBench
from codecot.usercode.solve.blame import excused
from codecot.usercode.solve.examiner import Examiner
from codecot.usercode.solve.find import Stub
from codecot.usercode.solve.fit import Unfit
from codecot.usercode.solve.sheet import Sheet, tripped
from codecot.usercode.solve.user_tests import UserTest
from codecot.usercode.solve.verdict import Check, Finding, Outcome

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Work:
    solution: Solution
    user_tests: list[UserTest]
    has_waited: bool
    unfilled: str | None


@dataclass(frozen=True)
class Solver:
    recipe: Recipe
    model: Model
    examiner: Examiner
    always_generates: bool = False  # tests even for a stub that the user's tests reach

    def solve(self, stubs: Sequence[Stub]) -> Outcome:
        sheet = Sheet.blank(self.examiner.module, stubs)
        self.examiner.begin(sheet)
        work: dict[Stub, _Work] = {}
        for stub in stubs:
            sheet, work[stub] = self._fill(sheet, stub, work)
        outcome = self._judge(sheet, work)

        # One stub's second turn can show that an earlier one is at fault too.
        waiting = list(stubs)
        while due := [s for s in waiting if outcome.findings[s].failures and self._knew_less(sheet, s, work[s])]:
            waiting.remove(stub := due[0])
            log.info("%s: it fails now that the other stubs are filled, so it gets another turn", stub)
            new_sheet, again = self._fill(sheet, stub, work)
            new_outcome = self._judge(new_sheet, work | {stub: again})
            if not again.unfilled and new_outcome.merit > outcome.merit:
                sheet, work[stub], outcome = new_sheet, again, new_outcome
        return outcome

    def _knew_less(self, sheet: Sheet, stub: Stub, work: _Work) -> bool:
        """Whether the stub seemed right in its turn, when some of its tests had no say yet."""
        return work.solution.verdict != "failing" and (
            work.has_waited or self._user_tests(sheet, stub) != work.user_tests
        )

    def _user_tests(self, sheet: Sheet, stub: Stub) -> list[UserTest]:
        return self.examiner.reaching(sheet.testable_text(stub), stub) if self.examiner.tests else []

    def _wrong_without(self, sheet: Sheet, stub: Stub, work: dict[Stub, _Work]) -> list[Stub]:
        """The stubs that fail a test which no model wrote, and in which `stub` has no part."""
        suspects = {other: done for other, done in work.items() if other != stub and done.solution.verdict == "failing"}
        findings = self._judge(sheet.without(stub), suspects).findings if suspects else {}
        return [other for other, found in findings.items() if any(c.origin != "generated" for c in found.failures)]

    def _fill(self, sheet: Sheet, stub: Stub, work: dict[Stub, _Work]) -> tuple[Sheet, _Work]:
        user_tests = self._user_tests(sheet, stub)
        recipe = self.recipe.changed(tests=False) if user_tests and not self.always_generates else self.recipe
        bench = StubBench(sheet, stub, self.examiner, user_tests, self._wrong_without(sheet, stub, work))
        solution = CodeCoT(recipe, model=self.model).solve(bench)
        answer = _answer(solution)
        unfilled = answer.load_error
        if not unfilled:
            try:
                filled = sheet.filled(stub, bench.written[answer.code])
                filled.text()
                sheet = filled
            except Unfit as error:  # a recipe without tests has not tried it
                unfilled = str(error)
        if unfilled and solution.exchanges[answer.exchange].cut_off:
            unfilled += "\nThe reply was cut off. Raise --max-tokens."
        return sheet, _Work(solution, user_tests, bench.has_waited, unfilled)

    def _judge(self, sheet: Sheet, work: dict[Stub, _Work]) -> Outcome:
        program = sheet.testable_text()
        results = self.examiner.results(program)
        own = {test: Check(test.name, "user", r, test.script, _waits(r)) for test, r in results.items()}
        findings, reached = {}, set()
        for stub, done in work.items():
            tests = self._user_tests(sheet, stub)
            reached.update(tests)
            checks = [own[test] for test in tests if test in own]
            findings[stub] = Finding(checks + self._recheck(program, stub, done.solution, checks), done.unfilled)
        others = [check for test, check in own.items() if test not in reached]
        others += [Check(name, "user", r, None, r.message) for name, r in self.examiner.unusable.items()]
        load_error = self.examiner.load_error(program)
        findings = excused(findings, sheet, self.examiner)
        return Outcome(sheet.text(), findings, others, None if tripped(load_error) else load_error)

    def _recheck(self, program: str, stub: Stub, solution: Solution, user_checks: list[Check]) -> list[Check]:
        """The examples and generated tests once more, since a later stub may have changed how they go."""
        cases = {number: case for number, case in enumerate(solution.tests) if case.origin != "user"}
        results = self.examiner.run(program, stub, [case.source for case in cases.values()]).results if cases else ()
        doubts = {doubt.case: doubt.reason for doubt in solution.doubted}
        is_vouched_for = bool(user_checks) and all(check.passed for check in user_checks)
        checks = []
        for (number, case), result in zip(cases.items(), results, strict=True):
            outranked = "Your tests pass, and outrank it." if is_vouched_for and case.origin == "generated" else None
            set_aside = None if result.status == "passed" else _waits(result) or doubts.get(number) or outranked
            checks.append(Check(case.source.strip(), case.origin, result, case.source, set_aside))
        return checks


def _waits(result: CaseResult) -> str | None:
    return f"It needs {stub}, which is still a stub." if (stub := tripped(result.message)) else None


def _answer(solution: Solution) -> Attempt:
    """The recipe's choice, unless another version does better on the user's tests, as it may without the guard."""

    def rank(attempt: Attempt) -> tuple[bool, int]:
        return attempt.load_error is None, sum(solution.tests[n].origin == "user" for n in attempt.passed)

    return max([solution.answer, *solution.attempts], key=rank)
