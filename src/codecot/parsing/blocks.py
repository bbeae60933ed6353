"""Finds the stretches of a reply that are Python, once the model's thoughts and its chat template's marks are gone.

A thought that never ends takes the rest of the reply. An end with no start takes all that is before it, if an answer
follows. Code may stand among prose, in `<code>`, or in a fence that is indented, quoted, unclosed or unlabelled.
"""

import re
from dataclasses import dataclass

from codecot.parsing.syntax import Lexer, is_blank, margin, parse

# What follows is not read. Only a model that loops gets this far, and parsing costs far more than searching.
MAX_REPLY_CHARACTERS = 1 << 20
MAX_ANSWER_LINES = 20_000

# How each family of models opens and closes a thought.
_THOUGHTS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|channel>thought": "<channel|>",
}
_OPENER, _CLOSER = ("|".join(map(re.escape, marks)) for marks in (_THOUGHTS, _THOUGHTS.values()))
# Fenced code is matched so that it is skipped. There, and between quotes, a mark is the code's own text.
_THOUGHT_MARK = re.compile(
    rf"""^[ \t]*+```\w++\n(?:(?![ \t]*+```).*+\n)*+[ \t]*+```(?!\w)
      | ^[ \t]*+(?P<opener>{_OPENER})
      | (?P<closer>(?:{_CLOSER})(?=[ \t]*+$|```) | (?<!["'`])(?:{_CLOSER})(?!["'`]))""",
    re.MULTILINE | re.VERBOSE,
)
# No line of Python starts or ends with one of these: <|im_end|>, </s>, <answer>, [/INST], [[ ## completed ## ]].
_TAG = r"(?:<[/|\uff5c]?[^\W\d][\w:\u2581]{0,40}[|\uff5c]?>|\[/[A-Z]{1,20}\]|\[\[ ## \w{1,40} ## \]\])"
_TAGS_AT_EDGE = re.compile(rf"^{_TAG}++|(?: ?{_TAG}){{1,8}}+[ \t]*+$", re.MULTILINE)
_NO_BREAK_INDENT = re.compile("^ *+\xa0[ \xa0]*", re.MULTILINE)
_CODE_ELEMENT = re.compile(r"^(?:<pre>)?<code>((?:(?!</?code>).)*+)</code>(?:</pre>)?[ \t]*$", re.MULTILINE | re.DOTALL)
_QUOTED_FENCE = re.compile(r"^> ?```.*(?:\n>.*)*+", re.MULTILINE)
_OPENING_FENCE = re.compile(r"(?P<before>[^`~]*+)(?P<fence>`{3,}+|~{3,}+)[ \t]*+\{?\.?(?P<label>[\w+#-]*+)(?P<rest>.*)")
# Looking further for the end of a string would make a reply with many broken ones quadratic.
_MOST_QUOTED_FENCES = 16
_PYTHON_LABEL = re.compile(r"|i?py(thon)?[\d.]*|pycon|python-repl|code", re.IGNORECASE)
_DEFINITION = re.compile(r"^[ \t]*+(?:async )?def \w+\(.*:[ \t]*$", re.MULTILINE)
_CODE_LINE = re.compile(
    r"""\s*+(?:
        (?:async\ )?def\ +\w+\ *[(\[] | class\ \w+\ *[(:\[] | @\w | from\ [\w.]+\ import\b | import\ \w
      | (?:assert|return|yield|raise|global|del)\b | (?:pass|break|continue)$
      | (?:if|elif|else|for|while|with|try|except|finally|match|async)\b.*(?::|[\\(\[,]$|\b(?:and|or)$)
      | (?:if|elif|while)\ (?:not\ )?[\w.]*+\(
      | [\w.]++(?:\[[^=]*\])?(?:,\ *\w++)*+(?::\ [\w.\[\],|\ ]+?)?\ ?(?:[-+*/%|&^]|//)?=(?!=)
      | [\w.]++\( | >>>\  | \"\"\")""",
    re.VERBOSE,
)


def without_thinking(reply: str) -> str:
    return split_thinking(reply)[0]


def split_thinking(reply: str) -> tuple[str, bool]:
    """The answer, with plain line ends and no thoughts, and whether it stops mid-thought or at the length limit."""
    is_cut = len(reply) > MAX_REPLY_CHARACTERS
    reply = _plain(reply[:MAX_REPLY_CHARACTERS])
    parts: list[str] = []
    start = position = 0
    while mark := _THOUGHT_MARK.search(reply, position):
        position = mark.end()
        if mark["opener"]:
            parts.append(reply[start : mark.start()])
            closer = _THOUGHTS[mark["opener"]]
            if (end := reply.find(closer, position)) < 0:
                start, is_cut = len(reply), True
                break
            start = position = end + len(closer)
        elif mark["closer"] and not start and reply[position : position + 200].strip():
            start = position  # some chat templates put the opener in the prompt
    lines = "".join([*parts, reply[start:]]).split("\n", MAX_ANSWER_LINES)
    return _without_tags("\n".join(lines[:MAX_ANSWER_LINES])), is_cut or len(lines) > MAX_ANSWER_LINES


