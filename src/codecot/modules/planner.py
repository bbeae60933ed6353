"""A plan of steps that may depend on one another, and the module that writes one for a rewrite."""

import graphlib
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

import dspy
import json_repair
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from codecot.errors import InputError
from codecot.models.model import Model
from codecot.modules.adapter import ask
from codecot.parsing.blocks import without_thinking

PLAN_TOKENS = 4096
_MOST_STEPS = 8
_StepId = Annotated[int, Field(gt=-(10**18), lt=10**18)]  # Python refuses to write out an enormous number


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

_OTHER_SPELLINGS = {"id": "step_id", "stepid": "step_id", "dependson": "depends_on", "dependencies": "depends_on"}

_EXAMPLE_MODULE = """\
def first_name(name):
    return name.split(" ")[1]

def greeting(name):
    return "Hello" + first_name(name)
"""
_EXAMPLE_GOAL = "Fix two bugs. first_name: it gives the wrong word. greeting: a space is missing."
_EXAMPLE_STEPS = [
    (1, "Fix first_name", "Index 1 is the second word.", "In first_name, change the index [1] to [0].", []),
    (2, "Fix greeting", "Hello and the name run together.", "In greeting, add a space after Hello.", [1]),
]


class PlanError(InputError):
    """The plan cannot be run. The message suits a person and a model alike."""


class _Fields(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        named = {re.sub("[ -]", "_", key.strip().lower()): value for key, value in fields.items() if value is not None}
        return {_OTHER_SPELLINGS.get(key, key): value for key, value in named.items()}


class Step(_Fields):
    step_id: _StepId
    title: str = ""
    reasoning: str = ""
    action: str = Field(min_length=1)
    depends_on: list[_StepId] = []

    @field_validator("depends_on", mode="before")
    @classmethod
    def _as_list(cls, steps: Any) -> Any:
        if isinstance(steps, str):
            return steps.replace(",", " ").split()
        return [steps] if isinstance(steps, int) else steps

    @property
    def heading(self) -> str:
        return " ".join((self.title or self.action).split())


class EditPlan(_Fields):
    goal: str = ""
    steps: list[Step] = Field(min_length=1)

    @classmethod
    def checked(cls, fields: Any) -> "EditPlan":
        """A plan that can be run, from parsed JSON. A bare list is taken for its steps."""
        try:
            plan = cls.model_validate({"steps": fields} if isinstance(fields, list) else fields)
        except ValidationError as error:
            raise PlanError(" ".join(_in_words(problem) for problem in error.errors()[:3])) from None
        plan.in_order()
        return plan

    def in_order(self) -> list[Step]:
        """The steps as they are listed, except that each waits for those it depends on. It may raise `PlanError`."""
        uses = Counter(step.step_id for step in self.steps)
        for step in self.steps:
            if uses[step.step_id] > 1:
                raise PlanError(f"The step_id {step.step_id} is a duplicate. Give each step its own.")
            if unknown := [other for other in step.depends_on if other not in uses]:
                raise PlanError(
                    f"Step {step.step_id} depends on unknown step {unknown[0]}. Take it out of depends_on, or add it."
                )
        try:
            graphlib.TopologicalSorter({step.step_id: step.depends_on for step in self.steps}).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(str, reversed(error.args[1])))
            raise PlanError(f"The steps {cycle} depend on each other in a cycle. Take one dependency out.") from None
        done: dict[int, Step] = {}
        while len(done) < len(self.steps):
            step = next(s for s in self.steps if s.step_id not in done and done.keys() >= set(s.depends_on))
            done[step.step_id] = step
        return list(done.values())


def _in_words(problem: Any) -> str:
    match problem["loc"]:
        case ("steps", int(index), field, *_):
            return f'"{field}" in entry {index + 1} of "steps": {problem["msg"]}.'
        case ("steps", int(index)):
            return f'Entry {index + 1} of "steps" must be an object with "step_id" and "action".'
        case ("goal",):
            return '"goal" must be text.'
    return 'The plan must be a JSON object whose "steps" lists at least one step.'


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
        steps = [dict(zip(Step.model_fields, step, strict=True)) for step in _EXAMPLE_STEPS]
        plan = json.dumps({"goal": "Greet people correctly", "steps": steps})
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
        *_, (fields, written) = _plans(text)  # a model that corrects itself means the last
    except (ValueError, RecursionError):
        raise PlanError('No plan was found. It must be a JSON object with "goal" and "steps".') from None
    # A repair, or a key that stands twice, can swallow a step without a word.
    if len(_ACTION_KEY.findall(written)) > len(_ACTION_KEY.findall(json.dumps(fields))):
        raise PlanError("The JSON is broken between two steps. Put each step in its own braces.")
    return fields


def _plans(text: str) -> Iterator[tuple[Any, str]]:
    """Yield the first value that looks like a plan, and each later one that has a step, with their texts."""
    if not _PLAN_START.search(text):
        yield json.loads(text), text
    position = 0
    while start := _PLAN_START.search(text, position):
        is_first = not position
        try:
            fields, position = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        except ValueError:
            written = text[start.start() :].partition("\n```")[0]
            position = start.start() + len(written)
            fields = json_repair.loads(written[: max(written.rfind("}"), written.rfind("]")) + 1])
            if isinstance(fields, list) and fields and written[0] == "{":
                fields = fields[0]  # the rest are brackets in the prose after it
        if is_first or _ACTION_KEY.search(text, start.start(), position):
            yield fields, text[start.start() : position]
