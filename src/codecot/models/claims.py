"""Lets one thread of one process ask a request while all others that need it wait for the stored reply."""

import contextlib
import errno
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_POLL_SECONDS = 0.02


class _Process:
    """What this process holds. A forked child holds none of its parent's locks, and starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.keys: weakref.WeakValueDictionary[tuple[Path, str], threading.Lock] = weakref.WeakValueDictionary()
        # Never closed: closing any descriptor of a file drops all of the process's locks on it.
        self.descriptors: dict[Path, int] = {}


_processes: dict[int, _Process] = {}


@contextlib.contextmanager
def claim(lock_file: Path, key: str) -> Iterator[None]:
    """Holds `key`, a hex digest. The kernel releases it if the holder is killed, so no claim is ever stale."""
    process = _processes.setdefault(os.getpid(), _Process())
    with process.lock:
        among_threads = process.keys.setdefault((lock_file, key), threading.Lock())
        if lock_file not in process.descriptors:
            process.descriptors[lock_file] = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o666)
    with among_threads, _byte_lock(process.descriptors[lock_file], offset=int(key[:12], 16)):
        yield


@contextlib.contextmanager
def _byte_lock(descriptor: int, offset: int) -> Iterator[None]:
    """Where the system has no such locks, two processes may both ask; the store then keeps the first reply."""
    held = False
    # Polled, because the kernel takes waiting threads of two processes for a deadlock.
    while sys.platform != "win32" and not held:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            held = True
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                break
            time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        if held:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)
