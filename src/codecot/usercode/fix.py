"""`codecot fix`: ranks the code that failing tests reach, and keeps each version that mends a test and breaks none."""

import logging
import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from codecot.errors import InputError
from codecot.modules.editor import reword_for_mending
from codecot.parsing.syntax import parse
from codecot.pipeline.program import CodeCoT
from codecot.sandbox import CasesRun
from codecot.solution import Attempt, Case
from codecot.usercode.checks import Rules
from codecot.usercode.context import Excerpt, Project, code, whole
from codecot.usercode.engine import EditEnvironment, Request
from codecot.usercode.project import Changes, Texts
from codecot.usercode.source import Target, changed_targets, is_called, source_of, targets_in, words_of
from codecot.usercode.testing.runner import Reach, TestRunner
from codecot.usercode.testing.suite import WHOLE_RUN, Place, Results, UserResult, UserTest, advice_for
from codecot.usercode.verdict import Outcome
from codecot.wording import counted

log = logging.getLogger(__name__)

_MOST_TURNS_IN_VAIN = 3
_MOST_FAILURES_SHOWN, _MOST_SUSPECTS_NAMED = 3, 5
_MOST_FAILING, _MOST_PASSING = 40, 400  # tracing is slow, and a sample ranks nearly as well as all
# Added to a function's score, which is at most 1.
_FOR_RAISING, _FOR_TRACEBACK, _FOR_NAME = 0.15, 0.05, 0.1


