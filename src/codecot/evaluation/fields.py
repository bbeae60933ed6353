"""Takes checked values out of a data set's row. The caller adds the row's place to an error."""

import ast
import io
import json
import keyword
import tokenize
from collections.abc import Mapping
from typing import Any

from codecot.errors import InputError

Row = Mapping[str, Any]


def text_field(row: Row, name: str) -> str:
    if not (value := optional_text(row, name)):
        raise _missing(row, name)
    return value


def optional_text(row: Row, name: str) -> str | None:
    value = row.get(name)
    if value is not None and not isinstance(value, str):
        raise InputError(f'"{name}" must be text, not {type(value).__name__}.')
    return value if value and value.strip() else None


def _require_whole_characters(text: str, name: str) -> None:
    """JSON can spell half of a surrogate pair, which no file, request or terminal can take."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f'"{name}" holds half of a character, {text[error.start]!a}. Mend or remove it.') from None


def name_field(row: Row, name: str) -> str:
    value = text_field(row, name).strip()
    if not value.isidentifier() or keyword.iskeyword(value):
        raise InputError(f'"{name}" must be the name of a function, not {value[:60]!r}.')
    return value


def id_field(row: Row, name: str = "task_id") -> str:
    if row.get(name) is None:
        raise _missing(row, name)
    if not (task_id := id_text(row[name])):
        raise InputError(f'"{name}" must be a name or a whole number.')
    _require_whole_characters(task_id, name)
    return task_id


def id_text(task_id: object) -> str:
    """An id as text, or "" if it is none. Spreadsheets and pandas turn 2 into 2.0."""
    if isinstance(task_id, float) and task_id.is_integer():
        task_id = int(task_id)
    return str(task_id).strip() if isinstance(task_id, str | int) and not isinstance(task_id, bool) else ""


def lines_field(row: Row, name: str) -> list[str]:
    """A list of source lines, which some exports have flattened to its JSON or its repr."""
    value: object = row.get(name) or []
    if isinstance(text := value, str):
        for decode in (json.loads, _strings_in_repr):
            try:
                value = decode(text)
                break
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    if not isinstance(value, list) or not all(isinstance(line, str) for line in value):
        raise InputError(f'"{name}" must be a list of strings.')
    return [line.strip() for line in value if line.strip()]


def _strings_in_repr(text: str) -> object:
    """numpy's repr has no commas, so evaluating it would join the strings into one."""
    value = ast.literal_eval(text)
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        return value
    tokens = tokenize.generate_tokens(io.StringIO(text.strip()).readline)
    return [ast.literal_eval(token.string) for token in tokens if token.type == tokenize.STRING]


def _missing(row: Row, name: str) -> InputError:
    present = ", ".join(repr(key[:30]) for key in list(row)[:12]) or "no fields"
    return InputError(
        f'"{name}" is missing or empty; the row has {present}. '
        "A task needs task_id, prompt, entry_point and test, or the fields of MBPP, LiveCodeBench or BigCodeBench."
    )
