"""The tables of runs and studies, which the terminal, Markdown, LaTeX and HTML all show.

To add a column to all of them, and to a study's CSV and JSON, add it to `COLUMNS`. A table holds nothing that differs
between a run and its replay.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from codecot.reporting.tables import NOTHING, Table
from codecot.studies.audit import METHOD, SHARES, Audit
from codecot.studies.comparison import Comparison, baseline_of, compare
from codecot.studies.runs import Run, grouped, pooled
from codecot.studies.scoring import Scores
from codecot.studies.statistics import Mean, dollars
from codecot.studies.study import INLINE, PAPER, PAPERS_TASKS, Experiment, Study, dataset_label
from codecot.studies.summary import evidence_text, model_names, notes
from codecot.wording import counted

Row = dict[str, str | None]
Pairs = dict[tuple[Run, Run], Comparison]  # each is two cells on one model, or one cell on two models

_SEEDS_NOTE = "pass@1 in percent. A seed changes only the sampled drafts, so a recipe that has none does not vary."
_INCOMPLETE = (
    "INCOMPLETE. A score marked so covers only the tasks that were answered; the others are not counted as wrong. "
    "Run the same command again to finish."
)


class Column(NamedTuple):
    """A figure of a run. One that no run has is left out."""

    key: str  # its name in CSV and JSON; a `Mean` also gives `key_low` and `key_high`
    heading: str  # its name in the table of costs, if it is shown there
    value: Callable[[Run], float | Mean | None]
    spell: Callable[[float], str] = "{:,.0f}".format
    in_standings: bool = False  # whether it is also in the standings, which must fit a terminal

    def text(self, run: Run, form: str = "{} ({}-{})") -> str | None:
        if isinstance(value := self.value(run), Mean):
            return form.format(*map(self.spell, value))
        return None if value is None else self.spell(value)


COLUMNS = [
    Column("requests", "Requests", lambda run: run.cost.requests),
    Column("prompt_tokens", "", lambda run: run.cost.prompt_tokens),
    Column("completion_tokens", "", lambda run: run.cost.completion_tokens),
    Column("tokens", "Tokens", lambda run: run.cost.tokens),
    Column("dollars", "Dollars", lambda run: run.cost.dollars, "{:,.4f}".format),
    Column("tokens_a_task", "Tokens/{unit}", lambda run: run.unit_cost.tokens, in_standings=True),
    Column("dollars_per_1000_tasks", "$/1k {unit}s", lambda run: run.unit_cost.dollars, dollars, in_standings=True),
    Column("median_seconds", "Seconds, median", lambda run: run.unit_cost.median_seconds, "{:,.1f}".format),
    Column("p95_seconds", "Seconds, 95%", lambda run: run.unit_cost.p95_seconds, "{:,.1f}".format),
]


def standings(runs: Sequence[Run]) -> Table:
    """Sets each run against its baseline, which comes first. Pool the seeds before. `items` are the rows' runs."""
    answered = [run for run in runs if run.results]
    baselines, unit = {run: baseline_of(run, answered) for run in answered}, _unit(answered)
    by_model = grouped((run.settings.model_name(), run) for run in runs).values()
    items = [run for own in by_model for run in sorted(own, key=lambda run: baselines.get(run) is not run)]

    def row(run: Run) -> Row:
        scores, mean = run.scores, run.scores.pass_at()
        if mean is None:
            return {"Recipe": run.name, "pass@1": "not answered"}
        marks = " [examples]" * (run.used_examples and "examples=on" not in run.name)
        change = None if baselines[run] is run else compare(baselines[run].scores, scores)
        return {
            "Recipe": run.name + marks + " (incomplete)" * (not run.is_complete),
            "Passed": f"{scores.passed:,}/{scores.samples:,}",
            "pass@1": _percent(mean.value),
            "95% interval": f"{_percent(mean.low)}-{_percent(mean.high)}",
            "SD": _percent(run.seed_deviation),
            **{f"pass@{k}": _share(scores, k) for k in scores.ks[1:]},
            **{level: _share(part) for level, part in scores.by_difficulty.items()},
            "Plus": _share(run.plus_scores),
            "Change": "baseline" if baselines[run] is run else f"{100 * change.difference:+.1f}" if change else None,
            "p": _p(change) if change else "",
            "Verdict": change.verdict.split()[-1] if change else "",
            **{each.heading.format(unit=unit): each.text(run, "{}") for each in COLUMNS if each.in_standings},
        }

    own = "its model's" if len(set(baselines.values())) > 1 else "the"
    remarks = [f"Scores are in percent. A change is against {own} baseline, task by task."]
    if any(run.settings.ladder_models for run in answered) and own != "the":
        remarks.append("A ladder has the baseline of its first model.")
    if any(run.seeds for run in runs):
        remarks.append("pass@1 is the mean over the seeds, and SD is the standard deviation between them.")
    return Table.of("Standings", list(map(row, items)), remarks, items=items)


