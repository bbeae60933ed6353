"""What `ablate` leaves behind: its overview for the terminal, its JSON, and the files beside a study's runs."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from codecot.reporting.plots import PLOTTED_KNOBS, cost_plot, knob_plot, png
from codecot.reporting.study_tables import (
    COLUMNS,
    ExperimentResults,
    has_plus,
    has_the_papers_tasks,
    pair_names,
    published_notes,
    published_rows,
    rung_table,
    standings,
    study_notes,
    what_was_run,
)
from codecot.reporting.tables import TERMINAL_WIDTH, Table, as_latex, as_markdown, as_text
from codecot.storage.files import write_atomically
from codecot.studies.comparison import Answer, Comparison, compare
from codecot.studies.runs import Run
from codecot.studies.statistics import Mean
from codecot.studies.study import Experiment, Study, dataset_label
from codecot.studies.summary import (
    as_csv,
    knob_columns,
    model_versions,
    pool_seeds,
    short_model_name,
    summary,
    write_results_csv,
)
from codecot.wording import one_line

# The terminal drops these columns, in this order, while its table is too wide.
_LEAST_NEEDED = ("Passed", "95% interval", "pass@5", "p")
_OF_THE_STUDY = ("dataset", "workflow", "left_out", "broken_tasks", "unit_cost")  # a cell's JSON leaves these out


def overview(study: Study, *, always_published: bool, advise: bool) -> str:
    """Words the answer, and then shows each recipe once, however many cells or seeds share it."""
    answer, results = Answer(study.distinct_runs()), [ExperimentResults(study, each) for each in study.experiments]
    lead, best = [f"On {what_was_run(study)}:", str(answer)], answer.best
    if (
        answer.comparison
        and has_plus(answer.runs)
        and (change := compare(answer.baseline.plus_scores, best.plus_scores))
    ):
        lead.append(f"By the plus tests {_change(change)}")
    table, rungs = standings(answer.runs), rung_table([best])
    remarks = list(table.notes)
    for each in results:  # the files pair the models under every recipe, and the terminal only under the best
        for (before, after), change in each.pairs["model_comparisons"].items():
            if before.settings.model_copy(update={"model": best.settings.model}) == best.settings:
                first, second = (side.settings.model_name(study.shown) for side in (before, after))
                remarks.append(f"Under {before.settings.name}, from {first} to {second}, {_change(change)}")
    remarks += [each.sampling_note() for each in results if each.experiment.samples > 1]
    # Where there are prices, they say all that the tokens would.
    tokens = [heading for heading in table.header[:-1] if heading.startswith("Tokens/")]
    blocks = [
        _wrapped(lead),
        as_text(table, [*tokens, *_LEAST_NEEDED]),
        _wrapped(dict.fromkeys([*remarks, *study_notes(answer.runs, advise=advise)])),
        f"{as_text(rungs)}\n{_wrapped(rungs.notes)}" if rungs.rows else "",
        *_published(study, always_published),
    ]
    return "\n\n".join(filter(None, blocks))


def _change(change: Comparison) -> str:
    return f"the change is {100 * change.difference:+.1f} points, and {change.noise()}."


def _published(study: Study, always: bool) -> Iterator[str]:
    """Shows the paper's rows for the models that were run on its tasks, or on request all of them."""
    ours = {short_model_name(model.name).lower() for model in study.plan.models if has_the_papers_tasks(study)}
    for experiment in study.experiments:
        rows = [
            {heading.partition(" example")[0]: text for heading, text in row.items() if heading != "Source"}
            for row in published_rows(experiment)
            if always or str(row["Model"]).lower() in ours
        ]
        if rows:
            table = as_text(Table.of("", rows, names=2))
            yield f"{experiment.title}, as published:\n{table}\n{_wrapped(published_notes(study, experiment))}"


def _wrapped(paragraphs: Iterable[str]) -> str:
    return "\n".join(textwrap.fill(one_line(text), TERMINAL_WIDTH, break_on_hyphens=False) for text in paragraphs)


