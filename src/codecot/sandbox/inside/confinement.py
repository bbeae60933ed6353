"""Restricts a run by the kernel's means: limits, Landlock for files, and seccomp for system calls.

The slow parts are done once, in the server. Where Landlock or seccomp is missing, the `Auditor` stands in for both.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import math
import mmap
import os
import signal
import struct
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from .describe import REFUSALS, tidy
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

# For each path that an event changes: the places of the path and of its `dir_fd` among the arguments, and whether a
# link at its end is followed.
_CHANGES: dict[str, list[tuple[int, int | None, bool]]] = {
    "os.remove": [(0, 1, False)],
    "os.rmdir": [(0, 1, False)],
    "os.mkdir": [(0, 2, False)],
    "os.rename": [(0, 2, False), (1, 3, False)],
    "os.link": [(0, 2, True), (1, 3, False)],
    "os.symlink": [(1, 2, False)],
    "os.chmod": [(0, 2, True)],
    "os.chown": [(0, 3, True)],
    "os.utime": [(0, 3, True)],
    **{f"os.{name}": [(0, None, True)] for name in ("truncate", "chflags", "setxattr", "removexattr")},
    "_winapi.CopyFile2": [(1, None, True)],
}
_NEEDS_PATH = {"os.remove": True, "os.rmdir": True, "os.mkdir": False}  # whether it must exist, or must not
_STREAMS = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_NETWORK = (
    "socket.__new__ socket.bind socket.connect socket.sendto "
    "socket.getaddrinfo socket.getnameinfo socket.gethostbyname socket.gethostbyaddr"
)
_PROCESSES = (
    "subprocess.Popen os.fork os.forkpty os.posix_spawn os.spawn os.system os.exec os.startfile _winapi.CreateProcess"
)
_SIGNALS = "os.kill os.killpg resource.prlimit"
# These raise no event of their own, and are checked as the nearest one is.
_SILENT = {
    "_posixsubprocess": {"fork_exec": "os.fork"},
    "os": {"mkfifo": "os.truncate", "mknod": "os.truncate", "setpriority": "os.killpg", "pidfd_open": "os.killpg"},
}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SQLITE_ATTACH = 24


class Access(NamedTuple):
    """The real paths outside its own folder that a run may use, each with all that is below it."""

    readable: set[str]
    listable: set[str]  # folders that also hold something unreadable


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
        if not any(_is_within(path, library) for library in installed):
            readable.update(_cover(path, set(), _DOT_FILE_DEPTH))
            listable.add(path)
    return Access(readable, listable)


def _cover(path: str, hidden: set[str], depth: int) -> list[str]:
    """The fewest paths that cover `path`, but for `hidden` and its dot-files to `depth`. Landlock can only allow."""
    try:
        entries = list(os.scandir(path)) if depth > 0 or any(_is_within(secret, path) for secret in hidden) else []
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


class Auditor:
    """Confines a run by Python's audit events if it `enforces`, and notes what the run tried that is forbidden.

    It stops careless code, and not code that is written to escape: a library's compiled code raises no event.
    """

    def __init__(self, work_folder: str, enforces: bool, allows_processes: bool) -> None:
        self._work, self._enforces = work_folder, enforces
        self._access: Access | None = None
        self._forbidden = dict.fromkeys(_NETWORK.split(), "use the network")
        if not allows_processes:
            self._forbidden.update(dict.fromkeys(_PROCESSES.split(), "start a process"))
            self._forbidden.update(dict.fromkeys(_SIGNALS.split(), "control another process"))
        self._events = {*self._forbidden, *_CHANGES, "open", "os.listdir", "os.scandir", "sqlite3.connect"}
        # Tests patch `os` and `os.path`, and count the calls, so we take copies of our own.
        self._os: Any = SimpleNamespace(**vars(os))
        self._path: Any = ModuleType("path")
        exec(os.path.__loader__.get_code(os.path.__name__), vars(self._path))  # type: ignore[union-attr]
        vars(self._path)["os"] = self._os

    def install(self, access: Access) -> None:
        """In the run. It cannot be undone."""
        events, check = self._events, self._check
        if self._enforces:
            self._access = access
            self._add_missing_events()
        sys.sandbox_refusals = REFUSALS  # type: ignore[attr-defined]
        sys.addaudithook(lambda event, arguments: check(event, arguments) if event in events else None)

    def _add_missing_events(self) -> None:
        def announced(event: str, function: Any, *arguments: Any, **options: Any) -> Any:
            self._check(event, arguments)
            return function(*arguments, **options)

        def with_whole_path(function: Any, path: Any, *arguments: Any, dir_fd: Any = None, **options: Any) -> Any:
            return function(path if dir_fd is None else self._whole(path, dir_fd), *arguments, **options)

        for module_name, events in _SILENT.items() if os.name == "posix" else ():
            members = vars(__import__(module_name))
            for name in events.keys() & members.keys():
                members[name] = partial(announced, events[name], members[name])
        for name in vars(os).keys() & ("open", "mkfifo", "mknod"):  # their events leave out `dir_fd`
            vars(os)[name] = vars(sys.modules[os.name])[name] = partial(with_whole_path, vars(os)[name])
        with contextlib.suppress(ImportError):
            connect = partial(self._connect, __import__("_sqlite3").connect)
            for name in sys.modules.keys() & ("_sqlite3", "sqlite3", "sqlite3.dbapi2"):
                vars(sys.modules[name])["connect"] = connect
        # Their files are opened in C. Without them, `dbm` and `shelve` use a format that is written in Python.
        sys.modules.update(dict.fromkeys(("_dbm", "_gdbm")))  # type: ignore[arg-type]

    def _connect(self, connect: Any, database: Any, *arguments: Any, **options: Any) -> Any:
        """Open a database. SQLite opens files in C, so it is made to ask before it attaches one or vacuums into one."""

        def authorize(action: int, name: str | None, *_: object) -> int:
            if action == _SQLITE_ATTACH:
                if name is None:
                    self._refuse_path("attach", "a database whose name is not written out")
                self._check_database(name)
            return 0  # an error denies the action

        try:
            connection = connect(database, *arguments, **options)
        except PermissionError:  # as under the kernel, a file that may not be written is opened for reading
            from pathlib import Path

            path = Path(self._whole(_database_file(database)[0]))
            if not path.is_file():
                raise
            connection = connect(f"{path.as_uri()}?mode=ro&immutable=1", *arguments, **{**options, "uri": True})
        connection.set_authorizer(authorize)
        return connection

    def _check_database(self, database: Any) -> None:
        path, mode = _database_file(database)
        if path not in ("", ":memory:") and mode != "memory":
            self._check("open", (path, None, os.O_RDONLY if mode == "ro" else os.O_RDWR))

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._forbidden:
            if not _is_making_a_socket_pair() and not (event == "resource.prlimit" and arguments[0] == 0):
                self._refuse(self._forbidden[event], PermissionError(errno.EPERM, "Operation not permitted"))
        elif event in _CHANGES:
            for place, dir_fd, follows in _CHANGES[event]:
                whole = self._whole(arguments[place], None if dir_fd is None else arguments[dir_fd])
                # What fails anyway harms nothing, and code relies on the kind of error.
                if event not in _NEEDS_PATH or self._path.lexists(whole) == _NEEDS_PATH[event]:
                    self._check_change(arguments[place], whole, follows)
        elif event == "sqlite3.connect":
            self._check_database(arguments[0])
        elif not isinstance(arguments[0], int):  # a descriptor was checked when it was opened
            given = arguments[0] or "."
            if (whole := self._whole(given)) in _STREAMS or given == os.devnull:
                return
            if event == "open" and arguments[2] & _WRITES:
                self._check_change(given, whole)
            elif self._access:
                self._check_reading(given, whole, self._access)

    def _check_change(self, given: Any, whole: str, follows: bool = True) -> None:
        """Refuse a change outside the run's folder, and the removal or renaming of that folder itself."""
        folder, name = self._path.split(whole)
        if follows or name in ("", ".", ".."):
            real = self._path.realpath(whole)
        else:
            real = self._path.join(self._path.realpath(folder), name)
        parent = self._path.dirname(real)
        if not _is_within(real if follows else parent, self._work) and self._path.lexists(parent):
            self._refuse_path("write", given)

    def _check_reading(self, given: Any, whole: str, access: Access) -> None:
        real = self._path.realpath(whole)
        if _is_within(real, self._work) or not self._path.exists(real):
            return
        # A package manager may install a library as links to its own store.
        places = {*self._with_parents(real), *self._with_parents(self._path.normpath(whole))}
        if places.isdisjoint(access.readable) and (places.isdisjoint(access.listable) or not self._path.isdir(real)):
            self._refuse_path("read", given)

    def _with_parents(self, path: str) -> list[str]:
        parent = self._path.dirname(path)
        return [path] if parent == path else [path, *self._with_parents(parent)]

    def _whole(self, path: Any, dir_fd: int | None = None) -> str:
        """Make `path`, which may be a descriptor, absolute. Its links and its `..` stay."""
        if isinstance(path, int):
            return self._path_of(path)
        name: str = self._os.fsdecode(path)
        if self._path.isabs(name):
            return name
        start = self._os.getcwd() if dir_fd is None or dir_fd < 0 else self._path_of(dir_fd)
        return str(self._path.join(start, name))

    def _path_of(self, descriptor: int) -> str:
        if sys.platform == "darwin":
            import fcntl

            return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        if os.name == "posix":
            return str(self._os.readlink(f"/proc/self/fd/{descriptor}"))
        return self._work  # on Windows a descriptor that can change a file was checked when it was opened

    def _refuse_path(self, action: str, given: Any) -> None:
        name = given if isinstance(given, int) else self._os.fspath(given)
        self._refuse(f"{action} {name}", PermissionError(errno.EACCES, "Permission denied", name))

    def _refuse(self, attempt: str, error: PermissionError) -> None:
        """`error` is worded as the kernel's is, so that feedback to a model is the same on every system."""
        REFUSALS.append(tidy(attempt))
        if self._enforces:
            raise error


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def _database_file(database: Any) -> tuple[str, str]:
    """Return the path that SQLite reads in this name, and the `mode` of a name such as "file:my%20data?mode=ro"."""
    name = os.fsdecode(database)
    if not name.startswith("file:"):
        return name, ""
    from urllib.parse import parse_qsl, unquote, urlsplit  # here, since whatever the server imports slows every fork

    parts = urlsplit(name)
    path = parts.path.removeprefix("/") if os.name == "nt" else parts.path  # as in file:///C:/data
    return unquote(path), dict(parse_qsl(parts.query)).get("mode", "")


def _is_making_a_socket_pair() -> bool:
    """asyncio needs one. Python makes it as it makes any socket, and on Windows by connecting to itself."""
    frame: Any = sys._getframe(3)
    while frame and frame.f_globals.get("__name__") == "socket":
        if frame.f_code.co_name.endswith("socketpair"):
            return True
        frame = frame.f_back
    return False
