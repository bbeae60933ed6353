"""`codecot solve`: fills stubs one by one, tests the finished files, and goes back to those judged too early."""

import logging
import os
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codecot.models.model import Model
from codecot.modules.stock import stub_for
from codecot.parsing.syntax import global_names, reindent
from codecot.pipeline.workflow import ProgramSpec
from codecot.sandbox import CaseResult, CasesRun, Sandbox
from codecot.solution import Attempt, Case, Solution
from codecot.usercode.context import Project
from codecot.usercode.engine import EditEnvironment, Request
from codecot.usercode.project import Changes, Texts, UserModule, import_roots, path_of
from codecot.usercode.source import Target, changed_targets, source_of, with_conventions_of, words_of
from codecot.usercode.stubs import StubTests, as_stub, stub_request, tripped
from codecot.usercode.testing.runner import TestRunner
from codecot.usercode.testing.suite import PASSED, Results, Status, UserResult, UserTest
from codecot.usercode.verdict import Outcome
from codecot.wording import counted

log = logging.getLogger(__name__)

_KINDS = {"user": "user test", "example": "docstring example", "generated": "generated test"}
_SAVED_TESTS = '''\
"""Tests of {name} that passed when `codecot solve` filled the stubs. A model wrote those named "generated"."""

import importlib
import sys
from pathlib import Path

for folder in {folders!r}:
    sys.path.insert(0, str((Path(__file__).parent / folder).resolve()))


def load(name):
    """The module, with its top level run afresh so that no test sees what another left behind."""
    return importlib.reload(importlib.import_module(name))
'''

Findings = dict[Target, Results]  # how the tests of each stub went


def module_for(task: str, names: Sequence[str], tests: Sequence[str], model: Model, python: str | None) -> UserModule:
    """Turn a sentence into a module with one stub, for which the model proposes the signature."""
    with Sandbox(python=python) as sandbox:
        sandbox.run_script("")  # a wrong interpreter is refused before any request
    files = [path for path in map(path_of, tests) if not path.is_dir()]
    usage = UserModule.read(files[0]).text if files else ""
    log.info("Choosing a signature...")
    text = stub_for(task, next(iter(names), None), usage, model)
    return UserModule(Path("solution.py"), text, "utf-8", "solution", ())


class _Turn(EditEnvironment):
    """One stub's turn. `wrong` are the stubs that are known to fail."""

    solution: Solution
    error: str | None = None  # why no code went in

    def __init__(self, request: Request, runs: StubTests, wrong: Sequence[Target]) -> None:
        super().__init__(request)
        self.has_waited = False  # some test could not finish, for want of another stub
        self._runs, self._wrong, self._waiting = runs, wrong, 0

    def try_version(self, texts: Texts, cases: Sequence[str]) -> CasesRun:
        run = self._runs.run_cases(texts, self.target, cases)
        if run.load_error and not tripped(run.load_error):
            return run
        own = self.own_results(self._runs.results(texts))
        results: list[CaseResult] = [*(result if result.fails else PASSED for result in own), *run.results]
        # A test that got as far as an empty stub has found no fault yet. It runs again on the finished files.
        waiting = {number for number, result in enumerate(results) if tripped(result.message)}
        if failing := [number for number, result in enumerate(own) if result.fails]:
            shared = {test for other in self._wrong for test in self._runs.reaching(texts, other)}
            waiting.update(number for number in failing if self.tests[number] in shared)
        self._waiting, self.has_waited = len(waiting), self.has_waited or bool(waiting)
        return CasesRun(None, tuple(PASSED if number in waiting else each for number, each in enumerate(results)))

    def progress(self, attempt: Attempt, cases: Sequence[Case]) -> str:
        aside = f", and {self._waiting} must wait for another stub" if self._waiting else ""
        return f"passes {max(len(attempt.passed) - self._waiting, 0):,} of {len(cases):,} tests{aside}"


