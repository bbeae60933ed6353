"""Restricts a run by the kernel's means: limits, Landlock for files, and seccomp for system calls.

The slow parts are done once, in the server. Where Landlock or seccomp is missing, `audit.py` stands in for both.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import signal
import struct
import sys
from functools import partial
from typing import Any

from .audit import Access, Auditor, is_within
from .job import Job

if sys.platform != "win32":
    import resource

_SET_DEATH_SIGNAL, _SET_SECCOMP, _INHERIT_ORPHANS, _NO_NEW_PRIVILEGES, _FILTER_MODE = 1, 22, 36, 38, 2
_CAPABILITIES_VERSION, _CAP_DAC_READ_SEARCH = 0x20080522, 1 << 2
_SIGKILL = int(getattr(signal, "SIGKILL", 9))
_STACK_BYTES = 512 << 20
_SEMAPHORE_BYTES = 128  # a `sem_t` takes 32 with glibc, and 128 with musl

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock's calls, on all common architectures
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICE = 1 << 6 | 1 << 11
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # 16 from version 5
_KEEPS_SIGNALS_INSIDE = 6  # the version that came with Linux 6.12

_SYSTEM = (
    "/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /usr/share/zoneinfo /nix/store /etc/ld.so.cache /etc/localtime "
    "/etc/mime.types /dev/null /dev/zero /dev/random /dev/urandom /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu "
    "/System/Library /etc/apache2/mime.types"
)
_PROGRAMS = "/bin /usr/bin /usr/libexec /usr/local/bin"
_ANSWER_KEY = "human_eval"  # an installed package that holds the benchmark's solutions
_DOT_FILE_DEPTH = 6

_NO_LANDLOCK = "without Landlock (Linux 5.13 or later), only Python's own checks protect your files"
_NO_SECCOMP = "without seccomp (Linux with libseccomp), only Python's own checks forbid the network and other processes"
_NO_MEMORY_LIMIT = "memory is not limited"


class Confinement:
    """`gaps` says what this system lacks."""

    def __init__(self, work_folder: str, settings: dict[str, Any]) -> None:
        self._work, self._folders = work_folder, [*settings["import_paths"], *settings["readable"]]
        # Both go by whether all installed packages may be read.
        self._access: dict[bool, Access] = {}
        self._rulesets: dict[bool, int] = {}
        self._libc: Any = None
        self._landlock_version = 0
        if sys.platform != "win32":
            _lower(resource.RLIMIT_CORE, 0)
        filters = settings["filters"]
        has_seccomp = sys.platform == "linux" and self._confine_server(filters)
        layers = {_NO_LANDLOCK: self._landlock_version, _NO_SECCOMP: has_seccomp, _NO_MEMORY_LIMIT: self._libc}
        self.gaps = [gap for gap, layer in layers.items() if not layer]
        self.allows_processes: bool = settings["for_project"] and not self.gaps
        self.needs_group = os.name == "posix" and (self.allows_processes or not has_seccomp)
        may_signal = self._landlock_version >= _KEEPS_SIGNALS_INSIDE
        kind = "alone" if not self.allows_processes else "processes and signals" if may_signal else "processes"
        self._run_filter = _load(filters[kind]) if has_seccomp else None
        # Harmless calls that the kernel's rules would break. Unlike a function, a partial stays unbound in a class.
        os.utime = partial(_checked_utime, os.utime)
        if has_seccomp:
            os.truncate = partial(_truncate_by_descriptor, os.truncate)
        if self._landlock_version:
            with contextlib.suppress(ImportError, AttributeError):  # this Python was built without semaphores
                _use_unnamed_semaphores(self._libc)
        is_audited = self.gaps or settings["for_project"]
        self._auditor = Auditor(work_folder, bool(self.gaps), self.allows_processes) if is_audited else None

    def _confine_server(self, filters: dict[str, str] | None) -> bool:
        """Return whether seccomp works."""
        libc = self._libc = ctypes.CDLL(None, use_errno=True)
        libc.prctl.argtypes = (ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong)
        libc.prctl(_NO_NEW_PRIVILEGES, 1, None, 0, 0)
        libc.prctl(_INHERIT_ORPHANS, 1, None, 0, 0)
        with contextlib.suppress(OSError):
            self._landlock_version = self._call(_CREATE_RULESET, None, 0, 1)
        # Root gives up its powers, but for reading an interpreter that lies in another user's home.
        kept = _CAP_DAC_READ_SEARCH if os.geteuid() == 0 else 0
        header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
        if libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)):
            libc.capset(header, bytes(24))
        return filters is not None and libc.prctl(_SET_SECCOMP, _FILTER_MODE, _load(filters["server"]), 0, 0) == 0

    def prepare(self, job: Job) -> None:
        """In the server. Most packages take a rule each, so the longer list is built only if it is needed."""
        if job.needs_packages not in self._access:
            access = self._access[job.needs_packages] = _access(self._folders, job.needs_packages)
            if self._landlock_version:
                self._rulesets[job.needs_packages] = self._ruleset(access)

    def enter(self, job: Job) -> None:
        """In the child. A layer that the server has, but the child cannot take on, is an error."""
        limits = job.limits
        if self.needs_group:
            os.setpgid(0, 0)
        if sys.platform != "win32":
            _lower(resource.RLIMIT_FSIZE, limits["file_bytes"])
            _lower(resource.RLIMIT_NOFILE, 256)
            _lower(resource.RLIMIT_CPU, math.ceil(job.most_seconds))
        if sys.platform == "linux":
            _lower(resource.RLIMIT_AS, limits["memory_bytes"])
            self._libc.prctl(_SET_DEATH_SIGNAL, _SIGKILL, None, 0, 0)
        if self._rulesets:
            _require(self._libc.syscall(_RESTRICT_SELF, self._rulesets[job.needs_packages], 0), "Landlock")
        for ruleset in self._rulesets.values():  # or a program could add rules for the runs after it
            os.close(ruleset)
        if self._run_filter is not None:
            _require(self._libc.prctl(_SET_SECCOMP, _FILTER_MODE, self._run_filter, 0, 0), "seccomp")
        if self._auditor:
            self._auditor.install(self._access[job.needs_packages])

    def _ruleset(self, access: Access) -> int:
        version = self._landlock_version
        everything = (1 << _RIGHTS_BY_VERSION.get(version, 16)) - 1
        tcp, signals_and_abstract_sockets = 3 * (version >= 4), 3 * (version >= _KEEPS_SIGNALS_INSIDE)
        handled = struct.pack("QQQ", everything, tcp, signals_and_abstract_sockets)
        ruleset = self._call(_CREATE_RULESET, handled, len(handled), 0)

        execute = _EXECUTE if self.allows_processes else 0
        scripts = os.path.dirname(sys.executable)
        programs = [*_PROGRAMS.split(), scripts, os.path.join(scripts, os.pardir, "pyvenv.cfg"), sys.executable]
        readable = [*access.readable, *(programs if self.allows_processes else ())]
        rules = [(path, execute | _READ_FILE | _READ_DIR * os.path.isdir(path)) for path in readable]
        rules += [(path, _READ_DIR) for path in access.listable]
        rules.append((self._work, everything & ~_EXECUTE & ~_MAKE_DEVICE | execute))
        rules.append((os.devnull, everything & (_WRITE_FILE | _TRUNCATE)))
        for path, rights in rules:
            with contextlib.suppress(OSError):  # a path that is missing here stays forbidden
                descriptor = os.open(path, os.O_PATH)
                try:
                    self._call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
                finally:
                    os.close(descriptor)
        return ruleset

    def _call(self, *arguments: int | bytes | None) -> int:
        result: int = self._libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        _require(result, "Landlock")
        return result


def _checked_utime(utime: Any, path: Any, *times: Any, **options: Any) -> None:
    """The filter lets `utime` succeed even on a missing file, which `Path.touch` would then not create."""
    os.stat(path, dir_fd=options.get("dir_fd"), follow_symlinks=options.get("follow_symlinks", True))
    utime(path, *times, **options)


def _truncate_by_descriptor(truncate: Any, path: Any, length: int) -> None:
    """The filter refuses to truncate by name, which an older Landlock does not check. Opening is always checked."""
    with open(path, "r+b", closefd=not isinstance(path, int)) as file:
        truncate(file.fileno(), length)


def _use_unnamed_semaphores(libc: Any) -> None:
    """Make the locks of `multiprocessing` in memory that forks share. Its own are in /dev/shm, among other users'."""
    import _multiprocessing

    in_use: list[Any] = []  # never freed, since Python would close each as if it had a name

    class SemLock(_multiprocessing.SemLock):
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if not unlink:  # a process that is no fork will look for it by name
                return super().__new__(cls, kind, value, maxvalue, name, unlink)
            memory = ctypes.c_char.from_buffer(mmap.mmap(-1, _SEMAPHORE_BYTES))
            libc.sem_init(ctypes.byref(memory), True, value)
            lock = cls._rebuild(ctypes.addressof(memory), kind, maxvalue, None)
            in_use.append((memory, lock))
            return lock

    vars(_multiprocessing)["SemLock"] = SemLock


