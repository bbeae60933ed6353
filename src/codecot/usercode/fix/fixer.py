"""Asks for new versions of the functions that failing tests reach, and keeps those that mend a test and break none."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from codecot.errors import InputError
from codecot.models.model import Model
from codecot.parsing.syntax import dedent
from codecot.pipeline.special_cases import hard_codes
from codecot.pipeline.workflow import Variant
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Attempt, Case
from codecot.usercode.changes import Changes, Texts
from codecot.usercode.context import Project
from codecot.usercode.fix.prompt import prompt_for
from codecot.usercode.fix.reply import read_fix
from codecot.usercode.fix.report import FixReport
from codecot.usercode.fix.suspects import find_suspects
from codecot.usercode.functions import FunctionName, Target, sites, targets_in
from codecot.usercode.source import source_of
from codecot.usercode.testing.runner import Results, TestRunner, advice_for, require_collected, result_of
from codecot.usercode.testing.user_tests import UserTest
from codecot.usercode.verdict import JudgedTest
from codecot.usercode.writing.environment import PatchEnvironment
from codecot.usercode.writing.patch import Patch
from codecot.usercode.writing.reply import Written
from codecot.wording import counted

log = logging.getLogger(__name__)

_MOST_TURNS_IN_VAIN = 3


class FixEnvironment(PatchEnvironment):
    """One turn: the model is asked for the first of `suspects`, and may write any. `texts` has earlier fixes."""

    def __init__(
        self,
        suspects: Sequence[Target],
        failing: Sequence[UserTest],
        texts: Texts,
        project: Project,
        runner: TestRunner,
    ) -> None:
        results = runner.results(texts)
        passing = [test for test, result in results.items() if result.status == "passed"]
        prompts = prompt_for(project.excerpt(texts), suspects, failing, results)
        super().__init__(suspects[0], *prompts, Patch(), [*failing, *passing])
        self._suspects, self._failing, self._texts, self._runner = suspects, len(failing), texts, runner

    def read_written(self, reply: str) -> dict[Target, Written]:
        return read_fix(reply, self._suspects)

    def texts_of(self, patch: Patch) -> dict[Path, str]:
        before = {target.module.file: target.module.text for target in patch.written}
        return {**self._texts, **{file: text for file, text in patch.texts().items() if text != before[file]}}

    def try_patch(self, patch: Patch, cases: Sequence[str]) -> CasesRun:
        texts = self.texts_of(patch)
        known = self._runner.results(texts)
        # Here a test that is skipped or blocked has not passed, or new code could get round one.
        own: list[CaseResult] = [result_of(test, known) for test in self.tests]
        run = self._runner.run_cases(texts, self.target, cases) if cases else CasesRun(None, ())
        return CasesRun(None, (*own, *run.results))

    def tally(self, attempt: Attempt) -> tuple[int, int]:
        """How many of the user's tests it mends, and how many it breaks."""
        mended = sum(number < self._failing for number in attempt.passed)
        return mended, len(self.tests) - self._failing - sum(
            self._failing <= n < len(self.tests) for n in attempt.passed
        )

    def progress(self, attempt: Attempt, cases: Sequence[Case]) -> str:
        mended, broken = self.tally(attempt)
        return f"mends {mended:,} of {counted(self._failing, 'failing test')}, and breaks {broken or 'none'}"


