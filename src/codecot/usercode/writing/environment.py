"""The pipeline's environment for a user's code: each version is put into their files and tried there."""

import logging
import textwrap
from collections.abc import Mapping, Sequence

from codecot.parsing.code import Code
from codecot.pipeline.environment import Environment
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Attempt, Case
from codecot.task import Task
from codecot.usercode.functions import Target
from codecot.usercode.testing.user_tests import UserTest
from codecot.usercode.writing.fit import Unfit
from codecot.usercode.writing.patch import Patch
from codecot.usercode.writing.reply import Written

log = logging.getLogger(__name__)

_REQUESTS = {"draft": "drafting", "tests": "writing tests", "refine": "repairing"}


class PatchEnvironment(Environment):
    """The model is asked for `target`, and what it writes is added to `patch`. Subclasses read it and run the tests."""

    def __init__(
        self, target: Target, prompt: str, specification: str, patch: Patch, tests: Sequence[UserTest]
    ) -> None:
        super().__init__(Task(str(target), prompt, target.function.name))
        self.specification = specification
        self.target, self.patch, self.tests = target, patch, tests
        self._patches: dict[str, Patch] = {}  # by `Code.source`
        self._unreadable: dict[str, str] = {}  # likewise: why a reply could not be read

    def read_written(self, reply: str) -> Mapping[Target, Written]:
        """It may raise `Unfit`."""
        raise NotImplementedError

    def try_patch(self, patch: Patch, cases: Sequence[str]) -> CasesRun:
        """The results of `tests`, followed by those of `cases`."""
        raise NotImplementedError

    def progress(self, attempt: Attempt, cases: Sequence[Case]) -> str:
        raise NotImplementedError

    def patch_of(self, attempt: Attempt) -> Patch:
        return self._patches[attempt.code]

    def given_tests(self, examples: bool) -> list[Case]:
        return [Case(source=test.shown, origin="user") for test in self.tests] + super().given_tests(examples)

    def read_code(self, reply: str) -> Code:
        try:
            written = self.read_written(reply)
            source = "\n\n".join(code.source for code in written.values())
        except Unfit as error:
            written, source = {}, textwrap.indent(str(error), "# ")
            self._unreadable[source] = str(error)
        self._patches[source] = self.patch.including(written)
        return Code(source, source, "")

    def run(self, code: Code, cases: Sequence[Case]) -> CasesRun:
        try:
            if code.source in self._unreadable:
                raise Unfit(self._unreadable[code.source])
            run = self.try_patch(self._patches[code.source], [case.source for case in cases if case.origin != "user"])
        except Unfit as error:
            run = CasesRun(str(error), ())
        return CasesRun(run.load_error, (CaseResult("error", run.load_error),) * len(cases)) if run.load_error else run

    def whole_program(self, code: Code) -> str:
        return code.source

    def on_request(self, purpose: str) -> None:
        log.info("%s: %s...", self.target, _REQUESTS[purpose])

    def on_attempt(self, attempt: Attempt, cases: Sequence[Case]) -> None:
        if attempt.load_error:
            log.info("%s: the %s cannot be run: %s", self.target, attempt.kind, attempt.load_error.partition("\n")[0])
        elif cases:
            log.info("%s: the %s %s", self.target, attempt.kind, self.progress(attempt, cases))
