"""How large a search is, and the environment variables that change it."""

import os
import re
from dataclasses import dataclass, replace

from codecot.errors import InputError
from codecot.optimize.space import FULL_SPACE, Space, knobs_in
from codecot.recipe import STRATEGIES, Recipe


@dataclass(frozen=True)
class Plan:
    """The size of a search with Cognify.

    Args:
        space: The recipes that it may try. A workflow's own switches and Literals are added to it.
        trials: The most recipes to try.
        train: How many tasks to take from the start of the train split. None takes them all.
        val: The same for the val split.
        test: The same for the test split.
        first: Recipes to try in this order, before the named strategies and the sampler's.
        is_small: Whether this is the short search for a local model.
    """

    space: Space
    trials: int
    train: int | None = None
    val: int | None = None
    test: int | None = None
    first: tuple[Recipe, ...] = ()
    is_small: bool = False

    def opening(self) -> list[Recipe]:
        """The recipes that the search starts with. The last are `retry` with each larger ensemble."""
        given = [self.space.recipe(recipe) for recipe in self.first if recipe in self.space]
        sizes = [size for size in self.space.ensembles if size > STRATEGIES["retry"].ensemble]
        larger = [self.space.resampling(ensemble=size) for size in sizes]
        return list(dict.fromkeys(filter(None, [*given, *self.space.first_recipes(), *larger])))


# Its opening is standard, vanilla, self-exam and retry. Two cores do those on four tasks in about seven minutes.
SMALL = Plan(
    FULL_SPACE.narrowed_by("shots=1 ensemble=1,5 steps=0,1 guard=off inline_tests=off temperature=default"),
    trials=8,
    train=4,
    val=0,
    test=6,
    is_small=True,
)
_PLAIN = STRATEGIES["standard"]
# What a small search of format 1 goes on with.
_SMALL_1 = replace(
    SMALL,
    train=6,
    first=(
        STRATEGIES["self-exam"],
        _PLAIN.changed(shots=0),
        _PLAIN.changed(ensemble=3),
        _PLAIN,
        STRATEGIES["vanilla"],
        _PLAIN.changed(steps=1),
        _PLAIN.changed(ensemble=2),
        _PLAIN.changed(ensemble=3, examples=True),
    ),
)


def choose_plan(full: Plan, model_name: str, *, version: int) -> Plan:
    """The small plan for a local model and `full` for any other, with the environment's tasks and trials."""
    size = _setting("CODECOT_SEARCH").lower() or ("small" if model_name.partition(":")[0] == "local" else "full")
    if size not in ("small", "full"):
        raise InputError(f"CODECOT_SEARCH cannot be {size!r}. Give small or full.")
    plan = full if size == "full" else _SMALL_1 if version == 1 else SMALL
    if counts := _counts("CODECOT_TRIALS", 1, "a whole number above zero"):
        plan = replace(plan, trials=counts[0])
    if counts := _counts("CODECOT_TASKS", 3, "TRAIN[,VAL[,TEST]] with at least one train task, such as 10,5"):
        given = dict(enumerate(counts))
        plan = replace(plan, train=given[0], val=given.get(1, plan.val), test=given.get(2, plan.test))
    return plan


def with_space(plan: Plan, space: Space, stored: str | None) -> Plan:
    """`plan` over `space` as CODECOT_SPACE narrows it. `stored` is the space of a format 1 search that goes on."""
    if text := _setting("CODECOT_SPACE"):
        try:
            plan, space = replace(plan, first=()), space.narrowed_by(text)
        except InputError as error:
            raise InputError(f"CODECOT_SPACE: {error}") from None
    if stored:
        space = space.as_stored(knobs_in(stored), SMALL.space if plan.is_small else FULL_SPACE)
    plan = replace(plan, space=space)
    if plan.is_small and not (text or stored or _setting("CODECOT_TRIALS")):
        return replace(plan, trials=len(plan.opening()))
    return replace(plan, trials=min(plan.trials, space.count_distinct()))


def chosen_workers() -> int | None:
    return next(iter(_counts("CODECOT_WORKERS", 1, "a whole number above zero")), None)


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _counts(name: str, most: int, expected: str) -> list[int]:
    text = _setting(name)
    if not text:
        return []
    parts = [part.strip() for part in text.split(",")]
    if len(parts) > most or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts) or int(parts[0]) == 0:
        raise InputError(f"{name} cannot be {text!r}. Give {expected}.")
    return [int(part) for part in parts]