def rung_table(runs: Sequence[Run]) -> Table:
    """Shows which rung answered how many tasks at what cost, for each run that has several."""
    ladders, shown = [run for run in runs if run.rungs], model_names(runs)
    rows: list[Row] = [
        {
            "Recipe": run.name if number == 1 and len(runs) > 1 else "",
            "Rung": f"{number}. {shown[rung.model]}",
            **{name.title(): f"{getattr(rung, name):,}" for name in ("drafts", "asked", "answered", "passed")},
            "Tokens": f"{rung.cost.tokens:,}",
            "Dollars": None if rung.cost.dollars is None else f"{rung.cost.dollars:,.4f}",
        }
        for run in ladders
        for number, rung in enumerate(run.rungs, start=1)
    ]
    remarks = [f"What decided the answers of {run.name}: {evidence_text(run.evidence)}." for run in ladders]
    return Table.of("by rung", rows, remarks, names=2)


def audit_table(audits: Mapping[str, Audit]) -> Table:
    """Shows how far the generated tests could be trusted, in each of the runs that `audits` has by name."""

    def text(count: int, total: int, interval: tuple[float, float]) -> str:
        return f"{_with_interval(Mean(count / total, *interval))}, {count:,}/{total:,}" if total else NOTHING

    rows = [
        {"Run": name} | {heading: text(**audit.figures[share]) for share, heading in SHARES.items()}
        for name, audit in audits.items()
    ]
    remarks = [f"{METHOD} Figures are in percent, with the 95% interval and the count."]
    for note, names in grouped((note, name) for name, audit in audits.items() for note in audit.notes()).items():
        remarks.append(note + f" ({'; '.join(names)})" * (len(names) < len(audits)))
    return Table.of("audit of the generated tests", rows, remarks)


