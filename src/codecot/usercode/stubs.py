"""Finds a module's stubs, makes the request for one, and runs tests while some are still empty."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from codecot.errors import InputError
from codecot.parsing.syntax import margin
from codecot.sandbox import CaseResult, CasesRun
from codecot.usercode.checks import Rules
from codecot.usercode.context import Excerpt, Project, whole
from codecot.usercode.engine import Request
from codecot.usercode.project import Texts, UserModule, imported_words
from codecot.usercode.source import (
    Part,
    Target,
    is_called,
    opened,
    source_of,
    targets_in,
    with_conventions_of,
    words_of,
)
from codecot.usercode.testing.runner import TestRunner
from codecot.usercode.testing.suite import Results, UserTest, advice_for

log = logging.getLogger(__name__)

_Test = TypeVar("_Test")
_Result = TypeVar("_Result", bound=CaseResult)
_MOST_TESTS_SHOWN = 3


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


def tripped(message: str | None) -> str | None:
    """Name the stub whose tripwire caused this error, if one did."""
    return found[1] if (found := re.match(r"BaseException: reached the stub <(.+?)>", message or "")) else None


class StubTests:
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
        if suite.named and not any(tripped(result.message) for result in results.values()):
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
            if error and not tripped(error) and not tripped(self.runner.load_error(self._all_wired(texts), module)):
                return str(module.path), error
        return None

    def results(self, texts: Texts) -> Results:
        """Run the user's tests. One that fails just as it did without any new code is excused as unrelated."""
        results = self.runner.results(self.wired(texts))
        for test, result in results.items():
            # A changed result shows that it does depend on a stub, and that a bare `except` or a thread hid that.
            if result.fails and not tripped(result.message) and result == self.runner.at_first.get(test):
                results[test] = replace(result, excuse="unrelated")
        failing = [test for test in results.that("failed") if not tripped(results[test].message)]
        if failing and self._others:
            results |= _explained(failing, results, self.runner.results(self._all_wired(texts)))
        return results

    def run_cases(self, texts: Texts, stub: Target, cases: Sequence[str]) -> CasesRun:
        run = self.runner.run_cases(self.wired(texts), stub, cases)
        results = dict(enumerate(run.results))
        failing = [n for n, result in results.items() if result.status != "passed" and not tripped(result.message)]
        if not (self._others and (failing or run.load_error)):
            return run
        wired = self.runner.run_cases(self._all_wired(texts), stub, cases)
        results |= _explained(failing, results, dict(enumerate(wired.results)))
        load_error = wired.load_error if run.load_error and tripped(wired.load_error) else run.load_error
        return CasesRun(load_error, tuple(results.values()))

    def reaching(self, texts: Texts, stub: Target) -> list[UserTest]:
        """List the user's tests that call `stub`. If it is the only one, the first run has shown that."""
        results = self.runner.results(self.wired(texts if self._stubs[1:] else {}, stub))
        return [test for test, result in results.items() if tripped(result.message) == str(stub)]

    def _all_wired(self, texts: Texts) -> Texts:
        return self.wired(texts, *(other for other in self._others if other.part(texts).is_empty))


def _explained(
    failing: Sequence[_Test], results: Mapping[_Test, _Result], wired: Mapping[_Test, _Result]
) -> dict[_Test, _Result]:
    """Pick the `failing` tests that run into an empty stub. One that a passing test calls is empty on purpose."""
    harmless = {tripped(wired[test].message) for test in wired if test in results and results[test].status == "passed"}
    return {t: wired[t] for t in failing if t in wired and tripped(wired[t].message) not in {None, *harmless}}
