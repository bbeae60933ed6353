"""The options that several commands take. Nothing heavy is imported until one of them is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.humaneval.datasets import Dataset
    from codecot.humaneval.problem import Problem
    from codecot.models.model import Model
    from codecot.recipe import Recipe

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
_MODEL_HELP = "local (the default), local:FILE_OR_HUB_ID, or a DSPy name such as openai/gpt-4o-mini."


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


ModelName = Annotated[str | None, _option("Model", _MODEL_HELP, "--model", envvar="CODECOT_MODEL")]
# The variable is not split at spaces, as Typer would: `connect` reads it where the list is empty.
ModelNames = Annotated[list[str] | None, _option("Model", f"{_MODEL_HELP} Repeat it for several.", "--model")]
StoreFolder = Annotated[
    Path | None, _option("Model", "The reply store's folder. By default in your cache.", envvar="CODECOT_STORE")
]


@dataclass(frozen=True)
class ModelOptions:
    """How a model is reached. Its name is a parameter of the command, since some take several."""

    base_url: Annotated[
        str | None, _option("Model", "An OpenAI-compatible server's address.", envvar="CODECOT_BASE_URL")
    ] = None
    store: StoreFolder = None
    replay: Annotated[Path | None, _option("Model", "Answer only from this export.", envvar="CODECOT_REPLAY")] = None
    budget: Annotated[
        float | None, _option("Model", "Stop after spending this many dollars.", envvar="CODECOT_BUDGET")
    ] = None
    price: Annotated[
        str | None, _option("Model", "Dollars a million tokens, in and out: 0.15,0.60.", envvar="CODECOT_PRICE")
    ] = None
    temperature: Annotated[
        float | None, _option("Model", "Of further drafts and samples. By default 0.8.", envvar="CODECOT_TEMPERATURE")
    ] = None
    max_tokens: Annotated[int | None, _option("Model", "The longest reply.", envvar="CODECOT_MAX_TOKENS")] = None
    no_thinking: Annotated[bool, _option("Model", "Turn a Qwen-style thinking mode off.", "--no-thinking")] = False

    def connect(self, name: str | None) -> "Model":
        from codecot.models.connect import connect

        return connect(
            name,
            self.base_url,
            self.store,
            self.replay,
            self.budget,
            price=self.price,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            thinking=False if self.no_thinking else None,
        )


@dataclass(frozen=True)
class RecipeOptions:
    strategy: Annotated[
        str | None, _option("Recipe", "standard, vanilla, self-exam (the default), retry or guarded.")
    ] = None
    cog: Annotated[Path | None, _option("Recipe", "Take the recipe from this .cog file.")] = None
    shots: Annotated[int | None, _option("Recipe", "Worked examples to show, 0 to 4.")] = None
    cot: Annotated[bool | None, _option("Recipe", "Reason before writing code.")] = None
    ensemble: Annotated[int | None, _option("Recipe", "Most drafts to choose from.")] = None
    steps: Annotated[int | None, _option("Recipe", "Most repairs.")] = None
    guard: Annotated[bool | None, _option("Recipe", "Doubt wrong tests and undo harmful repairs.")] = None
    examples: Annotated[bool | None, _option("Recipe", "Run the docstring's examples as tests.")] = None
    tests: Annotated[bool | None, _option("Recipe", "Have the model write tests.")] = None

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


@dataclass(frozen=True)
class TaskOptions:
    dataset: Annotated[
        str,
        _option(
            "Tasks", "humaneval (the default), humaneval+, mbpp, mbpp+, hf:ID or a file.", envvar="CODECOT_DATASET"
        ),
    ] = "humaneval"
    split: Annotated[str, _option("Tasks", "all (the default), train, val or test.", envvar="CODECOT_SPLIT")] = "all"
    limit: Annotated[int | None, _option("Tasks", "Only the first so many.", envvar="CODECOT_LIMIT", min=1)] = None

    def load(self) -> tuple["Dataset", list["Problem"]]:
        from codecot.humaneval.datasets import load_dataset

        dataset = load_dataset(self.dataset)
        problems = dataset.split(self.split)[: self.limit]
        if not problems:
            raise InputError(f"The {self.split} split of {dataset.name} is empty. Use --split all.")
        return dataset, problems


Workers = Annotated[
    int | None,
    _option(
        "Tasks", "Requests in flight at once. By default 8, and 1 on the local model.", envvar="CODECOT_WORKERS", min=1
    ),
]


def require_distinct_samples(model: "Model", samples: int) -> None:
    if samples > 1 and model.sampling.temperature == 0:
        raise InputError("At --temperature 0 all samples of a task are the same. Raise it, or use --samples 1.")


def default_workers(model: "Model") -> int:
    """The local engine gives all its cores to one request, and loses its prompt cache when several interleave."""
    return 1 if model.is_local and not model.is_replay else 8
