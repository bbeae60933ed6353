"""`codecot solve`: finds stubs, fills them one by one, tests the files, and goes back to those judged too early."""

import logging
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from codecot.errors import InputError
from codecot.models.model import Model
from codecot.modules.stock import stub_for
from codecot.parsing.syntax import global_names, margin, reindent
from codecot.pipeline.workflow import ProgramSpec
from codecot.sandbox import CaseResult, CasesRun, Sandbox
from codecot.solution import Attempt, Case, Solution
from codecot.usercode.checks import Rules
from codecot.usercode.context import Excerpt, Project, whole
from codecot.usercode.engine import EditEnvironment, Request
from codecot.usercode.project import Changes, Texts, UserModule, import_roots, imported_words, path_of
from codecot.usercode.source import (
    Part,
    Target,
    changed_targets,
    is_called,
    opened,
    source_of,
    targets_in,
    with_conventions_of,
    words_of,
)
from codecot.usercode.testing.runner import TestRunner
from codecot.usercode.testing.suite import PASSED, Results, Status, UserResult, UserTest, advice_for
from codecot.usercode.verdict import Outcome
from codecot.wording import counted

log = logging.getLogger(__name__)

_Test = TypeVar("_Test")
_Result = TypeVar("_Result", bound=CaseResult)
_MOST_TESTS_SHOWN = 3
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


def find_stubs(modules: Sequence[UserModule]) -> list[Target]:
    """List the functions that wait for their code, without those that are empty on purpose."""
    parts = targets_in(modules)
    return [stub for stub, part in parts.items() if not (_why_not(part) or _why_unlikely(part, parts.values()))]


def choose_stubs(modules: Sequence[UserModule], names: Sequence[str]) -> list[Target]:
    """List the stubs that `names` mean, or else all, each after its constructor and those that it mentions."""
    everything = {target: part for target, part in targets_in(modules).items() if part.is_function}
    files = " and ".join(str(module.path) for module in modules) + (" have" if modules[1:] else " has")
    chosen = [stub for name in names for stub in _named(name, everything, files)] or find_stubs(modules)
    for stub, part in everything.items():
        if not names and not _why_not(part) and (why := _why_unlikely(part, everything.values())):
            log.info("%s is left alone: %s. To fill it, add --function %s.", stub, why, stub.name)
    if not chosen:
        raise InputError(
            f"{files} no stub to fill. A stub is a function or method whose body is only a docstring, "
            "`pass`, `...` or `raise NotImplementedError`."
        )
    waiting, ordered = [stub for stub in everything if stub in chosen], []

    def visit(stub: Target) -> None:
        waiting.remove(stub)
        words = set() if stub.short_name == "__init__" else words_of(everything[stub].text) - {stub.short_name}
        constructor = stub.module, f"{stub.name.rpartition('.')[0]}.__init__"
        while first := [s for s in waiting if s.short_name in words or (s.module, s.name) == constructor]:
            visit(first[0])
        ordered.append(stub)

    while waiting:
        visit(waiting[0])
    return ordered


def _named(name: str, everything: dict[Target, Part], files: str) -> list[Target]:
    meant = [stub for stub in everything if stub.name == name]
    meant = meant or [stub for stub in everything if is_called(stub.name, name)]
    if not meant:
        known = dict.fromkeys(stub.name for stub, part in everything.items() if not _why_not(part))
        raise InputError(f"{files} no function {name}. Its stubs: {', '.join(known) or 'none'}.")
    stubs = [stub for stub in meant if not _why_not(everything[stub])]
    if not stubs:
        raise InputError(f"{name} is not a stub: {_why_not(everything[meant[-1]])}.")
    if len(full_names := dict.fromkeys(stub.name for stub in stubs)) > 1:
        raise InputError(f"{name} could be {' or '.join(full_names)}. Name its class too.")
    return stubs


def _why_not(part: Part) -> str | None:
    if not part.is_empty:
        return "it has a body. Empty that, or use `codecot fix` or `codecot rewrite`"
    if "overload" in part.decorators:
        return "it only declares an overload"
    if any(name.startswith("abstract") for name in part.decorators):
        return "it is abstract"
    return "it is a member of a protocol" if part.owner and "Protocol" in part.owner.bases else None


def _why_unlikely(part: Part, everything: Iterable[Part]) -> str | None:
    if any(name.startswith("singledispatch") for name in part.decorators):
        return "it is the fallback of a generic function"
    if part.decorators & {"group", "callback"}:
        return "it only groups commands"
    for owner in (other.owner for other in everything if other.short_name == part.short_name):
        if owner and part.owner and part.owner.short_name in owner.bases:
            return f"{owner.short_name} overrides it"
    is_hook = part.owner and part.body.start == part.heading.stop and re.search(r"\bpass\s*(#.*)?$", part.text)
    return "it has no docstring, and may be meant to do nothing" if is_hook else None


