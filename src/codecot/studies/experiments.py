"""What an ablation runs and compares: the paper's tables, or a grid over any knobs."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from codecot.exchange import Record
from codecot.recipe import STRATEGIES, AnyRecipe, TunedPrompt
from codecot.wording import counted

if TYPE_CHECKING:  # reading a study needs no DSPy
    from codecot.pipeline.workflow import Variant, Workflow

TABLE_2_SAMPLES = 10
INLINE = "-inline"  # ends the name of a table that was run with --inline-tests
_LONGEST_STEM = 100


class Cell(Record):
    """Cells with one label are repeats of one program, which differ only in their seed."""

    label: str
    recipe: AnyRecipe
    seed: int = 0
    prompts: dict[str, TunedPrompt] = Field(default_factory=dict)
    cog: str | None = None  # what to call it, where it came from a .cog file

    @staticmethod
    def of(label: str, variant: "Variant", seed: int) -> "Cell":
        return Cell(label=label, recipe=variant.recipe, seed=seed, prompts=dict(variant.prompts), cog=variant.cog)


class Experiment(Record):
    """`name` is the stem of its files. Each of `pairs` indexes two cells to compare, before and after."""

    name: str = Field(pattern=r"^[a-z0-9_-]+$")
    title: str
    cells: list[Cell] = Field(min_length=1)
    pairs: list[tuple[int, int]]
    samples: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _pairs_name_cells(self) -> Self:
        if not all(0 <= index < len(self.cells) for pair in self.pairs for index in pair):
            raise ValueError("a pair names a cell that is not there")
        return self

    @property
    def repeats(self) -> dict[str, list[Cell]]:
        """The cells of each label: one for each seed."""
        cells: dict[str, list[Cell]] = {}
        for cell in self.cells:
            cells.setdefault(cell.label, []).append(cell)
        return cells

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(cell.seed for cell in self.cells))

    def label_of(self, cell: Cell) -> str:
        """The cell's label, with its seed where there are several."""
        return f"{cell.label} seed={cell.seed}" if len(self.seeds) > 1 else cell.label


def paper_table(
    number: int, workflow: "Workflow", samples: int | None = None, seed: int = 0, *, inline_tests: bool = False
) -> Experiment:
    """Table 2, 3 or 4 of the CodeCoT paper. As there, nothing runs the examples in a docstring."""
    standard, vanilla, self_exam = STRATEGIES["standard"], STRATEGIES["vanilla"], STRATEGIES["self-exam"]
    if number == 2:
        title, pairs = "three strategies", [(0, 1), (1, 2), (0, 2)]
        recipes = {"Standard": standard, "Vanilla": vanilla, "Self-exam": self_exam}
    elif number == 3:
        title, pairs = "self-exam steps", _against_first(6)
        recipes = {counted(steps, "step"): self_exam.changed(steps=steps) for steps in range(6)}
    else:
        title, pairs = "worked examples", [(0, 1), (2, 3), (0, 2), (1, 3)]
        recipes = {
            f"{name}, {counted(shots, 'example')}": recipe.changed(shots=shots)
            for name, recipe in (("Vanilla", vanilla), ("Self-exam", self_exam))
            for shots in (1, 2)
        }
    # A cell that runs no tests writes none either way, so it stays the run that the other tables have.
    recipes = {label: each.changed(inline_tests=inline_tests and each.runs_tests) for label, each in recipes.items()}
    return Experiment(
        name=f"table{number}{INLINE * inline_tests}",
        title=f"Table {number}: {title}{', with inline tests' * inline_tests}",
        cells=[Cell(label=label, recipe=workflow.recipe(recipe), seed=seed) for label, recipe in recipes.items()],
        pairs=pairs,
        samples=samples or (TABLE_2_SAMPLES if number == 2 else 1),
    )


def free_grid(axes: Sequence[str], cells: list[Cell], samples: int | None = None) -> Experiment:
    """Each cell is compared with the first. Repeats under several seeds are compared as one."""
    firsts = {cell.label: index for index, cell in reversed(list(enumerate(cells)))}
    return Experiment(
        name=file_stem(["grid", *axes]),
        title=f"Grid: {' by '.join(axes)}",
        cells=cells,
        pairs=[(0, index) for index in sorted(firsts.values())[1:]],
        samples=samples or 1,
    )


def file_stem(words: Sequence[str]) -> str:
    """The words as a name that any file system takes. Where that changes or cuts one, a hash keeps it apart."""
    stem = "-".join(words)
    if len(stem) <= _LONGEST_STEM and all(re.fullmatch(r"\w+(\.\d+)?", w, re.ASCII) and w.islower() for w in words):
        return stem
    digest = hashlib.sha256(json.dumps(words).encode()).hexdigest()[:8]
    return f"{re.sub('[^a-z0-9_]+', '-', stem.lower())[:_LONGEST_STEM].strip('-')}-{digest}"


def _against_first(cells: int) -> list[tuple[int, int]]:
    return [(0, other) for other in range(1, cells)]
