"""Makes a task of each function in a project that has a docstring, and tests that can tell it from a stub."""

import ast
import itertools
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

from codecot.errors import InputError
from codecot.parsing.syntax import Function
from codecot.usercode.edits import Refused
from codecot.usercode.project import and_above, node_of, path_of, read_sources
from codecot.usercode.source import Part, Target, opened, targets_in, words_of
from codecot.usercode.task_file import COPIES, InProject, Layout, OpenProject, TaskRow, digest, own_code, relative
from codecot.usercode.testing.runner import Reach, TestRunner
from codecot.usercode.testing.suite import UserTest, read_suite
from codecot.wording import counted

log = logging.getLogger(__name__)

# A function that the whole suite reaches is graded by the tests that aim at it most closely.
_MOST_TESTS, _MOST_TEST_FILES = 100, 3
_MOST_TRIES = 3
_TWINS = 0.6  # the share of their runs of three tokens that two bodies have in common


def make_tasks(
    paths: Sequence[Path], tests: Sequence[str], out: Path, *, python: str | None, seconds: float, characters: int
) -> tuple[list[TaskRow], dict[str, list[str]]]:
    """Returns the rows for the file `out`, and by reason the functions that are left out."""
    suite = read_suite(tests, modules := read_sources(paths, tests))
    root = suite.root if suite.arguments else modules[0].import_roots[0]
    roots = dict.fromkeys(folder for module in modules for folder in module.import_roots[1:])
    layout = Layout(
        paths=tuple(relative(path.resolve(), root) for path in paths),
        tests=tuple(relative(path_of(name).resolve(), root) + node_of(name) for name in tests),
        import_roots=tuple(relative(folder.resolve(), root) for folder in roots),
        seconds=seconds,
        characters=characters,
    )
    project, from_out = OpenProject(root, layout, python), relative(root, out.resolve().parent)
    with project.runner, ThreadPool(COPIES) as pool:
        functions = {target: part for target, part in targets_in(project.runner.modules).items() if part.is_function}
        function_at = {(t.module.file, line + 1): t for t, p in functions.items() for line in p.body or p.lines}
        reach, reaching = _trace(project.runner), defaultdict(list)
        for test in filter(None, reach):
            for target in {function_at[place] for place in reach[test] if place in function_at}:
                reaching[target].append(test)
        log.info("Trying %s as stubs...", counted(sum(_has_docstring(functions[t]) for t in reaching), "function"))

        rows, left_out = {}, defaultdict(list)
        made = pool.imap(lambda target: _make_task(project, from_out, target, reaching[target], reach), functions)
        for target, row in zip(functions, made, strict=True):
            if isinstance(row, str):
                left_out[row].append(_task_id(target, root))
                continue
            rows[row] = functions[target]
            if len(rows) % 25 == 0:
                log.info("  %s so far", counted(len(rows), "task"))
    _join_families(rows)
    return list(rows), left_out


def _trace(runner: TestRunner) -> Reach:
    """Finds the lines that each usable test runs. A doctest cannot be hidden, since the model sees the docstring."""
    results, code = runner.begin({}), {module.file for module in runner.modules}
    usable = [test for test in results.that("passed") if test.file and test.file not in code]
    if not usable:
        results.require_collected()
        raise InputError("None of these tests passes, so they can grade nothing. Doctests do not count.")
    if failing := [(t, r) for t, r in results.items() if r.status != "passed" and r.excuse != "skipped"]:
        count, (test, result) = counted(len(failing), "test"), failing[0]
        log.warning("Not used, for failing as the code stands: %s, such as %s\n  %s", count, test.name, result.message)
    log.info("Finding the code that each of %s reaches...", counted(len(usable), "test"))
    return runner.lines_reached({}, usable)


