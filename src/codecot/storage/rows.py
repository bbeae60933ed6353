"""Streams the rows of a JSON Lines file or a JSON array, however it was saved."""

import codecs
import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from codecot.errors import InputError

_CHUNK_CHARACTERS = 1 << 16
# The parser rejects a literal or escape that the end of a chunk has split up to this far before that end.
_LONGEST_TOKEN = 16
# Joining files leaves byte-order marks between rows, and old Windows tools end a file with Ctrl-Z.
_GAP = re.compile("[\\s\ufeff\x1a]*")
_DECODER = json.JSONDecoder()
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"BZh": "compressed with bzip2",
    b"\xfd7zX": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
}


def read_rows(path: Path, *, max_row_bytes: int | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with the line on which it starts. Memory is bounded by the largest row, or by `max_row_bytes`."""
    try:
        with _open_text(path) as stream:
            yield from _Cursor(stream, path, max_row_bytes).rows()
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is cut short or damaged ({error}). Copy the file again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    """Goes by the content, not the name, and never seeks, so that a pipe works too."""
    with path.open("rb") as file:
        data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        start = data.peek(4)[:4]
        for magic, description in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise InputError(f"{path} is {description}. Save it as JSON Lines, plain or gzipped.")
        encoding = _encoding(start)
        # Bad bytes become lone surrogates, which are reported once their line is known.
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        with io.TextIOWrapper(data, encoding=encoding, errors=errors) as stream:
            yield stream


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # JSON starts with an ASCII character, so a zero byte beside it gives UTF-16 away.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(start.find(0), "utf-8")


class _Cursor:
    """A position in a stream of JSON, of which only a window is held in memory."""

    def __init__(self, stream: TextIO, path: Path, max_row_bytes: int | None) -> None:
        self._stream = stream
        self._path = path
        self._max_row_bytes = max_row_bytes
        self._window = ""
        self._position = 0
        self._line = 1

    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        while character := self._peek():
            if character == "[":
                yield from self._array()
            else:
                yield self._row()

    def _array(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self._position += 1
        while (character := self._peek()) != "]":
            if not character:
                raise self._error("the file ends before the array's closing ]. Was it cut short?")
            yield self._row()
        self._position += 1

    def _peek(self) -> str:
        """The next character that is not blank, or "" at the end."""
        while True:
            if gap := _GAP.match(self._window, self._position):
                self._advance(gap.end())
            if self._position < len(self._window):
                return self._window[self._position]
            if not self._read_more():
                return ""

    def _row(self) -> tuple[int, dict[str, Any]]:
        if self._peek() != "{":
            found = self._window[self._position : self._position + 30].partition("\n")[0]
            raise self._error(f'expected a JSON object such as {{"task_id": ...}}, found {found!r}.')
        row, end = self._decode()
        try:
            self._check_size(len(self._window[self._position : end].encode()))
        except UnicodeEncodeError:
            raise self._error("the text is not valid UTF-8. Save the file as UTF-8.") from None
        line = self._line
        self._advance(end)
        if self._peek() == ",":
            self._position += 1
        return line, row

    def _decode(self) -> tuple[dict[str, Any], int]:
        while True:
            try:
                return _DECODER.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                lines_down = self._window.count("\n", self._position, error.pos)
                if error.msg.startswith("Unterminated") or error.pos >= len(self._window) - _LONGEST_TOKEN:
                    self._check_size(len(self._window) - self._position - _LONGEST_TOKEN)
                    if self._read_more():
                        continue
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                where = f" on line {self._line + lines_down}" if lines_down else ""
                raise self._error(f"the row is not valid JSON ({cause}{where}). Mend or remove it.") from None
            except (RecursionError, ValueError):
                raise self._error("the row is nested too deeply or holds too long a number. Remove it.") from None

    def _check_size(self, size: int) -> None:
        if self._max_row_bytes is not None and size > self._max_row_bytes:
            raise self._error(
                f"the row is larger than the limit of {self._max_row_bytes:,} bytes. Shorten or remove it."
            )

    def _advance(self, position: int) -> None:
        self._line += self._window.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        unread = self._window[self._position :]
        try:
            # Doubling keeps the repeated attempts at one long row linear in its length.
            more = self._stream.read(max(_CHUNK_CHARACTERS, len(unread)))
        except UnicodeDecodeError as error:
            raise InputError(f"{self._path}: the {error.encoding} text is cut short or damaged.") from None
        self._window, self._position = unread + more, 0
        return bool(more)

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._path}, line {self._line}: {problem}")
