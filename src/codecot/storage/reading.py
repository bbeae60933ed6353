"""Reads the files that users give us, as text or as a table of rows: plain or gzipped, and never without a bound."""

import contextlib
import csv
import gzip
import io
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, AnyStr, TextIO

from codecot.errors import InputError

MEGABYTE = 1 << 20
# A compressed file may expand to the larger of these. Real files expand 5 to 20 times, and a bomb 1,000 times.
MAX_EXPANDED_BYTES = 512 * MEGABYTE
MAX_EXPANSION = 100
MAX_ROW_BYTES = 64 * MEGABYTE
MAX_DOCUMENT_BYTES = 512 * MEGABYTE  # an array or indented JSON is read whole, where JSON Lines is streamed
_TOO_LARGE = "{} expands to more than the limit of {:,} MB. If that is its size, unpack it or save it as JSON Lines."
# Joining files leaves byte-order marks between rows, and old Windows tools end a file with Ctrl-Z.
_BETWEEN_ROWS = re.compile("[\\s,\\[\\]\ufeff\x1a]*")
_LINES_ABOVE_HEADER = 20  # a title, or Excel's "sep=;"
_OTHER_FORMATS = {
    (b"\xd0\xcf\x11\xe0",): 'an Excel workbook. Save the sheet as "CSV UTF-8".',
    (b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd"): "compressed with bzip2, xz or Zstandard. Unpack it, or use gzip.",
    (b"\xff\xff\xff\xff", b"ARRO"): "an Arrow file. Name the folder that save_to_disk wrote, or save it as Parquet.",
    (b"\x80\x04", b"\x80\x05"): "a pickle, which could run code when loaded. Save it as JSON Lines, CSV or Parquet.",
}

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each after its place, such as "line 3"


def read_text(path: Path, *, max_bytes: int = 256 * MEGABYTE, errors: str = "strict") -> str:
    """The whole text of a file, as `open_text` reads it. A longer one than `max_bytes` is an InputError."""
    with open_text(path, errors=errors) as stream:
        text = stream.read(max_bytes + 1)
    if len(text) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes. Check that it is the right file.")
    return text


def read_rows(path: Path, *, max_row_bytes: int = MAX_ROW_BYTES) -> Iterator[tuple[int, Row]]:
    """Each row with the line on which it starts. Anything but JSON objects is an InputError that names the line."""
    with open_text(path) as stream:
        yield from _json_rows(stream, path, max_row_bytes)


def read_table(path: Path, *, max_row_bytes: int = MAX_ROW_BYTES) -> Rows:
    """The rows of JSON, CSV, Parquet, an Inspect archive or a folder from `save_to_disk`, told by their content.

    A CSV cell is always text. A JSON array of arrays is one row, with the one field "lists".
    """
    if is_saved_dataset(path):
        import datasets

        with _reading("saved", path):
            saved = datasets.load_from_disk(str(path.resolve()))
        yield from split_rows(saved if isinstance(saved, dict) else {"": saved})
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder, and not one from save_to_disk. Name a file in it.")
    with open_text(path) as stream:
        magic = _start(stream.buffer, 4)
        for magics, description in _OTHER_FORMATS.items():
            if magic.startswith(magics):
                raise InputError(f"{path} is {description}")
        if magic == b"PAR1":
            yield from _parquet_rows(stream.buffer, path)
        elif magic == b"PK\x03\x04":
            yield from _inspect_rows(stream.buffer, path)
        elif re.match(r'\s*\[\s*\[\s*["\]\d]', start := _start(stream, 4096)):
            with _reading("JSON", path):
                yield "line 1", {"lists": json.loads(stream.read(MAX_DOCUMENT_BYTES))}
        elif not re.match(r"[\s\ufeff]*([\[{]|$)", start):
            yield from _csv_rows(stream, path, max_row_bytes)
        else:
            for line, row in _json_rows(stream, path, max_row_bytes):
                if row and all(isinstance(value, (dict, list)) for value in row.values()):
                    raise InputError(
                        f'{path}, line {line}: "task_id" is missing, or a whole table is in one JSON object, with '
                        f'{field_names(row)}. Write one row a line, as to_json(orient="records", lines=True) does.'
                    )
                yield f"line {line}", row


@contextlib.contextmanager
def open_text(path: Path, *, errors: str = "strict") -> Iterator[TextIO]:
    """The file as UTF-8, UTF-16 or UTF-32 text, without its byte-order mark and with every line end as a newline.

    The stream is seekable, and unpacked if the file is gzipped. Any failure to read it is an InputError.
    """
    try:
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(path.open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            if _start(file, 2) == b"\x1f\x8b":
                limit = _expansion_limit(file)
                file.seek(0)
                file = stack.enter_context(gzip.GzipFile(fileobj=file))
                # Unpacking alone is quick, so a bomb is refused before any of it is parsed or kept.
                if file.seek(limit + 1) > limit:
                    raise InputError(_TOO_LARGE.format(path, limit // MEGABYTE))
            yield stack.enter_context(io.TextIOWrapper(file, json.detect_encoding(_start(file, 4)), errors))
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 10].decode(error.encoding, "replace")
        encoding = error.encoding.upper()
        raise InputError(f"{path} is not valid {encoding} text, near {near!r}. Save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is cut short or damaged ({error}). Copy the file again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def _start(stream: IO[AnyStr], size: int) -> AnyStr:
    """The first bytes or characters. Leaves the stream at its start."""
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


def _expansion_limit(compressed: IO[bytes]) -> int:
    """How many bytes a compressed file may hold."""
    return max(MAX_EXPANDED_BYTES, MAX_EXPANSION * compressed.seek(0, os.SEEK_END))


@contextlib.contextmanager
def _reading(kind: str, path: Path) -> Iterator[None]:
    """Takes whatever a library raises for damage: Arrow, JSON and each compressor have their own kinds of error."""
    try:
        yield
    except (InputError, UnicodeDecodeError):
        raise
    except Exception as error:
        raise InputError(f"{path}: the {kind} data is damaged ({brief(error)}). Copy or save it again.") from None


def _json_rows(stream: TextIO, path: Path, max_row_bytes: int) -> Iterator[tuple[int, Row]]:
    if re.match(r"\s*(\[|\{\s*\n)", _start(stream, 4096)):
        text = stream.read(MAX_DOCUMENT_BYTES + 1)
        if len(text) > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path} is JSON of over {MAX_DOCUMENT_BYTES // MEGABYTE} MB. Save it as JSON Lines.")
        yield from _objects(text, path, 1)
        return
    for line, text in enumerate(iter(lambda: stream.readline(max_row_bytes + 1), ""), start=1):
        if len(text) > max_row_bytes and not text.endswith("\n"):
            limit = f"the limit of {max_row_bytes:,} bytes"
            raise InputError(f"{path}, line {line}: the row is larger than {limit}. Shorten it.")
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


def _csv_header(lines: list[str], path: Path) -> tuple[int, str]:
    """The first line that names an id column, counted from 0, and what separates its cells."""
    for (number, line), delimiter in itertools.product(enumerate(lines[:_LINES_ABOVE_HEADER]), ",;\t|"):
        if {"task_id", "question_id"} & set(map(_column_name, line.split(delimiter))):
            return number, delimiter
    raise InputError(f'{path} starts with {lines[0][:30]!r}. It needs JSON objects, or CSV with a column "task_id".')


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _csv_rows(stream: TextIO, path: Path, max_row_bytes: int) -> Rows:
    above, delimiter = _csv_header(_start(stream, 64 << 10).split("\n"), path)
    csv.field_size_limit(max(csv.field_size_limit(), max_row_bytes))
    reader = csv.reader(itertools.islice(stream, above, None), delimiter=delimiter, strict=True)
    line = above + 1
    try:
        names = [_column_name(cell) for cell in next(reader)]
        if repeated := next((name for name in names if name and names.count(name) > 1), None):
            raise InputError(f'{path}, line {line}: two columns are called "{repeated}". Rename or remove one.')
        line = above + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error("it has more cells than the header")
            if any(cell.strip() for cell in cells):
                yield f"line {line}", {name: cell for name, cell in zip(names, cells, strict=False) if name}
            line = above + reader.line_num + 1
    except csv.Error as error:
        fix = "Put code in double quotes, and double its own."
        raise InputError(f"{path}, line {line}: the row is not valid CSV ({error}). {fix}") from None


def _parquet_rows(data: IO[bytes], path: Path) -> Rows:
    import pyarrow.parquet

    with _reading("Parquet", path):
        file = pyarrow.parquet.ParquetFile(data, buffer_size=MEGABYTE, pre_buffer=False)
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        if size > (limit := _expansion_limit(data)):
            raise InputError(_TOO_LARGE.format(path, limit // MEGABYTE))
        batch_size = max(1, min(256, MEGABYTE * file.metadata.num_rows // max(size, 1)))
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in file.iter_batches(batch_size))
        yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))


def _inspect_rows(data: IO[bytes], path: Path) -> Rows:
    """Each sample of Inspect's `.eval` log, a zip archive of JSON files, as a JSON log of its own."""
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile  # Inspect compresses with Zstandard

    with _reading("zip", path), zipfile.ZipFile(data) as archive:
        # A sample that was retried is written again under the same name, and the last one counts.
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if not sizes.keys() & {"header.json", "_journal/start.json"}:
            raise InputError(f'{path} is a zip archive or an Excel workbook. Unpack it, or save it as "CSV UTF-8".')
        samples = {name: size for name, size in sizes.items() if name.startswith("samples/") and size}
        if sum(samples.values()) > (limit := _expansion_limit(data)):
            raise InputError(_TOO_LARGE.format(path, limit // MEGABYTE))
        for name, size in samples.items():
            if size > MAX_ROW_BYTES:
                raise InputError(_TOO_LARGE.format(f"{path}, {name},", MAX_ROW_BYTES // MEGABYTE))
            yield name, {"eval": None, "plan": None, "samples": [json.loads(archive.read(name))]}


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file()


def split_rows(splits: dict[str, Any]) -> Rows:
    """The rows of Hugging Face data sets, by the name of their split, which each row gets as a field."""
    for split, rows in splits.items():
        for number, row in enumerate(rows.with_format(None), start=1):
            yield f"{split} row {number}".lstrip(), {"split": str(split), **row} if split else row


def json_in(cell: Any) -> Any:
    """A field's list or object, which CSV and some exports hold as its JSON. Anything else is returned as it is."""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.loads(cell)
    return cell


def is_list_of(value: object, item_type: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def id_text(task_id: object) -> str:
    """An id as text, or "" if it is none. Spreadsheets and pandas turn 2 into 2.0."""
    if isinstance(task_id, float) and task_id.is_integer():
        task_id = int(task_id)
    return str(task_id).strip() if isinstance(task_id, str | int) and not isinstance(task_id, bool) else ""


def field_names(row: Row) -> str:
    return ", ".join(repr(name[:30]) for name in list(row)[:12]) or "no fields"


def brief(error: BaseException) -> str:
    """A library's message as one short line, to stand inside one of ours."""
    return " ".join(str(error).split())[:300].rstrip(".")
