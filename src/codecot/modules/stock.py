"""The DSPy modules that CodeCoT is made of: Draft, TestWriter and Refine. Also a stub for a task in plain words."""

import ast
import builtins
import keyword
import re
from typing import Any

import dspy

from codecot.errors import CodeCoTError, InputError
from codecot.models.model import Model
from codecot.models.request import well_formed
from codecot.modules.adapter import ask, code_in, tests_in
from codecot.modules.worked_examples import PARKING, WORKED_EXAMPLES, WORKED_REPAIR, worded_for
from codecot.parsing.blocks import without_thinking
from codecot.parsing.statements import find_entry_point
from codecot.parsing.syntax import Function, parse

CODE_WANTED = "Write the complete function in one Python code block, without its docstring."
_REASONING_WANTED = "First think step by step: explain the algorithm and its edge cases in a few numbered steps."
_TESTS_WANTED = "Then write five assert statements in a second Python code block. Cover ordinary inputs and edge cases."


class WriteFunction(dspy.Signature):
    """You are an expert Python programmer. You implement functions exactly as their docstrings specify."""

    prompt: str = dspy.InputField(desc="Task:")
    function: str = dspy.InputField(desc="Implement `{}`.")
    code: str = dspy.OutputField(desc=CODE_WANTED)


def with_reasoning(signature: type[dspy.Signature], wanted: str) -> type[dspy.Signature]:
    """`signature` with an output that comes before the code. Demos show their reasoning only where it has one."""
    return signature.prepend("reasoning", dspy.OutputField(desc=wanted), type_=str)  # type: ignore[no-any-return]


def _ask_about_task(
    predictor: dspy.Predict, purpose: str, prompt: str, function: str | None, inputs: dict[str, str], **options: Any
) -> dspy.Prediction:
    """Asks `predictor` in the words for this kind of task, and reads the code and tests that its signature wants."""
    name, wanted = function or find_entry_point(prompt) or "", predictor.signature.output_fields.keys()

    def read(reply: str) -> dict[str, str]:
        fields = {"tests": tests_in(reply, name)} if "tests" in wanted else {}
        if wanted - {"tests"}:
            code = code_in(reply, prompt, name)
            fields |= {"reasoning": code.reasoning, "code": code.source, "repair": code.source}
        return fields

    values = {"prompt": prompt, **inputs, "function": name, **worded_for(predictor, prompt, name)}
    return ask(predictor, values, purpose=purpose, read=read, **options)


class Draft(dspy.Module):
    """Writes a first version of a function.

        Draft(shots=2)(prompt=source_of_a_stub).code

    Args:
        shots: How many worked examples come before the task, from 0 to 4.
        cot: Whether it reasons first. The result then has `.reasoning`.
        inline_tests: Whether it writes tests after the code, in the same reply. The result then has `.tests`.
    """

    def __init__(self, shots: int = 1, cot: bool = True, inline_tests: bool = False) -> None:
        super().__init__()
        signature, last_line = WriteFunction, "Implement `{}`."
        # A small model skips the reasoning and the tests unless the last line asks for them too.
        if cot:
            signature = with_reasoning(signature, _REASONING_WANTED)
            last_line += " First think step by step, then write the code."
        if inline_tests:
            signature = signature.append("tests", dspy.OutputField(desc=_TESTS_WANTED), type_=str)
            last_line += " End with five plain assert statements that test it."
        self.predict = dspy.Predict(signature.with_updated_fields("function", desc=last_line))
        self.predict.demos = [each.demo() if inline_tests else each.demo("tests") for each in WORKED_EXAMPLES[:shots]]

    def forward(
        self, prompt: str, function: str | None = None, *, sample: int | None = None, model: Model | None = None
    ) -> dspy.Prediction:
        return _ask_about_task(self.predict, "draft", prompt, function, {}, model=model, sample=sample)


class WriteTests(dspy.Signature):
    """You are an expert Python tester. You write tests from a function's docstring, and do not implement it."""

    prompt: str = dspy.InputField(desc="Task:")
    function: str = dspy.InputField(desc="Write tests for `{}`: five plain assert statements.")
    tests: str = dspy.OutputField(
        desc="Write five assert statements in one Python code block. Cover ordinary inputs and edge cases."
    )


