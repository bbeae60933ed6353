"""How large a search is, and the environment variables that change it."""

import os
import re
from dataclasses import dataclass, replace

from codecot.errors import InputError
from codecot.optimize.space import FULL_SPACE, Space
from codecot.recipe import STRATEGIES, Recipe


@dataclass(frozen=True)
class Plan:
    """`train`, `val` and `test` count tasks from the start of each split; None takes them all."""

    space: Space
    trials: int
    train: int | None = None
    val: int | None = None
    test: int | None = None
    first: tuple[Recipe, ...] = ()  # tried in this order, before the sampler has a say
    is_small: bool = False

    def opening(self, original: Recipe) -> list[Recipe]:
        """The recipes that the search starts with. Every knob varies among them, whatever the sampler does later."""
        recipes = list(self.space)
        opening = [*self.first] or [recipes[0], recipes[-1], original]
        if len(recipes) <= self.trials:
            opening += recipes
        return [recipe for recipe in dict.fromkeys(opening) if recipe in self.space]


_PLAIN = STRATEGIES["standard"]

# Recipes that share their requests. Beside each is what it can add for a task: eight in all, so 48 for six tasks.
_SMALL_RECIPES = (
    STRATEGIES["self-exam"],  # a reasoned draft, the tests, a repair
    _PLAIN.changed(shots=0),  # a draft
    _PLAIN.changed(ensemble=3),  # three drafts
    _PLAIN,
    STRATEGIES["vanilla"],
    _PLAIN.changed(steps=1),  # a repair
    _PLAIN.changed(ensemble=2),
    _PLAIN.changed(ensemble=3, examples=True),
)
SMALL = Plan(
    FULL_SPACE.narrowed(shots="0,1", ensemble="1-3", steps="0,1", guard="off"),
    trials=len(_SMALL_RECIPES),
    train=6,
    val=0,
    test=6,
    first=_SMALL_RECIPES,
    is_small=True,
)


def choose_plan(full: Plan, model_name: str) -> Plan:
    """The small plan for a local model and `full` for any other, as changed by the environment."""
    size = _setting("CODECOT_SEARCH").lower() or ("small" if model_name.partition(":")[0] == "local" else "full")
    if size not in ("small", "full"):
        raise InputError(f"CODECOT_SEARCH cannot be {size!r}. Give small or full.")
    plan = SMALL if size == "small" else full
    if text := _setting("CODECOT_SPACE"):
        try:
            plan = replace(plan, space=plan.space.narrowed_by(text), first=())
        except InputError as error:
            raise InputError(f"CODECOT_SPACE: {error}") from None
    if counts := _counts("CODECOT_TRIALS", 1, "a whole number above zero"):
        plan = replace(plan, trials=counts[0])
    if counts := _counts("CODECOT_TASKS", 3, "TRAIN[,VAL[,TEST]] with at least one train task, such as 10,5"):
        given = dict(enumerate(counts))
        plan = replace(plan, train=given[0], val=given.get(1, plan.val), test=given.get(2, plan.test))
    return replace(plan, trials=min(plan.trials, len(plan.space)))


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
