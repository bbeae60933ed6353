"""The fork server: it reads a request, gives each of its programs a process, watches that, cleans up, and answers.

It compiles tests and short programs, without limits of time or memory, but never runs one.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import json
import mmap
import os
import signal
import sys
import time
import warnings
from importlib.machinery import SourceFileLoader
from typing import Any

from .check import Referee
from .confinement import Confinement
from .describe import out_of_time
from .job import HAS_TIMERS, REPORT_BYTES, TIMEOUT_CODES, Clock, Job, Report, compiled, end_process, last_moment
from .libraries import imported_names, preload
from .programs import CasesJob, InputJob, ScriptJob, open_as

_JOBS: dict[str, type[Job]] = {"cases": CasesJob, "check": Referee, "input": InputJob, "script": ScriptJob}
_CAN_FORK = hasattr(os, "fork") and HAS_TIMERS
_ROOT = os.getcwd()
_WORK, _OUTPUT = os.path.join(_ROOT, "work"), os.path.join(_ROOT, "output")  # each run starts afresh in the first
_TICK_SECONDS = 0.05
_SHORTEST_SLEEP_ALLOWED = 0.25
_SMALL_BYTES = 256 << 20
_FULL_FILES_ALLOWED = 8  # a run's files may take this many times the limit for one
_BLOCK_BYTES = 4096  # what even an empty file costs
_TIMEOUT, _CROWDED = "timeout", "crowded"
_STATUSES = ("passed", "failed", "error", _TIMEOUT)
_KILLED = "The program crashed (SIGKILL)"  # as by a kernel that is short of memory, which is no fault of this run


def main() -> None:
    if len(sys.argv) > 1:  # this process is a run that `Server._spawn` has started
        with open(sys.argv.pop(), encoding="utf-8") as file:
            settings, request, program, first_case = json.load(file)
        server, job = Server(settings, []), _JOBS[request["kind"]](request)
        server.confinement.prepare(job)
        server.be_the_run(job, program, first_case)
    os.makedirs(_WORK, exist_ok=True)  # it is the home folder, in which the interpreter may have made a cache
    requests, answers = os.fdopen(os.dup(0), "rb"), os.dup(1)
    open_as(0, os.devnull, os.O_RDWR)
    os.dup2(0, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        settings = json.loads(requests.readline())
        server = Server(settings, [requests.fileno(), answers, *settings["slots"][:1]])
        _send(answers, server.confinement.gaps)
        for line in requests:
            _send(answers, server.answer(json.loads(line)))
    except Exception as error:
        _send(answers, f"{type(error).__name__}: {error}")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with contextlib.suppress(OSError):
            os.chdir(os.path.dirname(_ROOT))
            _empty(_ROOT)
            os.rmdir(_ROOT)
        os._exit(0)


def _send(descriptor: int, answer: object) -> None:
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(json.dumps(answer).encode() + b"\n")


class Server:
    def __init__(self, settings: dict[str, Any], private_descriptors: list[int]) -> None:
        self._settings, self._private_descriptors = settings, private_descriptors
        self._parent, self._pid = os.getppid(), 0
        self._slots = Slots(*settings["slots"])
        sys.path += settings["site_packages"]
        sys.dont_write_bytecode = True
        sys.argv[:] = ["main.py"]
        warnings.simplefilter("ignore", SyntaxWarning)
        if sys.flags.no_site:
            import site

            site.setquit()
        # A program cannot import the code that judges it.
        for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
            del sys.modules[name]
        vars(sys.modules["__main__"]).pop("main", None)
        if _CAN_FORK:
            memory = mmap.mmap(-1, REPORT_BYTES)
            signal.signal(signal.SIGALRM, self._on_tick)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        else:
            with open("report", "a+b") as file:
                file.truncate(REPORT_BYTES)
                memory = mmap.mmap(file.fileno(), REPORT_BYTES)
        self._report = Report.from_buffer(memory)
        self._report.memory = memory
        self._clock = Clock(self._report)
        self.confinement = Confinement(_WORK, settings)
        if self.confinement.allows_processes:
            os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
            os.environ["PYTHONPATH"] = os.pathsep.join(settings["import_paths"])

    def answer(self, request: dict[str, Any]) -> list[Any]:
        request["has_neighbours"] = bool(self._settings["import_paths"])
        job = _JOBS[request["kind"]](request)
        wanted = set(request.get("preload", ()))
        if not request["has_neighbours"]:  # one of the user's modules may have the name of one of these
            wanted.update(job.imports, imported_names("\n".join(request["programs"])))
        if preload(wanted, job.needs_packages):
            _empty(_WORK)  # which is the home folder, where a package may have left its settings
        self.confinement.prepare(job)
        gc.freeze()  # a collection in a run would otherwise copy every page of the server
        answers = [self._supervise(job, program) for program in request["programs"]]
        gc.unfreeze()
        return answers

    def _supervise(self, job: Job, program: str) -> list[Any]:
        """Launch as many runs as it takes. Returns the fields of a `ScriptRun`, and then the result of each case."""
        if job.flaw:
            return ["failed", "", job.flaw]
        results: list[list[str]] = []
        while True:
            records, ending, seconds = self._launch(job, program, len(results))
            verdict = records[0] if records else []
            if len(verdict) != 3 or verdict[0] not in ("passed", "failed", _TIMEOUT):
                verdict = [_TIMEOUT, job.too_late, ""] if ending == _TIMEOUT else ["failed", ending, ""]
            finished = [record for record in records[1:] if record[0] in _STATUSES]
            results += finished
            if not finished or records[-1] != ["done"]:  # a case has ended the process
                too_late = out_of_time(job.limits["cpu_seconds"])
                results.append([_TIMEOUT, too_late] if ending == _TIMEOUT else ["error", ending])
            if verdict[0] != "passed" or len(results) >= len(job.cases):
                output = _read_output(job.limits["output_bytes"]) if job.keeps_output else ""
                return [verdict[0], output, *verdict[1:], seconds, *results[: len(job.cases)]]

    def _launch(self, job: Job, program: str, first_case: int, may_retry: bool = True) -> tuple[list[Any], str, float]:
        """Returns a run's records, `_TIMEOUT` or how it ended in words, and its seconds on a processor or asleep."""
        self._report.clear()
        watchdog = self._watchdog = Watchdog(job, self._report, self._slots, self.confinement.allows_processes)
        code, cpu_seconds = (self._fork if _CAN_FORK else self._spawn)(job, program, first_case)
        records = self._report.records()
        if self._report.stage == 0:
            raise OSError(f"a run could not start: {records[0][0] if records else _ending(code)}")
        if self.confinement.gaps:  # without seccomp, a run can lock its own folder
            os.chmod(_WORK, 0o700)
        if os.listdir(_WORK):
            if not job.cases and watchdog.finds_disk_full():  # or the verdict would depend on the last tick
                records = []
            _empty(_WORK)
        ending = _TIMEOUT if code in TIMEOUT_CODES else watchdog.complaint or _ending(code)
        if may_retry and ending in (_CROWDED, _KILLED):  # it lacked memory, and starts again when there is room
            while not self._slots.take():
                self._end_with_parent()
                time.sleep(_TICK_SECONDS)
            return self._launch(job, program, first_case, may_retry=False)
        self._slots.release()
        return records, ending, cpu_seconds + watchdog.asleep

    def _fork(self, job: Job, program: str, first_case: int) -> tuple[int, float]:
        """The fast way to a run. Returns its exit code and its CPU seconds."""
        pid = self._pid = os.fork()
        if pid == 0:
            self.be_the_run(job, program, first_case)
        try:
            signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS)
            _, status, usage = os.wait4(pid, 0)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            raise
        finally:
            self._pid = 0
            signal.setitimer(signal.ITIMER_REAL, 0)
            if self.confinement.needs_group:
                with contextlib.suppress(OSError):  # which says that none is left
                    os.killpg(pid, signal.SIGKILL)
                    while True:  # the server inherits the run's orphans
                        os.waitpid(-pid, 0)
        return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime

    def _spawn(self, job: Job, program: str, first_case: int) -> tuple[int, float]:
        """Where there is no fork, as on Windows: a new interpreter for each run, with the report in a file."""
        import subprocess

        with open("order", "w", encoding="utf-8") as file:
            json.dump([self._settings, {**job.request, "programs": []}, program, first_case], file)
        command = [sys.executable, *["-S"] * sys.flags.no_site, "-c", self._settings["boot"], "order"]
        began = time.monotonic()
        with subprocess.Popen(command) as process:
            try:
                while process.returncode is None and not self._watchdog.should_end_run(process.pid):
                    self._end_with_parent()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_TICK_SECONDS)
            finally:
                process.kill()
        return process.returncode, time.monotonic() - began

    def be_the_run(self, job: Job, program: str, first_case: int) -> None:
        """In the child, which ends here."""
        try:
            self._report.writer = os.getpid()
            for descriptor in self._private_descriptors:
                os.close(descriptor)
            if job.keeps_output:
                open_as(1, _OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
            os.dup2(1, 2)
            os.chdir(_WORK)
            if self.confinement.allows_processes:  # or a fork of the run would shrug off `terminate`
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.confinement.enter(job)
            sys.path[:0] = self._settings["import_paths"]
            if job.request["replaced"]:
                _replace_sources(job.request["replaced"])
        except Exception as error:
            self._report.add(str(error))
        else:
            if job.perform(program, self._clock) and isinstance(job, CasesJob):
                job.run_cases(program, first_case, self._clock)
        finally:
            end_process(0)

    def _on_tick(self, *_: object) -> None:
        if not self._pid:
            return
        self._end_with_parent()
        if self._watchdog.should_end_run(self._pid):
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)
        else:
            signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS)

    def _end_with_parent(self) -> None:
        if os.getppid() != self._parent:
            raise SystemExit