def _make_task(project: OpenProject, root: str, target: Target, tests: list[UserTest], reach: Reach) -> TaskRow | str:
    """Returns the task, or why the function makes none."""
    part = target.part()
    if part.is_empty:
        return "no code"
    if not _has_docstring(part):
        return "no docstring"
    if not tests:
        return "no passing test reaches it"
    tests = _closest(target, tests, reach)
    # A test may be too slow, pass only after another one, or have an id that no later run gives it.
    for _ in range(_MOST_TRIES):
        telling = project.failing_without(target, tests)
        if tests and not telling:
            return "its tests pass even with a stub"
        visible = _visible(tests, telling)
        request = project.request(target, visible)
        try:
            results = project.screen(request.apply(own_code(part)), tests)
        except Refused:
            return "`solve` would refuse its own code"
        if tests and all(result.status == "passed" for result in results.values()):
            break
        tests = [test for test in tests if not results[test].fails]
    else:
        return "its tests are too slow, or fail when run on their own"
    if _without_margins(_body(part)) in _without_margins(request.prompt):
        return "other code in its prompt has the same body"

    files = {test.file for test in tests if test.file}
    files |= {folder / "conftest.py" for folder in and_above(files) - files if folder.is_relative_to(project.root)}
    files |= {target.module.file, *(file for test in tests for file, _ in reach[test])}
    names, task_id = sorted(relative(file, project.root) for file in files), _task_id(target, project.root)
    where = InProject(
        root=root,
        layout=project.layout,
        file=relative(target.module.file, project.root),
        occurrence=target.occurrence,
        visible={test.name: test.shown for test in visible},
        hidden={test.name: digest(test.shown) for test in tests if test not in visible},
        depends_on=names,
        sha256=project.digest(names),
    )
    return TaskRow(
        task_id=task_id,
        entry_point=target.name,
        family=task_id,
        prompt=request.prompt,
        canonical_solution=own_code(part),
        project=where,
    )


def _closest(target: Target, tests: Sequence[UserTest], reach: Reach) -> list[UserTest]:
    """Chooses first the tests that name the function, and then those that run the least other code."""
    name = target.name.split(".")[-2 if target.short_name.startswith("__") and "." in target.name else -1]
    ranked = sorted(tests, key=lambda test: (name not in words_of(test.shown), len(reach[test])))
    files = list(dict.fromkeys(test.file for test in ranked))[:_MOST_TEST_FILES]
    # Each test function gets a turn before one of them gets its next set of parameters.
    turns: Counter[str] = Counter()
    turn_of = {}
    for test in ranked:
        turn_of[test] = turns[test.function]
        turns[test.function] += 1
    return sorted((test for test in ranked if test.file in files), key=turn_of.__getitem__)[:_MOST_TESTS]


def _visible(tests: Sequence[UserTest], telling: Sequence[UserTest]) -> list[UserTest]:
    """Chooses every other test that a stub fails. Tests with one source, such as inherited ones, go together."""
    sources = list(dict.fromkeys(test.shown for test in (*telling, *tests)))
    count = len({test.shown for test in telling})
    chosen = set(sources[1 : max(count, 2) : 2])
    # A top-level check is shown with the checks that it builds on.
    chosen = {source for source in chosen if not any(other in source for other in sources if other not in chosen)}
    return [test for test in tests if test.shown in chosen]


def _join_families(functions: dict[TaskRow, Part]) -> None:
    """Gives each task the family of the first among its near-twins, and theirs: those with much the same code."""
    tokens = [re.findall(r"\w+|\S", _body(part)) for part in functions.values()]
    runs = [set(zip(each, each[1:], each[2:], strict=False)) for each in tokens]
    family = list(range(len(functions)))
    holders: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, own in enumerate(runs):
        for other, shared in Counter(itertools.chain.from_iterable(holders[run] for run in own)).items():
            if shared >= _TWINS * len(own | runs[other]) and family[other] != family[number]:
                first, second = sorted((family[other], family[number]))
                family = [first if each == second else each for each in family]
        for run in own:
            holders[run].append(number)
    rows = list(functions)
    for row, first in zip(rows, family, strict=True):
        row.family = rows[first].task_id


def _task_id(target: Target, root: Path) -> str:
    namesake = f"#{target.occurrence + 1}" if target.occurrence else ""
    return f"{relative(target.module.file, root)}:{target.name}{namesake}"


def _has_docstring(part: Part) -> bool:
    return isinstance(part.node, Function) and bool(ast.get_docstring(part.node))


def _body(function: Part) -> str:
    part = opened(function)
    return "\n".join(part.source.lines[number] for number in part.body)


def _without_margins(code: str) -> str:
    return "\n" + "".join(f"{line.strip()}\n" for line in code.split("\n") if line.strip())
