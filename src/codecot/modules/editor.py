"""The modules that change a user's code: by writing a module again, by naming the lines to replace, or by mending."""

import re

import dspy

from codecot.models.model import Model
from codecot.models.request import estimate_tokens
from codecot.modules.adapter import ask
from codecot.modules.stock import CODE_WANTED, RepairFunction, WriteFunction, with_reasoning
from codecot.parsing.blocks import Block, find_blocks, without_thinking
from codecot.parsing.syntax import parse

_DEFINED = re.compile(r"^[ \t]*(?:async )?(?:def|class) (\w+)|^(\w+) *[:=]", re.MULTILINE)
_OPENING_THOUGHT = re.compile(r"\A\s*<(think|thinking|thought)>.*?(?:</\1>|\Z)", re.DOTALL)
_VERBATIM = re.compile(
    r"^<{4,9} ?SEARCH.*?^>{4,9} ?REPLACE|^```(?:diff|patch|udiff)\n.*?^```|(\"{3}|'{3}).*?\1", re.DOTALL | re.MULTILINE
)
_MASK = "\U000f0000"  # a character for private use
_REASONING = "First think step by step: say in a few sentences which lines must change."
_MENDING = "You are an expert Python programmer. You find the bug that makes a test fail, and mend it for all inputs."
_MENDED_CODE = "Write each function or table that you change in full, in one Python code block, without docstrings."


class EditModule(dspy.Signature):
    """You edit a Python module. Make the change that is asked for, and copy everything else exactly."""

    module: str = dspy.InputField(desc="Module:")
    change: str = dspy.InputField(desc="Change to make:")
    feedback: str = dspy.InputField(desc="Your last answer was rejected:")
    request: str = dspy.InputField(desc="{}")
    code: str = dspy.OutputField(desc="Write the whole module in one Python code block. Leave nothing out.")


class Editor(dspy.Module):
    """Writes a module again with one change, and with `cot` reasons first. `code` is empty if the reply held none.

    Editor()(module=source, change="In variance, divide by n - 1.").code

    It is called with:
        module: The source to change.
        change: What to change, in words.
        feedback: Why the last answer was rejected, if one was.
    """

    signature: type[dspy.Signature] = EditModule
    # Small models heed the last line most, and otherwise answer with the one function that changes.
    request = "Write the whole module with this change, from its first line to its last."
    example: dspy.Example | None = None

    def __init__(self, cot: bool = False) -> None:
        super().__init__()
        self.predict = dspy.Predict(with_reasoning(self.signature, _REASONING) if cot else self.signature)
        self.predict.demos = [self.example] if self.example else []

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
        def read(reply: str) -> dict[str, str]:
            reasoning, code = module_in(answer := answer_of(reply), module)
            return {"reasoning": reasoning, "code": code, "edits": answer}

        inputs = {"module": module, "change": change, "feedback": feedback, "request": self.request}
        limit = max_tokens or reply_tokens(module)
        return ask(self.predict, inputs, purpose="edit", read=read, model=model, sample=sample, max_tokens=limit)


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


class LineEditor(Editor):
    """Is called as `Editor` is, with parts of files as `module`. Its `edits` are SEARCH/REPLACE blocks, as text."""

    signature = EditLines
    request = "Write the SEARCH/REPLACE blocks for this change, in every file that it concerns."
    example = dspy.Example(
        module='# names.py\n# ... lines 1 to 40 are not shown\ndef first_name(name):\n    return name.split(" ")[1]\n',
        change="In first_name, return the first word.",
        request=request,
        reasoning="Index 1 is the second word, so the return statement must change.",
        edits="names.py\n<<<<<<< SEARCH\n"
        '    return name.split(" ")[1]\n=======\n    return name.split(" ")[0]\n>>>>>>> REPLACE',
    )


def reword_for_mending(program: dspy.Module) -> None:
    """Tell a program's drafter and repairer that they mend a bug. What an optimizer wrote stays, before that."""
    for predictor in (getattr(part, "predict", None) for part in (program.draft, program.refine)):
        if isinstance(predictor, dspy.Predict):
            signature = predictor.signature
            is_stock = signature.instructions in (WriteFunction.instructions, RepairFunction.instructions)
            signature = signature.with_instructions(_MENDING if is_stock else f"{signature.instructions}\n{_MENDING}")
            for name, field in signature.output_fields.items():
                if field.json_schema_extra["desc"] == CODE_WANTED:
                    signature = signature.with_updated_fields(name, desc=_MENDED_CODE)
            predictor.signature = signature


def reply_tokens(module: str) -> int:
    """Room for the module, for it to grow, and for a few sentences."""
    return estimate_tokens(module) * 5 // 4 + 600


def answer_of(reply: str) -> str:
    """Take the model's thoughts out of a reply. Its edits and long strings may hold the same marks, as mere text."""
    reply = reply.replace("\0", "").replace(_MASK, "")
    # Python also ends a line at a lone \r, even in a string, and our count of lines must agree with the parser's.
    reply = _OPENING_THOUGHT.sub("", re.sub(r"\r\n?", "\n", reply))
    verbatim = [found[0] for found in _VERBATIM.finditer(reply)]
    numbers = iter(range(len(verbatim)))
    masked = _VERBATIM.sub(lambda _: f"{_MASK}{next(numbers)}{_MASK}", reply)
    return re.sub(f"{_MASK}([0-9]+){_MASK}", lambda found: verbatim[int(found[1])], without_thinking(masked))


def module_in(answer: str, module: str) -> tuple[str, str]:
    """Find the reasoning and the new module: the block that defines most of what `module` did, and is no copy."""
    names = set(_DEFINED.findall(module))
    blocks = find_blocks(answer)
    if blocks and parse(answer):  # a reply that is nothing but code is taken whole: its comments would pass for prose
        return "", answer.strip("\n") + "\n"

    def merit(block: Block) -> tuple[bool, int, bool, int]:
        text = block.text
        return block.fenced, len(names & set(_DEFINED.findall(text))), text.strip() != module.strip(), len(text)

    best = max(blocks, key=merit, default=None)
    return ("\n".join(answer.split("\n")[: best.line]).strip(), best.text) if best else ("", "")