class Fixer:
    """`names` are the only functions that may change, if there are any."""

    def __init__(
        self, variant: Variant, model: Model, runner: TestRunner, project: Project, names: Sequence[str]
    ) -> None:
        self._program, self._runner, self._project, self._names = variant.build(model), runner, project, names
        self._texts: Texts = {}
        self._unrelated: set[UserTest] = set()
        self._changed: dict[tuple[Path, FunctionName], Target] = {}
        self._special_cases: list[Target] = []
        for name in names:
            if not any(target.is_called(name) for target in targets_in(project.modules)):
                raise InputError(f"There is no function {name} in the files to fix. Give a name or Class.method.")

    def fix(self) -> FixReport:
        at_first = self._runner.begin({})
        if not at_first:
            raise InputError(
                f"{self._runner.suite} has no test. It needs assert statements, pytest tests or unittest classes."
            )
        if failing := self._failing():
            log.info(
                "%s of %s fail. Finding the code that they reach...",
                f"{len(failing):,}",
                counted(len(at_first), "test"),
            )
            suspects = self._suspects(failing)
            if not suspects or not self._failing():
                self._refuse(at_first, failing[0])
            while self._mend_some(suspects) and (failing := self._failing()):
                suspects = self._suspects(failing)
        return self._report()

    def _failing(self) -> list[UserTest]:
        results = self._runner.results(self._texts)
        return [test for test, result in results.items() if result.fails and test not in self._unrelated]

    def _suspects(self, failing: Sequence[UserTest]) -> list[Target]:
        results = self._runner.results(self._texts)
        test_files = {test.file for test in results}
        modules = [
            replace(m, text=self._texts.get(m.file, m.text)) for m in self._project.modules if m.file not in test_files
        ]
        suspects, unrelated = find_suspects(modules, self._texts, failing, results, self._runner)
        self._unrelated.update(test for test in unrelated if self._runner.at_first.get(test) == results[test])
        return [target for target in suspects if not self._names or any(map(target.is_called, self._names))]

    def _refuse(self, results: Results, test: UserTest) -> None:
        require_collected(results)
        message = results[test].message
        which = " or ".join(self._names) or "any function in the files to fix"
        advice = advice_for(message) if "ModuleNotFoundError" in message else "Name the code that they test."
        advice += " Empty functions are filled by `codecot solve`." * message.startswith("NotImplementedError")
        raise InputError(f"The failing tests do not reach {which}. {advice}\n{JudgedTest.of_user(test, results[test])}")

    def _mend_some(self, suspects: list[Target]) -> bool:
        """Gives the likeliest suspects a turn each, until a version mends a test and breaks none."""
        failing = self._failing()
        for first in suspects[:_MOST_TURNS_IN_VAIN] if failing else ():
            ordered = [first, *(other for other in suspects if other != first)]
            environment = FixEnvironment(ordered, failing, self._texts, self._project, self._runner)
            solution = self._program.solve(environment)
            attempts = [a for a in (solution.answer, *solution.attempts) if not a.load_error and not a.undone]
            harmless = [attempt for attempt in attempts if environment.tally(attempt)[1] == 0]
            best = max(harmless, key=environment.tally, default=None)
            if best and environment.tally(best)[0]:
                self._keep(environment.patch_of(best), [failing[n] for n in best.passed if n < len(failing)])
                self._texts = environment.texts_of(environment.patch_of(best))
                return True
            if solution.is_cut_off(solution.answer):
                log.warning("The reply was cut off. Raise --max-tokens.")
        return False

    def _keep(self, patch: Patch, mended: Sequence[UserTest]) -> None:
        for target, written in patch.written.items():
            self._changed[target.module.file, target.function] = target
            source = source_of(target.module.text)
            before = dedent(source.lines_of(sites(source)[target.function].function))
            versions = {"before": before, "after": written.source, "prompt": before, "function": target.function.name}
            if any(hard_codes(test.shown, None, **versions) for test in mended):
                self._special_cases.append(target)

    def _report(self) -> FixReport:
        results, at_first = self._runner.results(self._texts), self._runner.at_first
        judged = []
        for test, result in results.items():
            if test in self._unrelated and result.fails:
                result = replace(result, excuse="unrelated", message=f"It reaches none of this code. {result.message}")
            elif test in at_first and at_first[test].fails:
                result = replace(result, excuse="")
            judged.append(JudgedTest.of_user(test, result))
        return FixReport(
            changes=Changes(self._project.modules, self._texts),
            judged=judged,
            failed_before=frozenset(t.name for t, r in at_first.items() if r.fails and t not in self._unrelated),
            changed=list(self._changed.values()),
            special_cases=self._special_cases,
        )
