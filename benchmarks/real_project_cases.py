"""The cases of real_projects.py: functions drawn at random, each with a one-line bug that its package's tests catch."""

import ast
import copy
import hashlib
import itertools
import json
import random
from dataclasses import dataclass
from typing import NamedTuple

from codecot.parsing.syntax import dedent, parse
from codecot.sandbox import Limits, Sandbox
from codecot.usercode.project import UserModule, source_files
from codecot.usercode.source import Target, after_docstring, targets_in
from codecot.usercode.stubs import as_stub


class Package(NamedTuple):
    code: str
    tests: str  # a folder, a file or a pattern
    left_out: tuple[str, ...] = ()
    fails_on_warnings: bool = False

    def tests_in(self, project):
        return sorted(
            p.relative_to(project).as_posix() for p in project.glob(self.tests) if p.stem not in self.left_out
        )


# The files that are left out only measure speed, or start processes, which the plain pytest below may not.
PACKAGES = {
    "toolz-1.2.0": Package("toolz", "toolz/**/test_*.py", ("test_parallel",), fails_on_warnings=True),
    "cachetools-8.0.5": Package("src", "tests"),
    "humanize-4.17.0": Package("src", "tests/test_*.py", ("test_i18n", "test_benchmarks"), fails_on_warnings=True),
    "tinydb-4.9.0": Package("tinydb", "tests"),
    "semver-3.2.2": Package(
        "src",
        "tests/test_*.py",
        (
            "test_deprecated_functions",
            "test_pysemver-cli",
        ),
    ),
    "inflection-0.6.1": Package("inflection", "test_inflection.py"),
}
SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}
# Plain pytest on a copy of the project, with none of our own code for running tests.
OWN_PYTEST = """\
import os, pathlib, shutil, sys
shutil.copytree({project!r}, "project", ignore=shutil.ignore_patterns(".*"))
os.chdir("project")
for name, text in {files!r}.items():
    pathlib.Path(name).write_bytes(text.encode())
sys.path[0:1] = [os.path.abspath("src"), os.getcwd()]
import pytest
print("\\nexit", int(pytest.main([*{tests!r}, "-x", "-qq", "--tb=line", "--no-cov", "-p", "no:cacheprovider"])))
"""


def package_of(release):
    return next(package for known, package in PACKAGES.items() if known.split("-")[0] == release.split("-")[0])


@dataclass(frozen=True)
class Bug:
    release: str
    file: str
    function: Target
    with_bug: str  # the whole file, as is the next
    with_wrong_answer: str  # the same bug or, in some packages that fail on warnings, a warning

    def __str__(self):
        return f"{self.release} {self.file} {self.name}"

    @property
    def name(self):
        return self.function.name

    @property
    def original(self):
        return self.function.module.text

    def _in(self, text):
        return self.function.part({self.function.module.file: text})

    @property
    def right_function(self):
        return dedent(self.function.part().text)

    @property
    def wrong_answer(self):
        return dedent(self._in(self.with_wrong_answer).text)

    @property
    def faulty_body(self):
        part = self._in(self.with_bug)
        return "\n".join(part.source.lines[after_docstring(part.node)[0].lineno - 1 : part.lines.stop]).strip()

    @property
    def with_stub(self):
        return as_stub(self.function)[self.function.module.file]


def find_bugs(folder, count, seed, wanted):
    """An equal share of `count` from each package whose name starts with `wanted`.

    A function is used once, and passed over if the tests miss the bug that is drawn for it.
    """
    chance = random.Random(seed)
    for number, release in enumerate(PACKAGES):
        bugs = _bugs_in(folder, release, random.Random(chance.random()))
        if release.startswith(wanted):
            yield from itertools.islice(bugs, len(range(number, count, len(PACKAGES))))


def _bugs_in(folder, release, chance):
    project = folder / release
    if (code := own_pytest(folder, release, {})) != 0:
        raise SystemExit(f"The tests of {release} fail as they are, with exit code {code}.")
    modules = [UserModule.read(file) for file in source_files(project / PACKAGES[release].code)]
    functions = [(target, part) for target, part in targets_in(modules).items() if part.is_function]
    for function, part in chance.sample(functions, len(functions)):
        text, name = function.module.text, function.module.path.relative_to(project).as_posix()
        mutants = [] if part.is_empty else list(_mutants(text, part.node))
        if mutants and own_pytest(folder, release, {name: (mutant := chance.choice(mutants))}) != 0:
            first = after_docstring(part.node)[0]
            start = _offset(text, first.lineno, first.col_offset)
            warning = f"__import__('warnings').warn('old', DeprecationWarning)\n{' ' * first.col_offset}"
            warns = text[:start] + warning + text[start:]
            may_warn = PACKAGES[release].fails_on_warnings and chance.random() < 0.5 and parse(warns)
            wrong = warns if may_warn and own_pytest(folder, release, {name: warns}) != 0 else mutant
            yield Bug(release, name, function, mutant, wrong)


def _mutants(text, function):
    """The file with one expression of the function changed, for each that is on one line."""
    for statement in after_docstring(function):
        in_strings = {
            part for node in ast.walk(statement) if isinstance(node, ast.JoinedStr) for part in ast.walk(node)
        }
        for node in ast.walk(statement):
            if node not in in_strings and (changed := _changed(node)) and node.lineno == node.end_lineno:
                new = (
                    f"({ast.unparse(changed)})" if isinstance(changed, ast.BinOp | ast.BoolOp) else ast.unparse(changed)
                )
                start, end = (_offset(text, node.lineno, column) for column in (node.col_offset, node.end_col_offset))
                yield text[:start] + new + text[end:]


def _offset(text, line, column):
    """The parser counts lines from 1, and columns in bytes."""
    lines = text.split("\n")
    return sum(len(each) + 1 for each in lines[: line - 1]) + len(lines[line - 1].encode()[:column].decode())


def _changed(node):
    node = copy.copy(node)
    match node:
        case ast.BinOp(op=operator) | ast.BoolOp(op=operator) if type(operator) in SWAPS:
            node.op = SWAPS[type(operator)]()
        case ast.Compare(ops=[operator]):
            node.ops = [SWAPS[type(operator)]()]
        case ast.Constant(bool(value)):
            node.value = not value
        case ast.Constant(int(value)):
            node.value = value + 1
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.Call(args=[ast.Name() as one, ast.Name() as other, *rest]):
            node.args = [other, one, *rest]
        case ast.Return(value) if value and not isinstance(value, ast.Constant):
            node.value = ast.Constant(None)
        case _:
            return None
    return node


def own_pytest(folder, release, files):
    """The exit code of the package's own pytest with `files` replaced, or -1 if it did not end. It is kept on disk."""
    project, tests = folder / release, package_of(release).tests_in(folder / release)
    kept = folder / "verdicts" / hashlib.sha256(json.dumps([release, tests, files]).encode()).hexdigest()
    if not kept.exists():
        hidden = {path.name: path.read_text(encoding="utf-8") for path in project.glob(".pytest.ini")}
        script = OWN_PYTEST.format(project=str(project), files=hidden | files, tests=tests)
        with Sandbox(python=str(folder / "env"), import_paths=[project]) as sandbox:
            output = sandbox.run_script(script, limits=Limits(cpu_seconds=20, memory_bytes=1 << 30)).output
        last_line = output.strip().rpartition("\n")[2]
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(
            f"{last_line.removeprefix('exit ') if last_line.startswith('exit ') else -1}\n{output}", "utf-8"
        )
    return int(kept.read_text(encoding="utf-8").partition("\n")[0])
