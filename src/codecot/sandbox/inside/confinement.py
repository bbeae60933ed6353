"""Everything that restricts a run. The slow parts are done once, in the server; `gaps` says what this system lacks."""

from __future__ import annotations

import ctypes
import math
import os
import signal
import struct
import sys

from .job import Job
from .landlock import RESTRICT_SELF, Ruleset

if sys.platform != "win32":
    import resource

_SET_DEATH_SIGNAL, _SET_SECCOMP, _NO_NEW_PRIVILEGES, _FILTER_MODE = 1, 22, 38, 2
_CAPABILITIES_VERSION, _CAP_DAC_READ_SEARCH = 0x20080522, 1 << 2
_NO_LANDLOCK = "without Landlock (Linux 5.13 or later), code can read and write your files"
_NO_SECCOMP = "without seccomp (Linux with libseccomp), code can use the network and start or signal processes"
_NO_MEMORY_LIMIT = "memory is not limited"


class _Filter(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class Confinement:
    def __init__(self, work_folder: str, import_paths: list[str], filters: dict[str, str] | None) -> None:
        self._folders = work_folder, import_paths
        self._rulesets: dict[bool, Ruleset] = {}  # by whether all installed packages may be read
        self._run_filter: object = None
        self._libc: ctypes.CDLL | None = None
        self.gaps = [_NO_LANDLOCK, _NO_SECCOMP, _NO_MEMORY_LIMIT]
        if sys.platform != "win32":
            _lower(resource.RLIMIT_CORE, 0)
        if sys.platform == "linux":
            self._confine_server(filters)

    def _confine_server(self, filters: dict[str, str] | None) -> None:
        self.gaps = []
        libc = self._libc = ctypes.CDLL(None, use_errno=True)
        libc.prctl.argtypes = (ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong)
        libc.prctl(_NO_NEW_PRIVILEGES, 1, None, 0, 0)
        try:
            self._rulesets[False] = Ruleset(libc, *self._folders, all_packages=False)
        except OSError:
            self.gaps.append(_NO_LANDLOCK)
        # Root gives up its powers, but for reading an interpreter that lies in another user's home.
        kept = _CAP_DAC_READ_SEARCH if os.geteuid() == 0 else 0
        header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0))
        if libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)):
            libc.capset(header, bytes(24))
        if filters and libc.prctl(_SET_SECCOMP, _FILTER_MODE, _load(filters["server"]), 0, 0) == 0:
            self._run_filter = _load(filters["run"])
        else:
            self.gaps.append(_NO_SECCOMP)

    @property
    def forbids_processes(self) -> bool:
        return self._run_filter is not None

    def prepare(self, job: Job) -> None:
        """In the server. Most packages take a rule each, so the longer list is built only if it is needed."""
        if self._libc and self._rulesets and job.needs_packages not in self._rulesets:
            self._rulesets[True] = Ruleset(self._libc, *self._folders, all_packages=True)

    def enter(self, job: Job) -> None:
        """In the child. A layer that the server has, but the child cannot take on, is an error."""
        if sys.platform == "win32":
            return
        limits = job.limits
        _lower(resource.RLIMIT_FSIZE, limits["file_bytes"])
        _lower(resource.RLIMIT_NOFILE, 256)
        _lower(resource.RLIMIT_CPU, math.ceil(job.stages * (max(job.seconds, limits["load_seconds"]) * 1.25 + 1)))
        if self._libc is None:
            return
        _lower(resource.RLIMIT_AS, limits["memory_bytes"])
        self._libc.prctl(_SET_DEATH_SIGNAL, _SIGKILL, None, 0, 0)
        if self._rulesets:
            _require(self._libc.syscall(RESTRICT_SELF, self._rulesets[job.needs_packages].descriptor, 0), "Landlock")
        for ruleset in self._rulesets.values():  # or a program could add rules for the runs after it
            os.close(ruleset.descriptor)
        if self._run_filter is not None:
            _require(self._libc.prctl(_SET_SECCOMP, _FILTER_MODE, self._run_filter, 0, 0), "seccomp")


_SIGKILL = int(getattr(signal, "SIGKILL", 9))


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
    if result != 0:
        raise OSError(f"{layer} refused: {os.strerror(ctypes.get_errno())}")