def enlarge_stack() -> None:
    """Let the main thread recurse far through C code, as a function under `functools.cache` does."""
    if sys.platform == "linux":
        hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES if hard < 0 else min(hard, _STACK_BYTES), hard))


def _access(folders: list[str], all_packages: bool) -> Access:
    """List what a run may read: Python, system libraries and `folders`, but not the answers or the user's dot-files."""
    prefixes = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
    libraries = [os.path.join(prefix, name) for prefix in prefixes for name in ("lib", "lib64")]
    packages = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    secrets = [os.path.join(path, _ANSWER_KEY) for path in packages] if all_packages else packages
    hidden = {os.path.realpath(path) for path in secrets if os.path.exists(path)}
    installed = {os.path.realpath(path) for path in (*_SYSTEM.split(), *libraries, *packages)}
    readable = {os.path.realpath(f"{path}/{name}") for path in packages for name in ("numpy", "numpy.libs")}
    for path in installed - hidden:
        readable.update(_cover(path, hidden, 0))
    listable = installed - hidden - readable
    # What remains of sys.path are editable installs: the user's own folders.
    for path in map(os.path.realpath, [*folders, *filter(None, sys.path)]):
        if not any(is_within(path, library) for library in installed):
            readable.update(_cover(path, set(), _DOT_FILE_DEPTH))
            listable.add(path)
    return Access(readable, listable)


