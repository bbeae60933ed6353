"""Separates a reply's answer from the model's thoughts and from the marks that its chat template left in."""

import re

from codecot.parsing.syntax import Lexer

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
_NO_BREAK_INDENT = re.compile("^[ \xa0]+", re.MULTILINE)
_CODE_ELEMENT = re.compile(r"^(?:<pre>)?<code>((?:(?!</?code>).)*+)</code>(?:</pre>)?[ \t]*$", re.MULTILINE | re.DOTALL)
_QUOTED_FENCE = re.compile(r"^> ?```.*(?:\n>.*)*+", re.MULTILINE)
_QUOTE_MARK = re.compile("^> ?", re.MULTILINE)


def without_thinking(reply: str) -> str:
    return split_thinking(reply)[0]


def split_thinking(reply: str) -> tuple[str, bool]:
    """The answer, with plain line ends and no thoughts, and whether it stops mid-thought or at the length limit."""
    is_cut = len(reply) > MAX_REPLY_CHARACTERS
    reply = _plainly_fenced(_plain(reply[:MAX_REPLY_CHARACTERS]))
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
    """Without what Python cannot compile and a reader cannot see."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if "\xa0" in text:
        text = _NO_BREAK_INDENT.sub(lambda indent: " " * len(indent[0]), text)
    return text.encode(errors="replace").decode()


def _plainly_fenced(reply: str) -> str:
    """With ordinary fences for code in a Markdown quotation or, if there is no fence at all, in `<code>`."""
    if "```" in reply:
        return _QUOTED_FENCE.sub(lambda quoted: _QUOTE_MARK.sub("", quoted[0]), reply)
    return _CODE_ELEMENT.sub(lambda element: f"```\n{element[1]}\n```", reply)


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
