"""Confines a run by Python's audit events, where the kernel cannot, and notes what it tried that is forbidden.

It stops careless code, and not code that is written to escape: a library's compiled code raises no event.
"""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from .describe import REFUSALS, tidy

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


class Auditor:
    """Made in the server. Unless it `enforces`, it only takes notes, and leaves the refusing to the kernel."""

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
        if not is_within(real if follows else parent, self._work) and self._path.lexists(parent):
            self._refuse_path("write", given)

    def _check_reading(self, given: Any, whole: str, access: Access) -> None:
        real = self._path.realpath(whole)
        if is_within(real, self._work) or not self._path.exists(real):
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


def is_within(path: str, folder: str) -> bool:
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