class Fixer:
    """Mends one bug after another. If there are `names`, only those functions may change."""

    def __init__(self, program: CodeCoT, runner: TestRunner, project: Project, names: Sequence[str]) -> None:
        self._program, self._runner, self._project, self._names = program, runner, project, names
        reword_for_mending(program)
        self._texts: Texts = {}
        self._unrelated: set[UserTest] = set()
        self._suspect_lines: set[str] = set()
        for name in names:
            places = Excerpt(project, {}, 0).definitions([name], members=True)
            if not any(module in project.modules for module, _ in places):
                raise InputError(f"There is no function {name} in the files to fix. Give a name or Class.method.")

    def fix(self) -> Outcome:
        at_first, suite = self._runner.begin({}), self._runner.suite
        if not at_first:
            raise InputError(f"{suite} has no test. It needs assert statements, pytest tests or unittest classes.")
        test_files = {test.file for test in at_first if not test.is_group}
        self._project = replace(self._project, modules=[m for m in self._project.modules if m.file not in test_files])
        if failing := self._failing():
            count = counted(len(at_first), "test")
            log.info("%s of %s fail. Finding the code that they reach...", f"{len(failing):,}", count)
            suspects = self._suspects()
            if not suspects or not self._failing():
                self._refuse(at_first)
            while self._mend_some(suspects) and self._failing():
                suspects = self._suspects()
        return self._outcome()

    def _failing(self) -> list[UserTest]:
        return [test for test in self._runner.results(self._texts).that("failed") if test not in self._unrelated]

    def _suspects(self) -> list[Target]:
        """Rank the code, the likeliest first, and set aside the failing tests that have nothing to do with it."""
        results = self._runner.results(self._texts)
        failing = _sample(self._failing(), _MOST_FAILING)
        lines = self._runner.lines_reached(self._texts, [*failing, *_sample(results.that("passed"), _MOST_PASSING)])
        reached = {place for test in failing for place in lines[test]}
        files = {file for file, _ in reached | lines[None]}
        # A test may be inherited from a file of the code, and a fixture imported from one.
        test_names = {test.function.rpartition("::")[2] for test in results if test.file}
        function_at, self._suspect_lines = {}, set()
        for target, part in targets_in([m for m in self._project.modules if m.file in files], self._texts).items():
            is_test = part.short_name in test_names or "fixture" in part.decorators
            for line in part.lines if part.is_function and not part.is_empty and not is_test else ():
                function_at[place := (target.module.file, line + 1)] = target
                self._suspect_lines.update([part.source.lines[line].strip()] if place in reached else [])

        named: list[Target] = []
        for test in failing:
            # A file that cannot be collected has only the imports' lines, so its error must come from the code too.
            if not lines[test] or test.is_group:
                named += (own := self._named_by(test, results[test]))
                if not own and self._runner.at_first.get(test) == results[test]:
                    self._unrelated.add(test)
        # What runs on import, such as a decorator, has a part in every test.
        on_import = [target for place, target in function_at.items() if place in lines[None]]
        suspects = dict.fromkeys([*_ranked(function_at, lines, failing, results), *named, *on_import])
        return [t for t in suspects if not self._names or any(is_called(t.name, name) for name in self._names)]

    def _named_by(self, test: UserTest, result: UserResult) -> list[Target]:
        """Find what a test that runs no function is about: the constants and classes that it names, or else a file."""
        if result.message.startswith(("ModuleNotFound", "NotImplemented", "FixtureLookup")):
            return []
        text = result.message + f"\n{test.shown}" * (result.status == "failed")
        words, files = set() if test.name == WHOLE_RUN else words_of(text), {file for file, _ in result.places}
        holding = [m for m in Excerpt(self._project, self._texts, 0).holding(words) if m in self._project.modules]
        found = targets_in(holding, self._texts).items()
        named = [t for t, part in found if t.name in words and (not part.is_function or t.name in result.message)]
        titles = re.findall(r"\w+\.py|(?<=')[\w.]+(?=')", text)  # as in "cannot import name 'f' from 'm'"
        modules = [m for m in self._project.modules if m.file in files or m.name in titles or m.file.name in titles]
        return named or list(targets_in(modules[:1], self._texts))[:1]

    def _refuse(self, results: Results) -> None:
        results.require_collected()
        message = results[results.that("failed")[0]].message
        which = " or ".join(self._names) or "any function in the files to fix"
        advice = advice_for(message) if "ModuleNotFoundError" in message else "Name the code that they test."
        advice += " Empty functions are filled by `codecot solve`." * message.startswith("NotImplementedError")
        raise InputError(f"The failing tests do not reach {which}. {advice}\n{results.problems()[0]}")

    def _mend_some(self, suspects: list[Target]) -> bool:
        """Give the likeliest suspects a turn each, until a version mends a test and breaks none."""
        failing, results = self._failing(), self._runner.results(self._texts)
        errors = [f"{test.shown}\n{results[test].message}" for test in failing]
        names = {suspect.name for suspect in suspects}
        rules = Rules("", self._names, [*failing, *results.that("passed")], errors, names, self._suspect_lines)
        others, failures = list(suspects), _failures(failing, results, self._project.characters // 5)
        for first in suspects[:_MOST_TURNS_IN_VAIN] if failing else ():
            request = _request(self._project, self._texts, [first, *others], failures, rules)
            environment = _FixEnvironment(request, len(failing), self._runner)
            solution = self._program.solve(environment)
            usable = [attempt for attempt in (solution.answer, *solution.attempts) if environment.version_of(attempt)]
            best = max((each for each in usable if not environment.tally(each)[1]), key=environment.tally, default=None)
            if best and environment.tally(best)[0]:
                self._texts = environment.version_of(best) or {}
                return True
            if solution.is_cut_off(solution.answer):
                log.warning("The reply was cut off. Raise --max-tokens.")
            # The next turn shows first what this one had no room for.
            others.sort(key=lambda target: request.excerpt.shows(target.module, target.part(self._texts).body))
        return False

    def _outcome(self) -> Outcome:
        failed_before = set(self._runner.at_first.that("failed")) - self._unrelated
        results = self._runner.results(self._texts)
        for test, result in results.items():
            if test in self._unrelated:
                results[test] = result.set_aside(f"It reaches none of this code. {result.message}")
            elif test in failed_before:
                results[test] = replace(result, excuse="")
        passed = set(results.that("passed"))
        mended = failed_before - (results.keys() - passed)
        changes, status = Changes(self._project.modules, self._texts), results.status
        changed = dict.fromkeys((t.module, t.name) for t in changed_targets(changes.modules, self._texts))
        if failed_before:
            names = ", ".join(name for _, name in changed) or "imports or other lines outside any definition"
            lines = [f"Changed: {names if self._texts else 'nothing, since no version did better'}."]
            lines.append(f"Now passing: {len(mended):,} of {counted(len(failed_before), 'test')} that failed.")
            lines += [f"Also passing: {counted(others, 'other test')}."] if (others := len(passed - mended)) else []
        else:
            lines = [f"Nothing to fix: {counted(len(passed), 'test')} passed, and none failed."]
        functions = [{"path": str(m.path), "name": name, "verdict": status, "error": None} for m, name in changed]
        return Outcome(changes, list(results.items()), status, lines + results.problems(), functions)


class _FixEnvironment(EditEnvironment):
    """One turn. The first `failing` of the tests fail without it, and the others pass."""

    def __init__(self, request: Request, failing: int, runner: TestRunner) -> None:
        super().__init__(request)
        self._failing, self._runner = failing, runner

    def try_version(self, texts: Texts, cases: Sequence[str]) -> CasesRun:
        own = self.own_results(self._runner.results(texts))
        return CasesRun(None, (*own, *(self._runner.run_cases(texts, self.target, cases).results if cases else ())))

    def tally(self, attempt: Attempt) -> tuple[int, int]:
        """Count the user's tests that an attempt mends, and those that it breaks."""
        passed = set(attempt.passed)
        return len(passed.intersection(range(self._failing))), len(set(range(self._failing, len(self.tests))) - passed)

    def progress(self, attempt: Attempt, cases: Sequence[Case]) -> str:
        mended, broken = self.tally(attempt)
        return f"mends {mended:,} of {counted(self._failing, 'failing test')}, and breaks {broken or 'none'}"


def _ranked(function_at: dict[Place, Target], lines: Reach, failing: list[UserTest], results: Results) -> list[Target]:
    """Rank the functions that failing tests run, each by its worst line.

    A line is suspect if most failing tests run it and few passing ones do: that is the Ochiai measure.
    """
    in_failing = Counter(place for test in failing for place in lines[test] if place in function_at)
    in_all = Counter(place for test, places in lines.items() if test for place in places)
    scores: defaultdict[Target, float] = defaultdict(float)
    for place, target in function_at.items():
        if place in in_failing:
            scores[target] = max(scores[target], in_failing[place] / math.sqrt(len(failing) * in_all[place]))
    for test in failing:
        traceback, words = [function_at[p] for p in results[test].places if p in function_at], words_of(test.shown)
        for target in {function_at[place] for place in lines[test] if place in function_at}:
            bonus = _FOR_TRACEBACK * (target in traceback) + _FOR_RAISING * (traceback[-1:] == [target])
            scores[target] += (bonus + _FOR_NAME * (target.short_name in words)) / len(failing)
    return sorted(scores, key=lambda target: -round(scores[target], 9))


def _request(project: Project, texts: Texts, suspects: Sequence[Target], failures: str, rules: Rules) -> Request:
    """Ask for the first of the suspects, and show as many of the others as fit."""
    first, *others = dict.fromkeys(suspects)

    def pick(excerpt: Excerpt) -> None:
        part, places = first.part(texts), [(target.module, target.part(texts)) for target in others[:200]]
        detail = whole if len(part.text) < excerpt.room // 4 else code
        excerpt.show(first.module, detail(part), must=not part.is_class)
        excerpt.show(first.module, part.heading, must=True)
        excerpt.show_all(places, code, share=0.75)
        excerpt.show_surroundings(first.module, part, words_of(failures))
        for module, other in (place for place in places if place[0] in excerpt.lines):
            used = [each for each in other.source.top_parts if each.binds & other.uses]
            excerpt.show_all([(module, each) for each in used if not each.is_function and not each.is_class], whole)
        excerpt.show_all(places, whole)
        for module in [*excerpt.lines, *project.modules[:10]]:
            excerpt.show_file(module)

    advice = f"The bug is probably in `{first.name}`. Correct it, and change nothing else."
    if names := ", ".join(dict.fromkeys(f"`{target.name}`" for target in others[:_MOST_SUSPECTS_NAMED])):
        advice += f"\nIf it is in {names} or other code, write that instead."
    return Request(project, texts, rules, pick, first, f"{failures}\n\n{_comment(advice)}")


def _failures(failing: Sequence[UserTest], results: Results, room: int) -> str:
    """Quote the shortest tests, each with another error. The first is shown however long it is, by its start."""
    shown: dict[str, str] = {}
    for test in sorted(failing, key=lambda test: (not source_of(test.shown).parts, len(test.shown))):
        result = results[test]
        sides = f"Expected {result.expected}, got {result.actual}.\n" if result.expected and result.actual else ""
        source = test.shown if len(test.shown) <= room else test.shown[:room].rpartition("\n")[0] + "\n..."
        source = source if parse(source) else _comment(source)
        text = f"# This test fails:\n{source}\n{_comment(sides + result.message)}"
        if result.message not in shown and (not shown or len(text) <= room):
            shown[result.message], room = text, max(room - len(text), 0)
        if len(shown) == _MOST_FAILURES_SHOWN or not room:
            break
    return "\n\n".join(shown.values())


def _comment(text: str) -> str:
    return textwrap.indent(text, "# ", lambda _: True)


def _sample(tests: Sequence[UserTest], most: int) -> list[UserTest]:
    return [tests[number * len(tests) // most] for number in range(most)] if len(tests) > most else list(tests)
