"""Runs as `sitecustomize` in every Python that a test or a check starts, and logs what happens there.

It is copied for the project's interpreter, so it suits Python 3.9 and imports only the standard library.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import inspect
import json
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType
from typing import Any

MARK = "\x1ecodecot "  # starts a line of the plugin's results, among whatever else is printed
SETTINGS = "CODECOT_HOOK"  # the variable that holds them, as JSON
settings = json.loads(os.environ.get(SETTINGS, "{}"))
# Tests may patch anything that the project uses, so what is needed later is taken now.
real = functools.cache(os.path.realpath)
_open, _dumps = open, json.dumps
# A module that does not compile has this file in its traceback, but our path and lines must stay out of prompts.
OWN_FRAME = r'(?m)^(.*)File "[^"\n]*hook.sitecustomize\.py", line .*\n(?:\1  .*\n)*'
__tracebackhide__ = True  # for the tracebacks that pytest words itself

Line = tuple[str, int]  # a file, and a number in it


def log(*fields: object) -> None:
    with contextlib.suppress(OSError), _open(settings["log"], "a", encoding="utf-8") as stream:
        stream.write(_dumps(fields) + "\n")


class Tracer:
    """Notes which lines run inside the functions of the watched files."""

    def __init__(self, is_watched: Callable[[str], bool], is_child: bool) -> None:
        self.lines: set[Line] = set()
        self.on_import: set[Line] = set()  # kept apart from `lines` while the tests are being collected
        self.is_collecting = not is_child
        self.is_child = is_child  # a test's process logs each line at once, since it may end at any moment
        self._is_watched = functools.cache(is_watched)

    def start(self) -> None:
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if not self._is_watched(frame.f_code.co_filename):
            return None
        if self.is_collecting and frame.f_code.co_name == "<module>":
            earlier, self.lines = self.lines, self.on_import
            return lambda _, event, __: setattr(self, "lines", earlier) if event == "return" else None
        return self._on_line(frame, event, argument) if frame.f_code.co_flags & inspect.CO_OPTIMIZED else None

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        place = (frame.f_code.co_filename, frame.f_lineno)
        if self.is_child and place not in self.lines:
            log("line", *place)
        self.lines.add(place)
        return self._on_line


# Under a check, this module is a pytest plugin too. It logs which tests the check really ran.


def pytest_configure(config: Any) -> None:
    settings["root"] = str(config.rootpath)
    for argument in config.args:
        if "::" in argument:  # the rest of that file is left out
            log(real(argument.partition("::")[0]), "", "deselected")


def pytest_deselected(items: list[Any]) -> None:
    for item in items:
        _log_test(item.nodeid, "deselected")


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _log_test(report.nodeid, report.outcome)


def _log_test(node: str, outcome: str) -> None:
    file, _, name = node.partition("::")
    log(real(str(Path(settings["root"], file))), name, outcome)


def _log_unittest(result: Any, method: str, outcome: str) -> None:
    usual = getattr(result, method)

    def add(self: Any, test: Any, *details: object) -> None:
        file = getattr(sys.modules.get(type(test).__module__), "__file__", None) or ""
        log(real(file), "::".join(test.id().split(".")[-2:]), outcome)
        usual(self, test, *details)

    setattr(result, method, add)


def _watch_test_runners() -> None:
    """Joins pytest and unittest once they are imported. A variable would also reach Pythons that lack this module."""
    usual = SourceFileLoader.create_module

    def create_module(self: Any, spec: Any) -> Any:
        # Only for these two, or else our frame would be in the tracebacks and warnings of the project's modules.
        if spec.name in ("_pytest.config", "unittest.result"):
            self.exec_module = functools.partial(exec_module, self)
        return usual(self, spec)

    def exec_module(self: Any, module: Any) -> None:
        type(self).exec_module(self, module)
        if module.__name__ == "_pytest.config":
            module.default_plugins += ("_codecot_hook",)
        else:
            for method, outcome in (("addSuccess", "passed"), ("addFailure", "failed"), ("addError", "failed")):
                _log_unittest(module.TestResult, method, outcome)

    sys.modules["_codecot_hook"] = sys.modules[__name__]
    SourceFileLoader.create_module = create_module  # type: ignore[method-assign]


def _redirect(replacements: dict[str, str]) -> None:
    """An editable install or an edit of sys.path can lead to the original module, which then gets the new code too."""
    usual = SourceFileLoader.get_code

    def get_code(self: Any, fullname: str) -> Any:
        if replacement := replacements.get(real(self.path)):
            return self.source_to_code(Path(replacement).read_bytes(), replacement)
        return usual(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign]


def _log_last_error() -> None:
    if error := getattr(sys, "last_value", None):
        from traceback import walk_tb

        for frame, line in walk_tb(error.__traceback__):
            log("frame", frame.f_code.co_filename, line)
        log("error", type(error).__name__, str(error))


def _run_hidden_sitecustomize() -> None:
    """The interpreter may have one of its own, which this one hides."""
    sys.path.remove(str(Path(__file__).parent))
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize" and settings:
    _redirect(settings["replacements"])
    if settings.get("is_check"):
        _watch_test_runners()
    else:
        atexit.register(_log_last_error)
    if settings.get("traced"):
        Tracer(lambda file: real(file).startswith(settings["traced"]), is_child=True).start()
    _run_hidden_sitecustomize()
