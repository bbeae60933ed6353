"""The knobs of the pipeline, and the named strategies that set them.

A knob is declared here and nowhere else: flags, grids, searches, run folders and `.cog` files all read these fields.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from codecot.errors import InputError
from codecot.exchange import Record

Value = bool | int | float | str | None

# Every stored file and every table gives these. Any other built-in knob may be left out at its default.
BASIC_KNOBS = ("shots", "cot", "ensemble", "steps", "guard", "examples", "tests")
# `--grid` and `.cog` files use these names for other things.
_RESERVED = {"strategy", "cog", "seed", "version", "model", "origin", "knobs", "workflow", "needs", "prompts"}
_SWITCH_WORDS = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
_RANGE = re.compile(r"([0-9]{1,3})[-\u2013]([0-9]{1,3})")


class Recipe(BaseModel):
    """Says how much reasoning, testing and repair a task gets. The defaults are the paper's Self-exam CodeCoT.

    A field of a subclass is a knob too. It needs a default, and is a bool, an int, a float or a Literal:

        class MyRecipe(Recipe):
            plan: Literal["none", "short", "long"] = "none"

    Args:
        shots: How many worked examples come before the task, from 0 to 4.
        cot: Whether the model reasons in steps before it writes code.
        ensemble: The most drafts to write. One is chosen by running them.
        steps: The most repairs to ask for while tests fail.
        guard: Whether to doubt wrong tests, undo harmful repairs and keep the best version.
        examples: Whether the examples in the task's docstring are run as tests.
        tests: Whether the model writes tests, where the recipe has a use for them.
        inline_tests: Whether it writes them in the same reply as its draft, as in the paper.
        temperature: The temperature of further drafts. None takes the model's.
        escalate: The most drafts to ask of the strong model while the answer fails a trusted test.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    shots: int = Field(default=1, ge=0, le=4, description="Worked examples shown before the task, 0 to 4.")
    cot: bool = Field(default=True, description="Reason in steps before writing code.")
    ensemble: int = Field(default=1, ge=1, description="Most drafts to write; one is chosen by running them.")
    steps: int = Field(default=1, ge=0, description="Most repairs to ask for while tests fail.")
    guard: bool = Field(default=False, description="Doubt wrong tests, undo harmful repairs, keep the best version.")
    examples: bool = Field(default=False, description="Run the examples in the task's docstring as tests.")
    tests: bool = Field(default=True, description="Have the model write tests, if the recipe has a use for them.")
    inline_tests: bool = Field(default=False, description="Write the tests in the same reply as the code.")
    temperature: float | None = Field(default=None, gt=0, le=2, description="Of further drafts; else the model's.")
    escalate: int = Field(default=0, ge=0, description="Most drafts from --strong-model while a trusted test fails.")

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name, field in cls.model_fields.items():
            if name in Recipe.model_fields:
                continue
            if name in _RESERVED or hasattr(Recipe, name):
                raise InputError(f"A knob cannot be called {name!r}, which codecot uses itself. Rename it.")
            is_choice = get_origin(field.annotation) is Literal and all(
                type(choice) in (bool, int, str) for choice in get_args(field.annotation)
            )
            if not is_choice and field.annotation not in (bool, int, float):
                raise InputError(f'The knob {name} must be a bool, an int, a float or a Literal such as ["a", "b"].')
            if field.is_required():
                raise InputError(f"The knob {name} needs a default. Give it the value that changes nothing.")

    @property
    def runs_tests(self) -> bool:
        """Whether the recipe has a use for tests: to choose a draft, to repair it or to escalate."""
        return self.steps > 0 or self.ensemble > 1 or self.escalate > 0

    @property
    def writes_tests(self) -> bool:
        """Whether the model is asked for tests."""
        return self.tests and self.runs_tests

    @property
    def draft_writes_tests(self) -> bool:
        """Whether they come from Draft, and not from TestWriter."""
        return self.inline_tests and self.writes_tests

    @property
    def own_knobs(self) -> dict[str, Value]:
        """The knobs that a subclass added."""
        return {name: value for name, value in self if name not in Recipe.model_fields}

    def changed(self, **knobs: Any) -> Self:
        """A copy with `knobs` set; a value of None leaves its knob alone."""
        return self.with_knobs({name: value for name, value in knobs.items() if value is not None})

    def with_knobs(self, knobs: Mapping[str, Any]) -> Self:
        """A copy with `knobs` set, those that are None too."""
        self._require_knobs(*knobs)
        try:
            return type(self)(**dict(self) | dict(knobs))
        except ValidationError as error:
            problem = error.errors()[0]
            if not problem["loc"]:  # a subclass's check of several knobs together
                raise InputError(f"This recipe cannot be used: {problem['msg']}.") from None
            raise InputError(f"{problem['loc'][0]} cannot be {problem['input']!r}: {problem['msg']}.") from None

    def choices_of(self, knob: str) -> tuple[Value, ...]:
        """All that a switch or a Literal can be. A number has no such list."""
        self._require_knobs(knob)
        kind = type(self).model_fields[knob].annotation
        return (False, True) if kind is bool else get_args(kind) if get_origin(kind) is Literal else ()

    def values_of(self, knob: str, text: str) -> tuple[Value, ...]:
        """The values that a user typed for `knob`, such as "0,2", "0-3" or "on,off", in that order and each once."""
        values = dict.fromkeys(value for word in text.split(",") for value in self._read(knob, word.strip()))
        for value in values:
            self.with_knobs({knob: value})  # raises if the knob cannot take it
        return tuple(values)

    def _read(self, knob: str, word: str) -> list[Value]:
        choices, field = self.choices_of(knob), type(self).model_fields[knob]
        if field.annotation is bool and word.lower() in _SWITCH_WORDS:
            return [_SWITCH_WORDS[word.lower()]]
        if choices:
            named = [choice for choice in choices if spell(choice) == word]
            named = named or [choice for choice in choices if spell(choice).lower() == word.lower()]
            if len(named) != 1:
                raise InputError(f"{knob} cannot be {word!r}. Give {' or '.join(map(spell, choices))}.")
            return named
        if field.default is None and word.lower() == spell(None):
            return [None]
        if field.annotation is int and (span := _RANGE.fullmatch(word)) and int(span[1]) <= int(span[2]):
            return list(range(int(span[1]), int(span[2]) + 1))
        try:
            return [int(word) if field.annotation is int else float(word)]
        except ValueError:
            form = "whole numbers such as 1,2 or a rising range such as 1-3" if field.annotation is int else "a number"
            raise InputError(f"{knob} cannot be {word!r}. Give {form}.") from None

    def _require_knobs(self, *names: str) -> None:
        known = dict(self)
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"There is no knob {unknown[0]!r}. Choose from {', '.join(known)}, "
                "or give the workflow that declares it (--workflow FILE)."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and dict(self) == dict(other)

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __str__(self) -> str:
        unused = {name for name, field in Recipe.model_fields.items() if getattr(self, name) == field.default}
        return " ".join(f"{name}={spell(value)}" for name, value in self if name in BASIC_KNOBS or name not in unused)


