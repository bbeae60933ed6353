"""`codecot show`: what a `.cog` file holds, and what it would send."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from codecot.cli.options import AsJson
from codecot.cli.recipe_options import WorkflowPath, workflow_at
from codecot.errors import InputError
from codecot.recipe import Recipe, spell
from codecot.wording import printable


def show(
    file: Annotated[Path | None, typer.Argument(help="A .cog file, or a saved program.", metavar="FILE")] = None,
    workflow: WorkflowPath = None,
    as_json: AsJson = False,
) -> None:
    """Print the recipe of a .cog file or a workflow, its origin, and the prompts that it sends. Needs no model."""
    from codecot.optimize.cogfile import Cog, missing_code, prompts_sent_by, read_cog, spec_of

    if not (file or workflow):
        raise InputError("Give a .cog file, or --workflow FILE, or both.")
    source = workflow_at(workflow)
    cog = read_cog(file) if file else Cog(source.original, None)
    needs = missing_code(cog) if file else []
    prompts = prompts_sent_by(spec_of(cog, file or "", source)) if workflow or not needs else {}
    facts = {
        "recipe": dict(cog.recipe),
        "model": cog.model,
        "origin": cog.origin,
        "version": cog.version,
        "needs": needs,
        "prompts": {purpose: [turn.model_dump() for turn in turns] for purpose, turns in prompts.items()},
    }
    print(json.dumps(facts, indent=2) if as_json else printable("\n".join(_in_words(facts, source.original))))


def _in_words(facts: dict[str, Any], original: Recipe) -> Iterator[str]:
    yield "Recipe"
    descriptions = {name: knob.description for name, knob in type(original).model_fields.items()}
    for knob, value in facts["recipe"].items():
        yield f"  {f'{knob}={spell(value)}':<20} {descriptions.get(knob) or ''}".rstrip()
    if origin := ({"tuned on": facts["model"]} if facts["model"] else {}) | facts["origin"]:
        yield "\nOrigin"
        yield from (f"  {name.replace('_', ' ')}: {value}" for name, value in origin.items())
    if facts["needs"]:
        yield f"\nIt runs only with --workflow FILE, which must bring {', '.join(facts['needs'])}."
        if not facts["prompts"]:
            yield "Give that flag here too, to see the prompts."
    for purpose, turns in facts["prompts"].items():
        yield f"\nPrompt: {purpose}"
        for turn in turns:
            yield f"  [{turn['role']}]\n{textwrap.indent(turn['content'], '    ')}"
