"""What the search knows of one recipe."""

from collections.abc import Iterable
from statistics import fmean
from typing import Literal

from pydantic import Field

from codecot.exchange import Record
from codecot.recipe import Recipe

Ending = Literal["finished", "outrun", "too dear", "not worth more requests", "allowance spent", "unaskable"]


class Entrant(Record):
    """A point of the search space: a recipe on the model of this name."""

    model: str
    recipe: Recipe

    @property
    def knobs(self) -> dict[str, int | str]:
        return {"model": self.model, **self.recipe.model_dump()}

    @property
    def family(self) -> tuple[str, int, bool]:
        """Entrants of one family share their drafts."""
        return self.model, self.recipe.shots, self.recipe.cot

    @property
    def size(self) -> tuple[int, ...]:
        """Settles ties: limits that were never reached, and switches that changed nothing, are better left low."""
        recipe = self.recipe
        return recipe.ensemble + recipe.steps, recipe.examples, recipe.guard, recipe.shots, recipe.cot

    def differs_in(self, other: "Entrant") -> list[str]:
        theirs = other.knobs
        return [knob for knob, value in self.knobs.items() if value != theirs[knob]]


def most_requests(recipe: Recipe) -> int:
    """For one task. Under the guard a step can take a fresh draft as well as a repair."""
    writes_tests = recipe.tests and (recipe.steps > 0 or recipe.ensemble > 1)
    return writes_tests + recipe.ensemble + recipe.steps * (2 if recipe.guard else 1)


class Mark(Record):
    """How one task went. `cost` is in the search's unit, whether the replies were fresh or stored."""

    passed: bool
    cost: float


class Sheet(Record):
    """An entrant's marks by task. A task that could not be asked has none: it is neither right nor wrong."""

    entrant: Entrant
    marks: dict[str, Mark] = Field(default_factory=dict)
    unasked: dict[str, str] = Field(default_factory=dict)  # and why
    replies: list[str] = Field(default_factory=list)  # the keys of those that the search first used here

    @property
    def passed(self) -> int:
        return sum(mark.passed for mark in self.marks.values())

    @property
    def quality(self) -> float:
        return self.passed / len(self.marks)

    @property
    def cost(self) -> float:
        return fmean(mark.cost for mark in self.marks.values())

    def plus(self, other: "Sheet") -> "Sheet":
        return Sheet(
            entrant=self.entrant,
            marks=self.marks | other.marks,
            unasked=self.unasked | other.unasked,
            replies=self.replies + other.replies,
        )

    def on(self, task_ids: Iterable[str]) -> "Sheet":
        marks = {task_id: self.marks[task_id] for task_id in task_ids if task_id in self.marks}
        return Sheet(entrant=self.entrant, marks=marks)


class Trial(Sheet):
    """An entrant's race on the train tasks. Any `ending` but "finished" came before the last task."""

    ending: Ending
    still_racing: int = 0  # how many of the trials after it ran in the same race

    @property
    def finished(self) -> bool:
        return self.ending == "finished"
