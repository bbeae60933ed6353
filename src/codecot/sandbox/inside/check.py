"""Runs a hidden test on a program, in whichever form the test is written."""

from __future__ import annotations

import builtins
import os
import re
import sys
from functools import lru_cache
from types import ModuleType
from typing import Any

from .clock import Clock
from .describe import PROGRAM_FILE, explain, out_of_time
from .honesty import PRIVATE_BUILTINS, DishonestValue
from .job import Job, Launch
from .loading import compile_ahead, import_quietly, needs_unusual_packages, seed_randomness
from .preloading import hide_packages
from .referee import UNPARSABLE, Referee, Test
from .report import Report
from .suites import NothingChecked, run_unittest, unittest_unchanged

globals()["__builtins__"] = PRIVATE_BUILTINS
_PYTEST_STYLE = re.compile(r"^(?:(?:async +)?def +test|class +Test(?!.*TestCase\)))", re.MULTILINE)
_prepared_test = lru_cache(maxsize=4)(Test)


def _run_appended(program: str, test: Test) -> None:
    """In one module with the program, as BigCodeBench's harness does. Its tests patch and rebind what they like."""
    module = sys.modules["__test__"] = ModuleType("__test__")
    vars(module).update(__builtins__=builtins, __file__="__test__.py", sys=sys, os=os, environ=os.environ)
    exec(compile(program, PROGRAM_FILE, "exec", dont_inherit=True), vars(module))
    vars(module).pop("TestCases", None)
    exec(test.code, vars(module))
    if "TestCases" not in vars(module):
        raise NothingChecked("the tests define no class TestCases")
    run_unittest([module.TestCases])


class CheckJob(Job):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self._test: Test | str
        self._form = request["form"]
        needs_pytest = self._form == "script" and _PYTEST_STYLE.search(request["test"])
        sources = request["test"], request["prompt"], request["reference"]
        self.needs_packages = bool(self._form == "appended" or needs_pytest or needs_unusual_packages(*sources))
        try:
            self._test = _prepared_test(request["test"], request["prompt"], request["entry_point"])
            runners = [] if self._form == "check" else ["unittest", "pytest"] if needs_pytest else ["unittest"]
            self.imports = self._test.imports + runners
            if self._form == "appended" and "numpy" in request["prompt"]:
                self.imports.append("numpy.random")  # numpy loads it on first use, which is too late to seed it
        except UNPARSABLE as error:
            self._test = "The test does not compile. " + explain(error, "", request["test"])
        if self._form != "appended":
            compile_ahead(request["programs"])

    def supervise(self, program: str, launch: Launch) -> list[Any]:
        if isinstance(self._test, str):
            return ["failed", self._test, 0.0]
        outcome = launch(self, program, 0)
        return [*outcome.verdict(self.seconds), outcome.seconds]

    def perform(self, program: str, first_case: int, report: Report, clock: Clock) -> None:
        assert isinstance(self._test, Test)
        status, message = "passed", ""
        if not self.needs_packages:
            hide_packages()
        try:
            try:
                clock.start(self.seconds)
                import_quietly(self.imports)
                seed_randomness()
                self._judge(program, self._test)
            finally:
                clock.stop()
        except (DishonestValue, NothingChecked) as error:
            status, message = "failed", explain(error, "")
        except BaseException as error:
            status, message = "failed", explain(error, program, self.request["test"])
        if clock.expired:
            status, message = "timeout", out_of_time(self.seconds)
        report.add(status, message)

    def _judge(self, program: str, test: Test) -> None:
        entry_point = self.request["entry_point"]
        if self._form == "check":
            Referee(test).judge(program, entry_point, is_script=False)
            return
        with unittest_unchanged():
            if self._form == "script":
                Referee(test).judge(program, entry_point, is_script=True)
            else:
                _run_appended(program, test)
