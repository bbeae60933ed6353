"""Reads the user's test file. Checks at its top level become cases; test functions and classes are left to pytest."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codecot.parsing.syntax import Definition, Function, global_names
from codecot.parsing.testcode.checks import is_check
from codecot.usercode.solve.source import Source, is_main_guard, members
from codecot.usercode.user_module import UserModule

_RUNS_TESTS = re.compile(r"(sys\.exit\(|raise SystemExit\()?((unittest|pytest)\.main\(.*|test\w*\(\))")


@dataclass(frozen=True)
class UserTest:
    name: str
    shown: str  # what the model is told when it fails
    script: str | None = None  # what runs; None where pytest runs it


@dataclass(frozen=True)
class TestFile:
    __test__ = False  # pytest would collect it by its name

    path: Path
    import_roots: tuple[Path, ...]
    checks: tuple[UserTest, ...]
    for_pytest: Path | str | None  # the file itself, or a text that stands in for it


def read_test_file(path: Path, module: UserModule) -> TestFile:
    file = UserModule.read(path)
    tree = Source(file.text).tree
    body = [node for node in _opened(tree.body) if not _RUNS_TESTS.fullmatch(ast.unparse(node))]
    checkers = _checkers(body)
    checks = [node for node in body if not isinstance(node, Definition) and _checks(node, checkers)]
    tests = tuple(_as_test(check, body, checks, path) for check in checks)

    reads, binds = global_names(file.text)
    unimported = sorted((reads - binds) & global_names(module.text)[1])
    runs_on_import = any(node in checks or node not in body for node in tree.body if not is_main_guard(node))
    for_pytest: Path | str | None = None
    if any(map(_is_for_pytest, members(body))):
        for_pytest = path.resolve()
        if unimported or runs_on_import or path.suffix != ".py":
            future = [node for node in body if getattr(node, "module", "") == "__future__"]
            supplied = [ast.ImportFrom(module.name, [ast.alias(name)], 0) for name in unimported]
            rest = [node for node in body if node not in checks and node not in future]
            for_pytest = ast.unparse(ast.Module([*future, *supplied, *rest], []))
    with_fixtures = [folder for folder in path.resolve().parents[:3] if (folder / "conftest.py").is_file()]
    return TestFile(path, (*file.import_roots, *with_fixtures), tests, for_pytest)


def _opened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield from node.body if isinstance(node, ast.If) and is_main_guard(node) else [node]


def _is_for_pytest(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
    return isinstance(node, Function) and node.name.startswith("test")


def _checkers(body: list[ast.stmt]) -> set[str]:
    """The names whose use makes a statement a check: the file's functions that assert, directly or not."""
    names = {"raises"}
    for _ in body:
        found = {node.name for node in body if isinstance(node, Function) and _checks(node, names)}
        if found <= names:
            break
        names |= found
    return names


def _checks(node: ast.stmt, checkers: set[str]) -> bool:
    called = [ast.unparse(part.func).rpartition(".")[2] for part in ast.walk(node) if isinstance(part, ast.Call)]
    return is_check(node) or any(name in checkers or name.startswith("assert") for name in called)


def _as_test(check: ast.stmt, body: list[ast.stmt], checks: list[ast.stmt], path: Path) -> UserTest:
    """The check with all that precedes it. Earlier checks run for their effects, and may fail."""
    reads = global_names(ast.unparse(check))[0]
    state: set[str] = set()
    script, shown = [], []
    for node in body[: body.index(check)]:
        code = ast.unparse(node)
        used, bound = global_names(code)
        if getattr(node, "module", "") == "__future__":
            continue  # legal only at the top of a file
        if node not in checks:
            script.append(code)
            if not isinstance(node, ast.Import | ast.ImportFrom):
                state |= set() if isinstance(node, Definition) else bound
                shown += [code] if (used & state | bound) & reads else []
        else:
            state |= bound
            is_related = bool((used & state | bound) & reads)
            # Only a check that this one builds on may hold it up by reaching an unfilled stub.
            handler = ast.ExceptHandler(ast.Name("Exception" if is_related else "BaseException"), None, [ast.Pass()])
            script.append(ast.unparse(ast.Try([node], [handler], [], [])))
            shown += [code] if is_related else []
    last = ast.unparse(check)
    return UserTest(f"{path.name}:{check.lineno}", "\n".join([*shown, last]), "\n".join([*script, last]))
