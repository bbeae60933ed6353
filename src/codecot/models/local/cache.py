"""The user's model folder, and its index: what each name means, and the hash of each file."""

import contextlib
import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from codecot.errors import CodeCoTError, InputError
from codecot.storage.files import write_atomically

INDEX_VERSION = 1
_SECTIONS = ("choices", "files", "hashes")

log = logging.getLogger(__name__)


def models_folder() -> Path:
    return platformdirs.user_cache_path("codecot") / "models"


def recall(section: str, key: str) -> Any:
    return _read_index()[section].get(key)


def remember(section: str, key: str, value: object) -> None:
    with filelock.FileLock(_lock_path("index")):
        index = _read_index()
        index[section][key] = value
        write_atomically(models_folder() / "index.json", json.dumps(index, indent=1) + "\n")


def content_hash(path: Path) -> str:
    """The file's SHA-256. A gigabyte takes a second or more, so it is kept until the size or the mtime changes."""
    status = path.stat()
    stamp = {"size": status.st_size, "mtime_ns": status.st_mtime_ns}
    match recall("hashes", str(path)):
        case {"sha256": str(known), **known_stamp} if known_stamp == stamp:
            return known
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    remember("hashes", str(path), {**stamp, "sha256": sha256})
    return sha256


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    """Lets one process download and convert while the others wait for its result."""
    lock = filelock.FileLock(_lock_path("prepare"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("Waiting for another process that is preparing a local model.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def require_space(folder: Path, size: int, purpose: str) -> None:
    """Fails before minutes of work, not after them."""
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise CodeCoTError(
            f"the disk is too full to {purpose}: that takes {size / 1e6:,.0f} MB in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Free some space, or set XDG_CACHE_HOME to a folder on another disk."
        )


def _lock_path(name: str) -> Path:
    models_folder().mkdir(parents=True, exist_ok=True)
    return models_folder() / f"{name}.lock"


def _read_index() -> dict[str, Any]:
    path = models_folder() / "index.json"
    try:
        index = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {"version": INDEX_VERSION} | {section: {} for section in _SECTIONS}
    except ValueError:
        index = None
    match index:
        case {"version": int(version)} if version > INDEX_VERSION:
            raise InputError(f"{path} was written by a newer codecot (format {version}). Upgrade codecot.")
        case {"version": int(), "choices": dict(), "files": dict(), "hashes": dict()}:
            return dict(index)
    # Starting afresh in silence could make `local` mean another model.
    raise InputError(f"{path} is damaged. Delete it: the models stay on disk, and `local` chooses its model again.")
