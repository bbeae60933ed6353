"""What `ablate` leaves behind: each experiment's tables and data, the files that hold them, and the terminal's view."""

import itertools
import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

from codecot.reporting.plots import PLOTTED_KNOBS, cost_plot, knob_plot, png
from codecot.reporting.study_tables import COLUMNS, audit_table, cost_table, rung_table, standings
from codecot.reporting.tables import TERMINAL_WIDTH, Row, Table, as_latex, as_markdown, as_text, percent, with_interval
from codecot.storage.files import write_atomically
from codecot.studies import summary
from codecot.studies.comparison import Answer, Comparison, compare
from codecot.studies.runs import Run, grouped, pooled
from codecot.studies.statistics import Mean
from codecot.studies.study import INLINE, PAPER, PAPERS_TASKS, Experiment, Study, dataset_label
from codecot.wording import counted, one_line

Pairs = dict[tuple[Run, Run], Comparison]  # each is two cells on one model, or one cell on two models

# The terminal drops these columns, in this order, while its table is too wide.
_LEAST_NEEDED = ("Passed", "95% interval", "pass@5", "p")
_OF_THE_STUDY = ("dataset", "workflow", "left_out", "broken_tasks", "unit_cost")  # a cell's JSON leaves these out
_SEEDS_NOTE = "pass@1 in percent. A seed changes only the sampled drafts, so a recipe that has none does not vary."
_INCOMPLETE = (
    "INCOMPLETE. A score marked so covers only the tasks that were answered; the others are not counted as wrong. "
    "Run the same command again to finish."
)


