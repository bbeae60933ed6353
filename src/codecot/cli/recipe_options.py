"""The options that say which program runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.recipe import Recipe

from codecot.cli.options import option


@dataclass(frozen=True)
class RecipeOptions:
    strategy: Annotated[
        str | None, option("Recipe", "standard, vanilla, self-exam (the default), retry or guarded.")
    ] = None
    cog: Annotated[Path | None, option("Recipe", "Take the recipe from this .cog file.")] = None
    shots: Annotated[int | None, option("Recipe", "Worked examples to show, 0 to 4.")] = None
    cot: Annotated[bool | None, option("Recipe", "Reason before writing code.")] = None
    ensemble: Annotated[int | None, option("Recipe", "Most drafts to choose from.")] = None
    steps: Annotated[int | None, option("Recipe", "Most repairs.")] = None
    guard: Annotated[bool | None, option("Recipe", "Doubt wrong tests and undo harmful repairs.")] = None
    examples: Annotated[bool | None, option("Recipe", "Run the docstring's examples as tests.")] = None
    tests: Annotated[bool | None, option("Recipe", "Have the model write tests.")] = None

    def recipe(self) -> "Recipe":
        """A preset or a file, with the flags over it."""
        from codecot.optimize.cogfile import read_cog
        from codecot.recipe import STRATEGIES, Recipe

        if self.strategy and self.cog:
            raise InputError("--strategy and --cog each give a whole recipe. Use one, and change it with flags.")
        if self.strategy not in (None, *STRATEGIES):
            raise InputError(f"There is no strategy {self.strategy!r}. Choose from {', '.join(STRATEGIES)}.")
        base = read_cog(self.cog).recipe if self.cog else STRATEGIES[self.strategy or "self-exam"]
        return base.changed(**{knob: getattr(self, knob) for knob in Recipe.model_fields})

    def warn_if_tuned_on_other(self, model: "Model") -> None:
        from codecot.optimize.cogfile import read_cog
        from codecot.optimize.load import warn_if_other_model

        if self.cog:
            warn_if_other_model(read_cog(self.cog), model.name)
