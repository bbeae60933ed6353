"""Rewords Draft, TestWriter and Refine for contest problems, whose answer is a whole program or a method.

The predictors stay as they are, so that one saved program serves every kind of task. Only the stock sentences and the
stock worked examples are exchanged, call by call. Whatever an optimizer wrote is sent unchanged.
"""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import dspy

from codecot.modules.contest_examples import CAR_PARK_FEEDBACK, CAR_PARK_MISTAKE, WORKED_PROGRAMS, WorkedProgram
from codecot.modules.worked_examples import WORKED_EXAMPLES, WorkedExample
from codecot.task import MAIN, Kind, kind_of

_WORDING: dict[Kind, dict[str, str]] = {
    "program": {
        "You implement functions exactly as their docstrings specify.": (
            "You write programs that read standard input and print exactly the output that a problem specifies."
        ),
        "You write tests from a function's docstring, and do not implement it.": (
            "You write tests from a problem's statement, and do not solve it."
        ),
        "You fix functions so that they do what their docstrings specify.": (
            "You fix programs so that they read standard input and print exactly the output that a problem specifies."
        ),
        "Write the complete function in one Python code block, without its docstring.": (
            "Write the complete program in one Python code block."
        ),
        "Cover ordinary inputs and edge cases.": (
            "`run_program(input)` runs the program on that input and returns its output. "
            "Cover ordinary inputs and edge cases, and keep them small."
        ),
        "Implement `{}`.": "Implement `{}`: a whole program that reads standard input and prints its output.",
        "Write tests for `{}`: five plain assert statements.": (
            "Write tests for `{}`, the program: five plain statements like `assert run_program(input) == output`."
        ),
        "Fix `{}`.": "Fix `{}`: a whole program that reads standard input and prints its output.",
    },
    "method": {
        "You implement functions exactly as their docstrings specify.": (
            "You implement methods that return exactly the output that a problem specifies."
        ),
        "You write tests from a function's docstring, and do not implement it.": (
            "You write tests from a problem's statement, and do not solve it."
        ),
        "You fix functions so that they do what their docstrings specify.": (
            "You fix methods so that they return exactly the output that a problem specifies."
        ),
        "Write the complete function in one Python code block, without its docstring.": (
            "Write the complete class in one Python code block, without docstrings."
        ),
    },
}


def worded_for(predictor: dspy.Predict, prompt: str, entry_point: str) -> dict[str, Any]:
    """The `signature` and `demos` to pass to one call of `predictor`, beside its inputs. Empty but for a contest."""
    kind = kind_of(entry_point)
    # A user's method is no contest problem, whose prompt starts with its statement.
    if kind != "program" and not (entry_point.startswith("Solution.") and re.match("r?(\"\"\"|''')", prompt)):
        return {}
    signature = predictor.signature.with_instructions(_reworded(predictor.signature.instructions, kind))
    for name, field in signature.fields.items():
        signature = signature.with_updated_fields(name, desc=_reworded(field.json_schema_extra["desc"], kind))
    return {"signature": signature, "demos": [_demo_for(demo, kind) for demo in predictor.demos]}


def _reworded(text: str, kind: Kind) -> str:
    for stock, reworded in _WORDING[kind].items():
        text = text.replace(stock, reworded)
    return text


def _demo_for(demo: Mapping[str, Any], kind: Kind) -> Mapping[str, Any]:
    for example, program in zip(WORKED_EXAMPLES, WORKED_PROGRAMS, strict=True):
        if demo.get("prompt") == example.prompt:
            fields = dict(demo.items())
            return _as_program(fields, program) if kind == "program" else _as_method(fields, example)
    return demo


def _as_program(demo: dict[str, str], program: WorkedProgram) -> dict[str, str]:
    demo |= {"prompt": program.prompt, "function": MAIN, "tests": program.tests}
    if "repair" in demo:  # the stock diagnosis holds for this mistake too
        return demo | {"code": CAR_PARK_MISTAKE, "feedback": CAR_PARK_FEEDBACK, "repair": program.code}
    return demo | {"reasoning": program.reasoning, "code": program.code}


def _as_method(demo: dict[str, str], example: WorkedExample) -> dict[str, str]:
    """The same example, with its function moved into `class Solution`."""
    name = example.function
    fields = {key: re.sub(rf"(?<!def )\b{name}\(", f"Solution().{name}(", str(text)) for key, text in demo.items()}
    for key in fields.keys() & {"prompt", "code", "repair"}:
        imports, signature, rest = fields[key].partition(f"def {name}(")
        fields[key] = f"{imports}class Solution:\n" + textwrap.indent(f"{signature}self, {rest}", "    ")
    return fields | {"function": f"Solution.{name}"}