def _cover(path: str, hidden: set[str], depth: int) -> list[str]:
    """The fewest paths that cover `path`, but for `hidden` and its dot-files to `depth`. Landlock can only allow."""
    try:
        entries = list(os.scandir(path)) if depth > 0 or any(is_within(secret, path) for secret in hidden) else []
    except OSError:
        return [path] if os.path.isfile(path) else []
    visible: list[str] = []
    is_whole = True
    for entry in entries:
        if entry.path in hidden or (depth > 0 and (entry.name.startswith(".") or entry.name == "node_modules")):
            is_whole = False
        elif entry.is_dir(follow_symlinks=False):
            inner = _cover(entry.path, hidden, depth - 1)
            is_whole = is_whole and inner == [entry.path]
            visible += inner
        elif not entry.is_symlink():
            visible.append(entry.path)
    return [path] if is_whole else visible


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _load(instructions: str) -> object:
    program = bytes.fromhex(instructions)
    return ctypes.pointer(_Filter(len(program) // 8, program))


def _lower(kind: int, limit: int) -> None:
    try:
        resource.setrlimit(kind, (limit, limit))
    except (ValueError, OverflowError):  # the user's own limit is lower already
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (hard, hard))


def _require(result: int, layer: str) -> None:
    if result < 0:
        raise OSError(f"{layer} refused: {os.strerror(ctypes.get_errno())}")
