"""Limits the CPU time of each stage of a run, from within it."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from types import FrameType
from typing import Any

from .describe import PROGRAM_FILE
from .report import Report

HAS_TIMERS = hasattr(signal, "setitimer")
TIMEOUT_EXIT_CODE = 124
end_process = os._exit  # which a run may replace
if HAS_TIMERS:
    from signal import ITIMER_PROF, ITIMER_VIRTUAL, setitimer


class OutOfTime(BaseException):
    pass


def last_moment(seconds: float) -> float:
    """When a stage that swallowed `OutOfTime`, or is deep in C code, has its process ended."""
    return seconds * 1.1 + 0.02


class Clock:
    """Made in the server, so that a run inherits the signal handler and need not install it."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._running = False
        self._is_counting = False
        self._deadline = 0.0
        self.expired = False
        if HAS_TIMERS:
            signal.signal(signal.SIGPROF, self._interrupt)
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)

    def start(self, seconds: float) -> None:
        self._report.begin_stage(seconds)
        self.expired = False
        if HAS_TIMERS:
            setitimer(ITIMER_PROF, seconds)
            setitimer(ITIMER_VIRTUAL, last_moment(seconds))
        else:
            if not self._deadline:
                _thread.start_new_thread(self._watch, ())
            self._deadline = time.process_time() + last_moment(seconds)
        self._running = True

    def limit_lines(self, lines: int) -> None:
        """Until `stop`, the time is also up when the program has run so many lines."""

        def count(frame: FrameType, event: str, _: object) -> Any:
            nonlocal lines
            lines -= event == "line"
            if lines < 0:
                self._interrupt()
            return count

        self._is_counting = True
        sys.settrace(lambda frame, *_: count if frame.f_code.co_filename == PROGRAM_FILE else None)

    def stop(self) -> None:
        """No more interruptions. The last moment still holds, since describing a failure can run a program's code."""
        self._running = False
        if self._is_counting:
            self._is_counting = False
            sys.settrace(None)

    def _interrupt(self, *_: object) -> None:
        if self._running:
            self._running, self.expired = False, True
            raise OutOfTime

    def _watch(self) -> None:
        while not (self._running and time.process_time() > self._deadline):
            time.sleep(0.01)
        end_process(TIMEOUT_EXIT_CODE)