def module_for(task: str, names: Sequence[str], tests: Sequence[str], model: Model, python: str | None) -> UserModule:
    """Turn a sentence into a module with one stub, for which the model proposes the signature."""
    with Sandbox(python=python) as sandbox:
        sandbox.run_script("")  # a wrong interpreter is refused before any request
    files = [path for path in map(path_of, tests) if not path.is_dir()]
    usage = UserModule.read(files[0]).text if files else ""
    log.info("Choosing a signature...")
    text = stub_for(task, next(iter(names), None), usage, model)
    return UserModule(Path("solution.py"), text, "utf-8", "solution", ())


def stub_request(
    project: Project, texts: Texts, stub: Target, tests: Sequence[UserTest], only: Sequence[str] = ()
) -> Request:
    """Make the request for one stub. Of its `tests`, those that name it are shown first, and then the shortest."""
    shown: dict[str, str] = {}
    room = project.characters // 4
    for test in sorted(tests, key=lambda test: (stub.short_name not in words_of(test.shown), len(test.shown))):
        is_wanted = len(shown) < _MOST_TESTS_SHOWN and len(test.shown) <= room and test.function not in shown
        if is_wanted and source_of(test.shown).parts:
            shown[test.function], room = test.shown, room - len(test.shown)
    quoted = "\n\n".join(shown.values())

    def pick(excerpt: Excerpt) -> None:
        part = stub.part(texts)
        excerpt.show(stub.module, whole(part), must=True)
        excerpt.show_all([(stub.module, part.top)], whole, share=0.5)
        excerpt.show_surroundings(stub.module, part, words_of(quoted))
        excerpt.show_rest(stub.module, part)

    notes = quoted and f"# Some of the tests that must pass\n{quoted}"
    return Request(project, texts, Rules(only=only, tests=tests), pick, stub, notes)


def as_stub(target: Target, texts: Texts | None = None) -> Texts:
    """Return the version in which a function has lost its body, but not its docstring."""
    return _with_first_line(texts or {}, target, "raise NotImplementedError", keeps_body=False)


def _with_first_line(texts: Texts, target: Target, line: str, keeps_body: bool = True) -> Texts:
    part = opened(target.part(texts))
    indent = margin(part.source.lines[part.node.body[0].lineno - 1])  # type: ignore[attr-defined]
    text = part.source.replacing(range(part.body.start, part.body.start) if keeps_body else part.body, [indent + line])
    return {**texts, target.module.file: with_conventions_of(target.module.text_in(texts), text)}


def _tripped(message: str | None) -> str | None:
    """Name the stub whose tripwire caused this error, if one did."""
    return found[1] if (found := re.match(r"BaseException: reached the stub <(.+?)>", message or "")) else None


class _StubTests:
    """Tells a failure of new code from one that an empty stub causes.

    An empty stub would return None, and the blame would fall on its caller, so each of `stubs` has a tripwire until it
    is filled. Of the other stubs nearby some are meant to be empty, so they get tripwires only after a failure.
    """

    def __init__(self, runner: TestRunner, project: Project, stubs: Sequence[Target]) -> None:
        imported = set().union(*(imported_words(module.text) for module in project.modules))
        nearby = [*project.modules, *(each for each in project.neighbours if each.short_name in imported)]
        self.runner, self._stubs, self._others = runner, stubs, [s for s in find_stubs(nearby) if s not in stubs]

    def begin(self, has_check: bool) -> None:
        """Make sure, before anything is spent, that the modules load and that the user's tests are of use."""
        if error := self.load_error({}):
            raise InputError(f"{error[0]} cannot be imported in the sandbox: {error[1]}\n{advice_for(error[1])}")
        self.runner.begin(self.wired({}))
        suite, results = self.runner.suite, self.results({})
        if suite.named and not any(_tripped(result.message) for result in results.values()):
            results.require_collected()
            if not any(result.excuse == "blocked" for result in results.values()) and not (has_check and results):
                raise InputError(
                    f"{suite} has no usable test. It needs assert statements, pytest tests or unittest classes that "
                    f"call the stubs of {', '.join(f'`{module.name}`' for module in self.runner.modules)}."
                )
        if unused := Results({test: results[test] for test in results.that("unused")}):
            log.warning("Some of your tests stop short of any stub.\n%s", "\n".join(unused.problems()))

    def wired(self, texts: Texts, *watched: Target) -> Texts:
        """Make the empty stubs and the `watched` ones stop their callers, with an error that no test would catch."""
        empty = [stub for stub in self._stubs if stub in watched or stub.part(texts).is_empty]
        for stub in dict.fromkeys([*empty, *watched]):
            texts = _with_first_line(texts, stub, f"raise BaseException({f'reached the stub <{stub}>'!a})")
        return texts

    def load_error(self, texts: Texts) -> tuple[str, str] | None:
        """Name the first file that cannot be imported, and say why. An empty stub is no reason."""
        for module in self.runner.modules:
            error = self.runner.load_error(self.wired(texts), module)
            if error and not _tripped(error) and not _tripped(self.runner.load_error(self._all_wired(texts), module)):
                return str(module.path), error
        return None

    def results(self, texts: Texts) -> Results:
        """Run the user's tests. One that fails just as it did without any new code is excused as unrelated."""
        results = self.runner.results(self.wired(texts))
        for test, result in results.items():
            # A changed result shows that it does depend on a stub, and that a bare `except` or a thread hid that.
            if result.fails and not _tripped(result.message) and result == self.runner.at_first.get(test):
                results[test] = replace(result, excuse="unrelated")
        failing = [test for test in results.that("failed") if not _tripped(results[test].message)]
        if failing and self._others:
            results |= _explained(failing, results, self.runner.results(self._all_wired(texts)))
        return results

    def run_cases(self, texts: Texts, stub: Target, cases: Sequence[str]) -> CasesRun:
        run = self.runner.run_cases(self.wired(texts), stub, cases)
        results = dict(enumerate(run.results))
        failing = [n for n, result in results.items() if result.status != "passed" and not _tripped(result.message)]
        if not (self._others and (failing or run.load_error)):
            return run
        wired = self.runner.run_cases(self._all_wired(texts), stub, cases)
        results |= _explained(failing, results, dict(enumerate(wired.results)))
        load_error = wired.load_error if run.load_error and _tripped(wired.load_error) else run.load_error
        return CasesRun(load_error, tuple(results.values()))

    def reaching(self, texts: Texts, stub: Target) -> list[UserTest]:
        """List the user's tests that call `stub`. If it is the only one, the first run has shown that."""
        results = self.runner.results(self.wired(texts if self._stubs[1:] else {}, stub))
        return [test for test, result in results.items() if _tripped(result.message) == str(stub)]

    def _all_wired(self, texts: Texts) -> Texts:
        return self.wired(texts, *(other for other in self._others if other.part(texts).is_empty))


