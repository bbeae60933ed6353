"""What the kinds of job share: the report by which a run answers, and the clock that limits it from within."""

from __future__ import annotations

import _thread
import ast
import ctypes
import mmap
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from os import getpid
from types import CodeType, FrameType, ModuleType
from typing import Any

from .describe import PROGRAM_FILE, REFUSALS, explain, out_of_time
from .libraries import hide_packages

REPORT_BYTES = 32 << 20
_FIELD, _RECORD = "\x1f", "\x1e"
_TIMEOUT_EXIT_CODE = 124
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
end_process = os._exit  # which a run may replace
HAS_TIMERS = hasattr(signal, "setitimer")
TIMEOUT_CODES = {-signal.SIGVTALRM, -signal.SIGPROF, -signal.SIGXCPU} if HAS_TIMERS else {_TIMEOUT_EXIT_CODE}
if HAS_TIMERS:
    from signal import ITIMER_PROF, ITIMER_VIRTUAL, setitimer


class Report(ctypes.Structure):
    """How a run tells the server what happened.

    It is shared memory, not a descriptor or an exit code, so a program can neither write to it by number nor close it.
    Records are plain text, which is safe to parse whatever a run has done.
    """

    # How many timed stages have begun, the CPU seconds of this one, and where the records, which come next, end.
    _fields_ = (("stage", ctypes.c_long), ("seconds", ctypes.c_double), ("end", ctypes.c_long))
    memory: mmap.mmap
    writer: int  # the run's process; a fork of it that goes on to report ends there

    def clear(self) -> None:
        self.stage, self.end = 0, ctypes.sizeof(self)

    def add(self, *fields: str) -> None:
        """No field may hold the two separators; `describe.tidy` takes them out."""
        if getpid() != self.writer:
            end_process(0)
        record = (_FIELD.join(fields) + _RECORD).encode("utf-8", "backslashreplace")
        self.memory[self.end : self.end + len(record)] = record
        self.end += len(record)

    def records(self) -> list[list[str]]:
        text = self.memory[ctypes.sizeof(self) : self.end].decode("utf-8", "replace")
        return [record.split(_FIELD) for record in text.split(_RECORD)[:-1]]


class OutOfTime(BaseException):
    pass


def last_moment(seconds: float) -> float:
    """When a stage that swallowed `OutOfTime`, or is deep in C code, has its process ended."""
    return seconds * 1.1 + 0.02


class Clock(AbstractContextManager["Clock"]):
    """Limits the CPU time of each stage. It is made in the server, so that a run inherits its signal handler."""

    def __init__(self, report: Report) -> None:
        self.report, self._deadline = report, 0.0
        self.expired = self._running = self._is_counting = False
        if HAS_TIMERS:
            signal.signal(signal.SIGPROF, self._interrupt)
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)

    def limit(self, seconds: float, lines: int = 0) -> Clock:
        """Begin a stage, which a `with` block ends. Its time is also up when the program has run so many `lines`."""

        def count(frame: FrameType, event: str, _: object) -> Any:
            nonlocal lines
            lines -= event == "line"
            if lines < 0:
                self._interrupt()
            return count

        self.report.seconds = seconds
        self.report.stage += 1
        self.expired, self._is_counting = False, lines > 0
        if self._is_counting:
            sys.settrace(lambda frame, *_: count if frame.f_code.co_filename == PROGRAM_FILE else None)
        if HAS_TIMERS:
            setitimer(ITIMER_PROF, seconds)
            setitimer(ITIMER_VIRTUAL, last_moment(seconds))
        else:
            if not self._deadline:
                _thread.start_new_thread(self._watch, ())
            self._deadline = time.process_time() + last_moment(seconds)
        self._running = True
        return self

    def extend(self, seconds: float) -> None:
        """Give the stage that is running a new limit, unless its time has run out."""
        if not self.expired:
            self.limit(max(seconds, 0.001))

    def __exit__(self, *exception: object) -> None:
        """No more interruptions. The last moment still holds, since describing a failure can run a program's code."""
        self._running = False
        if self._is_counting:
            sys.settrace(None)

    def _interrupt(self, *_: object) -> None:
        if self._running:
            self._running, self.expired = False, True
            raise OutOfTime

    def _watch(self) -> None:
        while not (self._running and time.process_time() > self._deadline):
            time.sleep(0.01)
        end_process(_TIMEOUT_EXIT_CODE)


class Job:
    """One request. It is prepared once in the server; `perform` is the only part that runs untrusted code.

    A run records the verdict on `run`. If there are cases, a result for each follows, and "done" if it stops by choice.
    """

    keeps_output = False
    needs_packages = True  # installed ones other than numpy
    cases: Sequence[CodeType | str] = ()
    flaw = ""  # why every program fails without a run

    def __init__(self, request: dict[str, Any]) -> None:
        self.request, self.limits = request, request["limits"]
        self.seconds: float = self.limits["cpu_seconds"]  # for `run`
        self.too_late = out_of_time(self.seconds)
        self.imports: list[str] = []  # what the tests import

    @property
    def most_seconds(self) -> float:
        """For all the stages of a run."""
        return (2 * len(self.cases) + 1) * (max(self.seconds, float(self.limits["load_seconds"])) * 1.25 + 1)

    def perform(self, program: str, clock: Clock) -> bool:
        """In the confined child. Returns whether `run` passed."""
        status, message = "passed", ""
        if not self.needs_packages:
            hide_packages()
        try:
            with clock.limit(self.seconds):
                self.run(program, clock)
        except NoProof as error:
            status, message = "failed", explain(error, "")
        except BaseException as error:
            status, message = "failed", explain(error, program, self.request.get("test", ""))
        if clock.expired:
            status, message = "timeout", self.too_late
        clock.report.add(status, message, REFUSALS[-1] if REFUSALS else "")
        return status == "passed"

    def run(self, program: str, clock: Clock) -> None:
        """Raise if the program fails."""
        raise NotImplementedError


class NoProof(BaseException):
    """The run cannot count as a pass, though no line of the program or of the test has failed."""


def compiled(source: str | ast.Module, file: str = PROGRAM_FILE) -> CodeType:
    return compile(source, file, "exec", dont_inherit=True)


def new_module(name: str, **members: object) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    if name == "__main__":
        module.__file__ = "main.py"
    return module
