"""What the search knows of one recipe. The aliases are the names under which a study stores the fields."""

from collections.abc import Hashable, Iterable
from statistics import fmean
from typing import Literal

from pydantic import ConfigDict, Field

from codecot.exchange import Record
from codecot.optimize.sharing import family
from codecot.recipe import AnyRecipe, Value

Ending = Literal[
    "finished", "outrun", "too dear", "not worth more requests", "allowance spent", "unaskable", "not recorded"
]


class Setup(Record):
    """A point of the search space: a recipe on the model of this name."""

    model: str
    recipe: AnyRecipe

    @property
    def knobs(self) -> dict[str, Value]:
        return {"model": self.model, **dict(self.recipe)}

    @property
    def family(self) -> Hashable:
        """Setups of one family share their drafts."""
        return self.model, family(self.recipe)

    @property
    def size(self) -> tuple[int, ...]:
        """Settles ties: limits that were never reached, and switches that changed nothing, are better left low."""
        recipe = self.recipe
        limits = recipe.ensemble + recipe.steps + recipe.escalate
        return limits, recipe.examples, recipe.guard, recipe.shots, recipe.cot, recipe.temperature is not None

    def differs_in(self, other: "Setup") -> list[str]:
        theirs = other.knobs
        return [knob for knob, value in self.knobs.items() if value != theirs[knob]]


class TaskScore(Record):
    """How one task went. `cost` is in the search's unit, whether the replies were fresh or stored.

    `by_ensemble` gives the chance of a pass with at most so many drafts, where `pools.py` could work that out.
    """

    passed: bool
    cost: float
    by_ensemble: dict[int, float] = Field(default_factory=dict)


class Scores(Record):
    """A setup's scores by task. A task that could not be asked has none: it is neither right nor wrong."""

    model_config = ConfigDict(populate_by_name=True)

    setup: Setup = Field(validation_alias="entrant", serialization_alias="entrant")
    tasks: dict[str, TaskScore] = Field(default_factory=dict, validation_alias="marks", serialization_alias="marks")
    unasked: dict[str, str] = Field(default_factory=dict)  # and why
    replies: list[str] = Field(default_factory=list)  # the keys of those that the search first used here

    @property
    def passed(self) -> int:
        return sum(score.passed for score in self.tasks.values())

    @property
    def expected(self) -> float:
        """The passes, less the luck of the order in which the drafts came. Setups are ranked by this."""
        ensemble = self.setup.recipe.ensemble
        return round(sum(score.by_ensemble.get(ensemble, score.passed) for score in self.tasks.values()), 6)

    @property
    def quality(self) -> float:
        return self.passed / len(self.tasks)

    @property
    def cost(self) -> float:
        return fmean(score.cost for score in self.tasks.values())

    def plus(self, other: "Scores") -> "Scores":
        return Scores(
            setup=self.setup,
            tasks=self.tasks | other.tasks,
            unasked=self.unasked | other.unasked,
            replies=self.replies + other.replies,
        )

    def on(self, task_ids: Iterable[str]) -> "Scores":
        return Scores(setup=self.setup, tasks={task: self.tasks[task] for task in task_ids if task in self.tasks})


class Trial(Scores):
    """A setup's race on the train tasks. Any `ending` but "finished" came before the last task."""

    ending: Ending
    still_racing: int = 0  # how many of the trials after it ran in the same race

    @property
    def finished(self) -> bool:
        return self.ending == "finished"
