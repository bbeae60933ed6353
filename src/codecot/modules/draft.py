"""The module that writes a first version."""

import dspy

from codecot.models.model import Model
from codecot.modules.adapter import Reader, ask
from codecot.modules.reading import code_in
from codecot.modules.worked_examples import WORKED_EXAMPLES
from codecot.parsing.code import find_entry_point

CODE_WANTED = "Write the complete function in one Python code block, without its docstring."


class WriteFunction(dspy.Signature):
    """You are an expert Python programmer. You implement functions exactly as their docstrings specify."""

    prompt: str = dspy.InputField(desc="Task:")
    function: str = dspy.InputField(desc="Implement `{}`.")
    code: str = dspy.OutputField(desc=CODE_WANTED)


def with_reasoning(signature: type[dspy.Signature], wanted: str) -> type[dspy.Signature]:
    """`signature` with an output that comes before the code. Demos show their reasoning only where it has one."""
    return signature.prepend("reasoning", dspy.OutputField(desc=wanted), type_=str)  # type: ignore[no-any-return]


def code_reader(prompt: str, function: str, field: str = "code") -> Reader:
    def read(reply: str) -> dict[str, str]:
        code = code_in(reply, prompt, function)
        return {"reasoning": code.reasoning, field: code.source}

    return read


class Draft(dspy.Module):
    """Writes a function after `shots` worked examples, and with `cot` reasons first.

    Draft(shots=2)(prompt=source_of_a_stub).code
    """

    def __init__(self, shots: int = 1, cot: bool = True) -> None:
        super().__init__()
        reasoning = "First think step by step: explain the algorithm and its edge cases in a few numbered steps."
        # A small model skips the reasoning unless the last line asks for it too.
        last_line = "Implement `{}`. First think step by step, then write the code."
        reasoned = with_reasoning(WriteFunction, reasoning).with_updated_fields("function", desc=last_line)
        self.predict = dspy.Predict(reasoned if cot else WriteFunction)
        self.predict.demos = [dspy.Example(**example._asdict()) for example in WORKED_EXAMPLES[:shots]]

    def forward(
        self, prompt: str, function: str | None = None, *, sample: int = 0, model: Model | None = None
    ) -> dspy.Prediction:
        function = function or find_entry_point(prompt) or ""
        inputs = {"prompt": prompt, "function": function}
        read = code_reader(prompt, function)
        return ask(self.predict, inputs, purpose="draft", read=read, model=model, sample=sample)
