"""All that decides the path of a search."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset
from codecot.evaluation.problem import Problem
from codecot.models.model import Model
from codecot.optimize.common import fitted, sampling_of
from codecot.optimize.search.trial import Setup
from codecot.optimize.sharing import most_requests
from codecot.optimize.space import FULL_SPACE, Space
from codecot.optimize.units import Unit
from codecot.pipeline.workflow import STOCK, Workflow
from codecot.recipe import BASIC_KNOBS, STRATEGIES, Recipe, spell

# Requests a task for comparing prompts and repairs. The largest ensemble comes on top.
_BASE_ALLOWANCE = 25
_LEAST_ALLOWANCE = 30
_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class SearchSettings:
    """`limit` counts tasks from the start of each split. `allowance` is requests for each train or val task."""

    models: Sequence[Model]
    dataset: Dataset
    asked_space: Space
    trials: int
    seed: int = 0
    limit: int | None = None
    max_cost: float | None = None
    allowance: int | None = None
    workflow: Workflow = STOCK

    def __post_init__(self) -> None:
        if not self.problems("train"):
            raise InputError(f"{self.dataset.name} has no train task to search on. Give a data set of 3 tasks or more.")
        if self.max_cost is not None and not 0 < self.max_cost < float("inf"):
            raise InputError(f"--max-cost cannot be {self.max_cost:g}. Give {self.unit} a task, above zero.")
        if any(self.asked_space.values_of("escalate")) and not self.models[0].strong:
            raise InputError("escalate needs a second model. Give --strong-model, or leave escalate at 0.")

    def problems(self, split: str) -> list[Problem]:
        return self._splits[split]

    @cached_property
    def _splits(self) -> dict[str, list[Problem]]:
        return {split: self.dataset.split(split, self.limit) for split in _SPLITS}

    def model(self, name: str) -> Model:
        return next(model for model in self.models if model.name == name)

    @cached_property
    def space(self) -> Space:
        return fitted(self.asked_space, self.models[0], self.problems("train") + self.problems("val"))

    @property
    def strong_model(self) -> Model | None:
        """The second model, if any recipe of the space asks it."""
        return self.models[0].strong if any(self.asked_space.values_of("escalate")) else None

    @cached_property
    def setups_in_space(self) -> int:
        return len(self.models) * self.space.count_distinct()

    @cached_property
    def train_order(self) -> list[Problem]:
        """The train tasks in the order in which every setup meets them. Data sets often begin with easy ones."""
        return sorted(
            self.problems("train"),
            key=lambda problem: hashlib.sha256(ascii((self.seed, problem.task.task_id)).encode()).digest(),
        )

    @cached_property
    def strategies(self) -> dict[Setup, str]:
        """The named strategies that lie in the space, on every model."""
        named = self.space.strategies().items()
        return {Setup(model=model.name, recipe=recipe): name for model in self.models for name, recipe in named}

    @cached_property
    def opening(self) -> list[list[Setup]]:
        """The first races: the space's first recipes, every prompt with one draft, and every prompt with several.

        Only the last race has more than one setup. With few trials, the last two parts keep to a third of them each.
        """
        first = [Setup(model=m.name, recipe=recipe) for recipe in self.space.first_recipes() for m in self.models]
        count = max(1, self.trials // 3)
        single = [setup for setup in self._every_prompt(self.space.first_recipes()[0]) if setup not in first][:count]
        together = [setup for setup in self.resampling if setup not in first + single][:count]
        return [*([setup] for setup in first + single), together]

    @cached_property
    def resampling(self) -> list[Setup]:
        """Every prompt with as many drafts as `retry` has. The best of them goes on to the larger ensembles."""
        sizes = self.space.ensembles
        several = max(size for size in sizes if size <= max(STRATEGIES["retry"].ensemble, sizes[0]))
        return self._every_prompt(self.space.resampling(ensemble=several))

    def _every_prompt(self, like: Recipe | None) -> list[Setup]:
        prompts = itertools.product(self.space.values_of("shots"), self.space.values_of("cot")) if like else []
        recipes = [self.space.recipe(dict(like or ()) | {"shots": shots, "cot": cot}) for shots, cot in prompts]
        return [Setup(model=model.name, recipe=recipe) for recipe in recipes if recipe for model in self.models]

    @cached_property
    def largest(self) -> Recipe:
        """The recipe that can make the most requests."""
        highest = {knob: values[-1] for knob, values in self.space.values.items()} | {"inline_tests": False}
        return next(self.space.around(highest))

    @cached_property
    def requests_a_task(self) -> int:
        usual = max(_LEAST_ALLOWANCE, _BASE_ALLOWANCE + self.largest.ensemble, most_requests(self.largest))
        return self.allowance or usual * len(self.models)

    def allowance_for(self, *splits: str) -> int:
        return self.requests_a_task * sum(len(self.problems(split)) for split in splits)

    @cached_property
    def unit(self) -> Unit:
        return Unit.of(*self.models)

    def affords(self, cost: float) -> bool:
        return self.max_cost is None or cost <= self.max_cost

    def with_defaults_of(self, described: Mapping[str, str]) -> "SearchSettings":
        """A copy that takes the space and the allowance of a format 1 search, wherever the command left them open."""
        stored = {knob: described[f"--{knob}"] for knob in BASIC_KNOBS if f"--{knob}" in described}
        allowance = described.get("--allowance", "")
        return replace(
            self,
            asked_space=self.asked_space.as_stored(stored, FULL_SPACE),
            allowance=self.allowance or (int(allowance) if allowance.isdecimal() else None),
        )

    def described(self) -> dict[str, str]:
        """What must stay the same for a search to go on, named for a message. More trials only make it longer."""
        samplings = [sampling_of(model) for model in self.models]
        described = {
            "--model": " and ".join(model.name for model in self.models),
            "what answers": " and ".join(model.source.identity for model in self.models),
            **{name: " and ".join(each.get(name, "None") for each in samplings) for name in samplings[0]},
            "the price": " and ".join(map(_price, self.models)),
            "the data set's hash": self.dataset.sha256[:12],
            "the number of train, val and test tasks (--limit)": "/".join(str(len(self.problems(s))) for s in _SPLITS),
            **{_flag(knob): ",".join(map(spell, values)) for knob, values in self.asked_space.values.items()},
            "--seed": str(self.seed),
            "--max-cost": "not given" if self.max_cost is None else repr(self.max_cost),
            "--allowance": str(self.requests_a_task),
        }
        if self.workflow is not STOCK:
            described["the hash of the --workflow file"] = self.workflow.sha256[:12]
        if strong := self.strong_model:
            described |= {"--strong-model": strong.source.identity, "the strong model's price": _price(strong)}
        return described


def _flag(knob: str) -> str:
    return f"--{knob}" if knob in BASIC_KNOBS else f"{knob} in --space"


def _price(model: Model) -> str:
    return ",".join(f"{rate:g}" for rate in model.price) if model.price else "unknown"