class ExperimentResults:
    """An experiment's figures. `cells` has a run for each label on each model, named so and pooled over `runs`."""

    def __init__(self, study: Study, experiment: Experiment) -> None:
        self.study, self.experiment = study, experiment
        repeats = grouped(((run.settings.model_name(), run.name), run) for run in study.cells(experiment))
        self.cells = [pooled(group, label) for (_, label), group in repeats.items()]
        self.runs = [run for cell in self.cells for run in cell.repeats]
        self.has_plus = has_plus(self.cells)

    @cached_property
    def pairs(self) -> dict[str, Pairs]:
        """Compares the planned pairs on each model, by both kinds of tests, and each model with each other one.

        A ladder meets the other cell of its pair on every model.
        """
        models = [model.name for model in self.study.plan.models]
        ladders = {cell.name: cell for cell in self.cells if cell.settings.ladder_models}
        plain = {(cell.settings.model.name, cell.name): cell for cell in self.cells if cell.name not in ladders}
        labels = [[self.experiment.cells[index].label for index in pair] for pair in self.experiment.pairs]
        planned = [
            [ladders.get(label) or plain[model, label] for label in pair] for model in models or [""] for pair in labels
        ]
        between_models = [
            [plain[model, label] for model in two]
            for two, label in itertools.product(itertools.combinations(models, 2), self.experiment.labels)
            if label not in ladders
        ]

        def compared(pairs: Iterable[list[Run]], tests: str) -> Pairs:
            return {(a, b): change for a, b in pairs if (change := compare(getattr(a, tests), getattr(b, tests)))}

        return {
            "comparisons": compared(planned, "scores"),
            "plus_comparisons": compared(planned if self.has_plus else [], "plus_scores"),
            "model_comparisons": compared(between_models, "scores"),
        }

    def tables(self, *, always_published: bool = False) -> list[Table]:
        """Published rows are shown where ours are on the same tasks."""
        study, experiment = self.study, self.experiment
        runs = [replace(run, name=study.label(experiment, run)) for run in self.runs if run.results]
        others = {
            "seeds": self._by_cell("over the seeds", self._seeds, _SEEDS_NOTE),
            "difficulty": self._by_cell("by difficulty", _difficulties, "pass@1 in percent, with the 95% interval."),
            "comparisons": self._comparisons("paired comparisons", self.pairs["comparisons"]),
            "plus-comparisons": self._comparisons(
                "paired comparisons by the plus tests", self.pairs["plus_comparisons"]
            ),
            "models": self._comparisons("model against model", self.pairs["model_comparisons"]),
            "cost": _costs(runs),
            "rungs": rung_table(runs),
            "audit": audit_table({run.name: study.audits[run.folder] for run in runs if run.folder in study.audits}),
        }
        return [self._scores(always_published or has_the_papers_tasks(study))] + [
            replace(table, title=f"{experiment.title}, {table.title}", id=f"{experiment.name}-{id}")
            for id, table in others.items()
            if table.rows
        ]

    def _scores(self, show_published: bool) -> Table:
        """A grid has a row for each cell, and one of the paper's tables a column."""
        experiment, seeds = self.experiment, len(self.experiment.seeds)
        kinds = list(itertools.product([False, True] if self.has_plus else [False], self.cells[0].scores.ks))
        remarks = [f"Percent, with the 95% interval, on {what_was_run(self.study)}.", self.sampling_note()]
        if seeds > 1:
            remarks.append(f"Each score rests on the samples of the {seeds} seeds, and pass@1 is their mean.")
        if any(cell.recipe.examples for cell in experiment.cells):
            remarks.append("Cells marked [examples] ran the docstring's examples, which overlap the hidden tests.")
        remarks += study_notes(self.cells)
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
            {"Model": model, "Source": "ours, plus" if plus else "ours", "Metric": f"pass@{k}"}
            | {cell.name: _score(cell, k, plus=plus) for cell in cells}
            for model, cells in grouped((c.settings.model_name(self.study.shown), c) for c in self.cells).items()
            for plus, k in kinds
        ]
        quoted = published_rows(experiment) if show_published else []
        remarks += published_notes(self.study, experiment, is_shown=show_published)
        numbers = range(len(rows), len(rows) + len(quoted))
        return Table.of(experiment.title, rows + quoted, remarks, names=3, id=experiment.name, quoted=numbers)

    def _seeds(self, cell: Run) -> Row:
        if cell.seed_deviation is None:
            return {}
        spread = {"Mean": fmean(cell.by_seed.values()), "Standard deviation": cell.seed_deviation}
        shares = {f"Seed {seed}": cell.by_seed.get(seed) for seed in self.experiment.seeds} | spread
        return {heading: _percent(share) for heading, share in shares.items()}

    def _by_cell(self, title: str, figures: Callable[[Run], Row], note: str) -> Table:
        return Table.of(title, [self._names(cell) | own for cell in self.cells if (own := figures(cell))], [note], 2)

    def _comparisons(self, title: str, pairs: Pairs) -> Table:
        headings = max(pairs.values(), key=lambda change: change.is_sampled).headings if pairs else ()
        rows: list[Row] = [
            {
                **{heading.title(): name for heading, name in pair_names(*pair, self._model).items()},
                "Tasks": f"{change.tasks:,}",
                "Change": change.change().replace("points (95% interval ", "("),
                **dict(zip(headings, (f"{len(change.fixed):,}", f"{len(change.broken):,}"), strict=True)),
                "p": _p(change),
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


def pair_names(before: Run, after: Run, model_of: Callable[[Run], str | None]) -> Row:
    if before.name == after.name:
        return {"cell": before.name, "from": model_of(before), "to": model_of(after)}
    return {
        "model": model_of(after if before.settings.ladder_models else before),
        "from": before.name,
        "to": after.name,
    }


def what_was_run(study: Study) -> str:
    """For example `164 tasks of humaneval with openai/gpt-4o-mini`."""
    plan, shown = study.plan, study.shown
    models = " and ".join(dict.fromkeys(shown[model.name] for model in [*plan.models, *plan.ladder_models.values()]))
    strong = f", escalating to {shown[plan.strong_model.name]}" if plan.strong_model else ""
    workflow = f", in the workflow {plan.workflow.label}" if plan.workflow else ""
    return f"{counted(len(plan.task_ids), 'task')} of {dataset_label(plan.dataset)} with {models}{strong}{workflow}"


def study_notes(runs: Sequence[Run], *, advise: bool = False) -> Iterator[str]:
    if any(run.missing for run in runs):
        yield _INCOMPLETE
    fullest = max(runs, key=lambda run: len(run.by_task))
    if has_plus(runs) and (plus := fullest.plus_scores):
        which = f", on the {counted(plus.tasks, 'task')} that it has" * (plus.tasks < fullest.scores.tasks)
        yield f"Plus scores are of the same answers, by the tests of {dataset_label(plus.dataset or '')}{which}."
    yield from notes(runs, advise=advise)


def has_plus(runs: Sequence[Run]) -> bool:
    """Says whether one and the same plus set has graded all these runs' answers."""
    hashes = {run.plus_scores and run.plus_scores.dataset_sha256 for run in runs if run.results}
    return len(hashes) == 1 and None not in hashes


def has_the_papers_tasks(study: Study) -> bool:
    return study.plan.dataset == "humaneval" and len(study.plan.task_ids) == PAPERS_TASKS


def published_rows(experiment: Experiment) -> list[Row]:
    return [
        {"Model": model, "Source": "published", "Metric": f"pass@{k}", **{cell: f"{row[cell]:.2f}" for cell in row}}
        for (model, k), row in experiment.published.items()
    ]


def published_notes(study: Study, experiment: Experiment, *, is_shown: bool = True) -> Iterator[str]:
    """Says how our way differs from the paper's, and what must stand beside its rows where they are shown."""
    if experiment.name.endswith(INLINE):
        yield "Our model wrote its tests in the same reply as its code, as the paper's did."
    else:
        yield (
            "Our TestWriter sees only the task. The paper's model wrote its tests in the same reply as its code, "
            "as ours does with --inline-tests."
        )
    if is_shown:
        yield f"Published rows were not measured here. They are from {PAPER}, which gives no temperature or interval."
    if is_shown and not has_the_papers_tasks(study):
        yield (
            f"Ours is not the whole of HumanEval. The published figures are on its {PAPERS_TASKS} tasks, "
            "and so cannot be compared with ours."
        )


def _costs(runs: Sequence[Run]) -> Table:
    unit = _unit(runs)
    rows = [
        {"Run": run.name, "Passed": f"{run.scores.passed:,} of {run.scores.samples:,}"}
        | {column.heading.format(unit=unit): column.text(run) for column in COLUMNS if column.heading}
        for run in runs
    ]
    note = (
        "What each cell would cost alone. A request that cells share was paid for once. Brackets hold 95% "
        f"intervals. Seconds are those that the requests for one {unit} took when they were first made."
    )
    return Table.of("cost", rows, [note])


def _difficulties(cell: Run) -> Row:
    levels, parts = list(cell.settings.difficulties.values()), cell.scores.by_difficulty.items()
    return {f"{level} ({counted(levels.count(level), 'task')})": _with_interval(own.pass_at()) for level, own in parts}


def _unit(runs: Sequence[Run]) -> str:
    return "answer" if any(len(run.results) > len(run.by_task) for run in runs) else "task"


def _score(run: Run, k: int, *, plus: bool) -> str:
    scores = run.plus_scores if plus else run.scores
    if scores is None or (mean := scores.pass_at(k)) is None:
        return "not answered"
    return _with_interval(mean) + f", incomplete: {len(scores.by_task(k)):,} tasks" * (not run.is_complete)


def _share(scores: Scores | None, k: int = 1) -> str | None:
    mean = scores and scores.pass_at(k)
    return _percent(mean.value) if mean else None


def _with_interval(mean: Mean | None) -> str:
    return "{} ({}-{})".format(*map(_percent, mean)) if mean else NOTHING


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.1f}"


def _p(comparison: Comparison) -> str:
    return comparison.p_text.removeprefix("p ").removeprefix("= ").replace(" ", "")
