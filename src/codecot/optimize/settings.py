"""All that a search is told, and what follows from that before any request."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from codecot.errors import InputError
from codecot.evaluation.dataset import SPLITS, Dataset
from codecot.evaluation.grader import Problem
from codecot.exchange import Cost
from codecot.models.model import Model
from codecot.optimize.cogfile import Cog
from codecot.optimize.space import FULL_SPACE, Space, most_requests
from codecot.optimize.trials import Candidate, Caps
from codecot.pipeline.environment import environment_for
from codecot.pipeline.workflow import STOCK, Workflow
from codecot.recipe import BASIC_KNOBS, Recipe, StoredRecipe, spell, spell_ladder
from codecot.studies.runs import recipe_name

# The options that decide how the models answer, which the command that uses the winner must therefore repeat.
ANSWER_OPTIONS = ("base_url", "temperature", "max_tokens", "reasoning_effort")

# Requests a task for comparing one model's prompts and repairs. The largest ensemble comes on top.
_BASE_ALLOWANCE = 25
_LEAST_ALLOWANCE = 30
# A search of ladders gets half of five drafts from each model. Fewer tasks than these get as much as these would.
_DRAFTS_A_MODEL = 2.5
_FEW_TASKS = 30


class Unit(StrEnum):
    """What a search counts as a recipe's cost."""

    DOLLARS = "dollars"
    TOKENS = "tokens"

    @classmethod
    def of(cls, model: Model) -> "Unit":
        """Chooses dollars if the model and its peers all have a price, and not all of them are free."""
        prices = [peer.price for peer in model.peers]
        return cls.DOLLARS if all(prices) and any(any(price) for price in prices if price) else cls.TOKENS

    def amount(self, cost: Cost) -> float:
        return (cost.dollars or 0.0) if self is Unit.DOLLARS else cost.tokens


