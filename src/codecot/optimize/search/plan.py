"""All that decides the course of a search."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset
from codecot.evaluation.problem import Problem
from codecot.exchange import Cost
from codecot.models.model import Model
from codecot.optimize.search.trial import Entrant, most_requests
from codecot.optimize.space import Space, spell
from codecot.parsing.examples import read_examples
from codecot.recipe import Recipe

USUAL_ALLOWANCE = 30
_OPENING_STEPS = 3  # later repairs go mostly to tasks that nothing solves, so only leaders are tried with more


@dataclass(frozen=True)
class Plan:
    """`limit` counts tasks from the start of each split. `allowance` is requests for each train or val task."""

    models: Sequence[Model]
    dataset: Dataset
    space: Space
    trials: int
    seed: int = 0
    limit: int | None = None
    max_cost: float | None = None
    allowance: int | None = None

    def __post_init__(self) -> None:
        if not self.problems("train"):
            raise InputError(f"{self.dataset.name} has no train task to search on. Give a data set of 3 tasks or more.")
        if self.max_cost is not None and not 0 < self.max_cost < float("inf"):
            raise InputError(f"--max-cost cannot be {self.max_cost:g}. Give {self.unit} a task, above zero.")

    def problems(self, split: str) -> list[Problem]:
        return self.dataset.split(split)[: self.limit]

    def model(self, name: str) -> Model:
        return next(model for model in self.models if model.name == name)

    @cached_property
    def course(self) -> list[Problem]:
        """The train tasks in the order in which every entrant meets them. Data sets often begin with easy ones."""
        return sorted(
            self.problems("train"),
            key=lambda problem: hashlib.sha256(ascii((self.seed, problem.task.task_id)).encode()).digest(),
        )

    @cached_property
    def entrants(self) -> list[Entrant]:
        """The space on every model, with only the first of any recipes that must behave alike."""
        tasks = [problem.task for problem in self.problems("train") + self.problems("val")]
        has_examples = any(read_examples(task.prompt, task.entry_point) for task in tasks)
        distinct: dict[Recipe, Recipe] = {}
        for recipe in self.space:
            distinct.setdefault(_behaviour(recipe, has_examples), recipe)
        return [Entrant(model=model.name, recipe=recipe) for model in self.models for recipe in distinct.values()]

    @cached_property
    def opening(self) -> list[list[Entrant]]:
        """The first races: each family's smallest recipe alone, and then a large recipe of every family together.

        Knobs that help only in company show in that last race, and it pays for most of what smaller recipes ask.
        With few trials, each of the two parts keeps to a third of them.
        """
        most_steps = max(_OPENING_STEPS, self.space.values["steps"][0])
        families: dict[object, list[Entrant]] = {}
        for entrant in self.entrants:
            if entrant.recipe.steps <= most_steps:
                families.setdefault(entrant.family, []).append(entrant)
        count = max(1, self.trials // 3)
        smallest = [[members[0]] for members in families.values()]
        largest = [members[-1] for members in reversed(families.values())]
        return [*smallest[:count], largest[:count]]

    @cached_property
    def requests_a_task(self) -> int:
        """By default each model has the usual allowance, or what the largest recipe may need if that is more."""
        largest = max(most_requests(entrant.recipe) for entrant in self.entrants)
        return self.allowance or max(USUAL_ALLOWANCE, largest) * len(self.models)

    def allowance_for(self, *splits: str) -> int:
        return self.requests_a_task * sum(len(self.problems(split)) for split in splits)

    @property
    def unit(self) -> str:
        return "dollars" if all(model.price and any(model.price) for model in self.models) else "tokens"

    def in_unit(self, cost: Cost) -> float:
        return (cost.dollars or 0.0) if self.unit == "dollars" else cost.tokens

    def affords(self, cost: float) -> bool:
        return self.max_cost is None or cost <= self.max_cost

    @property
    def dataset_name(self) -> str:
        """Without the folders of a file, since a `.cog` is passed around."""
        return Path(self.dataset.name).name if Path(self.dataset.name).exists() else self.dataset.name

    def settings(self) -> dict[str, str]:
        """What must stay the same for a search to go on, named for a message. More trials only make it longer."""
        samplings = [model.sampling.model_dump() for model in self.models]
        prices = [",".join(f"{rate:g}" for rate in model.price) if model.price else "unknown" for model in self.models]
        return {
            "--model": " and ".join(model.name for model in self.models),
            "what answers": " and ".join(model.source.identity for model in self.models),
            **{name: " and ".join(str(sampling[name]) for sampling in samplings) for name in samplings[0]},
            "the price": " and ".join(prices),
            "the data set's hash": self.dataset.sha256[:12],
            "the number of train, val and test tasks (--limit)": "/".join(
                str(len(self.problems(split))) for split in ("train", "val", "test")
            ),
            **{f"--{knob}": ",".join(map(spell, values)) for knob, values in self.space.values.items()},
            "--seed": str(self.seed),
            "--max-cost": "not given" if self.max_cost is None else repr(self.max_cost),
            "--allowance": str(self.requests_a_task),
        }


def spell_cost(cost: float, unit: str) -> str:
    return f"${cost:.6f}" if unit == "dollars" else f"{cost:,.0f} tokens"


def _behaviour(recipe: Recipe, has_examples: bool) -> Recipe:
    if recipe.ensemble == 1 and recipe.steps == 0:  # the first draft is the answer, whatever any test says
        return recipe.changed(guard=False, examples=False)
    return recipe if has_examples else recipe.changed(examples=False)
