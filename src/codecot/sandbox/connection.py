"""Starts one fork server and talks to it, one line of JSON each way.

The server's seccomp filters are compiled here, since its interpreter may lack libseccomp's bindings.
"""

import contextlib
import functools
import json
import logging
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
from errno import ENOSYS, EOPNOTSUPP, EPERM
from pathlib import Path
from typing import Any

from codecot.errors import CodeCoTError, InputError

log = logging.getLogger(__name__)

# The server's interpreter need not have this package, so `inside` is imported by its folder, in place of "".
_BOOT = (
    f"import sys; sys.path[0] = {str(Path(__file__).parent)!a}\n"
    "if sys.version_info < (3, 9): sys.exit('it needs Python 3.9 or later')\n"
    "from inside.server import main; del sys.path[0]; main()"
)
_MACOS_SANDBOX = "/usr/bin/sandbox-exec"
_MACOS_PROFILE = """(version 1) (allow default) (deny network*) (deny file-write*)
(allow file-write* (subpath (param "FOLDER")) (subpath "/dev"))"""
_LARGE_RUN_BYTES = 4 << 30
_NEEDED_TO_START = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_ENVIRONMENT = {
    # Each thread would reserve address space of its own, which counts against the memory limit.
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"),
    "PATH": os.defpath,
    "MPLBACKEND": "Agg",  # there is no display
    "MPL_IGNORE_SYSTEM_FONTS": "1",  # a run could not read them
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "LD_BIND_NOW": "1",  # or else every fork looks up the same symbols again
}
_lock = threading.Lock()  # `functools.cache` alone lets two threads both make the first call

_ALL_BITS, _CLONE_THREAD, _SOCK_DGRAM, _F_SETOWN, _F_SETOWN_EX = 0xFFFFFFFF, 0x10000, 2, 8, 15
_FIOSETOWN, _SIOCSPGRP, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x8901, 0x8902, 0x40086602, 0x401C5820
_NE, _MASKED_EQ = 1, 7  # libseccomp's comparisons
# Calls added since Linux 5.1 have one number on all common architectures.
_RECENT_CALLS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}
# A rule is the error to return, the system calls, and perhaps a condition: an argument's place, and how it compares.
_SERVER_RULES: list[tuple[Any, ...]] = [
    (EPERM, "socket connect bind listen io_uring_setup"),
    # asyncio needs a pair of stream sockets. A datagram pair could send to any address.
    (EPERM, "socketpair", (1, _MASKED_EQ, _SOCK_DGRAM, _SOCK_DGRAM)),
    # These act on other processes, the last ones unless they are given 0 for the caller's own.
    (EPERM, "ptrace process_vm_readv process_vm_writev process_madvise pidfd_open pidfd_getfd pidfd_send_signal"),
    (EPERM, "tkill rt_sigqueueinfo rt_tgsigqueueinfo setpriority ioprio_set migrate_pages move_pages setsid"),
    (EPERM, "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr", (0, _NE, 0)),
    # The owner of a descriptor is sent signals, so naming one is a way to signal any process.
    *((EPERM, "fcntl fcntl64", (1, _MASKED_EQ, _ALL_BITS, command)) for command in (_F_SETOWN, _F_SETOWN_EX)),
    *((EPERM, "ioctl", (1, _MASKED_EQ, _ALL_BITS, command)) for command in (_FIOSETOWN, _SIOCSPGRP)),
    # What these make outlives the run.
    (EPERM, "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"),
    # Landlock does not see these.
    (EPERM, "truncate chown lchown fchown fchownat open_by_handle_at inotify_add_watch fanotify_init file_setattr"),
    (EPERM, "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat"),
    *((EPERM, "ioctl", (1, _MASKED_EQ, _ALL_BITS, command)) for command in (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR)),
    # Before Linux 6.2, it lets a file that is opened only for reading be emptied.
    (EPERM, "open", (1, _MASKED_EQ, os.O_WRONLY | os.O_RDWR | os.O_TRUNC, os.O_TRUNC)),
    (EPERM, "openat", (2, _MASKED_EQ, os.O_WRONLY | os.O_RDWR | os.O_TRUNC, os.O_TRUNC)),
    (EPERM, "unshare setns mount bpf perf_event_open userfaultfd keyctl add_key request_key syslog memfd_create"),
    # A filter cannot see the flags of clone3. Told that it is missing, the C library uses clone.
    (ENOSYS, "clone3 fchmodat2"),
    # It fills a disk faster than the watchdog looks. Told that it is missing, the C library writes instead.
    (EOPNOTSUPP, "fallocate"),
    # These report success and do nothing, so that copying a file within the run's folder still works.
    (0, "utime utimes futimesat utimensat"),
]
_NO_CHMOD = (0, "chmod fchmod fchmodat")
# A run inherits the server's filter, and adds one of the others: what the server needs, but a program must not have.
_FILTERS: dict[str, list[tuple[Any, ...]]] = {
    "server": _SERVER_RULES,
    "alone": [(EPERM, "fork vfork kill tgkill"), (EPERM, "clone", (0, _MASKED_EQ, _CLONE_THREAD, 0)), _NO_CHMOD],
    # A run's processes stay in its group, and so end with it. They may signal if Landlock keeps that among them.
    "processes": [(EPERM, "setpgid kill tgkill"), _NO_CHMOD],
    "processes and signals": [(EPERM, "setpgid"), _NO_CHMOD],
}


class SandboxError(CodeCoTError):
    """The sandbox itself failed. This is never a verdict on a program."""


