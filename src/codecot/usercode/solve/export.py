"""Writes the tests that passed as a pytest file."""

import ast
import logging
import os
import re
from pathlib import Path

from codecot.parsing.syntax import global_names, reindent
from codecot.usercode.solve.examiner import Examiner
from codecot.usercode.solve.source import Source
from codecot.usercode.solve.verdict import Outcome
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)

_HEAD = '''\
"""Tests of {name} that passed when `codecot solve` filled its stubs. A model wrote those named "generated"."""

import importlib
import sys
from pathlib import Path

for folder in {folders!r}:
    sys.path.insert(0, str((Path(__file__).parent / folder).resolve()))


def load():
    """The module, with its top level run afresh so that no test sees what another left behind."""
    return importlib.reload(importlib.import_module({name!r}))
'''


def pytest_file(outcome: Outcome, examiner: Examiner, path: Path) -> tuple[str, int]:
    """The file's text, and how many tests it has. It is run under pytest first, and keeps only what passes there."""
    module = examiner.module
    names = global_names(outcome.text)[1]
    tests: dict[str, str] = {}
    scripts = set()
    for stub, finding in outcome.findings.items():
        for check in finding.checks:
            if check.passed and check.script and check.script not in scripts:
                scripts.add(check.script)
                name = re.sub(r"\W+", "_", f"test_{stub.name}_{check.origin}_{len(tests) + 1}")
                tests[name] = _function(name, check.script, names, module.name)
    while tests:
        text = "\n\n".join([_head(module, path), *tests.values()])
        session = examiner.pytest().run(outcome.text, text)
        failed = [name for name in tests if name not in session.results or session.results[name].status != "passed"]
        if not failed:
            return text, len(tests)
        for name in failed:
            log.warning("This test is not saved, since it fails under pytest:\n%s", tests.pop(name))
    return "", 0


def _head(module: UserModule, path: Path) -> str:
    roots = module.import_roots or [module.path.resolve().parent]
    folders = [Path(os.path.relpath(root, path.resolve().parent)).as_posix() for root in reversed(roots)]
    return _HEAD.format(name=module.name, folders=folders)


def _function(name: str, script: str, module_names: set[str], module_name: str) -> str:
    """A case saw the module's names without importing them. `import *` is not allowed in a function."""
    script = re.sub(rf"^from {re.escape(module_name)} import \*$", "", script.strip(), flags=re.MULTILINE).strip()
    words = {node.id for node in ast.walk(Source(script).tree) if isinstance(node, ast.Name)}
    used = sorted(words & module_names - global_names(script)[1])
    lines = ["module = load()", *(f"{word} = module.{word}" for word in used), script]
    return f"def {name}():\n" + reindent("\n".join(lines), lambda line: f"    {line}") + "\n"
