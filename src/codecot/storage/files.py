"""Keeps our own files safe: atomic writes, locked folders, and the versioned manifests in them."""

import contextlib
import gzip
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import filelock
from pydantic import BaseModel, ValidationError

from codecot.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream that takes the place of `path` once the block ends well. Keeps its mode, and writes through a link."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:  # /dev/stdout or a pipe cannot be swapped; a folder raises here
            yield device
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with scratch.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


@contextlib.contextmanager
def replacing_rows(path: Path) -> Iterator[Callable[[Iterable[object]], None]]:
    """Like `replacing`, but yields a function that writes JSON Lines, gzipped if the name ends in `.gz`."""
    with replacing(path) as file:
        packer = gzip.GzipFile("", "wb", fileobj=file, mtime=0) if path.suffix == ".gz" else None
        with packer or contextlib.nullcontext(file) as stream:
            yield lambda rows: stream.writelines(json.dumps(row).encode() + b"\n" for row in rows)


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


_Content = TypeVar("_Content", bound=BaseModel)


def read_manifest(path: Path, content: type[_Content]) -> _Content:
    """The defaults of `content` give the newest version that is understood, and the format's name if it has one."""
    own = content.model_fields
    try:
        fields = json.loads(path.read_bytes())
        if "format" in own and fields["format"] != own["format"].default:
            kind = own["format"].default.removeprefix("codecot-")
            raise InputError(f"{path} is not from a {kind} of codecot. Use another folder.")
        require_known_version(path, fields["version"], own["version"].default)
        return content.model_validate(fields)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(str(path), error) from None


def require_known_version(path: Path, version: object, newest: int) -> None:
    """Refuses a file of a later format than `newest`. Every format of ours counts from 1."""
    if not (text := str(version).removesuffix(".0")).isdecimal() or len(text) > 9 or int(text) < 1:
        raise InputError(f"{path} is damaged: its format version cannot be {version!r:.40}. Use an intact copy.")
    if int(text) > newest:
        raise InputError(f"{path} is from a newer codecot (format {version}). Upgrade codecot.")


def damaged(where: str, error: Exception) -> InputError:
    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    if isinstance(error, RecursionError):
        cause = "it is nested too deeply"
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    return InputError(f"{where} is damaged ({cause}). Run again into a new folder; stored replies cost nothing.")