class TestWriter(dspy.Module):
    """Writes tests from the task alone. It never sees a draft, so it cannot inherit the draft's mistakes.

    TestWriter()(prompt=source_of_a_stub).tests
    """

    __test__ = False  # pytest would collect it by its name

    def __init__(self) -> None:
        super().__init__()
        self.predict = dspy.Predict(WriteTests)
        self.predict.demos = [PARKING.demo("reasoning", "code")]

    def forward(self, prompt: str, function: str | None = None, *, model: Model | None = None) -> dspy.Prediction:
        return _ask_about_task(self.predict, "tests", prompt, function, {}, model=model)


class RepairFunction(dspy.Signature):
    """You are an expert Python programmer. You fix functions so that they do what their docstrings specify."""

    prompt: str = dspy.InputField(desc="Task:")
    code: str = dspy.InputField(desc="Current version:")
    feedback: str = dspy.InputField(desc="{}")
    function: str = dspy.InputField(desc="Fix `{}`.")
    repair: str = dspy.OutputField(desc=CODE_WANTED)


class Refine(dspy.Module):
    """Writes a function again, given its last version and what went wrong.

        Refine()(prompt=source_of_a_stub, code=last_version, feedback=error).repair

    Args:
        cot: Whether it first reasons about the cause. The result then has `.reasoning`.
    """

    def __init__(self, cot: bool = True) -> None:
        super().__init__()
        reasoning = "First think step by step: find the cause of the failure in a few numbered steps."
        self.predict = dspy.Predict(with_reasoning(RepairFunction, reasoning) if cot else RepairFunction)
        self.predict.demos = [dspy.Example(WORKED_REPAIR)]

    def forward(
        self, prompt: str, code: str, feedback: str, function: str | None = None, *, model: Model | None = None
    ) -> dspy.Prediction:
        inputs = {"code": code, "feedback": feedback}
        return _ask_about_task(self.predict, "refine", prompt, function, inputs, model=model)


_MOST_USAGE_CHARACTERS = 600
_SIGNATURE = re.compile(r"(?:async )?def \w+\(.*?\)(?: *->[^:\n]+)? *:", re.DOTALL)


class WriteSignature(dspy.Signature):
    """You are an expert Python programmer. You choose a function's name and parameters, and do not implement it."""

    tests: str = dspy.InputField(desc="It is called like this:")
    task: str = dspy.InputField(desc="Write the signature for this task: {}")
    code: str = dspy.OutputField(desc="Write only the def line, in one Python code block.")


def _signature_in(reply: str) -> dict[str, str]:
    found = _SIGNATURE.findall(without_thinking(reply))
    # A model that writes the whole program anyway may put private helpers first.
    return {"code": min(found, key=lambda line: "def _" in line, default="")}


def stub_for(task: str, name: str | None = None, usage: str = "", model: Model | None = None) -> str:
    """Returns the source of a stub whose docstring is `task`, with a signature that the model proposes.

    Args:
        task: What the function should do, in plain words.
        name: The function's name. By default the model chooses that too.
        usage: Code that calls the function, such as tests. The model sees its start.
        model: The model to ask.
    """
    task = well_formed(task.strip())
    if not task:
        raise InputError("The task is empty. Say what the function should do.")
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise InputError(f"{name!r} cannot be the name of the new function. Give a Python identifier.")
    namer, inputs = dspy.Predict(WriteSignature), {"task": task, "tests": usage[:_MOST_USAGE_CHARACTERS]}
    example = "Work out the fee for a stay of so many minutes in a car park."
    namer.demos = [dspy.Example(task=example, code="def parking_fee(minutes: int) -> int:")]
    signature = ask(namer, inputs, purpose="signature", read=_signature_in, model=model).code
    tree = parse(f"{signature} pass") if signature else None
    if not tree or not isinstance(function := tree.body[0], Function):
        raise CodeCoTError("The model proposed no signature. Write the stub yourself, and give that instead.")
    function.name = name or function.name
    function.body = [ast.Expr(ast.Constant(task))]
    _standing_alone(function)
    return ast.unparse(function) + "\n"


def _standing_alone(function: Function) -> None:
    """Drops the annotations and defaults that would need an import."""

    def known(node: ast.expr | None) -> ast.expr | None:
        names = [part.id for part in ast.walk(node or ast.Pass()) if isinstance(part, ast.Name)]
        return node if all(hasattr(builtins, name) for name in names) else None

    arguments = function.args
    function.returns = known(function.returns)
    arguments.defaults = [known(default) or ast.Constant(None) for default in arguments.defaults]
    arguments.kw_defaults = [default and (known(default) or ast.Constant(None)) for default in arguments.kw_defaults]
    for parameter in ast.walk(arguments):
        if isinstance(parameter, ast.arg):
            parameter.annotation = known(parameter.annotation)
