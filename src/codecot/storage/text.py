"""Opens the files that users give us: plain or gzipped, in any Unicode encoding, and never without a bound."""

import contextlib
import gzip
import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, TextIO

from codecot.errors import InputError

MEGABYTE = 1 << 20
# A compressed file may expand to the larger of these. Real files expand 5 to 20 times, and a bomb 1,000 times.
MAX_EXPANDED_BYTES = 512 * MEGABYTE
MAX_EXPANSION = 100

_Errors = Literal["strict", "replace"]


def read_text(path: Path, *, max_bytes: int = 256 * MEGABYTE, errors: _Errors = "strict") -> str:
    """The whole text of a file, as `open_text` reads it. A longer one than `max_bytes` is an InputError."""
    with open_text(path, errors=errors) as stream:
        text = stream.read(max_bytes + 1)
    if len(text) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes. Check that it is the right file.")
    return text


@contextlib.contextmanager
def open_text(path: Path, *, errors: _Errors = "strict") -> Iterator[TextIO]:
    """The file as UTF-8, UTF-16 or UTF-32 text, without its byte-order mark and with every line end as a newline."""
    with open_bytes(path) as data, as_text(data, path, errors=errors) as stream:
        yield stream


@contextlib.contextmanager
def as_text(data: IO[bytes], path: Path, *, errors: _Errors = "strict") -> Iterator[TextIO]:
    """Like `open_text`, for what `open_bytes` gave."""
    encoding = json.detect_encoding(data.read(4))
    data.seek(0)
    try:
        with io.TextIOWrapper(data, encoding, errors) as stream:
            yield stream
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 10].decode(error.encoding, "replace")
        raise InputError(
            f"{path} is not valid {error.encoding.upper()} text, near {near!r}. Save it as UTF-8."
        ) from None


def expansion_limit(compressed: IO[bytes]) -> int:
    """How many bytes a compressed file may hold. Leaves it at its start."""
    size = compressed.seek(0, os.SEEK_END)
    compressed.seek(0)
    return max(MAX_EXPANDED_BYTES, MAX_EXPANSION * size)


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The file's content as a seekable stream, unpacked if it is gzipped. Any failure to read it is an InputError."""
    try:
        with contextlib.ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            limit = expansion_limit(file)
            is_gzip = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            if is_gzip:
                file = stack.enter_context(gzip.GzipFile(fileobj=file))  # type: ignore[arg-type]
                # Unpacking alone is quick, so a bomb is refused before any of it is parsed or kept.
                if file.seek(limit + 1) > limit:
                    raise InputError(
                        f"{path} expands to more than the limit of {limit // MEGABYTE:,} MB. "
                        "If it really is that large, unpack it first."
                    )
                file.seek(0)
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is cut short or damaged ({error}). Copy the file again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
