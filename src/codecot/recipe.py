"""The knobs of the pipeline, and the named strategies that set them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from codecot.errors import InputError


class Recipe(BaseModel):
    """How much reasoning, testing and repair a task gets. The defaults are the paper's Self-exam CodeCoT."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    shots: int = Field(default=1, ge=0, le=4, description="Worked examples shown before the task.")
    cot: bool = Field(default=True, description="Reason in steps before writing code.")
    ensemble: int = Field(default=1, ge=1, description="Most drafts to write; one is chosen by running them.")
    steps: int = Field(default=1, ge=0, description="Most repairs to ask for while tests fail.")
    guard: bool = Field(default=False, description="Doubt wrong tests, undo harmful repairs, keep the best version.")
    examples: bool = Field(default=False, description="Run the examples in the task's docstring as tests.")
    tests: bool = Field(default=True, description="Have the model write tests, if a step or an ensemble needs them.")

    def changed(self, **knobs: Any) -> "Recipe":
        """A copy with `knobs` set; a value of None leaves its knob alone."""
        given = {name: value for name, value in knobs.items() if value is not None}
        try:
            return Recipe(**self.model_dump() | given)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{problem['loc'][0]} cannot be {problem['input']!r}: {problem['msg']}.") from None

    def __str__(self) -> str:
        spelled = {name: ("on" if value else "off") if isinstance(value, bool) else value for name, value in self}
        return " ".join(f"{name}={value}" for name, value in spelled.items())


STRATEGIES = {
    "standard": Recipe(cot=False, steps=0),
    "vanilla": Recipe(steps=0),
    "self-exam": Recipe(),
    "retry": Recipe(cot=False, ensemble=5, steps=0, examples=True, tests=False),
    "guarded": Recipe(ensemble=3, steps=2, guard=True, examples=True),
}
