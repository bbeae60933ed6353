"""The options that say which program runs."""

import logging
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from codecot.cli.options import option
from codecot.errors import InputError
from codecot.recipe import STRATEGIES, Recipe, spell

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.pipeline.workflow import ProgramSpec, Workflow

log = logging.getLogger(__name__)

WorkflowPath = Annotated[
    Path | None,
    option("Recipe", "A Python file whose compose(recipe, model) builds the program.", envvar="CODECOT_WORKFLOW"),
]
# Each built-in knob is a flag. --temperature is the model's, so the knob of that name is set with --set.
_FLAGS = {name: knob for name, knob in Recipe.model_fields.items() if name != "temperature"}
_KnobFlags: Any = make_dataclass(
    "_KnobFlags",
    [
        (name, Annotated[knob.annotation | None, option("Recipe", knob.description)], field(default=None))  # type: ignore[operator, arg-type]
        for name, knob in _FLAGS.items()
    ],
    frozen=True,
)


def workflow_at(path: Path | None) -> "Workflow":
    from codecot.pipeline.workflow import STOCK, load_workflow

    return load_workflow(path) if path else STOCK


@dataclass(frozen=True)
class RecipeOptions(_KnobFlags):
    strategy: Annotated[
        str | None, option("Recipe", f"A named recipe: {', '.join(STRATEGIES)}. By default self-exam.")
    ] = None
    cog: Annotated[Path | None, option("Recipe", "Take the recipe and the prompts from this .cog file.")] = None
    workflow: WorkflowPath = None
    settings: Annotated[
        list[str] | None,
        option("Recipe", "Set any knob, built in or your own. Repeat it for several.", "--set", metavar="NAME=VALUE"),
    ] = None

    def spec(self) -> "ProgramSpec":
        """Returns a preset, a file or the workflow's own recipe, with the flags over it."""
        from codecot.optimize.cogfile import read_cog, spec_of
        from codecot.pipeline.workflow import ProgramSpec

        if self.strategy and self.cog:
            raise InputError("--strategy and --cog each give a whole recipe. Use one, and change it with flags.")
        if self.strategy not in (None, *STRATEGIES):
            raise InputError(f"There is no strategy {self.strategy!r}. Choose from {', '.join(STRATEGIES)}.")
        workflow = workflow_at(self.workflow)
        if self.cog:
            base = spec_of(read_cog(self.cog), self.cog, workflow)
        else:
            base = ProgramSpec(
                workflow.recipe(STRATEGIES[self.strategy]) if self.strategy else workflow.original, workflow
            )

        knobs = {}
        for name, (value, *others) in base.recipe.read_knobs(*self.settings or ()).items():
            if others:
                raise InputError(f"--set takes one value for {name}, as in --set steps=2. To try several, use --grid.")
            knobs[name] = value
        for name in _FLAGS:
            if (value := getattr(self, name)) is not None and knobs.setdefault(name, value) != value:
                raise InputError(f"--set and --{name.replace('_', '-')} give {name} two values. Give it one.")
        recipe = base.recipe.with_knobs(knobs)
        if recipe.ladder and (idle := [name for name in ("ensemble", "escalate") if name in knobs]):
            raise InputError(
                f"The ladder {recipe.ladder} gives each model its drafts, so {idle[0]} would change nothing. "
                "Change the ladder, or turn it off with --ladder none."
            )
        if "shots" in knobs and getattr(base.prompts.get("draft.predict"), "demos", None) is not None:
            log.warning("The demos in %s take the place of the worked examples, so shots changes nothing.", self.cog)
        changes = [f"{name}={spell(value)}" for name, value in knobs.items() if value != getattr(base.recipe, name)]
        return replace(base, recipe=recipe, cog=base.cog and " ".join([base.cog, *changes]))

    def warn_if_tuned_on_other(self, model: "Model") -> None:
        from codecot.optimize.cogfile import read_cog, warn_if_other_model

        if self.cog:
            warn_if_other_model(read_cog(self.cog), model.name)
