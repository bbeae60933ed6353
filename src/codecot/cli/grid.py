"""Reads `--grid` into the cells of an experiment."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from codecot.cli.recipe_options import RecipeOptions, read_settings
from codecot.errors import InputError
from codecot.pipeline.workflow import Variant
from codecot.recipe import Recipe, spell
from codecot.studies.experiments import Cell, Experiment, free_grid
from codecot.studies.names import recipe_name

_MOST_CELLS = 1000
_OTHER_AXES = ("strategy", "cog", "seed")


def read_grid(
    texts: Sequence[str], base: RecipeOptions, samples: int | None, seed: int
) -> tuple[Experiment, list[Variant]]:
    """Every combination of the values, and their programs. A cell is what `codecot run` makes of the same flags."""
    axes = _split(texts)
    if "seed" in axes and seed:
        raise InputError("seed is set both by its own flag and by --grid. Leave one out.")
    seeds = _read_seeds(axes["seed"]) if "seed" in axes else [seed]
    starts = {label: options.variant() for label, options in starting_options(texts, base).items()}
    if "cog" in axes:
        starts = {label: replace(variant, cog=label) for label, variant in starts.items()}
    recipe = next(iter(starts.values())).recipe
    values = {name: _read_knob(name, text, recipe, base) for name, text in axes.items() if name not in _OTHER_AXES}
    values |= {name: list(starts) for name in axes if name in ("strategy", "cog")}
    if (size := math.prod(map(len, values.values())) * len(seeds)) > _MOST_CELLS:
        raise InputError(f"This grid has {size:,} cells, and {_MOST_CELLS:,} is the most. Try `codecot optimize`.")

    names = [name for name in axes if name != "seed"]
    combinations = itertools.product(*(values[name] for name in names))
    variants = dict(_variant(dict(zip(names, each, strict=True)), starts) for each in combinations)
    cells = [Cell.of(label, variant, each) for label, variant in variants.items() for each in seeds]
    return free_grid(list(axes), cells, samples), list(variants.values())


def _split(texts: Sequence[str]) -> dict[str, str]:
    """Each axis with its values as they were typed. One text may hold several axes."""
    axes: dict[str, str] = {}
    for text in texts:
        # A path may hold "=", so the files of `cog=` take the rest of their text.
        head, *files = re.split(r"(?<![^\s,;])cog\s*=", text, maxsplit=1)
        before, *parts = re.split(r"(?<![^\s,;])(\w[\w-]*)\s*=", head)
        parts += ["cog", *files] if files else []
        if before.strip() or not parts:
            raise InputError(f"Cannot read --grid {text!r}. Give a knob and its values: steps=0-3 or guard=on,off.")
        for typed, values in zip(parts[::2], parts[1::2], strict=True):
            name = typed.replace("-", "_")
            name = name.lower() if name.lower() in (*_OTHER_AXES, *Recipe.model_fields) else name
            if name in axes:
                raise InputError(f"--grid names {name} twice. Give all its values at once, with commas.")
            axes[name] = values.strip(" ,;")
    return axes


def starting_options(texts: Sequence[str], base: RecipeOptions) -> dict[str, RecipeOptions]:
    """The flags with each of the grid's strategies or .cog files, by its label. The knobs are set over these."""
    axes = _split(texts)
    for name in ("strategy", "cog"):
        if name in axes and getattr(base, name) is not None:
            raise InputError(f"{name} is set both by its own flag and by --grid. Leave one out.")
    if "strategy" in axes and "cog" in axes:
        raise InputError("strategy and cog each give a whole recipe. Run them as two grids into the same --out.")
    words = [word.strip() for word in axes.get("strategy", axes.get("cog", "")).split(",")]
    if "strategy" in axes:
        return {word.lower(): replace(base, strategy=word.lower()) for word in words}
    if "cog" not in axes:
        return {"": base}
    if not all(words):
        raise InputError("--grid cog takes the paths of .cog files, as in cog=a.cog,b.cog.")
    paths = list(dict.fromkeys(map(Path, words)))
    are_distinct = len({path.name for path in paths}) == len(paths)
    return {path.name if are_distinct else path.as_posix(): replace(base, cog=path) for path in paths}


def _read_knob(name: str, text: str, recipe: Recipe, base: RecipeOptions) -> Sequence[Any]:
    """Numbers and switches come in rising order, and words in the order given."""
    values: Sequence[Any] = recipe.values_of(name, text)
    is_flag = name in Recipe.model_fields and getattr(base, name, None) is not None
    if is_flag or name in read_settings(recipe, base.settings):
        raise InputError(f"{name} is set both by its own flag and by --grid. Leave one out.")
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


def _read_seeds(text: str) -> list[int]:
    try:
        seeds: Sequence[Any] = Recipe().values_of("steps", text)  # they are typed as steps are
    except InputError:
        raise InputError(f"seed cannot be {text!r}. Give whole numbers from 0 up, such as 0,1 or 0-2.") from None
    return sorted(seeds)


def _variant(values: Mapping[str, Any], starts: Mapping[str, Variant]) -> tuple[str, Variant]:
    """A cell's label and its program."""
    start = starts[values.get("strategy", values.get("cog", ""))]
    knobs = {name: value for name, value in values.items() if name not in _OTHER_AXES}
    settings = {name: f"{name}={spell(value)}" for name, value in knobs.items()}
    recipe = start.recipe.with_knobs(knobs)
    variant = replace(start, recipe=recipe, cog=start.cog and " ".join([start.cog, *settings.values()]))
    label = " ".join(settings.get(name, value) for name, value in values.items()) or variant.cog or recipe_name(recipe)
    return f"{label} [examples]" if recipe.examples else label, variant
