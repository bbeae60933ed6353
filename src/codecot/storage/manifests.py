"""Opens the JSON files that say what a run or a study is."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from codecot.errors import InputError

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
