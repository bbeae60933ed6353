"""The module that makes one change to a whole module."""

import re

import dspy

from codecot.models.model import Model
from codecot.models.request import estimate_tokens
from codecot.modules.adapter import ask
from codecot.modules.draft import with_reasoning
from codecot.parsing.blocks import find_blocks, without_thinking
from codecot.parsing.syntax import parse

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


class Editor(dspy.Module):
    """Writes a module again with one change, and with `cot` reasons first. `code` is empty if the reply held none.

    Editor()(module=source, change="In variance, divide by n - 1.").code
    """

    def __init__(self, cot: bool = False) -> None:
        super().__init__()
        reasoning = "First think step by step: say in a few sentences which lines must change."
        self.predict = dspy.Predict(with_reasoning(EditModule, reasoning) if cot else EditModule)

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