class ExperimentResults:
    """An experiment's figures. `cells` has a run for each label on each model, named so and pooled over `runs`."""

    def __init__(self, study: Study, experiment: Experiment) -> None:
        self.study, self.experiment = study, experiment
        repeats = grouped(((run.settings.model_name(), run.name), run) for run in study.cells(experiment))
        self.cells = [pooled(group, label) for (_, label), group in repeats.items()]
        self.runs = [run for cell in self.cells for run in cell.repeats]
        self.has_the_papers_tasks = study.plan.dataset == "humaneval" and len(study.plan.task_ids) == PAPERS_TASKS

    @cached_property
    def pairs(self) -> dict[str, Pairs]:
        """Compares the planned pairs on each model, by both kinds of tests, and each model with each other one."""
        models, experiment = [model.name for model in self.study.plan.models], self.experiment
        ladders = {cell.name: cell for cell in self.cells if cell.settings.ladder_models}
        plain = {(cell.settings.model.name, cell.name): cell for cell in self.cells}
        found: dict[str, Pairs] = {"comparisons": {}, "plus_comparisons": {}, "model_comparisons": {}}

        def add(kind: str, before: Run, after: Run) -> None:
            sides = (before.plus_scores, after.plus_scores) if "plus" in kind else (before.scores, after.scores)
            if (before, after) not in found[kind] and (change := compare(*sides)):
                found[kind][before, after] = change

        kinds = ["comparisons", "plus_comparisons"] if _has_plus(self.cells) else ["comparisons"]
        for kind, model, pair in itertools.product(kinds, models or [""], experiment.pairs):
            labels = (experiment.cells[index].label for index in pair)
            add(kind, *(ladders.get(label) or plain[model, label] for label in labels))  # a ladder meets every model
        for (one, other), label in itertools.product(itertools.combinations(models, 2), experiment.labels):
            if label not in ladders:
                add("model_comparisons", plain[one, label], plain[other, label])
        return found

    def tables(self, *, always_published: bool = False) -> list[Table]:
        """Published rows are shown where ours are on the same tasks."""
        study, experiment, pairs = self.study, self.experiment, self.pairs
        runs = [replace(run, name=study.label(experiment, run)) for run in self.runs if run.results]
        others = {
            "seeds": self._by_cell("over the seeds", self._seeds, _SEEDS_NOTE),
            "difficulty": self._by_cell("by difficulty", _difficulties, "pass@1 in percent, with the 95% interval."),
            "comparisons": self._comparisons("paired comparisons", pairs["comparisons"]),
            "plus-comparisons": self._comparisons("paired comparisons by the plus tests", pairs["plus_comparisons"]),
            "models": self._comparisons("model against model", pairs["model_comparisons"]),
            "cost": cost_table(runs),
            "rungs": rung_table(runs),
            "audit": audit_table({run.name: study.audits[run.folder] for run in runs if run.folder in study.audits}),
        }
        return [self._scores(always_published or self.has_the_papers_tasks)] + [
            replace(table, title=f"{experiment.title}, {table.title}", id=f"{experiment.name}-{id}")
            for id, table in others.items()
            if table.rows
        ]

    def _scores(self, show_published: bool) -> Table:
        """A grid has a row for each cell, and one of the paper's tables a column."""
        experiment, seeds = self.experiment, len(self.experiment.seeds)
        kinds = list(itertools.product([False, True] if _has_plus(self.cells) else [False], self.cells[0].scores.ks))
        remarks = [f"Percent, with the 95% interval, on {_what_was_run(self.study)}.", self.sampling_note()]
        if seeds > 1:
            remarks.append(f"Each score rests on the samples of the {seeds} seeds, and pass@1 is their mean.")
        if any(cell.recipe.examples for cell in experiment.cells):
            remarks.append("Cells marked [examples] ran the docstring's examples, which overlap the hidden tests.")
        remarks += _notes(self.cells)
        if not experiment.published:
            recipes = [str(cell.recipe).split() for cell in experiment.cells]
            if shared := [setting for setting in recipes[0] if all(setting in recipe for recipe in recipes)]:
                remarks.append(f"Every cell has {' '.join(shared)}.")
            rows = [
                self._names(cell) | {f"pass@{k}{' plus' * plus}": _score(cell, k, plus=plus) for plus, k in kinds}
                for cell in self.cells
            ]
            return Table.of(experiment.title, rows, remarks, names=2, id=experiment.name)
        rows = [
            Row(Model=model, Source="ours, plus" if plus else "ours", Metric=f"pass@{k}")
            | {cell.name: _score(cell, k, plus=plus) for cell in cells}
            for model, cells in grouped((c.settings.model_name(self.study.shown), c) for c in self.cells).items()
            for plus, k in kinds
        ]
        quoted = self.published_rows() if show_published else []
        remarks += self.published_notes(is_shown=show_published)
        numbers = range(len(rows), len(rows) + len(quoted))
        return Table.of(experiment.title, rows + quoted, remarks, names=3, id=experiment.name, quoted=numbers)

    def _seeds(self, cell: Run) -> Row:
        if cell.seed_deviation is None:
            return {}
        spread = {"Mean": fmean(cell.by_seed.values()), "Standard deviation": cell.seed_deviation}
        shares = {f"Seed {seed}": cell.by_seed.get(seed) for seed in self.experiment.seeds} | spread
        return {heading: percent(share) for heading, share in shares.items()}

    def _by_cell(self, title: str, figures: Callable[[Run], Row], note: str) -> Table:
        return Table.of(title, [self._names(cell) | own for cell in self.cells if (own := figures(cell))], [note], 2)

    def _comparisons(self, title: str, pairs: Pairs) -> Table:
        headings = max(pairs.values(), key=lambda change: change.is_sampled).headings if pairs else ()
        rows: list[Row] = [
            {
                **{heading.title(): name for heading, name in _pair_names(*pair, self._model).items()},
                "Tasks": f"{change.tasks:,}",
                "Change": change.change().replace("points (95% interval ", "("),
                **dict(zip(headings, (f"{len(change.fixed):,}", f"{len(change.broken):,}"), strict=True)),
                "p": change.p_figure,
                "Verdict": change.verdict,
                "Change in cost": change.cost_text(),
            }
            for pair, change in pairs.items()
        ]
        tests = " or the ".join(dict.fromkeys(change.name for change in pairs.values()))
        remarks = [
            "Paired on the tasks that both cells answered. The change is in points of pass@1. Its 95% interval "
            f"and p are by the {tests}, not corrected for the number of comparisons. "
            "From p = 0.05 up a change is within noise."
        ]
        if len(self.experiment.seeds) > 1:
            remarks.append("Each seed's answer counts as a sample of its task, and the cost is that of all seeds.")
        return Table.of(title, rows, remarks, names=3)

    def _model(self, cell: Run) -> str | None:
        """The model is named only where the cells run on several."""
        return cell.settings.model_name(self.study.shown) if len(self.study.plan.models) > 1 else None

    def _names(self, cell: Run) -> Row:
        return {"Model": self._model(cell), "Cell": cell.name}

    def sampling_note(self) -> str:
        samples, (seed, *other_seeds) = self.experiment.samples, self.experiment.seeds
        temperatures = {exchange.temperature for run in self.runs for exchange in run.exchanges} - {0}
        at = " and ".join(f"{temperature:g}" for temperature in sorted(temperatures))
        seeded = f" The seed is {seed}." if seed and not other_seeds else ""
        if samples == 1:
            return f"One sample a task, at temperature 0{f', but for further drafts, at {at}' if at else ''}.{seeded}"
        # This shows whether the server really sampled: one that ignores the temperature sends the same draft each time.
        tasks = [results for run in self.runs for results in run.by_task.values()]
        variety = fmean([len({result.solution.attempts[0].code for result in results}) for results in tasks] or [0])
        return (
            f"{samples} samples a task, each drafted on its own at temperature {at or 0}; tests and repairs are at "
            f"temperature 0. A task's samples began with {variety:.1f} different programs on average.{seeded}"
        )

    def published_rows(self) -> list[Row]:
        return [
            {"Model": model, "Source": "published", "Metric": f"pass@{k}", **{cell: f"{row[cell]:.2f}" for cell in row}}
            for (model, k), row in self.experiment.published.items()
        ]

    def published_notes(self, *, is_shown: bool = True) -> Iterator[str]:
        """Says how our way differs from the paper's, and what must stand beside its rows where they are shown."""
        if self.experiment.name.endswith(INLINE):
            yield "Our model wrote its tests in the same reply as its code, as the paper's did."
        else:
            yield (
                "Our TestWriter sees only the task. The paper's model wrote its tests in the same reply as its code, "
                "as ours does with --inline-tests."
            )
        if is_shown:
            source = f"They are from {PAPER}, which gives no temperature or interval."
            yield f"Published rows were not measured here. {source}"
        if is_shown and not self.has_the_papers_tasks:
            yield (
                f"Ours is not the whole of HumanEval. The published figures are on its {PAPERS_TASKS} tasks, "
                "and so cannot be compared with ours."
            )

    @cached_property
    def data(self) -> dict[str, list[dict[str, Any]]]:
        """What the experiment adds to each list of the JSON."""
        audits = {folder: audit.figures for folder, audit in self.study.audits.items()}
        cells = [
            {
                "cell": run.name,
                **{name: value for name, value in summary.summary(run).items() if name not in _OF_THE_STUDY},
                **({"temperature": 0.0} if run.settings.samples == 1 else {}),
                **_figures(run),
                "audit": audits.get(run.folder),
                "run": f"runs/{run.folder.name}",
            }
            for run in self.runs
        ]
        comparisons = {
            kind: [_pair_names(*pair, lambda run: run.settings.model_name()) | pairs[pair].as_json() for pair in pairs]
            for kind, pairs in self.pairs.items()
        }
        seeds = [
            {"model": cell.settings.model_name(), "cell": cell.name, "scores": cell.by_seed}
            | {"mean": fmean(cell.by_seed.values()), "standard_deviation": cell.seed_deviation}
            for cell in self.cells
            if cell.seed_deviation is not None
        ]
        published = [
            {"model": model, "cell": label, "k": k, "score": round(figure / 100, 4)}
            for (model, k), figures in self.experiment.published.items()
            for label, figure in figures.items()
        ]
        return {"cells": cells, **comparisons, "seeds": seeds, "published": published}

    def csv(self) -> str:
        """Writes a row for each cell under each seed."""
        names = ["seed"] * any(self.experiment.seeds) + ["temperature", "tasks", "samples", "passed", "missing"]
        rows = []
        for run, cell in zip(self.runs, self.data["cells"], strict=True):
            row = {name: cell[name] for name in names}
            for k in run.scores.ks:
                row |= _with_bounds(f"pass@{k}", run.scores.pass_at(k))
            if cell["plus"]:
                row |= {f"plus_{name}": cell["plus"][name] for name in ("tasks", "passed", *cell["intervals"])}
            row |= {f"pass@1_{level}": figures["pass@1"] for level, figures in cell["by_difficulty"].items()}
            rows.append(row | _figures(run))
        knobs = summary.knob_columns(self.runs, taken={"model", "cell", *(name for row in rows for name in row)})
        heads = [{"model": run.settings.model_name(self.study.shown), "cell": run.name} for run in self.runs]
        return summary.as_csv([head | own | row for head, own, row in zip(heads, knobs, rows, strict=True)], digits=6)