def _explained(
    failing: Sequence[_Test], results: Mapping[_Test, _Result], wired: Mapping[_Test, _Result]
) -> dict[_Test, _Result]:
    """Pick the `failing` tests that run into an empty stub. One that a passing test calls is empty on purpose."""
    harmless = {_tripped(wired[test].message) for test in wired if test in results and results[test].status == "passed"}
    return {t: wired[t] for t in failing if t in wired and _tripped(wired[t].message) not in {None, *harmless}}


class _Turn(EditEnvironment):
    """One stub's turn. `wrong` are the stubs that are known to fail."""

    solution: Solution
    error: str | None = None  # why no code went in

    def __init__(self, request: Request, runs: _StubTests, wrong: Sequence[Target]) -> None:
        super().__init__(request)
        self.has_waited = False  # some test could not finish, for want of another stub
        self._runs, self._wrong, self._waiting = runs, wrong, 0

    def try_version(self, texts: Texts, cases: Sequence[str]) -> CasesRun:
        run = self._runs.run_cases(texts, self.target, cases)
        if run.load_error and not _tripped(run.load_error):
            return run
        own = self.own_results(self._runs.results(texts))
        results: list[CaseResult] = [*(result if result.fails else PASSED for result in own), *run.results]
        # A test that got as far as an empty stub has found no fault yet. It runs again on the finished files.
        waiting = {number for number, result in enumerate(results) if _tripped(result.message)}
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
        self._tests = _StubTests(self.runner, self.project, self.stubs)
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
            return _tripped(run.results[0].message) == str(other)

        reach = {(s, t): frozenset(o for o in failing if reaches(s, t, o)) for s in failing for t in failing[s]}
        evidence = dict.fromkeys((stub, test.origin == "generated", reached) for (stub, test), reached in reach.items())

        def excuse(stub: Target, test: UserTest) -> str | None:
            for other, is_generated, reached in evidence:
                if (test.origin == "generated" or not is_generated) and reached <= reach[stub, test] - {stub}:
                    return f"It needs {other}, which is still failing."
            return None

        for stub, tests in failing.items():
            excused = Results({test: findings[stub][test].set_aside(excuse(stub, test)) for test in tests})
            findings[stub] |= excused if excused.status != "failing" else {}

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
    return f"It needs {stub}, which is still a stub." if (stub := _tripped(result.message)) else None


def _merit(findings: Findings) -> tuple[int, ...]:
    passed = Counter(test.origin for test, _ in {(t, own[t]) for own in findings.values() for t in own.that("passed")})
    return passed["user"], passed["example"], sum(own.status == "passed" for own in findings.values())


def _account(results: Results) -> str:
    """Say how a stub did on each kind of test."""
    total = Counter(test.origin for test, result in results.items() if not result.excuse)
    passed = Counter(test.origin for test in results.that("passed"))
    counts = [f"{passed[key]:,} of {counted(total[key], kind)}" for key, kind in _KINDS.items() if total[key]]
    head = {"passed": "passed", "failing": "still failing; it passed", "untested": "untested"}[results.status]
    details = results.problems("Set aside")
    return "\n".join([f"{head} {', '.join(counts)}".rstrip(), *(textwrap.indent(line, "  ") for line in details)])