class StoredRecipe(Recipe):
    """A recipe as a file gave it. It keeps a workflow's knobs without that workflow's code."""

    model_config = ConfigDict(extra="allow")


# The type of a record's field that holds any recipe, whichever workflow it is from.
AnyRecipe = Annotated[
    Recipe,
    BeforeValidator(lambda value: StoredRecipe.model_validate(value) if isinstance(value, dict) else value),
    PlainSerializer(lambda recipe: dict(recipe)),
]


class TunedPrompt(Record):
    """What an optimizer of prompts changes in one predictor. None leaves that part as the recipe makes it."""

    instructions: str | None = None
    demos: list[dict[str, Any]] | None = None


Prompts = Mapping[str, TunedPrompt]  # by the predictor's name, such as "draft.predict"


class Needs(Record):
    """What a tuned program had that no file can hold, and that a workflow must therefore bring."""

    code: dict[str, str] = Field(default_factory=dict)  # a part's name, and its class's
    models: dict[str, str] = Field(default_factory=dict)  # a predictor's name, and that of its own model


def spell(value: Value) -> str:
    """A knob's value as users type it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return "default" if value is None else str(value)


STRATEGIES = {
    "standard": Recipe(cot=False, steps=0),
    "vanilla": Recipe(steps=0),
    "self-exam": Recipe(),
    "paper": Recipe(inline_tests=True),
    "retry": Recipe(cot=False, ensemble=5, steps=0, examples=True, tests=False),
    "guarded": Recipe(ensemble=3, steps=2, guard=True, examples=True),
}
