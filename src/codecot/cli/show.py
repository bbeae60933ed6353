"""`codecot show`: what a `.cog` file holds, and what it would send."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from codecot.cli.options import AsJson
from codecot.terminal import printable


def show(
    file: Annotated[Path, typer.Argument(help="A .cog file, from either optimizer.", metavar="FILE")],
    as_json: AsJson = False,
) -> None:
    """Print a .cog file's recipe, where it came from, and the prompts that it sends. Needs no model."""
    from codecot.optimize.cogfile import read_cog

    cog = read_cog(file)

    from codecot.optimize.prompts import prompts_of

    facts = {
        "recipe": cog.recipe.model_dump(),
        "model": cog.model,
        "origin": cog.origin,
        "version": cog.version,
        "prompts": {purpose: [m.model_dump() for m in turns] for purpose, turns in prompts_of(cog.recipe).items()},
    }
    print(json.dumps(facts, indent=2) if as_json else printable("\n".join(_in_words(facts))))


def _in_words(facts: dict[str, Any]) -> Iterator[str]:
    from codecot.optimize.space import spell
    from codecot.recipe import Recipe

    yield "Recipe"
    for knob, value in facts["recipe"].items():
        yield f"  {f'{knob}={spell(value)}':<14}{Recipe.model_fields[knob].description}"
    yield "\nOrigin"
    for name, value in [("tuned on", facts["model"]), *facts["origin"].items()]:
        yield f"  {name.replace('_', ' ')}: {value}"
    for purpose, turns in facts["prompts"].items():
        yield f"\nPrompt: {purpose}"
        for turn in turns:
            yield f"  [{turn['role']}]\n{textwrap.indent(turn['content'], '    ')}"
