"""Reading and writing `.cog` files: a text report in which lines such as `codecot: {"steps": 3}` hold the facts.

Together those lines give the format version, the model and every knob. Reading merges them and runs nothing.
"""

import codecs
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from codecot.errors import InputError
from codecot.recipe import Recipe
from codecot.storage.files import write_atomically

VERSION = 1

_FACT_LINE = re.compile(r"^[ \t]*codecot:(.*)$", re.MULTILINE)
_MAX_BYTES = 1 << 20  # real ones have a few thousand
_FIX = "Use an intact copy, or write a new one with `codecot optimize` or `cognify optimize workflow.py`."


@dataclass(frozen=True)
class Cog:
    """A tuned recipe. `model` is the name of the model it was tuned on, never an address or a key.

    `origin` is for people, and nothing acts on it: any JSON facts, such as `optimizer`, `dataset` and scores.
    """

    recipe: Recipe
    model: str
    origin: dict[str, Any] = field(default_factory=dict)
    version: int = VERSION


def fact_line(**facts: Any) -> str:
    return f"codecot: {json.dumps(facts)}"


def write_cog(path: Path, cog: Cog) -> None:
    # The knobs come last, so that a file that is cut anywhere lacks one and is refused.
    lines = [
        "A CodeCoT recipe. Use it with `codecot run --cog FILE` or `codecot.load(FILE)`.",
        "",
        fact_line(version=cog.version, model=cog.model),
        fact_line(origin=cog.origin),
        *(fact_line(**{knob: value}) for knob, value in cog.recipe),
    ]
    write_atomically(path, "\n".join(lines) + "\n")


def read_cog(path: str | Path) -> Cog:
    path = Path(path).expanduser()
    facts = _merge_facts(path, _read_text(path))
    version = facts.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(f"{path} has format version {version}, and this codecot reads {VERSION}. Upgrade codecot.")
    missing = [name for name in ("version", "model", *Recipe.model_fields) if name not in facts]
    if missing:
        raise InputError(f"{path} is cut short or damaged: it does not give {', '.join(missing)}. {_FIX}")

    version, model, origin = facts.pop("version"), facts.pop("model"), facts.pop("origin", {})
    if type(version) is not int or version < 1:
        raise _damaged(path, f"version cannot be {version!r}")
    if not isinstance(model, str) or not model:
        raise _damaged(path, f"model cannot be {model!r}")
    if not isinstance(origin, dict):
        raise _damaged(path, f"origin cannot be {origin!r}")
    try:
        return Cog(Recipe.model_validate(facts, strict=True), model, origin, version)
    except ValidationError as error:
        problem = error.errors()[0]
        name = problem["loc"][0] if problem["loc"] else "a knob"
        if problem["type"] == "extra_forbidden":
            raise _damaged(path, f"{name!r} is not a knob") from None
        raise _damaged(path, f"{name} cannot be {problem['input']!r} ({problem['msg']})") from None


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. {_FIX}")


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a .cog file.") from None
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path} is too large to be a .cog file. {_FIX}")
    # The fact lines are ASCII, so the encoding of the report around them does not matter.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is binary, and a .cog file is text. {_FIX}")
    if not text.strip():
        raise InputError(f"{path} is empty. {_FIX}")
    return re.sub(r"\r\n?", "\n", text).replace("\u00a0", " ")


def _merge_facts(path: Path, text: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for match in _FACT_LINE.finditer(text):
        number = text.count("\n", 0, match.start()) + 1
        try:
            line = json.loads(match[1])
        except (ValueError, RecursionError):
            line = None
        if not isinstance(line, dict):
            raise InputError(f"{path} is cut short or damaged: line {number} does not hold a JSON object. {_FIX}")
        for name, value in line.items():
            if facts.setdefault(name, value) != value:
                raise _damaged(path, f"line {number} gives {name} a second, different value")
    if not facts:
        raise InputError(
            f"{path} has no `codecot: {{...}}` line: it comes from another workflow, or is cut short. {_FIX}"
        )
    return facts
