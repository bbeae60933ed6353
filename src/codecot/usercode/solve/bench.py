"""The pipeline's workbench for one stub: each version is put into the user's module and tried there."""

import logging
from collections.abc import Sequence

from codecot.parsing.code import Code
from codecot.pipeline.environment import Environment
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Attempt, Case
from codecot.task import Task
from codecot.usercode.solve.context import prompt_for
from codecot.usercode.solve.examiner import Examiner
from codecot.usercode.solve.find import Stub
from codecot.usercode.solve.fit import Unfit
from codecot.usercode.solve.reply import Written, read_reply
from codecot.usercode.solve.sheet import Sheet, tripped
from codecot.usercode.solve.user_tests import UserTest

log = logging.getLogger(__name__)

_REQUESTS = {"draft": "drafting", "tests": "writing tests", "refine": "repairing"}


class StubBench(Environment):
    """`wrong` are stubs that are known to fail. A user's test that calls one says nothing against this stub."""

    def __init__(
        self, sheet: Sheet, stub: Stub, examiner: Examiner, user_tests: Sequence[UserTest], wrong: Sequence[Stub]
    ) -> None:
        self._unfilled = sheet.without(stub).text()
        super().__init__(Task(str(stub), prompt_for(self._unfilled, stub), stub.name))
        self.written: dict[str, Written] = {}  # by `Code.source`
        self.has_waited = False  # some test could not finish, for want of another stub
        self._sheet, self._stub, self._examiner, self._user_tests = sheet, stub, examiner, user_tests
        self._wrong = wrong
        self._waiting: dict[str, int] = {}

    def read_code(self, reply: str) -> Code:
        written = read_reply(reply, self._unfilled, self._stub)
        if written is None:
            return Code("", "", "")
        self.written[written.source] = written
        return Code(written.source, written.source, "")

    def given_tests(self, examples: bool) -> list[Case]:
        return [Case(source=test.shown, origin="user") for test in self._user_tests] + super().given_tests(examples)

    def run(self, code: Code, cases: Sequence[Case]) -> CasesRun:
        try:
            sheet = self._sheet.filled(self._stub, self.written[code.source])
            program = sheet.testable_text()
        except Unfit as error:
            return CasesRun(str(error), (CaseResult("error", str(error)),) * len(cases))
        run = self._examiner.run(program, self._stub, [case.source for case in cases if case.origin != "user"])
        if run.load_error and not tripped(run.load_error):
            return CasesRun(run.load_error, (CaseResult("error", run.load_error),) * len(cases))
        results = [*(self._result(program, test) for test in self._user_tests), *run.results]
        # A test that got as far as an unfilled stub has found no fault yet. It runs again on the finished file.
        waiting = [tripped(result.message) is not None for result in results]
        for number, test in enumerate(self._user_tests):
            if results[number].status != "passed" and self._calls_wrong_stub(sheet, test):
                waiting[number] = True
        self._waiting[code.source] = sum(waiting)
        self.has_waited |= any(waiting)
        return CasesRun(None, tuple(CaseResult("passed") if w else r for w, r in zip(waiting, results, strict=True)))

    def _calls_wrong_stub(self, sheet: Sheet, test: UserTest) -> bool:
        return any(test in self._examiner.reaching(sheet.testable_text(other), other) for other in self._wrong)

    def _result(self, program: str, test: UserTest) -> CaseResult:
        results = self._examiner.results(program)
        # `test` is missing if it stood for a whole file that could not be collected yet.
        failures = (result for result in results.values() if result.status != "passed")
        return results.get(test) or next(failures, CaseResult("passed"))

    def whole_program(self, code: Code) -> str:
        return code.source

    def on_request(self, purpose: str) -> None:
        log.info("%s: %s...", self._stub, _REQUESTS[purpose])

    def on_attempt(self, attempt: Attempt, cases: Sequence[Case]) -> None:
        if attempt.load_error:
            log.info("%s: the %s cannot be run: %s", self._stub, attempt.kind, attempt.load_error.partition("\n")[0])
        elif cases:
            waiting = self._waiting.get(attempt.code, 0)
            aside = f", and {waiting} must wait for another stub" if waiting else ""
            passed = len(attempt.passed) - waiting
            log.info("%s: the %s passes %d of %d tests%s", self._stub, attempt.kind, passed, len(cases), aside)
