"""The modules that make one change to a user's code: by writing a module again, or by naming the lines to replace."""

import re

import dspy

from codecot.models.model import Model
from codecot.models.request import estimate_tokens
from codecot.modules.adapter import ask
from codecot.modules.draft import with_reasoning
from codecot.parsing.blocks import find_blocks
from codecot.parsing.syntax import parse
from codecot.parsing.thoughts import without_thinking

_DEFINED = re.compile(r"^[ \t]*(?:async )?(?:def|class) (\w+)|^(\w+) *[:=]", re.MULTILINE)
_OPENING_THOUGHT = re.compile(r"\A\s*<(think|thinking|thought)>.*?(?:</\1>|\Z)", re.DOTALL)


class EditModule(dspy.Signature):
    """You edit a Python module. Make the change that is asked for, and copy everything else exactly."""

    module: str = dspy.InputField(desc="Module:")
    change: str = dspy.InputField(desc="Change to make:")
    feedback: str = dspy.InputField(desc="Your last answer was rejected:")
    request: str = dspy.InputField(desc="{}")
    code: str = dspy.OutputField(desc="Write the whole module in one Python code block. Leave nothing out.")


# Small models heed the last line most, and otherwise answer with the one function that changes.
_REQUEST = "Write the whole module with this change, from its first line to its last."
_REASONING = "First think step by step: say in a few sentences which lines must change."


class Editor(dspy.Module):
    """Writes a module again with one change, and with `cot` reasons first. `code` is empty if the reply held none.

    Editor()(module=source, change="In variance, divide by n - 1.").code

    It is called with:
        module: The source to change.
        change: What to change, in words.
        feedback: Why the last answer was rejected, if one was.
    """

    def __init__(self, cot: bool = False) -> None:
        super().__init__()
        self.predict = dspy.Predict(with_reasoning(EditModule, _REASONING) if cot else EditModule)

    def forward(
        self,
        module: str,
        change: str,
        feedback: str = "",
        *,
        sample: int = 0,
        max_tokens: int | None = None,
        model: Model | None = None,
    ) -> dspy.Prediction:
        return ask(
            self.predict,
            {"module": module, "change": change, "feedback": feedback, "request": _REQUEST},
            purpose="edit",
            read=lambda reply: _read(reply, module),
            model=model,
            sample=sample,
            max_tokens=max_tokens or reply_tokens(module),
        )


class EditLines(dspy.Signature):
    """You edit Python files, of which you see the parts that matter. Make only the change that is asked for."""

    module: str = dspy.InputField(desc="Code:")
    change: str = dspy.InputField(desc="Change to make:")
    feedback: str = dspy.InputField(desc="Your last answer was rejected:")
    request: str = dspy.InputField(desc="{}")
    edits: str = dspy.OutputField(
        desc="For each place that changes, write the file's name and a SEARCH/REPLACE block. Copy the SEARCH lines "
        "exactly, and enough of them to occur only once. If the change has been made already, answer NO CHANGE."
    )


_LINES_REQUEST = "Write the SEARCH/REPLACE blocks for this change, in every file that it concerns."
_EXAMPLE = dspy.Example(
    module='# names.py\n# ... lines 1 to 40 are not shown\ndef first_name(name):\n    return name.split(" ")[1]\n',
    change="In first_name, return the first word.",
    request=_LINES_REQUEST,
    reasoning="Index 1 is the second word, so the return statement must change.",
    edits="names.py\n<<<<<<< SEARCH\n"
    '    return name.split(" ")[1]\n=======\n    return name.split(" ")[0]\n>>>>>>> REPLACE',
)


class LineEditor(dspy.Module):
    """Is called as `Editor` is, with parts of files as `module`. Its `edits` are SEARCH/REPLACE blocks, as text."""

    def __init__(self, cot: bool = False) -> None:
        super().__init__()
        self.predict = dspy.Predict(with_reasoning(EditLines, _REASONING) if cot else EditLines)
        self.predict.demos = [_EXAMPLE]

    def forward(
        self,
        module: str,
        change: str,
        feedback: str = "",
        *,
        sample: int = 0,
        max_tokens: int | None = None,
        model: Model | None = None,
    ) -> dspy.Prediction:
        return ask(
            self.predict,
            {"module": module, "change": change, "feedback": feedback, "request": _LINES_REQUEST},
            purpose="edit",
            read=lambda reply: {"reasoning": "", "edits": _answer(reply, module)},
            model=model,
            sample=sample,
            max_tokens=max_tokens,
        )


def reply_tokens(module: str) -> int:
    """Room for the module, for it to grow, and for a few sentences."""
    return estimate_tokens(module) * 5 // 4 + 600


def _answer(reply: str, module: str) -> str:
    """A module may itself hold <think> tags, as in a prompt. Then only a thought that opens the reply is one."""
    if without_thinking(module) == module:
        return without_thinking(reply)
    return _OPENING_THOUGHT.sub("", reply).replace("\r\n", "\n").replace("\0", "")


def _read(reply: str, module: str) -> dict[str, str]:
    """The module is the block that defines most of what it defined; replies also quote the old one, or show usage."""
    answer = _answer(reply, module)
    names = set(_DEFINED.findall(module))
    blocks = find_blocks(answer)
    fenced = [(block.text, block.line) for block in blocks if block.fenced]
    # A reply that is nothing but code is taken whole: its comments would pass for prose.
    bare = [(answer.strip("\n") + "\n", 0)] if blocks and parse(answer) else []
    candidates = bare or fenced or [(block.text, block.line) for block in blocks]
    code, line = max(
        candidates,
        key=lambda c: (len(names & set(_DEFINED.findall(c[0]))), c[0].strip() != module.strip(), len(c[0])),
        default=("", 0),
    )
    return {"reasoning": "\n".join(answer.split("\n")[:line]).strip(), "code": code}
