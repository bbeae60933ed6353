"""Gives one run a process of its own, waits for it, and cleans up after it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
from typing import Any

from .clock import HAS_TIMERS, TIMEOUT_EXIT_CODE, Clock, end_process
from .confinement import Confinement
from .folder import Folder
from .job import Job, Outcome
from .loading import replace_sources
from .report import SIZE, Report
from .watchdog import TICK_SECONDS, TIMEOUT, Watchdog

CAN_FORK = hasattr(os, "fork") and HAS_TIMERS
_TIMEOUT_CODES = {-getattr(signal, name, 0) for name in ("SIGVTALRM", "SIGPROF", "SIGXCPU")} - {0}


class Launcher:
    """The fast way: a fork of this process."""

    def __init__(self, folder: Folder, settings: dict[str, Any], private_descriptors: list[int]) -> None:
        self._folder, self._settings, self._private_descriptors = folder, settings, private_descriptors
        self._parent = os.getppid()
        self._pid = 0
        self._watchdog: Watchdog | None = None
        self._set_up()

    def _set_up(self) -> None:
        self._report = Report()
        self._clock = Clock(self._report)
        self._confinement = Confinement(self._folder.work, self._settings["import_paths"], self._settings["filters"])
        self.gaps = self._confinement.gaps
        if CAN_FORK:
            signal.signal(signal.SIGALRM, self._on_tick)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def launch(self, job: Job, program: str, first_case: int) -> Outcome:
        self._confinement.prepare(job)
        self._report.clear()
        self._watchdog = None
        code, cpu_seconds = self._run(job, program, first_case)
        records = self._report.records()
        if self._report.stage()[0] == 0:
            raise OSError(f"a run could not start: {records[0][0] if records else _ending(code)}")
        output = self._folder.read_output(job.limits["output_bytes"]) if job.keeps_output else ""
        self._folder.empty_work()
        complaint = self._watchdog.complaint if self._watchdog else ""
        timed_out = complaint == TIMEOUT or code in _TIMEOUT_CODES or (code == TIMEOUT_EXIT_CODE and not HAS_TIMERS)
        asleep = self._watchdog.asleep if self._watchdog else 0.0
        return Outcome(records, timed_out, complaint or _ending(code), cpu_seconds + asleep, output)

    def _run(self, job: Job, program: str, first_case: int) -> tuple[int, float]:
        self._job = job
        pid = os.fork()
        if pid == 0:
            try:
                self.be_the_run(job, program, first_case)
            finally:
                end_process(0)
        self._pid = pid
        try:
            signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
            _, status, usage = os.wait4(pid, 0)
        except BaseException:
            self._kill()
            os.waitpid(pid, 0)
            raise
        finally:
            if not self._confinement.forbids_processes:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
            self._pid = 0
            signal.setitimer(signal.ITIMER_REAL, 0)
        return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime

    def be_the_run(self, job: Job, program: str, first_case: int) -> None:
        try:
            self._confinement.prepare(job)
            for descriptor in self._private_descriptors:
                os.close(descriptor)
            if job.keeps_output:
                output = self._folder.open_output()
                os.dup2(output, 1)
                os.close(output)
            os.dup2(1, 2)
            os.chdir(self._folder.work)
            if CAN_FORK and not self._confinement.forbids_processes:
                os.setpgid(0, 0)
            self._confinement.enter(job)
            sys.path[:0] = self._settings["import_paths"]
            if job.request.get("replaced"):
                replace_sources(job.request["replaced"])
        except Exception as error:
            self._report.add(str(error))
        else:
            job.perform(program, first_case, self._report, self._clock)

    def _on_tick(self, *_: object) -> None:
        if self._pid and self._should_end_run():
            self._kill()

    def _should_end_run(self) -> bool:
        if os.getppid() != self._parent:
            raise SystemExit
        self._watchdog = self._watchdog or Watchdog(self._pid, self._job, self._report)
        return self._watchdog.should_end_run()

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            os.kill(self._pid, signal.SIGKILL)


class Spawner(Launcher):
    """Where there is no fork, as on Windows: a new interpreter for each run, with the report in a file."""

    def _set_up(self) -> None:
        with open(os.path.join(self._folder.root, "report"), "a+b") as file:
            file.truncate(SIZE)
            self._report = Report(file.fileno())
        self._clock = Clock(self._report)
        self._confinement = Confinement(self._folder.work, self._settings["import_paths"], self._settings["filters"])
        self.gaps = self._confinement.gaps

    def _run(self, job: Job, program: str, first_case: int) -> tuple[int, float]:
        import subprocess
        import time

        order = os.path.join(self._folder.root, "order")
        with open(order, "w", encoding="utf-8") as file:
            json.dump([self._settings, {**job.request, "programs": []}, program, first_case], file)
        command = [sys.executable, *["-S"] * sys.flags.no_site, "-c", self._settings["boot"], order]
        began = time.monotonic()
        with subprocess.Popen(command, cwd=self._folder.root) as process:
            self._job, self._pid = job, process.pid
            try:
                while process.returncode is None and not self._should_end_run():
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(TICK_SECONDS)
            finally:
                process.kill()
        return process.returncode, time.monotonic() - began


def _ending(code: int) -> str:
    if code >= 0:
        return f"The program ended its process early, with exit code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"The program crashed ({names.get(-code, f'signal {-code}')})"
