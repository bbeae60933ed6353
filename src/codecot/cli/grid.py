"""Reads `--grid` into the cells of an experiment."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from codecot.cli.recipe_options import RecipeOptions
from codecot.errors import InputError
from codecot.optimize.space import parse_values, spell
from codecot.recipe import Recipe
from codecot.studies.experiments import Cell, Experiment, free_grid

_MOST_CELLS = 1000


def read_grid(texts: Sequence[str], base: RecipeOptions, samples: int | None) -> Experiment:
    """Every combination of the values. Each cell is the recipe that `codecot run` would make of the same flags."""
    axes: dict[str, Sequence[Any]] = {}
    for text in texts:
        before, *parts = re.split(r"(\w+)\s*=", text)
        if before.strip() or not parts:
            raise InputError(f"Cannot read --grid {text!r}. Give a knob and its values: steps=0-3 or guard=on,off.")
        for name, values in zip(parts[::2], parts[1::2], strict=True):
            name = name.lower()
            if name in axes:
                raise InputError(f"--grid names {name} twice. Give all its values at once, with commas.")
            axes[name] = _values(name, values.strip(" ,;"), base)
    if (size := math.prod(map(len, axes.values()))) > _MOST_CELLS:
        raise InputError(f"This grid has {size:,} cells, and {_MOST_CELLS:,} is the most. Try `codecot optimize`.")
    cells = [_cell(dict(zip(axes, values, strict=True)), base) for values in itertools.product(*axes.values())]
    return free_grid(list(axes), cells, samples)


def _values(name: str, text: str, base: RecipeOptions) -> Sequence[Any]:
    if name not in ("strategy", *Recipe.model_fields):
        raise InputError(f"--grid has no knob {name!r}. Choose from strategy, {', '.join(Recipe.model_fields)}.")
    if getattr(base, name) is not None:
        raise InputError(f"{name} is set both by its own flag and by --grid. Leave one out.")
    if name == "strategy":
        return list(dict.fromkeys(word.strip().lower() for word in text.split(",")))
    return parse_values(name, text)


def _cell(values: dict[str, Any], base: RecipeOptions) -> Cell:
    recipe = dataclasses.replace(base, **values).recipe()
    words = [value if name == "strategy" else f"{name}={spell(value)}" for name, value in values.items()]
    return Cell(label=" ".join([*words, "[examples]"] if recipe.examples else words), recipe=recipe)
