"""Runs many small cases on a program: one process for all, and another only after a case has ended it."""

from __future__ import annotations

import os
from types import CodeType, ModuleType
from typing import Any

from .clock import Clock
from .contest import MAIN, RUN_PROGRAM, printed_by, usual_names
from .describe import PROGRAM_FILE, TEST_FILE, explain, last_lines, out_of_time
from .job import Job, Launch
from .loading import Program, import_quietly, imported_names, seed_randomness
from .printed import Printed
from .report import Report
from .watching import NOTE, Watcher, compile_case

_STATUSES = ("passed", "failed", "error", "timeout")


class _WholeProgram:
    """A program that reads standard input. Loading it only compiles it; a case runs it by calling `run_program`."""

    def __init__(self, source: str) -> None:
        self._code = compile(source, PROGRAM_FILE, "exec", dont_inherit=True)
        self._folder = os.getcwd()
        self._module = ModuleType("cases")

    def load(self) -> ModuleType:
        def run_program(given: str = "") -> Printed:
            if not isinstance(given, str):
                raise TypeError(f"{RUN_PROGRAM} takes the program's input as text")
            lines = given if given.endswith("\n") else given + "\n"  # a judge's input always ends its last line
            return Printed(printed_by(self._code, lines, self._folder))

        setattr(self._module, RUN_PROGRAM, run_program)
        return self._module


class CasesJob(Job):
    """A run records "loaded" or "not loaded", then a result for each case, then "done" if it stops by choice."""

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self._sources: list[str] = request["cases"]
        self._is_program = request["watch"] == MAIN
        self._watch: str = RUN_PROGRAM if self._is_program else request["watch"]
        if self._is_program:
            usual_names()
        self._load_seconds = max(self.seconds, self.limits["load_seconds"])
        self._cases = [self._compile(source) for source in self._sources]
        self._most_lines: int | None = None  # set within a run, so it never carries over to another program
        self.stages = 2 * len(self._cases) + 1
        self.imports = imported_names("\n".join(self._sources))

    def _compile(self, source: str) -> CodeType | str:
        try:
            return compile_case(source, self._watch)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return explain(error, "", source)

    def supervise(self, program: str, launch: Launch) -> list[Any]:
        results: list[list[str]] = []
        while True:
            outcome = launch(self, program, len(results))
            first, *records = outcome.records or [["not loaded", outcome.unreported(self._load_seconds)[1]]]
            if first != ["loaded"]:
                return [first[-1], []]
            finished = [record for record in records if record[0] in _STATUSES]
            results += finished
            if not finished or records[-1] != ["done"]:
                results.append(outcome.unreported(self.seconds, "error"))
            if len(results) >= len(self._cases):
                return [None, results[: len(self._cases)]]

    def perform(self, program: str, first_case: int, report: Report, clock: Clock) -> None:
        name = self.request["module_name"]
        try:
            try:
                clock.start(self._load_seconds)
                has_neighbours = self.request["has_neighbours"]
                loader = _WholeProgram(program) if self._is_program else Program(program, name, has_neighbours)
                seed_randomness()
                module = loader.load()
                # An import within a function or a case would use up a short time limit.
                import_quietly(imported_names(program) + self.imports)
            finally:
                clock.stop()
        except BaseException as error:
            report.add("not loaded", out_of_time(self._load_seconds) if clock.expired else explain(error, program))
            return
        try:
            watcher = Watcher(module, self._watch)
        except (AttributeError, TypeError):
            report.add("not loaded", f"NameError: the program does not define {self._watch}")
            return
        report.add("loaded")
        for index in range(first_case, len(self._cases)):
            report.add(*self._run_case(index, program, {**vars(module), NOTE: watcher.note}, watcher, clock))
            if index + 1 == len(self._cases) or report.is_nearly_full():
                break
            try:
                clock.start(self._load_seconds)
                seed_randomness()
                watcher = Watcher(loader.load(), self._watch)
                clock.stop()
            except BaseException:  # it loads only once in a process, so the next case gets a new one
                break
        report.add("done")

    def _run_case(
        self, index: int, program: str, namespace: dict[str, Any], watcher: Watcher, clock: Clock
    ) -> list[str]:
        case = self._cases[index]
        if isinstance(case, str):
            return ["error", case]
        result = ["passed", "", "", ""]
        try:
            try:
                clock.start(self.seconds)
                if self._most_lines:
                    clock.limit_lines(self._most_lines)
                exec(case, namespace)
            finally:
                clock.stop()
        except AssertionError as error:
            sides = watcher.sides_at(last_lines(error).get(TEST_FILE, 0))
            result = ["failed", explain(error, program, self._sources[index]), *sides]
        except BaseException as error:
            result = ["error", explain(error, program, self._sources[index]), "", ""]
        if clock.expired:
            self._most_lines = self.limits["lines_after_timeout"]
            return ["timeout", out_of_time(self.seconds)]  # how far it got depends on the machine, so no outputs
        return result + watcher.outputs
