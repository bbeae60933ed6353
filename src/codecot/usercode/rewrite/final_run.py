"""Runs the rewritten modules in the sandbox, and imports the project's modules that use them."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from codecot.parsing.syntax import parse
from codecot.sandbox import Limits, Sandbox, ScriptRun
from codecot.usercode.changes import Changes, Texts
from codecot.usercode.project import as_modules, imported_words, neighbours
from codecot.usercode.rewrite.conventions import with_plain_line_ends
from codecot.usercode.user_module import UserModule

_LIMITS = Limits(cpu_seconds=10, output_bytes=8 << 10)
_MOST_IMPORTERS = 50


@dataclass(frozen=True)
class FinalRun:
    what: str  # as in "shapes.py" or "import shop.cart"
    now: ScriptRun
    before: ScriptRun | None  # with the original files; tried only where it fails now

    @property
    def is_new_failure(self) -> bool:
        return self.before is not None and self.before.status == "passed"


def final_run(sandbox: Sandbox, changes: Changes) -> FinalRun:
    """The first run that passed before and fails now, or else a module's own that fails, or else the first."""
    own_runs = []
    for what, run, is_own in _runs(sandbox, changes):
        now = run(changes.texts)
        result = FinalRun(what, now, None if now.status == "passed" else run({}))
        if result.is_new_failure:
            return result
        own_runs += [result] * is_own
    return max(own_runs, key=lambda result: result.before is not None)


def _runs(sandbox: Sandbox, changes: Changes) -> Iterator[tuple[str, Callable[[Texts], ScriptRun], bool]]:
    for module in changes.changed or changes.modules[:1]:
        yield str(module.path), partial(_run_as_main, sandbox, module), True
    names = {module.name.rpartition(".")[2] for module in changes.changed}
    others = [each for each in neighbours(changes.modules) if names & imported_words(each.text)] if names else []
    for module in [*changes.modules, *as_modules(others[:_MOST_IMPORTERS])] if names else ():
        if module.path.name != "__main__.py" and ("." in module.name or module not in changes.changed):
            yield f"import {module.name}", partial(_import, sandbox, module), False


def _import(sandbox: Sandbox, module: UserModule, texts: Texts) -> ScriptRun:
    return sandbox.run_script(f"__import__({module.name!r})", limits=_LIMITS, replaced=texts)


def _run_as_main(sandbox: Sandbox, module: UserModule, texts: Texts) -> ScriptRun:
    """As `python -m` would run it, but confined."""
    text = with_plain_line_ends(texts.get(module.file, module.text))
    package = module.name if module.path.name == "__init__.py" else module.name.rpartition(".")[0]
    if tree := parse(text):
        opening = tree.body[:1] if ast.get_docstring(tree) is not None else []
        opening += [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
        place = f"__package__, __file__ = {package or None!r}, {str(module.file)!a}"
        lines = text.split("\n")
        lines.insert(max((node.end_lineno or 0 for node in opening), default=0), place)
        text = "\n".join(lines)
    return sandbox.run_script(text, limits=_LIMITS, replaced=texts)