def as_data(study: Study, results: Sequence[ExperimentResults]) -> dict[str, Any]:
    """Returns the figures of some experiments for JSON. Scores are shares from 0 to 1, the published ones too."""
    runs, plan = study.distinct_runs(*(each.experiment for each in results)), study.plan
    return {
        "format": "codecot-ablation",
        "version": 1,
        "dataset": dataset_label(plan.dataset),
        "dataset_sha256": plan.dataset_sha256,
        "complete": all(run.is_complete for run in runs),
        "answer": Answer(runs).as_json() if any(run.results for run in runs) else None,
        "workflow": plan.workflow and plan.workflow.name,
        "model_versions": summary.model_versions(runs),
        "left_out": plan.left_out,
    } | {
        name: [{"experiment": each.experiment.name} | row for each in results for row in each.data[name]]
        for name in results[0].data
    }


def write_study_files(study: Study, *, always_published: bool) -> list[ExperimentResults]:
    """Writes the files of the study's experiments, and `results.csv` for all that its plan holds."""
    results = [ExperimentResults(study, experiment) for experiment in study.experiments]
    for each in results:
        data, tables = as_data(study, [each]), each.tables(always_published=always_published)
        runs = summary.pool_seeds(study.distinct_runs(each.experiment))
        plots = {knob: knob_plot(runs, knob) for knob in PLOTTED_KNOBS} | {"cost": cost_plot(runs)}
        files: dict[str, str | bytes] = {
            ".md": as_markdown(tables, lead=data["answer"]["text"] if data["answer"] else ""),
            ".tex": as_latex(tables),
            ".csv": each.csv(),
            ".json": json.dumps(data, indent=2) + "\n",
            **{f"-{name}.png": png(figure) for name, figure in plots.items() if figure},
        }
        for ending, content in files.items():
            write_atomically(study.folder / f"{each.experiment.name}{ending}", content)
    summary.write_results_csv(study.folder, study.distinct_runs(*study.plan.experiments))
    return results


