"""What an ablation runs and compares: the paper's tables, or a grid over any knobs."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from codecot.exchange import Record
from codecot.recipe import STRATEGIES, Recipe
from codecot.wording import counted

TABLE_2_SAMPLES = 10


class Cell(Record):
    label: str
    recipe: Recipe


class Experiment(Record):
    """`name` is the stem of its files. Each of `pairs` indexes two cells to compare, before and after."""

    name: str = Field(pattern=r"^[a-z0-9-]+$")
    title: str
    cells: list[Cell] = Field(min_length=1)
    pairs: list[tuple[int, int]]
    samples: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _pairs_name_cells(self) -> Self:
        if not all(0 <= index < len(self.cells) for pair in self.pairs for index in pair):
            raise ValueError("a pair names a cell that is not there")
        return self


def paper_table(number: int, samples: int | None = None) -> Experiment:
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
    return Experiment(
        name=f"table{number}",
        title=f"Table {number}: {title}",
        cells=[Cell(label=label, recipe=recipe) for label, recipe in recipes.items()],
        pairs=pairs,
        samples=samples or (TABLE_2_SAMPLES if number == 2 else 1),
    )


def free_grid(axes: Sequence[str], cells: list[Cell], samples: int | None = None) -> Experiment:
    return Experiment(
        name="-".join(["grid", *axes]),
        title=f"Grid: {' by '.join(axes)}",
        cells=cells,
        pairs=_against_first(len(cells)),
        samples=samples or 1,
    )


def _against_first(cells: int) -> list[tuple[int, int]]:
    return [(0, other) for other in range(1, cells)]