def interpreter_path(python: str) -> str:
    """The absolute path of an interpreter that is given by its path, its name or its virtual environment's folder."""
    path = Path(python).expanduser()
    places = [path / "bin" / "python", path / "Scripts" / "python.exe"] if path.is_dir() else [path]
    found = next(filter(None, map(shutil.which, [*map(str, places), python])), None)
    # Links are not resolved: a virtual environment's interpreter is one.
    return str(Path(found or path).absolute())


class Connection:
    def __init__(self, python: str | None, settings: dict[str, Any]) -> None:
        self._python = interpreter_path(python) if python else sys.executable
        self._folder = Path(tempfile.mkdtemp(prefix="codecot-sandbox-")).resolve()
        with _lock:
            slots = _memory_slots()
        self._is_set_up = False
        # Our own interpreter skips `site`: it starts sooner, and editable installs, the user's files, stay out.
        options, packages = ([], []) if python else (["-S"], _site_packages())
        self._settings = {**settings, "boot": _BOOT, "slots": slots, "site_packages": packages}
        inherited = {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ}
        homes = dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(self._folder / "work"))
        try:
            with (self._folder / "errors").open("wb") as errors:
                self.process: Any = subprocess.Popen(
                    [*_macos_sandbox(self._folder), self._python, *options, "-c", _BOOT],
                    bufsize=0,  # a buffer has a lock, which a fork of this process could inherit while it is held
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    cwd=self._folder,
                    env=inherited | homes | _ENVIRONMENT,
                    start_new_session=True,
                    pass_fds=slots[:1],
                )
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            kind = InputError if python else SandboxError
            raise kind(f"The sandbox cannot start {self._python}: {error.strerror}.") from error

    def ask(self, request: dict[str, Any]) -> list[Any]:
        if not self._is_set_up:
            if gaps := self._exchange({**self._settings, "filters": build_filters()}):
                with _lock:
                    _announce("; ".join(gaps))
            self._is_set_up = True
        return self._exchange(request)

    def read(self, name: str) -> str:
        """What the latest script has printed so far, for "output", or the server itself, for "errors"."""
        with contextlib.suppress(OSError):
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        return ""

    def close(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        if self._settings["for_project"] and sys.platform == "linux" and self.process.returncode:
            # The server was killed, and could not end what its run had started.
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
                with contextlib.suppress(OSError):
                    if os.getsid(pid) == self.process.pid:
                        os.killpg(os.getpgid(pid), signal.SIGKILL)
        self.abandon()
        shutil.rmtree(self._folder, ignore_errors=True)

    def abandon(self) -> None:
        """Let go of the server without ending it. It ends by itself once no process holds these pipes."""
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.poll()

    def _exchange(self, request: dict[str, Any]) -> list[Any]:
        unsent = memoryview(json.dumps(request).encode() + b"\n")
        received = bytearray()
        with contextlib.suppress(OSError, ValueError):  # the server is gone, or another thread closed the pipes
            while unsent:
                unsent = unsent[self.process.stdin.write(unsent) :]
            while not received.endswith(b"\n") and (chunk := self.process.stdout.read(1 << 16)):
                received += chunk
        if not received.endswith(b"\n"):
            last_words = self.read("errors").splitlines() or ["its process was ended from outside"]
            raise SandboxError(f"The sandbox ({self._python}) stopped: {last_words[-1]}.")
        answer = json.loads(received)
        if isinstance(answer, str):
            raise SandboxError(f"The sandbox ({self._python}) failed: {answer}")
        return list(answer)


@functools.cache
def _memory_slots() -> tuple[int, ...]:
    """Return the file by which all our servers share memory, and how many large runs fit in a quarter of it."""
    if sys.platform != "linux":
        return ()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # a container may have less
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno()), max(1, memory // 4 // _LARGE_RUN_BYTES)


def _macos_sandbox(folder: Path) -> list[str]:
    """Return the start of a command that may write only in `folder`, and has no network, if this system can do that."""
    start = [_MACOS_SANDBOX, "-D", f"FOLDER={folder}", "-p", _MACOS_PROFILE]
    trial = [*start, "/usr/bin/touch", str(folder / "errors")]  # it refuses to start inside another sandbox
    works = Path(_MACOS_SANDBOX).exists() and subprocess.run(trial, capture_output=True).returncode == 0
    return start if works else []


def _site_packages() -> list[str]:
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [path for path in sys.path if path in folders or Path(path).name in ("site-packages", "dist-packages")]


@functools.cache
def _announce(gaps: str) -> None:
    log.warning("The sandbox is incomplete here: %s. Run code you distrust in a container.", gaps)


@functools.cache
def build_filters() -> dict[str, str] | None:
    """Compile each of the filters, to hexadecimal text. None without libseccomp."""
    if sys.platform != "linux":
        return None
    try:
        import pyseccomp
    except (ImportError, RuntimeError, OSError):
        return None
    return {name: _compile_filter(pyseccomp, rules) for name, rules in _FILTERS.items()}


def _compile_filter(seccomp: Any, rules: list[tuple[Any, ...]]) -> str:
    compiler = seccomp.SyscallFilter(seccomp.ALLOW)
    for error, calls, *conditions in rules:
        for call in calls.split():
            number = seccomp.resolve_syscall(seccomp.Arch.NATIVE, call)
            if number == -1:  # newer than this libseccomp
                number = _RECENT_CALLS.get(call)
            if number is not None:
                compiler.add_rule(seccomp.ERRNO(error), number, *(seccomp.Arg(*each) for each in conditions))
    with tempfile.TemporaryFile() as file:
        compiler.export_bpf(file)
        file.seek(0)
        return file.read().hex()