def as_data(study: Study, experiments: Sequence[Experiment]) -> dict[str, Any]:
    """Returns the figures for JSON. Scores are shares from 0 to 1, the published ones too."""
    runs, plan = study.distinct_runs(*experiments), study.plan
    data: dict[str, Any] = {
        "format": "codecot-ablation",
        "version": 1,
        "dataset": dataset_label(plan.dataset),
        "dataset_sha256": plan.dataset_sha256,
        "complete": all(run.is_complete for run in runs),
        "answer": Answer(runs).as_json() if any(run.results for run in runs) else None,
        "workflow": plan.workflow and plan.workflow.name,
        "model_versions": model_versions(runs),
        "left_out": plan.left_out,
    }
    for experiment in experiments:
        for name, rows in _lists(ExperimentResults(study, experiment)).items():
            data.setdefault(name, []).extend({"experiment": experiment.name} | row for row in rows)
    return data


def _lists(results: ExperimentResults) -> dict[str, list[dict[str, Any]]]:
    """Returns what an experiment adds to each list of the JSON."""
    lists = {"cells": [_cell(results.study, run) for run in results.runs]}
    for name, pairs in results.pairs.items():
        lists[name] = [pair_names(*two, lambda run: run.settings.model_name()) | pairs[two].as_json() for two in pairs]
    seeds = [
        {"model": cell.settings.model_name(), "cell": cell.name, "scores": cell.by_seed}
        | {"mean": fmean(cell.by_seed.values()), "standard_deviation": cell.seed_deviation}
        for cell in results.cells
        if cell.seed_deviation is not None
    ]
    published = [
        {"model": model, "cell": label, "k": k, "score": round(figure / 100, 4)}
        for (model, k), figures in results.experiment.published.items()
        for label, figure in figures.items()
    ]
    return lists | {"seeds": seeds, "published": published}


def _cell(study: Study, run: Run) -> dict[str, Any]:
    return {
        "cell": run.name,
        **{name: value for name, value in summary(run).items() if name not in _OF_THE_STUDY},
        **({"temperature": 0.0} if run.settings.samples == 1 else {}),
        **_figures(run),
        "audit": study.audits[run.folder].figures if run.folder in study.audits else None,
        "run": f"runs/{run.folder.name}",
    }


def _figures(run: Run) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for column in COLUMNS:
        value = column.value(run) if run.results else None
        figures |= _with_bounds(column.key, value) if isinstance(value, Mean) else {column.key: value}
    return figures


def _with_bounds(name: str, mean: Mean | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), mean or (None, None, None), strict=True))


def _cells_csv(results: ExperimentResults, cells: Sequence[dict[str, Any]]) -> str:
    """Writes a row for each cell under each seed. `cells` is their JSON."""
    rows, names = (
        [],
        ["seed"] * any(results.experiment.seeds) + ["temperature", "tasks", "samples", "passed", "missing"],
    )
    for run, cell in zip(results.runs, cells, strict=True):
        row = {name: cell[name] for name in names}
        for k in run.scores.ks:
            row |= _with_bounds(f"pass@{k}", run.scores.pass_at(k))
        if cell["plus"]:
            row |= {f"plus_{name}": cell["plus"][name] for name in ("tasks", "passed", *cell["intervals"])}
        row |= {f"pass@1_{level}": figures["pass@1"] for level, figures in cell["by_difficulty"].items()}
        rows.append(row | _figures(run))
    knobs = knob_columns(results.runs, taken={"model", "cell", *(name for row in rows for name in row)})
    heads = [{"model": run.settings.model_name(results.study.shown), "cell": run.name} for run in results.runs]
    return as_csv([head | own | row for head, own, row in zip(heads, knobs, rows, strict=True)], digits=6)


def write_study_files(study: Study, *, always_published: bool) -> None:
    """Writes the files of the study's experiments, and `results.csv` for all that its plan holds."""
    for experiment in study.experiments:
        results, data = ExperimentResults(study, experiment), as_data(study, [experiment])
        tables, runs = results.tables(always_published=always_published), pool_seeds(study.distinct_runs(experiment))
        plots = {knob: knob_plot(runs, knob) for knob in PLOTTED_KNOBS} | {"cost": cost_plot(runs)}
        files: dict[str, str | bytes] = {
            ".md": as_markdown(tables, lead=data["answer"]["text"] if data["answer"] else ""),
            ".tex": as_latex(tables),
            ".csv": _cells_csv(results, data["cells"]),
            ".json": json.dumps(data, indent=2) + "\n",
            **{f"-{name}.png": png(figure) for name, figure in plots.items() if figure},
        }
        for ending, content in files.items():
            write_atomically(study.folder / f"{experiment.name}{ending}", content)
    write_results_csv(study.folder, study.distinct_runs(*study.plan.experiments))
