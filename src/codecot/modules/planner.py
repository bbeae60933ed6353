"""The module that plans a rewrite, and writes no code."""

import contextlib
import json
import re
from typing import Any

import dspy
import json_repair

from codecot.models.model import Model
from codecot.modules.adapter import ask
from codecot.modules.plan import EditPlan, PlanError
from codecot.parsing.thoughts import without_thinking

PLAN_TOKENS = 4096
_MOST_STEPS = 8


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _text(longest: int) -> dict[str, Any]:
    return {"type": "string", "minLength": 1, "maxLength": longest}


# Everything is bounded, or a small model would repeat itself up to the token limit.
_STEP_ID = {"type": "integer", "minimum": 1, "maximum": _MOST_STEPS}
_STEP = _object(
    step_id=_STEP_ID,
    title=_text(80),
    reasoning=_text(300),
    action=_text(400),
    depends_on={"type": "array", "items": _STEP_ID, "maxItems": _MOST_STEPS - 1},
)
_STEPS = {"type": "array", "items": _STEP, "minItems": 1, "maxItems": _MOST_STEPS}
PLAN_SCHEMA = {"title": "plan", **_object(goal=_text(200), steps=_STEPS)}

_PLAN_START = re.compile(r"""\{\s*["']?(?:goal|steps|version)["']?\s*:|\[\s*\{\s*["']?(?:step_id|id|title)\b""", re.I)
_ACTION_KEY = re.compile(r"""(?:["']action["']|[,{]\s*action)\s*:""", re.I)

_EXAMPLE_MODULE = """\
def first_name(name):
    return name.split(" ")[1]

def greeting(name):
    return "Hello" + first_name(name)
"""
_EXAMPLE_GOAL = "Fix two bugs. first_name: it gives the wrong word. greeting: a space is missing."
_EXAMPLE_STEPS = [
    {
        "step_id": 1,
        "title": "Fix first_name",
        "reasoning": "Index 1 is the second word.",
        "action": "In first_name, change the index [1] to [0].",
        "depends_on": [],
    },
    {
        "step_id": 2,
        "title": "Fix greeting",
        "reasoning": "Hello and the name run together.",
        "action": "In greeting, add a space after Hello.",
        "depends_on": [1],
    },
]


class WritePlan(dspy.Signature):
    """You plan changes to a Python module. Make one step for each change. Do not write the new module."""

    module: str = dspy.InputField(desc="Module:")
    goal: str = dspy.InputField(desc="Goal:")
    check: str = dspy.InputField(desc="The project's check fails now, and must pass afterwards. Its output:")
    feedback: str = dspy.InputField(desc="Your last plan was rejected:")
    plan: Any = dspy.OutputField(
        desc=f'Answer with JSON only, with at most {_MOST_STEPS} steps. An "action" names the function and says '
        'exactly what to change. "depends_on" lists only earlier steps.'
    )


class Planner(dspy.Module):
    """Turns a goal into steps. The prediction has a `plan`, or None and the `problem` with the model's reply.

    Planner()(module=source, goal="Fix the variance").plan.in_order()

    It is called with:
        module: The source to plan for.
        goal: What should change.
        feedback: Why the last plan was rejected, if one was.
        check: The output of a check that fails now.
    """

    def __init__(self) -> None:
        super().__init__()
        self.predict = dspy.Predict(WritePlan)
        plan = json.dumps({"goal": "Greet people correctly", "steps": _EXAMPLE_STEPS})
        self.predict.demos = [dspy.Example(module=_EXAMPLE_MODULE, goal=_EXAMPLE_GOAL, plan=plan)]

    def forward(
        self,
        module: str,
        goal: str,
        feedback: str = "",
        *,
        check: str = "",
        max_tokens: int = PLAN_TOKENS,
        model: Model | None = None,
    ) -> dspy.Prediction:
        answer = ask(
            self.predict,
            {"module": module, "goal": goal, "check": check, "feedback": feedback},
            purpose="plan",
            read=lambda reply: {"plan": without_thinking(reply)},
            model=model,
            max_tokens=max_tokens,
            json_schema=PLAN_SCHEMA,
        )
        try:
            if answer.exchange.cut_off:  # repairing the JSON would pass half a plan off as a whole one
                raise PlanError("The plan was cut off at the token limit. Write a shorter one.")
            plan = EditPlan.checked(find_plan(answer.plan))
        except PlanError as problem:
            return dspy.Prediction(plan=None, problem=str(problem), exchange=answer.exchange)
        return dspy.Prediction(plan=plan.model_copy(update={"goal": goal}), problem="", exchange=answer.exchange)


def find_plan(text: str) -> Any:
    """The JSON of the plan in `text`, whatever fences or prose surround it, with small slips repaired."""
    try:
        fields, written = _last_plan(text)
    except (ValueError, RecursionError):
        raise PlanError('No plan was found. It must be a JSON object with "goal" and "steps".') from None
    # A repair, or a key that stands twice, can swallow a step without a word.
    if len(_ACTION_KEY.findall(written)) > len(_ACTION_KEY.findall(json.dumps(fields))):
        raise PlanError("The JSON is broken between two steps. Put each step in its own braces.")
    return fields


def _last_plan(text: str) -> tuple[Any, str]:
    """The parsed value and its text. A model that corrects itself means the last of its plans."""
    with contextlib.suppress(ValueError):
        whole = json.loads(text)
        if not _PLAN_START.search(text) or _PLAN_START.match(text.lstrip()):
            return whole, text
    found = None
    position = 0
    while start := _PLAN_START.search(text, position):
        try:
            fields, position = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        except ValueError:
            written = text[start.start() :].partition("\n```")[0]
            position = start.start() + len(written)
            fields = json_repair.loads(written[: max(written.rfind("}"), written.rfind("]")) + 1])
            if isinstance(fields, list) and fields and written[0] == "{":
                fields = fields[0]  # the rest are brackets in the prose after it
        if found is None or _ACTION_KEY.search(text, start.start(), position):
            found = fields, text[start.start() : position]
    if found is None:
        raise ValueError
    return found
