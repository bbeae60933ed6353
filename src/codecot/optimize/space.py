"""The recipes that a search may try, and which requests they share."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from codecot.errors import InputError
from codecot.recipe import STRATEGIES, Recipe, Value, spell

_DEFAULTS = Recipe()
# One of these knobs can be without effect, depending on the others.
_DEPENDENT = ("ensemble", "steps", "escalate", "ladder", "guard", "examples", "tests", "inline_tests", "temperature")
_MOST_COMBINATIONS = 100_000  # of those knobs; the default space has 2,880 at most
_ESCALATIONS = (0, 1, 2)
# The share of repairs that are asked anew when they may start from another draft, or get other feedback.
_REPAIRS_UNSHARED = 0.25
_CHOICE_KNOBS = ("ensemble", "guard", "examples", "tests", "temperature")


@dataclass(frozen=True)
class Space:
    """A set of recipes: every combination of some knobs' values."""

    values: Mapping[str, tuple[Value, ...]]  # what each searched knob may be, in rising order
    original: Recipe = _DEFAULTS  # gives the knobs, and the value of each that is not searched
    has_examples: bool = True  # whether any task has examples to run
    temperature: float | None = None  # the model's own, which `temperature=default` stands for

    def narrowed_by(self, *texts: str) -> "Space":
        """A copy in which each named knob takes the values given, as in "shots=0,2 steps=0-3 guard=off".

        Any value that the recipe accepts may be given, searched by default or not.
        """
        values = dict(self.values)
        for knob, given in self.original.read_knobs(*texts).items():
            choices = self.original.choices_of(knob)
            values[knob] = tuple(sorted(given, key=choices.index if choices else rising))
        space = replace(self, values=values)
        if math.prod(len(space.values_of(knob)) for knob in _DEPENDENT) > _MOST_COMBINATIONS:
            raise InputError(
                f"The space has over {_MOST_COMBINATIONS:,} recipes for each prompt. "
                "List fewer values, such as ensemble=1,10,100 in place of a range."
            )
        return space

    def for_workflow(self, original: Recipe, *, can_escalate: bool = False) -> "Space":
        """A copy that also searches the switches and Literals of `original`'s class, and `escalate` if it can."""
        own = {knob: choices for knob in original.own_knobs if (choices := original.choices_of(knob))}
        added = ({"escalate": _ESCALATIONS} if can_escalate else {}) | own
        values = {**self.values, **added, **self.values}  # its own keep their place and their values
        return replace(self, values=values, original=original if can_escalate else original.changed(escalate=0))

    def values_of(self, knob: str) -> tuple[Value, ...]:
        return self.values.get(knob, (getattr(self.original, knob),))

    @property
    def ensembles(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self.values_of("ensemble"))

    def recipe(self, knobs: Mapping[str, Value] | Recipe) -> Recipe | None:
        """The one recipe that stands for all that must behave as `knobs` do. None if the workflow refuses them.

        A knob that is left out, or whose value is not in the space, takes the original's value or else its lowest.
        Any ladder is kept, unless the space lists its own.
        """
        given = dict(self.original) | dict(knobs)
        inside = {knob: self._allowed(knob, given[knob], getattr(self.original, knob)) for knob in self.values}
        try:
            recipe = self.original.with_knobs({"ladder": given["ladder"]} | inside)
            idle = self._without_effect(recipe)
            return recipe.with_knobs({knob: self._allowed(knob, getattr(_DEFAULTS, knob)) for knob in idle})
        except InputError:
            return None

    def around(self, knobs: Mapping[str, Value] | Recipe, most_changes: int | None = None) -> Iterator[Recipe]:
        """The recipes with no knob changed, then with one, and so on. Those that behave alike come as one recipe."""
        start = dict(knobs)
        others = {knob: [v for v in values if v != start.get(knob)] for knob, values in self.values.items()}
        others = {knob: values for knob, values in others.items() if values}
        for count in range(1 + (len(others) if most_changes is None else most_changes)):
            for names in itertools.combinations(others, count):
                for values in itertools.product(*(others[name] for name in names)):
                    if recipe := self.recipe(start | dict(zip(names, values, strict=True))):
                        yield recipe

    def count_distinct(self) -> int:
        """How many recipes can behave differently."""
        dependent = replace(self, values={knob: self.values_of(knob) for knob in _DEPENDENT}, original=_DEFAULTS)
        distinct = {dependent.recipe(recipe) for recipe in dependent}
        return len(distinct) * math.prod(len(values) for knob, values in self.values.items() if knob not in _DEPENDENT)

    def strategies(self) -> dict[str, Recipe]:
        """The named strategies that lie in the space, with a workflow's own knobs at their defaults where allowed."""
        found = {}
        for name, preset in STRATEGIES.items():
            recipe, idle = self.recipe(self.own_defaults | dict(preset)), self._without_effect(preset)
            if recipe and all(getattr(recipe, knob) == value for knob, value in preset if knob not in idle):
                found[name] = recipe
        return found

    def first_recipes(self) -> list[Recipe]:
        """What every search tries first: the plainest recipe, the named strategies, and the workflow's own knobs."""
        plainest = {knob: values[0] for knob, values in self.values.items() if knob in ("ensemble", "steps")}
        recipes = [self.recipe(self.own_defaults | dict(STRATEGIES["standard"]) | plainest)]
        recipes += sorted(self.strategies().values(), key=most_requests)
        if escalations := [count for count in self.values_of("escalate") if count]:
            recipes.append(self.resampling(ensemble=self.values_of("ensemble")[0], escalate=escalations[0]))
        recipes.append(self.recipe(self.original))
        for knob in self.original.own_knobs:
            recipes += [self.recipe(dict(self.original) | {knob: value}) for value in self.values_of(knob)]
        if found := list(dict.fromkeys(filter(None, recipes)) or itertools.islice(self.around(self.original), 1)):
            return found
        raise InputError(f"The workflow's recipe accepts no combination of {self}. Give other values.")

    def resampling(self, **knobs: Value) -> Recipe | None:
        """The cheapest way to use several drafts: `retry`, with the model's tests where no examples can be run."""
        runs_examples = self.has_examples and True in self.values_of("examples")
        plain = self.own_defaults | dict(STRATEGIES["retry"]) | {"steps": self.values_of("steps")[0]}
        return self.recipe(plain | {"tests": not runs_examples} | knobs)

    def _without_effect(self, recipe: Recipe) -> list[str]:
        has_cases = recipe.tests or (recipe.examples and self.has_examples)
        draws_again = any(rung.drafts > 1 for rung in recipe.rungs) or (recipe.guard and recipe.steps > 0)
        is_default = recipe.temperature == self.temperature and None in self.values_of("temperature")
        matters = {
            "ensemble": not recipe.ladder,
            "escalate": not recipe.ladder,
            "tests": recipe.runs_tests,
            "examples": recipe.runs_tests and self.has_examples,
            "guard": recipe.steps > 0 or (recipe.runs_tests and has_cases),
            "inline_tests": recipe.writes_tests,
            "temperature": draws_again and not is_default,
        }
        return [knob for knob, does in matters.items() if not does]

    @property
    def own_defaults(self) -> dict[str, Value]:
        return type(self.original)().own_knobs

    def _allowed(self, knob: str, *wishes: Value) -> Value:
        values = self.values_of(knob)
        return next((value for value in wishes if value in values), values[0])

    def __iter__(self) -> Iterator[Recipe]:
        for values in itertools.product(*self.values.values()):
            yield self.original.with_knobs(dict(zip(self.values, values, strict=True)))

    def __contains__(self, recipe: Recipe) -> bool:
        return all(value in self.values_of(knob) for knob, value in recipe)

    def __str__(self) -> str:
        return " ".join(f"{knob}={','.join(map(spell, values))}" for knob, values in self.values.items())


