"""Finds the stretches of a reply that are Python, fenced or not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from codecot.parsing.syntax import Lexer, is_blank, margin, parse
from codecot.parsing.thoughts import without_thinking

_OPENING_FENCE = re.compile(r"(?P<before>[^`~]*+)(?P<fence>`{3,}+|~{3,}+)[ \t]*+\{?\.?(?P<label>[\w+#-]*+)(?P<rest>.*)")
# Looking further for the end of a string would make a reply with many broken ones quadratic.
_MOST_QUOTED_FENCES = 16
_PYTHON_LABEL = re.compile(r"|i?py(thon)?[\d.]*|pycon|python-repl|code", re.IGNORECASE)
_DEFINITION = re.compile(r"^[ \t]*+(?:async )?def \w+\(.*:[ \t]*$", re.MULTILINE)
_CODE_LINE = re.compile(
    r"""(?:async\ )?def\ +\w+\ *[(\[] | class\ \w+\ *[(:\[] | @\w | from\ [\w.]+\ import\b | import\ \w
      | (?:assert|return|yield|raise|global|del)\b | (?:pass|break|continue)$
      | (?:if|elif|else|for|while|with|try|except|finally|match|async)\b.*(?::|[\\(\[,]$|\b(?:and|or)$)
      | (?:if|elif|while)\ (?:not\ )?[\w.]*+\(
      | [\w.]++(?:\[[^=]*\])?(?:,\ *\w++)*+(?::\ [\w.\[\],|\ ]+?)?\ ?(?:[-+*/%|&^]|//)?=(?!=)
      | [\w.]++\( | >>>\  | \"\"\"""",
    re.VERBOSE,
)


@dataclass(frozen=True, eq=False)
class Block:
    text: str
    line: int  # of the answer, counted from 0, on which the block or its fence starts
    fenced: bool
    open_ended: bool  # the reply stops inside it


def code_blocks(reply: str) -> list[str]:
    """The fenced Python of a reply's answer or, where it has none, the code that stands among its prose."""
    blocks = find_blocks(without_thinking(reply))
    return [block.text for block in blocks if block.fenced] or [block.text for block in blocks]


def find_blocks(answer: str) -> list[Block]:
    """Every stretch of Python, in order."""
    lines = answer.rstrip().split("\n")
    blocks = []
    index = 0
    while index < len(lines):
        if opening := _opening_fence(lines[index]):
            block, index = _fenced_block(lines, index, opening)
        elif _CODE_LINE.match(lines[index].lstrip()):
            block, index = _bare_block(lines, index)
        else:
            block, index = None, index + 1
        if block:
            blocks.append(block)
    return blocks


def _opening_fence(line: str) -> re.Match[str] | None:
    opening = _OPENING_FENCE.match(line)
    if opening and opening["before"].strip() and opening["rest"].strip() and not opening["label"].startswith("py"):
        return None  # a sentence that mentions a fence
    return opening


def _fenced_block(lines: list[str], start: int, opening: re.Match[str]) -> tuple[Block | None, int]:
    """The block that opens at `start`, if it is Python, and the line after it."""
    label, rest, fence = opening["label"], opening["rest"], opening["fence"]
    if _CODE_LINE.match(label + rest):
        label, rest = "", label + rest
    first = [rest.strip().partition(fence)[0]] if _CODE_LINE.match(rest.strip()) else []
    if fence in rest:  # opened and closed on one line
        return (Block(first[0] + "\n", start, fenced=False, open_ended=False) if first else None), start + 1

    indent = len(margin(opening["before"]))
    end = _closing_line(lines, start + 1, fence, indent)
    body = [line[min(indent, len(margin(line))) :] for line in lines[start + 1 : end]]
    after = end + 1
    if end < len(lines):
        if _reopens(lines[end], fence):
            after = end
        elif not lines[end].lstrip().startswith(fence):
            body.append(lines[end][min(indent, len(margin(lines[end]))) :].rstrip().rstrip(fence[0]))
    text = "\n".join(first + body).strip("\n") + "\n"

    is_python = bool(_PYTHON_LABEL.fullmatch(label))
    if not is_python and not _DEFINITION.search(text):
        return None, after
    # What follows a lone closing fence is prose, not a block that was cut off.
    if not label and end == len(lines) and not any(_CODE_LINE.match(line.lstrip()) for line in first + body):
        return None, after
    if not text.strip() and end < len(lines):
        return None, after
    return Block(text, start, fenced=is_python, open_ended=end == len(lines)), after


def _closing_line(lines: list[str], start: int, fence: str, indent: int) -> int:
    """The line that ends a block. A fence in a docstring does not, unless the docstring is the thing that is broken."""
    lexer = Lexer()
    in_string: list[int] = []
    end = len(lines)
    for index in range(start, len(lines)):
        line = lines[index]
        if fence in line and (_closes(line, fence) or _reopens(line, fence)):
            if not lexer.in_string or len(in_string) == _MOST_QUOTED_FENCES:
                end = index
                break
            if len(margin(line)) <= indent:
                in_string.append(index)
        lexer.feed(line)
    if in_string and not parse("\n".join(line[indent:] for line in lines[start:end])):
        return in_string[0]
    return end


def _closes(line: str, fence: str) -> bool:
    line = line.strip()
    if line.startswith(fence):
        return not line.lstrip(fence[0])[:1].isalnum()
    return fence[0] == "`" and line.endswith(fence) and "#" not in line


def _reopens(line: str, fence: str) -> bool:
    """Whether the model starts a new block without having closed the last."""
    return line.lstrip().startswith(fence) and not _closes(line, fence)


def _bare_block(lines: list[str], start: int) -> tuple[Block, int]:
    """The code that starts at `start` with no fence, and the line after it."""
    lexer = Lexer()
    indent = len(margin(lines[start]))
    end = start
    for index in _unfenced_lines(lines, start):
        line = lines[index]
        if not is_blank(line) or lexer.in_string:
            if not (lexer.continues(line) or len(margin(line)) > indent or _CODE_LINE.match(line.lstrip())):
                break
            end = index + 1
        lexer.feed(line)
    text = "\n".join(lines[start:end]).removesuffix("```") + "\n"
    return Block(text, start, fenced=False, open_ended=end == len(lines)), end


def _unfenced_lines(lines: list[str], start: int) -> Iterator[int]:
    yield start
    for index in range(start + 1, len(lines)):
        if lines[index].startswith(("```", "~~~")):
            return
        yield index
