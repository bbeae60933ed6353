"""The pipeline's environment for one stub."""

from collections.abc import Sequence

from codecot.parsing.syntax import parse
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Attempt, Case
from codecot.usercode.context import Detail, Excerpt, Project, words_of
from codecot.usercode.functions import Target
from codecot.usercode.solve.stub_tests import StubTests
from codecot.usercode.surroundings import show_surroundings
from codecot.usercode.testing.runner import result_of
from codecot.usercode.testing.user_tests import UserTest
from codecot.usercode.writing.environment import PatchEnvironment
from codecot.usercode.writing.patch import Patch, tripped
from codecot.usercode.writing.reply import Written, read_function, statements_in

_MOST_TESTS_SHOWN = 3


class StubEnvironment(PatchEnvironment):
    """`wrong` are stubs that are known to fail. A user's test that calls one says nothing against this stub."""

    def __init__(
        self,
        stub: Target,
        patch: Patch,
        project: Project,
        runs: StubTests,
        tests: Sequence[UserTest],
        wrong: Sequence[Target],
    ) -> None:
        unfilled = patch.without(stub).texts()
        self._text = unfilled.get(stub.module.file, stub.module.text)
        super().__init__(stub, *prompt_for(project.excerpt(unfilled), stub, tests), patch, tests)
        self.has_waited = False  # some test could not finish, for want of another stub
        self._runs, self._wrong = runs, wrong
        self._waiting: dict[Written, int] = {}

    def read_written(self, reply: str) -> dict[Target, Written]:
        written = read_function(statements_in(reply), self._text, self.target.function)
        return {self.target: written} if written else {}

    def try_patch(self, patch: Patch, cases: Sequence[str]) -> CasesRun:
        run = self._runs.run_cases(patch, self.target, cases)
        if run.load_error and not tripped(run.load_error):
            return run
        known = self._runs.results(patch)
        own = [result_of(test, known) for test in self.tests]
        results = [*(result if result.fails else CaseResult("passed") for result in own), *run.results]
        # A test that got as far as an unfilled stub has found no fault yet. It runs again on the finished files.
        waiting = [tripped(result.message) is not None for result in results]
        if any(result.fails for result in own):
            shared = {test for other in self._wrong for test in self._runs.reaching(patch, other)}
            for number, test in enumerate(self.tests):
                waiting[number] |= own[number].fails and test in shared
        self._waiting[patch.written[self.target]] = sum(waiting)
        self.has_waited |= any(waiting)
        return CasesRun(None, tuple(CaseResult("passed") if w else r for w, r in zip(waiting, results, strict=True)))

    def progress(self, attempt: Attempt, cases: Sequence[Case]) -> str:
        waiting = self._waiting.get(self.patch_of(attempt).written[self.target], 0)
        aside = f", and {waiting} must wait for another stub" if waiting else ""
        return f"passes {len(attempt.passed) - waiting:,} of {len(cases):,} tests{aside}"


def prompt_for(excerpt: Excerpt, stub: Target, tests: Sequence[UserTest]) -> tuple[str, str]:
    """The prompt, and the same without the tests. Those that name the stub are shown first, and then the shortest."""
    part = excerpt.files[stub.module.file].part_of(stub)
    if len(part.top.text) <= excerpt.room // 2:
        excerpt.show(part.top, Detail.WHOLE)
    excerpt.show(part, Detail.WHOLE, must=True)
    excerpt.show(part.top, Detail.SUMMARY)

    name = stub.function.short_name
    shown: dict[str, str] = {}
    room = excerpt.room // 4
    for test in sorted(tests, key=lambda test: (name not in words_of(test.shown), len(test.shown))):
        tree = parse(test.shown) if len(shown) < _MOST_TESTS_SHOWN and len(test.shown) <= room else None
        if tree and tree.body and test.function not in shown:
            shown[test.function], room = test.shown, room - len(test.shown)
    quoted = "\n\n".join(shown.values())
    excerpt.room -= len(quoted)
    show_surroundings(excerpt, part, words_of(quoted))
    return excerpt.text(part, quoted and f"# Some of the tests that must pass\n{quoted}"), excerpt.text(part)
