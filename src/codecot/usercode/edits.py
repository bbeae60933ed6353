"""Reads SEARCH/REPLACE blocks, or else a unified diff, out of a reply, and applies them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from codecot.errors import CodeCoTError
from codecot.parsing.syntax import margin

_OPENING = re.compile(r"\s*<{4,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"={4,9}\s*")
_CLOSING = re.compile(r"\s*>{4,9} ?REPLACE\s*")
_DIFF_START = re.compile(r"\s*```(diff|patch|udiff)\s*|@@( .*)?@@.*")
_FORM = "<<<<<<< SEARCH\nthe old lines\n=======\nthe new lines\n>>>>>>> REPLACE"


class EditError(CodeCoTError):
    """The edits cannot be applied. The message is for the model."""


@dataclass(frozen=True)
class Replacement:
    file: str | None  # None where the reply names none
    old: list[str]
    new: list[str]


def holds_edits(reply: str) -> bool:
    return any(_OPENING.fullmatch(line) or _DIFF_START.fullmatch(line) for line in reply.split("\n"))


def apply_edits(reply: str, files: Mapping[str, str], shown: Mapping[str, Collection[int]]) -> dict[str, str]:
    """The files, by name, after all the reply's edits. `shown` has the lines that the model saw, counted from 0."""
    edits = list(_read(reply, files)) or list(_read_diff(reply, files))
    if not edits and not re.search(r"\bNO CHANGE\b", reply):
        raise EditError(f"The reply held no edit. Write each like this:\n{_FORM}")
    lines = {name: text.split("\n") for name, text in files.items()}
    is_shown = {name: [number in shown.get(name, ()) for number in range(len(lines[name]))] for name in files}
    for edit in edits:
        name, start, new = _place(edit, lines, is_shown)
        lines[name][start : start + len(edit.old)] = new
        is_shown[name][start : start + len(edit.old)] = [True] * len(new)
    return {name: "\n".join(own) for name, own in lines.items()}


def _read(reply: str, names: Collection[str]) -> Iterator[Replacement]:
    file: str | None = None
    block: list[str] | None = None
    for line in reply.split("\n"):
        if block is None and _OPENING.fullmatch(line):
            block = []
        elif block is None:
            word = line.strip().rpartition(" ")[2].strip("`*#:").removeprefix("./")
            file = _file_called(word, names) or (word if re.fullmatch(r"[\w./-]+\.py", word) else file)
        elif _CLOSING.fullmatch(line):
            dividers = [number for number, each in enumerate(block) if _DIVIDER.fullmatch(each)]
            if not dividers:
                raise EditError(f"An edit lacks its ======= line. Write each like this:\n{_FORM}")
            middle = dividers[(len(dividers) - 1) // 2]  # a docstring's heading is underlined so too, on both sides
            yield Replacement(file, block[:middle], block[middle + 1 :])
            block = None
        else:
            block.append(line)
    if block is not None:
        raise EditError(f"The last edit lacks its >>>>>>> REPLACE line. Write each like this:\n{_FORM}")


def _read_diff(reply: str, names: Collection[str]) -> Iterator[Replacement]:
    """Each hunk as one edit. Its line numbers are ignored, since models get them wrong."""
    file: str | None = None
    hunk: list[str] | None = None
    for line in [*reply.split("\n"), "```"]:
        is_header = line.startswith(("--- ", "+++ ")) and not line[4:].startswith(" ")
        if hunk is not None and not is_header and line[:1] in ("", " ", "+", "-", "\\") and line.strip() != "```":
            hunk.append(line)
            continue
        lines = "\n".join(hunk or ()).strip("\n").split("\n")
        old, new = ([each[1:] for each in lines if each[:1] in ("", " ", sign)] for sign in "-+")
        if old != new:
            if not old:
                raise EditError(f"The diff does not show where its new lines go. Write each edit like this:\n{_FORM}")
            yield Replacement(file, old, new)
        if is_header:
            file = _file_called(line[4:].partition("\t")[0].strip(), names)
        hunk = [] if (is_header and line.startswith("+")) or _DIFF_START.fullmatch(line) else None


def _file_called(word: str, names: Collection[str]) -> str | None:
    """A reply may give more of the path than the model was shown, or less."""
    alike = [name for name in names if name.endswith(f"/{word}") or word.endswith(f"/{name}")]
    return word if word in names else alike[0] if len(alike) == 1 else None


def _place(
    edit: Replacement, lines: dict[str, list[str]], is_shown: dict[str, list[bool]]
) -> tuple[str, int, list[str]]:
    """The file, the first line to replace, and the new lines."""
    if edit.file and edit.file not in lines:
        raise EditError(f"{edit.file} is not one of the files that may change: {', '.join(lines)}.")
    names = [edit.file] if edit.file else list(lines)
    if not edit.old and len(names) == 1:  # nothing to find, so the new lines go at the end
        own = lines[names[0]]
        return names[0], len(own) - (own[-1] == ""), edit.new
    quoted = "\n".join(edit.old[:6])
    for find in (_exactly, _by_other_indent, _within_a_line):
        found = [(name, start, new) for name in names for start, new in find(edit, lines[name])]
        found = [place for place in found if all(is_shown[place[0]][place[1] :][: len(edit.old)])] or found
        if len(found) > 1:
            raise EditError(
                f"These SEARCH lines occur {len(found)} times. Add the lines around them, and name the file:\n{quoted}"
            )
        if found:
            return found[0]
    raise EditError(f"These SEARCH lines are not in {' or '.join(names)}. Copy them exactly, with no gap:\n{quoted}")


def _starts(old: list[str], lines: list[str]) -> Iterator[int]:
    """Where the lines stand, if white space at their ends is ignored."""
    wanted = [line.strip() for line in old]
    for start in range(len(lines) - len(old) + 1):
        if (
            wanted
            and lines[start].strip() == wanted[0]
            and [each.strip() for each in lines[start : start + len(old)]] == wanted
        ):
            yield start


def _exactly(edit: Replacement, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    for start in _starts(edit.old, lines):
        if all(own.rstrip() == old.rstrip() for own, old in zip(lines[start:], edit.old, strict=False)):
            yield start, edit.new


def _by_other_indent(edit: Replacement, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Models move a method's lines to the left edge. The new lines are then moved back with the old."""
    for start in _starts(edit.old, lines):
        pairs = [(own, old) for own, old in zip(lines[start:], edit.old, strict=False) if old.strip()]
        extra = margin(pairs[0][0]).removesuffix(margin(pairs[0][1])) if pairs else ""
        if extra and all(own.rstrip() == extra + old.rstrip() for own, old in pairs):
            yield start, [extra + line if line.strip() else line for line in edit.new]


def _within_a_line(edit: Replacement, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    if len(edit.old) == 1 == len(edit.new) and (old := edit.old[0].strip()):
        whole_words = re.compile(r"(?<!\w)" * old[0].isalnum() + re.escape(old) + r"(?!\w)" * old[-1].isalnum())
        for number, line in enumerate(lines):
            for found in whole_words.finditer(line):
                yield number, [line[: found.start()] + edit.new[0].strip() + line[found.end() :]]
