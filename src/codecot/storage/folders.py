"""The folders that long jobs write and continue: runs, studies and searches."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from codecot.errors import InputError


def require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder`, and keeps other commands out of it until the block ends. Check what it holds only inside."""
    require_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another command is running in {folder}. Wait for it to end, or use another --out.") from None
    with lock:
        yield


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Says in words which settings of a folder differ from those of the command that would continue it."""
    for name in {**before, **now}:
        if before.get(name) != now.get(name):
            yield f"{name} was {before.get(name)} and is now {now.get(name)}"
