"""What a file has and a model's reply lacks: its line ends, and the lines that say how to run and decode it."""

import difflib
import re
from collections import Counter

_LINE_END = re.compile(r"\r\n?|\n")
_BLANK_START = re.compile(r"\A(?:[ \t]*\n)+")
_CODING = re.compile(r"[ \t]*#.*?coding[:=][ \t]*[-\w.]+")


def with_plain_line_ends(text: str) -> str:
    return _LINE_END.sub("\n", text)


def with_line_ends_of(original: str, text: str) -> str:
    """A line that the original has keeps its own end, and a new one gets the commonest."""
    old_ends = _LINE_END.findall(original)
    usual = Counter(old_ends).most_common(1)[0][0] if old_ends else "\n"
    lines = text.removesuffix("\n").split("\n")
    ends = [usual] * len(lines)
    if len(set(old_ends)) > 1:
        matcher = difflib.SequenceMatcher(None, _LINE_END.split(original)[: len(old_ends)], lines, autojunk=False)
        for old, new, size in matcher.get_matching_blocks():
            ends[new : new + size] = old_ends[old : old + size]
    if original and not original.endswith(("\n", "\r")):
        ends[-1] = ""
    return "".join(line + end for line, end in zip(lines, ends, strict=True))


def with_header_of(original: str, text: str) -> str:
    """`text` with the original's leading blank lines, shebang and coding line. Another would belie the file's bytes."""
    if original.strip() and (blank := _BLANK_START.match(original)):
        text = blank[0] + _BLANK_START.sub("", text)
    old, new = original.split("\n"), text.split("\n")
    if _header(old) == _header(new) and (old[0] == new[0] or not _header(old)):
        return text
    shebang = [line for line in (old[0], new[0]) if line.startswith("#!")][:1]
    coding = [line for line in old[:2] if _CODING.match(line) and line not in shebang]
    return "\n".join([*shebang, *coding, *(line for line in new[:2] if line not in _header(new)), *new[2:]])


def _header(lines: list[str]) -> list[str]:
    return [line for line in lines[:2] if line.startswith("#!") or _CODING.match(line)]
