"""A plan for rewriting a module: steps that may depend on one another."""

import graphlib
import re
from collections import Counter
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from codecot.errors import InputError

_OTHER_SPELLINGS = {"id": "step_id", "stepid": "step_id", "dependson": "depends_on", "dependencies": "depends_on"}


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
    step_id: int
    title: str = ""
    reasoning: str = ""
    action: str = Field(min_length=1)
    depends_on: list[int] = []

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
        """The steps as they are listed, except that each waits for those it depends on."""
        self._require_sound_dependencies()
        done: dict[int, Step] = {}
        while len(done) < len(self.steps):
            step = next(s for s in self.steps if s.step_id not in done and done.keys() >= set(s.depends_on))
            done[step.step_id] = step
        return list(done.values())

    def _require_sound_dependencies(self) -> None:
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


def _in_words(problem: Any) -> str:
    match problem["loc"]:
        case ("steps", int(index), field, *_):
            return f'"{field}" in entry {index + 1} of "steps": {problem["msg"]}.'
        case ("steps", int(index)):
            return f'Entry {index + 1} of "steps" must be an object with "step_id" and "action".'
        case ("goal",):
            return '"goal" must be text.'
    return 'The plan must be a JSON object whose "steps" lists at least one step.'
