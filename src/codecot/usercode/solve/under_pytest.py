"""Runs a test file under pytest, with one module's source replaced. Each result is a line of JSON.

The sandbox gets this file as text, with a call of `main` added. So it suits Python 3.9 and imports nothing of ours.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import os
import re
import signal
import sys
import textwrap
import time
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

import pytest


class _Replacement(SourceFileLoader):
    source = ""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        found = PathFinder.find_spec(name, path)
        if name == self.name or (found and found.origin == self.path):  # the same file may go by another name
            loader = _Replacement(name, self.path)
            return spec_from_file_location(name, self.path, loader=loader)
        return None

    def get_code(self, fullname: str) -> Any:
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _Reporter:
    """A pytest plugin."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._stream = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        self._deadline = float("inf")
        self._outcome = ["passed", ""]

    def say(self, *fields: str) -> None:
        self._stream.write(f"\n{self._job['mark']}{json.dumps(fields)}\n")

    def pytest_exception_interact(self, call: Any) -> None:
        if call.when == "collect":
            self.say("broken", "", self._explain(call.excinfo.value.__cause__ or call.excinfo.value))

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = [item for item in items if _name(item) not in self._job["skip"]]
        for item in items:
            self.say("found", _name(item), _source(item))

    def pytest_runtest_logstart(self) -> None:
        self._outcome, self._deadline = ["passed", ""], time.process_time() + self._job["seconds"]

    def check_clock(self, *_: object) -> None:
        if time.process_time() > self._deadline:
            self._deadline = float("inf")
            raise BaseException(f"Timeout: still running after {self._job['seconds']:g} seconds")

    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        if not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        wanted = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}))
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        report = (yield).get_result()
        if self._outcome[0] == "passed" and not report.passed:
            message = self._explain(call.excinfo.value) if call.excinfo else str(report.longrepr)
            if hasattr(report, "wasxfail"):  # the same words on every version, so that it counts against none
                message = "It is marked as expected to fail."
            is_assertion = call.excinfo is None or call.excinfo.errisinstance(AssertionError)
            self._outcome = ["skipped" if report.skipped else "failed" if is_assertion else "error", message]
        if call.when == "teardown":
            self._deadline = float("inf")
            self.say(self._outcome[0], _name(item), self._outcome[1])

    def _explain(self, error: BaseException) -> str:
        detail = f"fixture {error.argname!r} not found" if hasattr(error, "argname") else str(error)
        lines = [line for line in detail.splitlines() if line.strip() and "Use -v" not in line][:3]
        message = "\n".join(lines)[:400]
        message = message if message.startswith("Timeout: still") else f"{type(error).__name__}: {message}"
        entry, where = error.__traceback__, ""
        while entry:
            if entry.tb_frame.f_code.co_filename == self._job["path"]:
                where = "\n  in: " + re.split(r"\r\n|\r|\n", self._job["source"])[entry.tb_lineno - 1].strip()
            entry = entry.tb_next
        # It goes into a prompt, which must be the same on every run.
        return re.sub(r" at 0x[0-9a-fA-F]+", "", message + where).replace(os.environ["TMPDIR"], ".")


def _name(item: Any) -> str:
    return str(item.nodeid.partition("::")[2])


def _source(item: Any) -> str:
    try:
        source = textwrap.dedent(inspect.getsource(item.function)).rstrip()
    except (OSError, TypeError, AttributeError):
        return f"# {_name(item)}"
    if not hasattr(item, "callspec"):
        return source
    values = ", ".join(f"{name}={value!r}" for name, value in item.callspec.params.items())
    return f"# with {re.sub(r' at 0x[0-9a-fA-F]+', '', values)}\n" + source[max(0, source.find("def ")) :]


def main(job: dict[str, Any]) -> None:
    if not job["plugins"]:
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    _Replacement.source = job["source"]
    sys.modules.pop(job["name"], None)
    sys.meta_path.insert(0, _Replacement(job["name"], job["path"]))
    tests, top = job["tests"], job["top"]
    if job["copy"] is not None:
        tests, top = "test_copy.py", "."
        Path(tests).write_text(job["copy"], encoding="utf-8")
    reporter = _Reporter(job)
    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGALRM, reporter.check_clock)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    # The project's settings file may be out of reach, and may ask for what the sandbox forbids, such as workers.
    Path("pytest.ini").write_text("[pytest]\n", encoding="utf-8")
    options = ["-c", "pytest.ini", f"--rootdir={top}", f"--confcutdir={top}", "--basetemp=tmp", "-qq", "--tb=line"]
    pytest.main([tests, *options, "-p", "no:cacheprovider", "-p", "no:faulthandler"], plugins=[reporter])
