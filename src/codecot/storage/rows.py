"""Reads the rows of a JSON Lines file, or of a JSON array."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from codecot.errors import InputError
from codecot.storage.text import MEGABYTE, open_text

MAX_ROW_BYTES = 64 * MEGABYTE
MAX_DOCUMENT_BYTES = 512 * MEGABYTE  # an array or indented JSON is read whole, where JSON Lines is streamed
# Joining files leaves byte-order marks between rows, and old Windows tools end a file with Ctrl-Z.
_BETWEEN_ROWS = re.compile("[\\s,\\[\\]\ufeff\x1a]*")

Row = dict[str, Any]


def read_rows(path: Path, *, max_row_bytes: int = MAX_ROW_BYTES) -> Iterator[tuple[int, Row]]:
    """Each row with the line on which it starts. Anything but JSON objects is an InputError that names the line."""
    with open_text(path) as stream:
        yield from json_rows(stream, path, max_row_bytes)


def json_rows(stream: TextIO, path: Path, max_row_bytes: int) -> Iterator[tuple[int, Row]]:
    """The rows of `read_rows`, from a file that is open already."""
    start = stream.read(4096).lstrip()
    stream.seek(0)
    if re.match(r"\[|\{\s*\n", start):
        text = stream.read(MAX_DOCUMENT_BYTES + 1)
        if len(text) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path} is JSON of over {MAX_DOCUMENT_BYTES // MEGABYTE} MB. Save it as JSON Lines.")
        yield from _objects(text, path, 1)
        return
    for line, text in enumerate(iter(lambda: stream.readline(max_row_bytes + 1), ""), start=1):
        if len(text) > max_row_bytes and not text.endswith("\n"):
            raise InputError(
                f"{path}, line {line}: the row is larger than the limit of {max_row_bytes:,} bytes. Shorten it."
            )
        if not text.isspace():
            yield from _objects(text, path, line)


def _objects(text: str, path: Path, line: int) -> Iterator[tuple[int, Row]]:
    """The objects in `text`, which starts on `line`. They may stand in an array or one after another."""
    decode = json.JSONDecoder().raw_decode
    end = open_arrays = 0
    while between := _BETWEEN_ROWS.match(text, end):
        line += between[0].count("\n")
        open_arrays += between[0].count("[") - between[0].count("]")
        if (start := between.end()) == len(text):
            break
        where = f"{path}, line {line}"
        if text[start] != "{":
            found = text[start : start + 30].partition("\n")[0]
            raise InputError(f'{where}: expected a JSON object such as {{"task_id": ...}}, found {found!r}.')
        try:
            row, end = decode(text, start)
        except json.JSONDecodeError as error:
            lines_down = text[start : error.pos].rstrip("\n").count("\n")
            cause = re.sub("( starting)? at$", "", error.msg) + (f" on line {line + lines_down}" if lines_down else "")
            raise InputError(f"{where}: the row is not valid JSON ({cause}). Mend or remove it.") from None
        except (RecursionError, ValueError):
            raise InputError(f"{where}: the row is nested too deeply or holds too long a number. Remove it.") from None
        yield line, row
        line += text.count("\n", start, end)
    if open_arrays > 0:
        raise InputError(f"{path}, line {line}: the file ends before the array's closing ]. Was it cut short?")
