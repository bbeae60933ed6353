"""Ends a run that its own clock cannot: one that sleeps, has disarmed its timers, or breeds threads."""

from __future__ import annotations

import os
import time

from .clock import last_moment
from .job import Job
from .report import Report

TICK_SECONDS = 0.05
TIMEOUT = "timeout"
_SHORTEST_SLEEP_ALLOWED = 0.25


class Watchdog:
    """Counts CPU time and time asleep. Time spent waiting for a busy processor counts only against the backstop."""

    def __init__(self, pid: int, job: Job, report: Report) -> None:
        self._pid, self._job, self._report = pid, job, report
        self._stage = -1
        self._began = self._cpu_at_start = self._last_cpu = self.asleep = 0.0
        self.complaint = ""

    def should_end_run(self) -> bool:
        """Call it once a tick."""
        stage, seconds = self._report.stage()
        usage = _usage(self._pid)
        is_asleep, cpu, threads = usage or (False, 0.0, 1)
        if stage != self._stage:
            self._stage, self._began, self._cpu_at_start, self.asleep = stage, time.monotonic(), cpu, 0.0
        elif is_asleep and cpu == self._last_cpu:
            self.asleep += TICK_SECONDS
        self._last_cpu = cpu
        if stage == 0:  # still starting up
            seconds = 10.0
        backstop = 60 + 30 * seconds if usage else 2 + 10 * seconds
        if threads > self._job.limits["threads"]:
            self.complaint = f"The program started more than {self._job.limits['threads']} threads"
        elif (
            cpu - self._cpu_at_start > last_moment(seconds) + TICK_SECONDS
            or self.asleep > max(seconds, _SHORTEST_SLEEP_ALLOWED)
            or time.monotonic() - self._began > backstop
        ):
            self.complaint = TIMEOUT
        return bool(self.complaint)


def _usage(pid: int) -> tuple[bool, float, int] | None:
    """Whether the process is asleep, its CPU seconds and its threads. None where there is no /proc."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        return fields[0] in b"STZ", (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[17])
    except (OSError, IndexError):
        return None