FULL_SPACE = Space(
    {
        "shots": (0, 1, 2),
        "cot": (False, True),
        "ensemble": (1, 3, 5, 10, 20),
        "steps": (0, 1, 2, 3, 4, 5),
        "guard": (False, True),
        "examples": (False, True),
        "tests": (False, True),
        "inline_tests": (False, True),
        "temperature": (None, 1.0),  # each temperature has drafts of its own, so there are only two
    }
)


def most_requests(recipe: Recipe) -> int:
    """Bounds one task's requests with the stock parts. Under the guard a step can take a fresh draft too."""
    may_ask_for_tests = _asks_test_writer(recipe) or len(recipe.rungs) > 1
    return may_ask_for_tests + recipe.most_drafts + recipe.steps * (2 if recipe.guard else 1)


def extra_requests(wanted: Recipe, paid: Recipe) -> float:
    """Counts, roughly, the new requests that `wanted` makes for a task on which `paid`, of its family, has run."""
    if wanted.ladder != paid.ladder:
        return most_requests(wanted)
    drafts = wanted.rungs[0].drafts
    shared_drafts = paid.rungs[0].drafts if wanted.temperature == paid.temperature else 1
    beyond = [drafts - shared_drafts, wanted.steps - paid.steps, wanted.escalate - paid.escalate]
    # More tests are failed more often, so more of the drafts that the limit allows are really drawn.
    if wanted.tests > paid.tests or wanted.examples > paid.examples:
        beyond.append(_asks_test_writer(wanted) - _asks_test_writer(paid))
        beyond.append((min(drafts, shared_drafts) - 1) // 2)
    departures = sum(getattr(wanted, knob) != getattr(paid, knob) for knob in _CHOICE_KNOBS)
    return sum(max(0, count) for count in beyond) + _REPAIRS_UNSHARED * departures * min(wanted.steps, paid.steps)


def is_new_ground(recipe: Recipe, tried: Collection[Recipe]) -> bool:
    """Says whether `recipe` has more drafts than any that was tried, or a value that none had, its steps aside."""
    seen = {pair for earlier in tried for pair in earlier}
    is_new = any(pair not in seen for pair in recipe if pair[0] not in ("ensemble", "steps"))
    return is_new or has_most_drafts(recipe, tried)


def has_most_drafts(recipe: Recipe, tried: Collection[Recipe]) -> bool:
    return all(recipe.ensemble > earlier.ensemble for earlier in tried)


def _asks_test_writer(recipe: Recipe) -> bool:
    return recipe.writes_tests and not recipe.draft_writes_tests


def rising(value: Value) -> tuple[bool, bool, Any]:
    """Sorts a knob's values: the default, then numbers, then names."""
    return value is not None, isinstance(value, str), value
