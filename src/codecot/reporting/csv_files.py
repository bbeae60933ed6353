"""CSV files that pandas and spreadsheets read as they are: a row for each cell, or a row for each answer."""

import csv
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from codecot.exchange import Cost
from codecot.recipe import BASIC_KNOBS, Recipe
from codecot.reporting.table_formats import one_line
from codecot.storage.files import write_atomically
from codecot.studies.names import recipe_name
from codecot.studies.plus import PlusGrades
from codecot.studies.results import Run, TaskResult

log = logging.getLogger(__name__)

RESULTS_CSV = "results.csv"
_FIRST_COLUMNS = b"model,recipe,run,seed,task_id,sample,"
_COST_COLUMNS = ("requests", "prompt_tokens", "completion_tokens", "dollars")

Row = dict[str, Any]


def cells_csv(cells: Sequence[Row]) -> str:
    """One row for each of the `cells` of `figures.as_data`, with numbers as numbers. Unknown ones are empty."""
    figures = [_cell_figures(cell) for cell in cells]
    if not any(row["seed"] for row in figures):
        figures = [{name: value for name, value in row.items() if name != "seed"} for row in figures]
    knobs = _knob_columns([cell["recipe"] for cell in cells], taken=["model", "cell", *figures[0]])
    names = [{"model": cell["model"], "cell": cell["cell"]} for cell in cells]
    return _csv([name | knob | figure for name, knob, figure in zip(names, knobs, figures, strict=True)], digits=6)


def _cell_figures(cell: Row) -> Row:
    row = {name: cell[name] for name in ("seed", "temperature", "tasks", "samples", "passed", "missing")}
    for metric, bounds in cell["intervals"].items():
        low, high = bounds or (None, None)
        row |= {metric: cell[metric], f"{metric}_low": low, f"{metric}_high": high}
    if cell["plus"]:
        row |= {f"plus_{name}": cell["plus"][name] for name in ("tasks", "passed", *cell["intervals"])}
    row |= {f"pass@1_{level}": figures["pass@1"] for level, figures in cell["by_difficulty"].items()}
    return row | {name: (cell["cost"] or {}).get(name) for name in _COST_COLUMNS}


def write_results_csv(
    folder: Path,
    runs: Mapping[Path, Run],
    difficulties: Mapping[str, str],
    plus: Mapping[Path, PlusGrades | None],
) -> None:
    """Writes `results.csv`, with a row for every sample of every task of every run.

    Args:
        folder: The study's folder, or the run's.
        runs: The runs, by their own folders.
        difficulties: Each task's difficulty, where the data set gives one.
        plus: The plus tests' verdicts, by the same folders.
    """
    path = folder / RESULTS_CSV
    if path.exists():
        with path.open("rb") as stream:
            if stream.read(len(_FIRST_COLUMNS)) != _FIRST_COLUMNS:
                log.warning("%s is not as codecot wrote it, so it was left alone. Move it to get a new one.", path)
                return
    rows, recipes = [], []
    for place, run in runs.items():
        own = list(_result_rows(run, place.relative_to(folder).as_posix(), difficulties, plus.get(place)))
        rows += own
        recipes += [dict(run.settings.recipe)] * len(own)
    knobs = _knob_columns(recipes, taken={name for row in rows for name in row})
    write_atomically(path, _csv([row | knob for row, knob in zip(rows, knobs, strict=True)], digits=9))


def _result_rows(run: Run, place: str, difficulties: Mapping[str, str], plus: PlusGrades | None) -> Iterator[Row]:
    settings, results = run.settings, {(result.task_id, result.sample): result for result in run.results}
    name = settings.cog or recipe_name(settings.recipe)
    for task_id in settings.task_ids:
        counted: set[str] = set()
        for sample in settings.sample_numbers:
            row: Row = {"model": settings.model.name, "recipe": name, "run": place, "seed": settings.seed}
            row |= {"task_id": task_id, "sample": sample}
            row |= {"difficulty": difficulties.get(task_id)} if difficulties else {}
            result = results.get((task_id, sample))
            yield row | (_answer(result, plus, counted) if result else {"verdict": "unanswered", "passed": None})


def _answer(result: TaskResult, plus: PlusGrades | None, counted: set[str]) -> Row:
    """A request that a task's samples share goes to the first of them, so that the rows add up to the run's cost."""
    solution = result.solution
    cost = Cost.total(exchange.cost for exchange in solution.exchanges if exchange.key not in counted)
    counted.update(exchange.key for exchange in solution.exchanges)
    row: Row = {"verdict": result.status, "passed": int(result.passed)}
    if plus:
        row["plus_passed"] = None if (status := plus.status_of(result)) is None else int(status == "passed")
    return row | {
        "own_tests": solution.verdict,
        "drafts": sum(attempt.kind == "draft" for attempt in solution.attempts),
        "repairs": sum(attempt.kind == "repair" for attempt in solution.attempts),
        "escalated": int(any(attempt.strong for attempt in solution.attempts)),
        "filtered": int(any(exchange.filtered for exchange in solution.exchanges)),
        "requests": cost.requests,
        "prompt_tokens": cost.prompt_tokens,
        "completion_tokens": cost.completion_tokens,
        "tokens": cost.tokens,
        "dollars": cost.dollars,
    }


def _knob_columns(recipes: Sequence[Row], taken: Sequence[str] | set[str]) -> list[Row]:
    """The basic knobs, and any other that some recipe uses. One whose name is taken gets `knob_` before it."""
    usual = {knob: value for knob, value in Recipe() if knob not in BASIC_KNOBS}
    used = {knob for recipe in recipes for knob, value in recipe.items() if (knob, value) not in usual.items()}
    return [
        {f"knob_{knob}" if knob in taken else knob: value for knob, value in recipe.items() if knob in used}
        for recipe in recipes
    ]


def _csv(rows: Sequence[Row], digits: int) -> str:
    stream = io.StringIO()
    columns = dict.fromkeys(name for row in [max(rows, key=len), *rows] for name in row)
    writer = csv.DictWriter(stream, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _csv_value(value, digits) for name, value in row.items()} for row in rows)
    return stream.getvalue()


def _csv_value(value: Any, digits: int) -> Any:
    if not isinstance(value, str):
        return round(value, digits) if isinstance(value, float) else value
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it as a formula