@dataclass
class Solver:
    """Fills `stubs` in their order."""

    spec: ProgramSpec
    model: Model
    runner: TestRunner
    project: Project
    stubs: Sequence[Target]
    only: Sequence[str] = ()  # if there are any, no other function may change
    always_generates: bool = False  # the model writes tests even for a stub that the user's tests reach

    def __post_init__(self) -> None:
        self._tests = StubTests(self.runner, self.project, self.stubs)
        self._texts: Texts = {}
        self._turns: dict[Target, _Turn] = {}
        self._findings: Findings = {}

    def solve(self, has_check: bool) -> Outcome:
        self._tests.begin(has_check)
        for stub in self.stubs:
            self._texts, self._turns[stub] = self._fill(stub)
        self._findings = self._judge(self._texts, self._turns)

        # One stub's second turn can show that an earlier one is at fault too.
        waiting = list(self.stubs)
        while due := next(filter(self._was_judged_too_early, waiting), None):
            waiting.remove(due)
            log.info("%s: it fails now that the other stubs are filled, so it gets another turn", due)
            texts, turn = self._fill(due)
            findings = self._judge(texts, self._turns | {due: turn})
            if not turn.error and _merit(findings) > _merit(self._findings):
                self._texts, self._turns[due], self._findings = texts, turn, findings
        return self._outcome()

    def pytest_file(self, path: Path) -> tuple[str, int]:
        """Write the tests that passed as a pytest file, and count them. Only what passes under pytest is kept."""
        scripts = {t.script: (stub, t) for stub, own in self._findings.items() for t in own.that("passed") if t.script}
        functions = {}
        for number, (script, (stub, test)) in enumerate(scripts.items(), start=1):
            name, module = re.sub(r"\W+", "_", f"test_{stub.name}_{test.origin}_{number}"), stub.module
            # A case saw the module's names without importing them, and `import *` is not allowed in a function.
            script = re.sub(rf"(?m)^from {re.escape(module.name)} import \*$", "", script).strip()
            used = words_of(script) & global_names(module.text_in(self._texts))[1] - global_names(script)[1]
            lines = [f"module = load({module.name!r})", *(f"{word} = module.{word}" for word in sorted(used)), script]
            functions[name] = f"def {name}():\n" + reindent("\n".join(lines), lambda line: f"    {line}") + "\n"

        modules = self.project.modules
        roots = import_roots(modules) or [modules[0].file.parent]
        folders = [Path(os.path.relpath(root, path.resolve().parent)).as_posix() for root in reversed(roots)]
        head = _SAVED_TESTS.format(name=", ".join(module.name for module in modules), folders=folders)
        while functions:
            text = "\n\n".join([head, *functions.values()])
            passed = {test.name.partition("::")[2] for test in self.runner.run_file(self._texts, text).that("passed")}
            if functions.keys() <= passed:
                return text, len(functions)
            for name in sorted(functions.keys() - passed):
                log.warning("This test is not saved, since it fails under pytest:\n%s", functions.pop(name))
        return "", 0

    def _was_judged_too_early(self, stub: Target) -> bool:
        """Whether the stub fails, but seemed right in its turn, when some of its tests had no say yet."""
        turn = self._turns[stub]
        if self._findings[stub].status != "failing" or turn.solution.verdict == "failing":
            return False
        return turn.has_waited or self._tests.reaching(self._texts, stub) != turn.tests

    def _fill(self, stub: Target) -> tuple[Texts, _Turn]:
        """Give a stub a turn. If it has had one, it starts from nothing again."""
        tests, is_empty = self._tests.reaching(self._texts, stub), stub.part(self._texts).is_empty
        base = self._texts if is_empty else _unfilled(self._texts, stub)
        # A user's test that calls a stub which is known to be wrong says nothing against this one.
        failed = {s: turn for s, turn in self._turns.items() if s != stub and turn.solution.verdict == "failing"}
        judged = self._judge(base, failed) if failed else {}
        wrong = [s for s in judged if any(test.origin != "generated" for test in judged[s].that("failed"))]

        turn = _Turn(stub_request(self.project, base, stub, tests, self.only), self._tests, wrong)
        spec = self.spec.changed(tests=False) if tests and not self.always_generates else self.spec
        turn.solution = spec.build(self.model).solve(turn)

        def rank(attempt: Attempt) -> tuple[bool, int]:
            """Without the guard, the recipe's choice may do worse on the user's tests than another version."""
            return bool(turn.version_of(attempt)), sum(number < len(tests) for number in attempt.passed)

        answer = max([turn.solution.answer, *turn.solution.attempts], key=rank)
        if is_empty and not turn.version_of(answer):
            turn.error = turn.why_refused(answer)
            turn.error += "\nThe reply was cut off. Raise --max-tokens." * turn.solution.is_cut_off(answer)
        return turn.version_of(answer) or self._texts, turn

    def _user_results(self, texts: Texts) -> Results:
        return Results({test: each.set_aside(_waits(each)) for test, each in self._tests.results(texts).items()})

    def _judge(self, texts: Texts, turns: dict[Target, _Turn]) -> Findings:
        """Run each stub's tests once more, since a later stub may have changed how they go."""
        everything, findings = self._user_results(texts), {}
        for stub, turn in turns.items():
            reaching = set(self._tests.reaching(texts, stub))
            reaching.update([test for group in reaching if group.is_group for test in everything if group.covers(test)])
            findings[stub] = own = Results({test: result for test, result in everything.items() if test in reaching})
            outranked = "Your tests pass, and outrank it." if own.status == "passed" else None
            doubts = {doubt.case: doubt.reason for doubt in turn.solution.doubted}
            cases = {number: case for number, case in enumerate(turn.solution.tests) if case.origin != "user"}
            results = self._tests.run_cases(texts, stub, [c.source for c in cases.values()]).results if cases else ()
            for (number, case), result in zip(cases.items(), results, strict=True):
                excuse = _waits(result) or doubts.get(number) or (outranked if case.origin == "generated" else None)
                test = UserTest(case.source.strip(), case.source, case.source, origin=case.origin)
                own[test] = UserResult(**vars(result)).set_aside(excuse)
        self._share_blame(findings, texts)
        return findings

    def _share_blame(self, findings: Findings, texts: Texts) -> None:
        """A test may reach several stubs. Set a stub's failures aside if others, failing alone, explain them all."""
        failing = {stub: own.that("failed") for stub, own in findings.items() if own.status == "failing"}
        if len(failing) < 2:
            return

        def reaches(stub: Target, test: UserTest, other: Target) -> bool:
            if test.origin == "user" or other == stub:
                return test in failing[other]
            run = self.runner.run_cases(self._tests.wired(texts, other), stub, [test.shown])
            return tripped(run.results[0].message) == str(other)

        reach = {(s, t): frozenset(o for o in failing if reaches(s, t, o)) for s in failing for t in failing[s]}
        evidence = dict.fromkeys((stub, test.origin == "generated", reached) for (stub, test), reached in reach.items())

        def excuse(stub: Target, test: UserTest) -> str | None:
            for other, is_generated, reached in evidence:
                if (test.origin == "generated" or not is_generated) and reached <= reach[stub, test] - {stub}:
                    return f"It needs {other}, which is still failing."
            return None

        for stub, tests in failing.items():
            excused = Results({test: findings[stub][test].set_aside(excuse(stub, test)) for test in tests})
            if excused.status != "failing":
                findings[stub] |= excused

    def _outcome(self) -> Outcome:
        modules, texts, lines, functions = self.project.modules, self._texts, [], []
        heard = set().union(*self._findings.values())
        others = Results({test: result for test, result in self._user_results(texts).items() if test not in heard})
        statuses: set[Status] = {"failing"} if others.status == "failing" else set()
        for stub, own in self._findings.items():
            error = self._turns[stub].error
            statuses.add(status := "failing" if error else own.status)
            lines.append(f"{stub}: not filled. {error}" if error else f"{stub}: {_account(own)}")
            functions.append({"path": str(stub.module.path), "name": stub.name, "verdict": status, "error": error})
        changed = [target for target in changed_targets(modules, texts) if target not in self._findings]
        if names := [target.name for target in changed if source_of(target.module.text).named(target.name)]:
            lines.append(f"Also changed: {', '.join(dict.fromkeys(names))}.")
        lines += others.problems()
        if unrelated := len(others.that("passed")):
            lines.append(f"Also passed: {unrelated:,} of your tests that reach none of these.")
        tests = dict.fromkeys(pair for own in (*self._findings.values(), others) for pair in own.items())
        worst = next(status for status in ("failing", "untested", "passed") if status in statuses)
        load_error = self._tests.load_error(texts)
        return Outcome(Changes(modules, texts), list(tests), worst, lines, functions, load_error and load_error[1])