@dataclass
class SearchSettings:
    """Says what to search, and how."""

    model: Model  # what `connect` returns; with several models, ladders of them are searched
    dataset: Dataset
    splits: Mapping[str, Sequence[Problem]]  # the train and val tasks choose the winner, and the test tasks measure it
    space: Space
    trials: int  # the most recipes to run; ladders that are only worked out from stored replies do not count
    seed: int = 0  # decides the order of the train tasks and the sampler's choices
    caps: Caps = field(default_factory=Caps)
    allowance: int | None = None  # the most requests, on average, for each train or val task
    workflow: Workflow = STOCK
    model_options: Mapping[str, Any] = field(default_factory=dict)  # as the user gave them
    first: Sequence[Recipe] = ()  # to try before any other
    score: Callable[[Problem, str], float] | None = None  # of a completion, in place of the hidden tests; 1 is a pass
    workers: int | None = None  # requests in flight at once; they change the speed, and never the result
    executor: Executor | None = None  # runs the code, if not this machine
    optimizer: str = "codecot optimize"  # the front end's name, for people
    start_again: str = "Use another --out; stored replies cost nothing."  # its advice where the settings have changed
    predates_ladders: bool = False  # a search that began before there were ladders goes on without them

    def __post_init__(self) -> None:
        model, space, tasks = self.model, self.space, self.shuffled("train", "val")
        self.models = model.candidates  # those that were named with --model
        self.escalates = any(space.values_of("escalate"))
        self.may_add_ladders = not (self.predates_ladders or "ladder" in space.values or space.original.ladder)
        self.tries_ladders = self.may_add_ladders and len(self.models) > 1
        is_one_free = not model.strong and not all(any(each.price or ()) for each in self.models)
        self.unit = Unit.TOKENS if self.predates_ladders and is_one_free else Unit.of(model)
        self._check()

        # Now the space knows which of its knobs this model and these tasks leave without effect.
        tests = (environment_for(each.task).given_tests(examples=True) for each in tasks)
        has_examples = any(case.origin == "example" for cases in tests for case in cases)
        self.space = space = replace(space, has_examples=has_examples, temperature=model.sampling.temperature)
        named = space.strategies().items()
        self.strategies = {self.candidate(recipe, each.name): name for each in self.models for name, recipe in named}

        # The recipe that can make the most requests sizes the allowance.
        highest = {knob: values[-1] for knob, values in space.values.items()} | {"inline_tests": False}
        nearest = (space.around(highest | {"ladder": ladder}) for ladder in space.values_of("ladder"))
        self.largest = max((next(recipes, space.original) for recipes in nearest), key=most_requests)
        for_a_model = max(_LEAST_ALLOWANCE, _BASE_ALLOWANCE + self.largest.ensemble, most_requests(self.largest))
        for_ladders = int(_DRAFTS_A_MODEL * len(model.peers) * max(1, _FEW_TASKS / len(tasks)))
        self.requests_a_task = self.allowance or (for_ladders if self.tries_ladders else for_a_model * len(self.models))
        self.train_allowance = self.requests_a_task * len(self.splits["train"])
        self.whole_allowance = self.requests_a_task * len(tasks)

    def _check(self) -> None:
        if not self.splits["train"]:
            raise InputError(f"{self.dataset.name} has no train task to search on. Give a data set of 3 tasks or more.")
        for flag, cap, unit in zip(Caps._fields, self.caps, (self.unit, "seconds"), strict=True):
            if cap is not None and not 0 < cap < math.inf:
                raise InputError(f"--max-{flag} cannot be {cap:g}. Give {unit} a task, above zero.")
        if self.escalates and not self.model.strong:
            raise InputError(
                "escalate needs a second model. Give --strong-model or CODECOT_STRONG_MODEL, or leave escalate at 0."
            )
        for ladder in filter(None, self.space.values_of("ladder")):
            for rung in Recipe(ladder=str(ladder)).rungs:
                self.model.named(rung.model)  # raises if it is missing

    def shuffled(self, *splits: str) -> list[Problem]:
        """Returns the tasks in the order in which every candidate meets them. Data sets often begin with easy ones."""
        return sorted(
            (problem for split in splits for problem in self.splits[split]),
            key=lambda problem: hashlib.sha256(ascii((self.seed, problem.task.task_id)).encode()).digest(),
        )

    def candidate(self, recipe: Recipe, model: str) -> Candidate:
        """Puts `recipe` on `model`. In a search of ladders it becomes one, so that its file names its models."""
        if self.tries_ladders and not recipe.ladder:
            rungs = zip([self.model.named(model), self.model.strong], recipe.rungs, strict=False)
            ladder = spell_ladder((each.label, rung.drafts) for each, rung in rungs if each)
            recipe = self.space.recipe(dict(recipe) | {"ladder": ladder}) or recipe
        return Candidate(model=self.model.named(recipe.rungs[0].model).name if recipe.ladder else model, recipe=recipe)

    def name(self, recipe: Recipe) -> str:
        """Returns a name such as `retry ensemble=20`, without a workflow's own knobs that are at their defaults."""
        defaults = self.space.own_defaults
        return recipe_name(StoredRecipe(**{k: v for k, v in recipe if k not in defaults or v != defaults[k]}))

    def cog(self, recipe: Recipe, model: str, **origin: Any) -> Cog:
        """Makes a recipe's file. It needs the workflow, unless the stock program does just the same with the recipe."""
        recipe = self.workflow.recipe(recipe)
        needed = None if self.workflow.is_stock([recipe], self.model.named(model)) else self.workflow.name
        return Cog(recipe, model, origin, workflow=needed)

    def flags(self, recipe: Recipe, model: str) -> list[str]:
        """Spells what a command needs beside the recipe's file: just the models that it asks, and how."""
        first, given, flags = self.model.named(model), dict(self.model_options), []
        names = dict.fromkeys(first.named(rung.model).name for rung in recipe.rungs if rung.model)
        asked = [first.named(name) for name in names] or [first]
        is_priced = all(each.price for each in asked) and not all(each.is_local for each in asked)
        for each in asked:
            flags += ["--model", each.name, *["--price", _price(each)] * is_priced]
        if recipe.escalate and not recipe.ladder and (strong := first.strong):
            flags += ["--strong-model", strong.name, *["--strong-price", _price(strong)] * bool(strong.price)]
        if {"@", "?"} & set(given.get("base_url") or ""):  # it may hold a password
            given["base_url"] = "URL"
        for name in ANSWER_OPTIONS:
            if given.get(name) not in (None, ""):
                flags += [f"--{name.replace('_', '-')}", str(given[name])]
        flags += ["--no-thinking"] * given.get("no_thinking", False)
        workflow = self.cog(recipe, model).workflow
        return [*flags, "--workflow", workflow] if workflow else flags

    def described(self) -> dict[str, str]:
        """Names, for a message, what must stay the same for a search to go on. More trials only make it longer.

        A hash of this names the search's study, so a new setting is left out while it is at its default.
        """
        samplings = [model.sampling.model_dump() for model in self.models]
        described = {
            "--model": " and ".join(model.name for model in self.models),
            "what answers": " and ".join(model.source.identity for model in self.models),
            **{name: " and ".join(str(each.get(name)) for each in samplings) for name in samplings[0]},
            "the price": " and ".join(map(_price, self.models)),
            "the data set's hash": self.dataset.sha256[:12],
            "the number of train, val and test tasks (--limit)": "/".join(str(len(self.splits[s])) for s in SPLITS),
        }
        for knob, values in self.space.values.items():
            described[f"--{knob}" if knob in BASIC_KNOBS else f"{knob} in --space"] = ",".join(map(spell, values))
        described["--seed"] = str(self.seed)
        described["--max-cost"] = repr(self.caps.cost) if self.caps.cost else "not given"
        described["--allowance"] = str(self.requests_a_task)
        if self.workflow is not STOCK:
            described["the hash of the --workflow file"] = self.workflow.sha256[:12]
        if self.escalates and (strong := self.model.strong):
            described |= {"--strong-model": strong.source.identity, "the strong model's price": _price(strong)}
        return described | ({"--max-seconds": repr(self.caps.seconds)} if self.caps.seconds else {})

    def as_begun(self, version: int, described: Mapping[str, str]) -> "SearchSettings":
        """Returns a copy that continues a search of an earlier format.

        Format 1 had a smaller default space and allowance, which hold wherever the command leaves them open.
        """
        if version > 1:
            return replace(self, predates_ladders=True)
        stored = [f"{knob}={described[f'--{knob}']}" for knob in BASIC_KNOBS if f"--{knob}" in described]
        values = dict(replace(self.space, values={}).narrowed_by(*stored).values)
        for knob, given in self.space.values.items():
            if given != FULL_SPACE.values.get(knob) and (knob in values or given != (getattr(Recipe(), knob, ()),)):
                values[knob] = given
        before = described.get("--allowance", "")
        allowance = self.allowance or (int(before) if before.isdecimal() else None)
        return replace(self, predates_ladders=True, space=replace(self.space, values=values), allowance=allowance)


def _price(model: Model) -> str:
    return f"{model.price.prompt:g},{model.price.completion:g}" if model.price else "unknown"
