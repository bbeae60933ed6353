"""Writes the tests that passed as a pytest file."""

import ast
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from codecot.parsing.syntax import global_names, reindent
from codecot.usercode.project import import_roots
from codecot.usercode.solve.report import SolveReport
from codecot.usercode.source import Source
from codecot.usercode.testing.runner import TestRunner
from codecot.usercode.testing.user_tests import Suite
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)

_HEAD = '''\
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


def pytest_file(report: SolveReport, runner: TestRunner, path: Path) -> tuple[str, int]:
    """The file's text, and how many tests it has. It is run under pytest first, and keeps only what passes there."""
    tests: dict[str, str] = {}
    scripts = set()
    for stub, finding in report.findings.items():
        names = global_names(report.changes.text(stub.module))[1]
        for test in finding.tests:
            if test.passed and test.script and test.script not in scripts:
                scripts.add(test.script)
                name = re.sub(r"\W+", "_", f"test_{stub.function.name}_{test.origin}_{len(tests) + 1}")
                tests[name] = _function(name, test.script, names, stub.module.name)
    while tests:
        text = "\n\n".join([_head(runner.modules, path), *tests.values()])
        results = runner.pytest.run(Suite(copies={"test_saved.py": text}), report.changes.texts).results
        passed = {name.partition("::")[2] for name, result in results.items() if result.status == "passed"}
        failed = [name for name in tests if name not in passed]
        if not failed:
            return text, len(tests)
        for name in failed:
            log.warning("This test is not saved, since it fails under pytest:\n%s", tests.pop(name))
    return "", 0


def _head(modules: Sequence[UserModule], path: Path) -> str:
    roots = import_roots(modules) or [modules[0].file.parent]
    folders = [Path(os.path.relpath(root, path.resolve().parent)).as_posix() for root in reversed(roots)]
    return _HEAD.format(name=", ".join(module.name for module in modules), folders=folders)


def _function(name: str, script: str, module_names: set[str], module_name: str) -> str:
    """A case saw the module's names without importing them. `import *` is not allowed in a function."""
    script = re.sub(rf"^from {re.escape(module_name)} import \*$", "", script.strip(), flags=re.MULTILINE).strip()
    words = {node.id for node in ast.walk(Source(script).tree) if isinstance(node, ast.Name)}
    used = sorted(words & module_names - global_names(script)[1])
    lines = [f"module = load({module_name!r})", *(f"{word} = module.{word}" for word in used), script]
    return f"def {name}():\n" + reindent("\n".join(lines), lambda line: f"    {line}") + "\n"
