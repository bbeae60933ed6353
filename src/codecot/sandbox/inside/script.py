"""Runs a whole program and keeps what it prints."""

from __future__ import annotations

import contextlib
import linecache
import sys
from typing import Any

from .clock import Clock
from .describe import PROGRAM_FILE, explain, out_of_time
from .job import Job, Launch
from .loading import Program, seed_randomness
from .report import Report


class ScriptJob(Job):
    keeps_output = True

    def supervise(self, program: str, launch: Launch) -> list[Any]:
        outcome = launch(self, program, 0)
        status, message = outcome.verdict(self.seconds)
        return [status, outcome.output, message]

    def perform(self, program: str, first_case: int, report: Report, clock: Clock) -> None:
        stdout: Any = sys.stdout
        stdout.reconfigure(line_buffering=True)  # keeps its order with stderr, and survives a time-out
        linecache.cache[PROGRAM_FILE] = (len(program), None, program.splitlines(True), PROGRAM_FILE)
        seed_randomness()
        message = ""
        try:
            try:
                clock.start(self.seconds)
                Program(program, self.request["module_name"], self.request["has_neighbours"]).load()
            finally:
                clock.stop()
        except BaseException as error:
            if not (isinstance(error, SystemExit) and error.code in (0, None)):
                message = explain(error, program)
        for stream in (sys.stdout, stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        if clock.expired:
            report.add("timeout", out_of_time(self.seconds))
        else:
            report.add("failed" if message else "passed", message)