def _plain(text: str) -> str:
    """Without what Python cannot compile and a reader cannot see, and with ordinary fences around code."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    text = _NO_BREAK_INDENT.sub(lambda indent: " " * len(indent[0]), text).encode(errors="replace").decode()
    if "```" in text:
        return _QUOTED_FENCE.sub(lambda quoted: re.sub("(?m)^> ?", "", quoted[0]), text)
    return _CODE_ELEMENT.sub(r"```\n\1\n```", text)


def _without_tags(text: str) -> str:
    """Without end tokens and tags at the edges of lines, except in strings and comments."""
    if not _TAGS_AT_EDGE.search(text):
        return text
    lexer = Lexer()
    lines = []
    for line in text.split("\n"):
        bare = line if lexer.in_string else _TAGS_AT_EDGE.sub("", line)
        lexer.feed(bare)
        lines.append(line if lexer.in_string or "#" in bare else bare)
    return "\n".join(lines)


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
        opening = _OPENING_FENCE.match(lines[index])
        if opening and opening["before"].strip() and opening["rest"].strip() and not opening["label"].startswith("py"):
            opening = None  # a sentence that mentions a fence
        if opening:
            block, index = _fenced_block(lines, index, opening)
        elif _CODE_LINE.match(lines[index]):
            block, index = _bare_block(lines, index)
        else:
            block, index = None, index + 1
        blocks.append(block)
    return [block for block in blocks if block]


def _fenced_block(lines: list[str], start: int, opening: re.Match[str]) -> tuple[Block | None, int]:
    """The block that opens at `start`, if it is Python, and the line after it."""
    label, rest, fence = opening.group("label", "rest", "fence")
    if _CODE_LINE.match(label + rest):
        label, rest = "", label + rest
    body = [rest.strip().partition(fence)[0]] if _CODE_LINE.match(rest.strip()) else []
    if fence in rest:  # opened and closed on one line
        return (Block(body[0] + "\n", start, fenced=False, open_ended=False) if body else None), start + 1

    indent = len(margin(opening["before"]))
    end = _closing_line(lines, start + 1, fence, indent)
    body += [line[min(indent, len(margin(line))) :] for line in lines[start + 1 : end + 1]]
    closing = body.pop() if end < len(lines) else ""
    if closing and not closing.lstrip().startswith(fence):  # the last line of code has the fence at its end
        body.append(closing.rstrip().rstrip(fence[0]))
    text = "\n".join(body).strip("\n") + "\n"

    is_python = bool(_PYTHON_LABEL.fullmatch(label))
    # What follows a lone closing fence is prose, not a block that was cut off.
    has_content = text.strip() if closing else label or any(map(_CODE_LINE.match, body))
    is_code = has_content and (is_python or _DEFINITION.search(text))
    reopens = re.match(rf"\s*{fence}+[^\W_]", closing)  # the model starts a block without having closed the last
    block = Block(text, start, fenced=is_python, open_ended=not closing) if is_code else None
    return block, end if reopens else end + 1


def _closing_line(lines: list[str], start: int, fence: str, indent: int) -> int:
    """The line that ends a block. A fence in a docstring does not, unless the docstring is the thing that is broken."""
    lexer = Lexer()
    in_string: list[int] = []
    end = start
    while end < len(lines):
        line = lines[end].strip()
        if line.startswith(fence) or (line.endswith(fence) and fence[0] == "`" and "#" not in line):
            if not lexer.in_string or len(in_string) == _MOST_QUOTED_FENCES:
                break
            if len(margin(lines[end])) <= indent:
                in_string.append(end)
        lexer.feed(lines[end])
        end += 1
    return in_string[0] if in_string and not parse("\n".join(line[indent:] for line in lines[start:end])) else end


def _bare_block(lines: list[str], start: int) -> tuple[Block, int]:
    """The code that starts at `start` with no fence, and the line after it."""
    lexer = Lexer()
    indent = len(margin(lines[start]))
    end = start
    for index in range(start, len(lines)):
        line = lines[index]
        if not is_blank(line) or lexer.in_string:
            is_code = lexer.continues(line) or len(margin(line)) > indent or _CODE_LINE.match(line)
            if not is_code or line.startswith(("```", "~~~")):
                break
            end = index + 1
        lexer.feed(line)
    text = "\n".join(lines[start:end]).removesuffix("```") + "\n"
    return Block(text, start, fenced=False, open_ended=end == len(lines)), end
