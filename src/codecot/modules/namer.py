"""The module that gives a task in words a signature, so that drafts and tests agree on how it is called."""

import re

import dspy

from codecot.models.model import Model
from codecot.modules.adapter import ask
from codecot.parsing.blocks import without_thinking

_SIGNATURE = re.compile(r"(?:async )?def \w+\(.*?\)(?: *->[^:\n]+)? *:", re.DOTALL)


class WriteSignature(dspy.Signature):
    """You are an expert Python programmer. You choose a function's name and parameters, and do not implement it."""

    tests: str = dspy.InputField(desc="It is called like this:")
    task: str = dspy.InputField(desc="Write the signature for this task: {}")
    code: str = dspy.OutputField(desc="Write only the def line, in one Python code block.")


class Namer(dspy.Module):
    """Namer()(task="Count the working days between two dates.").code is a def line, or empty."""

    def __init__(self) -> None:
        super().__init__()
        self.predict = dspy.Predict(WriteSignature)
        self.predict.demos = [
            dspy.Example(
                task="Work out the fee for a stay of so many minutes in a car park.",
                code="def parking_fee(minutes: int) -> int:",
            )
        ]

    def forward(self, task: str, tests: str = "", *, model: Model | None = None) -> dspy.Prediction:
        def read(reply: str) -> dict[str, str]:
            found = _SIGNATURE.findall(without_thinking(reply))
            # A model that writes the whole program anyway may put private helpers first.
            return {"code": min(found, key=lambda line: "def _" in line, default="")}

        return ask(self.predict, {"task": task, "tests": tests}, purpose="signature", read=read, model=model)