def _replace_sources(sources: dict[str, str]) -> None:
    """From now on, importing one of these files runs the source that is given for its real path."""
    usual_code = SourceFileLoader.get_code

    def get_code(self: Any, fullname: str) -> Any:
        source = sources.get(os.path.realpath(self.path))
        return usual_code(self, fullname) if source is None else compiled(source, self.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign]


def _ending(code: int) -> str:
    if code >= 0:
        return f"The program ended its process early, with exit code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"The program crashed ({names.get(-code, f'signal {-code}')})"


def _read_output(limit: int) -> str:
    with open(_OUTPUT, "rb") as file:
        output = file.read(limit // 2)
        if (left_out := os.fstat(file.fileno()).st_size - limit) > 0:
            output += f"\n[{left_out} bytes left out]\n".encode()
            file.seek(left_out, os.SEEK_CUR)
        output += file.read(limit - limit // 2)
    return output.decode("utf-8", "replace").replace(_WORK, ".")


def _empty(top: str) -> None:
    """Unlike `shutil.rmtree`, this copes with any depth and with folders made unreadable: it lifts each to the top."""
    numbers = itertools.count()
    while names := os.listdir(top):
        for name in names:
            path = os.path.join(top, name)
            if not _unlock_folder(path):
                os.unlink(path)
                continue
            for inner_name in os.listdir(path):
                inner = os.path.join(path, inner_name)
                _unlock_folder(inner)
                fresh = (os.path.join(top, f"lifted-{number}") for number in numbers)
                os.rename(inner, next(target for target in fresh if not os.path.lexists(target)))
            os.rmdir(path)


def _unlock_folder(path: str) -> bool:
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if is_folder:
        os.chmod(path, 0o700)
    return is_folder


class Watchdog:
    """Watches a run from outside, for what its own limits cannot see: sleep, threads, processes, memory and disk.

    It counts CPU time and time asleep. Time spent waiting for a busy processor counts only against the backstop.
    """

    def __init__(self, job: Job, report: Report, slots: Slots, has_processes: bool) -> None:
        self._job, self._report, self._slots, self._has_processes = job, report, slots, has_processes
        self._stage, self.complaint = -1, ""
        self._began = self._cpu_at_start = self._asleep_at_start = 0.0
        self._last_cpu = self._next_disk_check = self.asleep = 0.0

    def should_end_run(self, pid: int) -> bool:
        """Call it once a tick."""
        processes, limits = _processes(pid, self._has_processes), self._job.limits
        # A fork shares the server's memory, which holds whatever libraries earlier runs happened to need.
        inherited = Process(os.getpid()).memory if processes else 0
        memory = sum(max(0, process.memory - inherited) for process in processes)
        if sum(process.threads for process in processes) > limits["threads"]:
            kinds = "threads and processes" if self._has_processes else "threads"
            self.complaint = f"The program started more than {limits['threads']} {kinds}"
        elif memory > limits["memory_bytes"] and sum(map(Process.share_of_memory, processes)) > limits["memory_bytes"]:
            self.complaint = f"The program's processes took more than {limits['memory_bytes'] >> 20} MiB of memory"
        elif memory > _SMALL_BYTES and not self._slots.take():
            self.complaint = _CROWDED
        elif self._is_late(processes):
            self.complaint = _TIMEOUT
        elif (now := time.monotonic()) > self._next_disk_check:
            self.finds_disk_full(sum(map(Process.removed_but_open, processes)))
            self._next_disk_check = now + 5 * (time.monotonic() - now)  # a large folder is slow to measure
        return bool(self.complaint)

    def finds_disk_full(self, unlisted_bytes: int = 0) -> bool:
        """Complain if the run's files take more than they may."""
        limit: int = _FULL_FILES_ALLOWED * self._job.limits["file_bytes"]
        room, pending = limit - unlisted_bytes, [_WORK]
        while pending and room >= 0:
            with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:  # the run may be removing it
                for entry in entries:
                    room -= max(entry.stat(follow_symlinks=False).st_size, _BLOCK_BYTES)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        if room < 0:
            self.complaint = f"The program wrote more than {limit >> 20} MiB of files"
        return room < 0

    def _is_late(self, processes: list[Process]) -> bool:
        stage: int = self._report.stage
        seconds: float = self._report.seconds if stage else 10.0  # for starting up
        cpu = sum(process.cpu_seconds for process in processes)
        if stage != self._stage:
            self._stage, self._began = stage, time.monotonic()
            self._cpu_at_start, self._asleep_at_start = cpu, self.asleep
        elif processes and cpu == self._last_cpu and all(map(Process.is_asleep, processes)):
            self.asleep += _TICK_SECONDS
        self._last_cpu = cpu
        backstop = 60 + 30 * seconds if processes else 2 + 10 * seconds
        return (
            cpu - self._cpu_at_start > last_moment(seconds) + _TICK_SECONDS
            or self.asleep - self._asleep_at_start > max(seconds, _SHORTEST_SLEEP_ALLOWED)
            or self.asleep > self._job.most_seconds
            or time.monotonic() - self._began > backstop
        )


class Process:
    """What /proc shows of a process."""

    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}"
        fields = self._status("")
        self.cpu_seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")  # with those of its ended children
        self.threads = int(fields[17])
        self.memory = int(fields[21]) * os.sysconf("SC_PAGE_SIZE")  # resident

    def is_asleep(self) -> bool:
        """Say whether all its threads are. The main one may be waiting for another, which waits for a processor."""
        with contextlib.suppress(OSError, IndexError):
            return all(self._status(f"/task/{thread}")[0] in b"STZ" for thread in os.listdir(f"{self._folder}/task"))
        return False

    def share_of_memory(self) -> int:
        """Measure its memory with each shared page split among its holders, such as forks. This is slow."""
        with contextlib.suppress(OSError), open(f"{self._folder}/smaps_rollup", "rb") as file:
            return sum(int(line.split()[1]) << 10 for line in file if line.startswith(b"Pss:"))
        return 0

    def removed_but_open(self) -> int:
        """The bytes of the files that it holds and no folder lists, as those of `TemporaryFile`."""
        with contextlib.suppress(OSError):
            files = [os.stat(f"{self._folder}/fd/{name}") for name in os.listdir(f"{self._folder}/fd")]
            return sum({file.st_ino: file.st_size for file in files if not file.st_nlink}.values())
        return 0

    def _status(self, thread: str) -> list[bytes]:
        with open(f"{self._folder}{thread}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()


def _processes(leader: int, with_group: bool) -> list[Process]:
    """None that are gone, and none at all without /proc."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if with_group else [leader]:
        with contextlib.suppress(OSError, IndexError):
            if pid == leader or os.getpgid(pid) == leader:
                found.append(Process(pid))
    return found


class Slots:
    """Leave to take more memory than `_SMALL_BYTES`: a lock on one byte of a file that all servers share.

    If none is free, the run is ended and starts again when one is, so its verdict never depends on its neighbours.
    A server that dies lets go.
    """

    def __init__(self, descriptor: int = -1, count: int = 0) -> None:
        self._descriptor, self._count, self._is_held = descriptor, count, False

    def take(self) -> bool:
        if not self._count:  # this system does not show what memory a run takes
            return True
        import fcntl  # here, since whatever the server imports slows every fork

        for slot in range(self._count):
            if not self._is_held:
                with contextlib.suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
                    self._is_held = True
        return self._is_held

    def release(self) -> None:
        if self._is_held:
            os.lockf(self._descriptor, os.F_ULOCK, 0)
            self._is_held = False