def overview(study: Study, results: Sequence[ExperimentResults], *, always_published: bool, advise: bool) -> str:
    """Words the answer, and then shows each recipe once, however many cells or seeds share it."""

    def wrapped(paragraphs: Iterable[str]) -> str:
        return "\n".join(textwrap.fill(one_line(text), TERMINAL_WIDTH, break_on_hyphens=False) for text in paragraphs)

    def in_words(change: Comparison) -> str:
        return f"the change is {100 * change.difference:+.1f} points, and {change.noise()}."

    answer = Answer(study.distinct_runs())
    lead, runs, best = [f"On {_what_was_run(study)}:", str(answer)], answer.runs, answer.best
    if answer.comparison and _has_plus(runs) and (change := compare(answer.baseline.plus_scores, best.plus_scores)):
        lead.append(f"By the plus tests {in_words(change)}")
    table, rungs = standings(runs), rung_table([best])
    remarks = list(table.notes)
    for each in results:  # the files pair the models under every recipe, and the terminal only under the best
        for (before, after), change in each.pairs["model_comparisons"].items():
            if before.settings.model_copy(update={"model": best.settings.model}) == best.settings:
                first, second = (side.settings.model_name(study.shown) for side in (before, after))
                remarks.append(f"Under {before.settings.name}, from {first} to {second}, {in_words(change)}")
    remarks += [each.sampling_note() for each in results if each.experiment.samples > 1]
    remarks += _notes(runs, advise=advise)
    # Where there are prices, they say all that the tokens would.
    tokens = [heading for heading in table.header[:-1] if heading.startswith("Tokens/")]
    blocks = [wrapped(lead), as_text(table, [*tokens, *_LEAST_NEEDED]), wrapped(dict.fromkeys(remarks))]
    blocks += [f"{as_text(rungs)}\n{wrapped(rungs.notes)}"] if rungs.rows else []
    # The paper's rows are shown for the models that were run on its tasks, or on request all of them.
    ours = {summary.short_model_name(model.name).lower() for model in study.plan.models}
    for each in results:
        rows = [
            {heading.partition(" example")[0]: text for heading, text in row.items() if heading != "Source"}
            for row in each.published_rows()
            if always_published or (each.has_the_papers_tasks and str(row["Model"]).lower() in ours)
        ]
        if rows:
            quoted = as_text(Table.of("", rows, names=2))
            blocks.append(f"{each.experiment.title}, as published:\n{quoted}\n{wrapped(each.published_notes())}")
    return "\n\n".join(blocks)


