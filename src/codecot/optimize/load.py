"""From a program to a `.cog` file, and back. Cognify need not be installed."""

import functools
import logging
from pathlib import Path

from codecot.errors import InputError
from codecot.models.connect import connect, model_for
from codecot.models.model import Model, placeholder_model
from codecot.models.request import split_address
from codecot.optimize.cogfile import Cog, read_cog, write_cog
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.tuning import changes_from, needs_of, prompts_of
from codecot.pipeline.workflow import STOCK, Variant, Workflow, load_workflow

log = logging.getLogger(__name__)


def load(path: str | Path, model: Model | str | None = None, workflow: str | Path | None = None) -> CodeCoT:
    """Returns the program that a file describes.

        program = codecot.load("optimized/best.cog")
        print(program(prompt=source_of_a_stub).code)

    Args:
        path: A `.cog` file, or the JSON file that `program.save` wrote.
        model: A name, or what `connect` returns. The default comes from CODECOT_MODEL. The file never chooses it, so
            opening someone's `.cog` cannot spend your money.
        workflow: The workflow file, for a program with its own modules or knobs.
    """
    cog = read_cog(path)
    variant = variant_of(cog, path, load_workflow(workflow) if workflow else STOCK)
    connected = connect(model) if model is None or isinstance(model, str) else model_for(model)
    warn_if_other_model(cog, connected.name)
    return variant.build(connected)


def save(program: CodeCoT, path: str | Path) -> None:
    """Writes a `.cog` file with the program's knobs, and each predictor's instructions and demos.

    The file notes any module or second model of your own, and then runs only with a workflow that brings them.

    Args:
        program: A `CodeCoT`, such as one that a DSPy optimizer has compiled.
        path: Where to write it. An earlier file is replaced.
    """
    if not isinstance(program, CodeCoT):
        raise InputError(f"codecot.save takes a CodeCoT program and then a path, not {type(program).__name__}.")
    model = getattr(program.connected_model(), "model", None)
    cog = Cog(program.recipe, model, {"saved by": "codecot.save"}, prompts=prompts_of(program), needs=needs_of(program))
    write_cog(Path(path).expanduser(), cog)


def missing_code(cog: Cog) -> list[str]:
    """In words, what the file needs of a workflow."""
    return [
        *([f"the code of {cog.workflow}"] if cog.workflow else []),
        *(f"the knob {name}" for name in cog.recipe.own_knobs),
        *(f"a {kind} as its {part}" for part, kind in cog.needs.code.items()),
        *(f"a second model for {name} (it had {model})" for name, model in cog.needs.models.items()),
    ]


def variant_of(cog: Cog, path: str | Path, workflow: Workflow) -> Variant:
    """The file's program. One that needs a workflow is refused without it, and never run as the stock program."""
    if workflow is STOCK:
        if missing := missing_code(cog):
            raise InputError(
                f"{path} needs what a .cog file cannot hold: {', '.join(missing)}. "
                "Give its workflow with --workflow FILE, or codecot.load(..., workflow=FILE)."
            )
    elif cog.workflow and Path(cog.workflow).name != Path(workflow.name or "").name:
        log.warning("%s was tuned with the workflow %s, and now runs with %s.", path, cog.workflow, workflow.name)
    recipe = workflow.recipe(cog.recipe)
    prompts = changes_from(Variant(recipe, workflow).build(placeholder_model()), cog.prompts) if cog.prompts else {}
    return Variant(recipe, workflow, prompts, cog.needs, Path(path).name)


def warn_if_other_model(cog: Cog, model_name: str) -> None:
    """Says, once in a process, that the recipe was tuned on another model than the one about to be used."""
    names = {split_address(name)[0] for name in (cog.model or model_name, model_name)}
    is_same = len(names) == 1 or ("local" in names and all(name.partition(":")[0] == "local" for name in names))
    if not is_same:
        _warn_once(cog.model, model_name)


@functools.cache
def _warn_once(tuned_on: str, used: str) -> None:
    log.warning("This recipe was tuned on %r and now runs on %r, where another may do better.", tuned_on, used)