def _unfilled(texts: Texts, stub: Target) -> Texts:
    """Empty a stub again, and take out the imports and helpers that came with its code."""
    module = stub.module
    text, needed = as_stub(stub, texts)[module.file], set(stub.part(texts).uses)
    while True:
        source = source_of(text)
        used = global_names(source.text)[0] | global_names(module.text)[1]
        idle = [part for part in source.top_parts if part.binds & needed and not part.binds & used]
        if not idle:
            return {**texts, module.file: text}
        stop = next((n for n in range(idle[0].lines.stop, len(source.lines)) if source.lines[n]), idle[0].lines.stop)
        lines = idle[0].lines if idle[0].is_import else range(idle[0].with_comments.start, stop)
        text, needed = with_conventions_of(text, source.replacing(lines, [])), needed | idle[0].uses


def _waits(result: CaseResult) -> str | None:
    return f"It needs {stub}, which is still a stub." if (stub := tripped(result.message)) else None


def _merit(findings: Findings) -> tuple[int, ...]:
    results = {(test, own[test]) for own in findings.values() for test in own.that("passed")}  # stubs share some tests
    passed = Counter(test.origin for test, _ in results)
    return passed["user"], passed["example"], sum(own.status == "passed" for own in findings.values())


def _account(results: Results) -> str:
    """Say how a stub did on each kind of test."""
    total = Counter(test.origin for test, result in results.items() if not result.excuse)
    passed = Counter(test.origin for test in results.that("passed"))
    counts = [f"{passed[key]:,} of {counted(total[key], kind)}" for key, kind in _KINDS.items() if total[key]]
    head = {"passed": "passed", "failing": "still failing; it passed", "untested": "untested"}[results.status]
    details = results.problems("Set aside")
    return "\n".join([f"{head} {', '.join(counts)}".rstrip(), *(textwrap.indent(line, "  ") for line in details)])
