"""Writing a file so that an interruption leaves the old one or the new one, never half of either."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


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
