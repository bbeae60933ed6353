"""Which files a run may touch, enforced by Linux's Landlock. The rules are built once; each run then takes them on."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, RESTRICT_SELF = 444, 445, 446  # the same on all common architectures
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICE = 1 << 6 | 1 << 11
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # 16 from version 5

_SYSTEM = (
    "/lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /usr/share/zoneinfo /nix/store /etc/ld.so.cache /etc/localtime "
    "/etc/mime.types /dev/zero /dev/random /dev/urandom /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu"
)
_ANSWER_KEY = "human_eval"  # an installed package that holds the benchmark's solutions
_DOT_FILE_DEPTH = 6


class Ruleset:
    """Raises OSError where the kernel has no Landlock."""

    def __init__(self, libc: ctypes.CDLL, work_folder: str, import_paths: list[str], all_packages: bool) -> None:
        self._libc = libc
        self.version = self._call(_CREATE_RULESET, None, 0, 1)
        everything = (1 << _RIGHTS_BY_VERSION.get(self.version, 16)) - 1
        tcp, signals_and_abstract_sockets = 3 * (self.version >= 4), 3 * (self.version >= 6)
        handled = struct.pack("QQQ", everything, tcp, signals_and_abstract_sockets)
        self.descriptor = self._call(_CREATE_RULESET, handled, len(handled), 0)

        self._allow(work_folder, everything & ~_EXECUTE & ~_MAKE_DEVICE)
        self._allow(os.devnull, everything & (_READ_FILE | _WRITE_FILE | _TRUNCATE))
        prefixes = {sys.prefix, sys.base_prefix, sys.base_exec_prefix}
        libraries = [os.path.join(prefix, name) for prefix in prefixes for name in ("lib", "lib64")]
        packages = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
        hidden = [os.path.join(path, _ANSWER_KEY) for path in packages] if all_packages else packages
        hidden = [os.path.realpath(path) for path in hidden if os.path.exists(path)]
        installed = {os.path.realpath(path) for path in (*_SYSTEM.split(), *libraries, *packages)}
        for path in installed:
            self._allow_all_but(path, hidden)
        for path in packages:
            for name in ("numpy", "numpy.libs"):
                self._allow_reading(os.path.join(path, name))
        # What remains of sys.path are editable installs: the user's own folders.
        for path in map(os.path.realpath, [*import_paths, *filter(None, sys.path)]):
            if not any(_is_within(path, library) for library in installed):
                for visible in _without_dot_files(path, _DOT_FILE_DEPTH):
                    self._allow_reading(visible)
                self._allow(path, _READ_DIR)

    def _allow_all_but(self, path: str, hidden: list[str]) -> None:
        if not any(_is_within(secret, path) for secret in hidden):
            self._allow_reading(path)
        elif path not in hidden:
            self._allow(path, _READ_DIR)
            for name in os.listdir(path):
                child = os.path.join(path, name)
                if not os.path.islink(child):
                    self._allow_all_but(child, hidden)

    def _allow_reading(self, path: str) -> None:
        self._allow(path, _READ_FILE | _READ_DIR if os.path.isdir(path) else _READ_FILE)

    def _allow(self, path: str, rights: int) -> None:
        with contextlib.suppress(OSError):  # a path that is missing here stays forbidden
            descriptor = os.open(path, os.O_PATH)
            try:
                self._call(_ADD_RULE, self.descriptor, 1, struct.pack("=Qi", rights, descriptor), 0)
            finally:
                os.close(descriptor)

    def _call(self, *arguments: int | bytes | None) -> int:
        result: int = self._libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def _without_dot_files(path: str, depth: int) -> list[str]:
    """The fewest paths that cover `path` but for its dot-files. Landlock can only allow, never deny."""
    try:
        entries = list(os.scandir(path)) if depth else []
    except OSError:
        return [path] if os.path.isfile(path) else []
    visible: list[str] = []
    is_whole = True
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "node_modules":
            is_whole = False
        elif entry.is_dir(follow_symlinks=False):
            inner = _without_dot_files(entry.path, depth - 1)
            is_whole = is_whole and inner == [entry.path]
            visible += inner
        elif not entry.is_symlink():
            visible.append(entry.path)
    return [path] if is_whole else visible