def _pair_names(before: Run, after: Run, model_of: Callable[[Run], str | None]) -> Row:
    if before.name == after.name:
        return {"cell": before.name, "from": model_of(before), "to": model_of(after)}
    model = model_of(after if before.settings.ladder_models else before)
    return {"model": model, "from": before.name, "to": after.name}


def _what_was_run(study: Study) -> str:
    """For example `164 tasks of humaneval with openai/gpt-4o-mini`."""
    plan, shown = study.plan, study.shown
    models = " and ".join(dict.fromkeys(shown[model.name] for model in [*plan.models, *plan.ladder_models.values()]))
    strong = f", escalating to {shown[plan.strong_model.name]}" if plan.strong_model else ""
    workflow = f", in the workflow {plan.workflow.label}" if plan.workflow else ""
    return f"{counted(len(plan.task_ids), 'task')} of {dataset_label(plan.dataset)} with {models}{strong}{workflow}"


def _notes(runs: Sequence[Run], *, advise: bool = False) -> Iterator[str]:
    if any(run.missing for run in runs):
        yield _INCOMPLETE
    fullest = max(runs, key=lambda run: len(run.by_task))
    if _has_plus(runs) and (plus := fullest.plus_scores):
        which = f", on the {counted(plus.tasks, 'task')} that it has" * (plus.tasks < fullest.scores.tasks)
        yield f"Plus scores are of the same answers, by the tests of {dataset_label(plus.dataset or '')}{which}."
    yield from summary.notes(runs, advise=advise)


def _has_plus(runs: Sequence[Run]) -> bool:
    """Says whether one and the same plus set has graded all these runs' answers."""
    hashes = {run.plus_scores and run.plus_scores.dataset_sha256 for run in runs if run.results}
    return len(hashes) == 1 and None not in hashes


def _difficulties(cell: Run) -> Row:
    levels, parts = list(cell.settings.difficulties.values()), cell.scores.by_difficulty.items()
    return {f"{level} ({counted(levels.count(level), 'task')})": with_interval(own.pass_at()) for level, own in parts}


def _score(run: Run, k: int, *, plus: bool) -> str:
    scores = run.plus_scores if plus else run.scores
    if scores is None or (mean := scores.pass_at(k)) is None:
        return "not answered"
    return with_interval(mean) + f", incomplete: {len(scores.by_task(k)):,} tasks" * (not run.is_complete)


def _figures(run: Run) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for column in COLUMNS:
        value = column.value(run) if run.results else None
        figures |= _with_bounds(column.key, value) if isinstance(value, Mean) else {column.key: value}
    return figures


def _with_bounds(name: str, mean: Mean | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), mean or (None, None, None), strict=True))
