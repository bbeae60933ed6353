"""What both optimizers need to know of a model, a data set and a workflow."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from codecot.evaluation.datasets import Dataset
from codecot.evaluation.problem import Problem
from codecot.models.model import Model
from codecot.optimize.space import Space
from codecot.parsing.examples import read_examples
from codecot.pipeline.workflow import Workflow
from codecot.recipe import Recipe, StoredRecipe
from codecot.studies.names import recipe_name

_ALWAYS_NAMED = ("temperature", "max_tokens", "max_test_tokens", "thinking")


def fitted(space: Space, model: Model, problems: Iterable[Problem]) -> Space:
    """`space`, knowing which of its knobs this model and these tasks leave without effect."""
    has_examples = any(read_examples(problem.task.prompt, problem.task.entry_point) for problem in problems)
    return replace(space, has_examples=has_examples, temperature=model.sampling.temperature)


def sampling_of(model: Model) -> dict[str, str]:
    """As a search's folder records it. A later setting at its default is left out, so older folders still match."""
    sampling = {name: getattr(model.sampling, name) for name in _ALWAYS_NAMED}
    return {name: str(value) for name, value in (sampling | model.sampling.model_dump(exclude_defaults=True)).items()}


def name_of(dataset: Dataset) -> str:
    """Without the folders of a file, since a `.cog` is passed around."""
    return Path(dataset.name).name if Path(dataset.name).exists() else dataset.name


def short_name(recipe: Recipe, workflow: Workflow) -> str:
    """Such as `retry ensemble=20`. A workflow's own knobs are left out while they are at their defaults."""
    defaults = type(workflow.original)().own_knobs
    return recipe_name(StoredRecipe(**{k: v for k, v in recipe if k not in defaults or v != defaults[k]}))


def needed_workflow(workflow: Workflow, recipes: Iterable[Recipe], model: Model) -> str | None:
    """The workflow's file, unless the stock program does just the same with these recipes."""
    return None if workflow.is_stock(map(workflow.recipe, recipes), model) else workflow.name


def command_to_use(cog: Path, workflow: str | None) -> str:
    """`workflow` is the file that the `.cog` needs, if it needs one."""
    needed = ["--workflow", workflow] if workflow else []
    return shlex.join(["codecot", "run", "--cog", str(cog), *needed, "--split", "test", "--out", "runs/best"])
