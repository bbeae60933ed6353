"""Ranks the functions that failing tests reach, by how likely each is to hold the fault."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from codecot.parsing.syntax import first_line
from codecot.usercode.changes import Texts
from codecot.usercode.context import words_of
from codecot.usercode.functions import Target, is_empty, last_names, targets_in
from codecot.usercode.source import last_line
from codecot.usercode.testing.pytest_run import WHOLE_RUN, Place, UserResult
from codecot.usercode.testing.runner import Results, TestRunner
from codecot.usercode.testing.user_tests import UserTest
from codecot.usercode.user_module import UserModule

_Item = TypeVar("_Item")

# Tracing is slow, and a sample ranks nearly as well as all.
_MOST_FAILING, _MOST_PASSING = 40, 400
# Added to a function's score, which is at most 1.
_FOR_RAISING, _FOR_TRACEBACK, _FOR_NAME, _FOR_IMPORT = 0.15, 0.05, 0.1, 0.01


def find_suspects(
    modules: Sequence[UserModule], texts: Texts, failing: Sequence[UserTest], results: Results, runner: TestRunner
) -> tuple[list[Target], list[UserTest]]:
    """The suspects, the likeliest first, and the failing tests that were seen to reach no function of the modules.

    A line that most failing tests and few passing ones run is suspect (the Ochiai measure), and a function is as
    suspect as its worst line.
    """
    failing = _sample(failing, _MOST_FAILING)
    passing = _sample([test for test, result in results.items() if result.status == "passed"], _MOST_PASSING)
    lines = runner.lines_reached(texts, [*failing, *passing])
    reached = {file for places in lines.values() for file, _ in places}
    # A test may be inherited from a file of the code, and a fixture imported from one.
    test_names = {test.function.rpartition("::")[2] for test in results if test.file}
    function_at = {
        (target.module.file, line + 1): target
        for target, site in targets_in([module for module in modules if module.file in reached]).items()
        if not is_empty(site.function)
        and site.function.name not in test_names
        and "fixture" not in last_names(site.function.decorator_list)
        for line in range(first_line(site.function), last_line(site.function) + 1)
    }
    in_failing: Counter[Place] = Counter(place for test in failing for place in lines[test])
    in_passing: Counter[Place] = Counter(place for test in passing for place in lines[test])

    scores: defaultdict[Target, float] = defaultdict(float)
    for place in function_at.keys() & in_failing.keys():
        score = in_failing[place] / math.sqrt(len(failing) * (in_failing[place] + in_passing[place]))
        scores[function_at[place]] = max(scores[function_at[place]], score)
    for test in failing:
        traceback = [function_at[place] for place in results[test].places if place in function_at]
        words = words_of(test.shown)
        for target in {function_at[place] for place in lines[test] if place in function_at}:
            bonus = _FOR_TRACEBACK * (target in traceback) + _FOR_RAISING * (traceback[-1:] == [target])
            scores[target] += (bonus + _FOR_NAME * (target.function.short_name in words)) / len(failing)
    # What runs on import, such as a decorator, has a part in every test.
    for place in function_at.keys() & lines[None]:
        scores[function_at[place]] = max(scores[function_at[place]], _FOR_IMPORT)

    in_order = [target for target in dict.fromkeys(function_at.values()) if target in scores]
    unrelated = [test for test in failing if not _reaches_code(test, results[test], lines[test])]
    if len(unrelated) == len(failing) and lines[None]:  # they may test what a function made during the import
        unrelated = [test for test in unrelated if test.is_group]
    return sorted(in_order, key=lambda target: -round(scores[target], 9)), unrelated


def _reaches_code(test: UserTest, result: UserResult, lines: set[Place]) -> bool:
    """A file that cannot be collected has only the imports' lines, so its error must come from the modules too."""
    is_from_modules = bool(result.places) or test.name == WHOLE_RUN
    return bool(lines) and (not test.is_group or (is_from_modules and "ModuleNotFoundError" not in result.message))


def _sample(items: Sequence[_Item], most: int) -> list[_Item]:
    return [items[number * len(items) // most] for number in range(most)] if len(items) > most else list(items)
