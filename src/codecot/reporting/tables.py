"""A study's figures as tables of plain text. They hold nothing that differs between a run and its replay."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from codecot.exchange import Cost
from codecot.models.request import Source
from codecot.reporting import published
from codecot.reporting.figures import comparisons_of, model_comparisons_of, score_of, spread_of
from codecot.reporting.table_notes import score_notes
from codecot.studies.audit import METHOD, Audit, Share
from codecot.studies.breakdowns import by_difficulty, escalation_of, levels_of
from codecot.studies.comparison import Comparison
from codecot.studies.experiments import Experiment
from codecot.studies.results import Run
from codecot.studies.study import Study
from codecot.studies.summary import ks_of
from codecot.wording import counted

NOTHING = "-"
_COMPARISON_COLUMNS = ["Tasks", "Change", "Fixed", "Broken", "p", "Verdict", "Change in cost"]


@dataclass(frozen=True)
class Table:
    """The first `names` columns say what a row is, and the others hold figures. No text is escaped yet."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    names: int = 1


def tables_of(study: Study) -> list[Table]:
    return [table for experiment in study.plan.experiments for table in experiment_tables(study, experiment)]


def experiment_tables(study: Study, experiment: Experiment, *, always_published: bool = False) -> list[Table]:
    """Published rows are shown where ours are on the same tasks, or with `always_published`."""
    plus, is_the_papers = study.on_plus([experiment]), bool(published.published_for(experiment))
    show_published = always_published or published.has_the_papers_tasks(study.plan)
    tables = [
        _paper_layout(study, experiment, show_published) if is_the_papers else _grid_scores(study, experiment),
        _seeds(study, experiment),
        _difficulties(study, experiment),
        _comparisons(study, experiment, "paired comparisons"),
        *([_comparisons(plus, experiment, "paired comparisons by the plus tests")] if plus else []),
        _model_comparisons(study, experiment),
        _costs(study, experiment),
    ]
    return [table for table in tables if table.rows]


def audit_table(study: Study, experiment: Experiment, audits: Mapping[str, Audit]) -> Table | None:
    """`audits` are by the name of a run's folder. Cells without generated tests have no row."""
    found = [(c, run, audits.get(study.plan.run_name(run.settings))) for c, run in study.runs_of(experiment)]
    audited = [(_names(study, run.settings.model, experiment.label_of(c)), audit) for c, run, audit in found if audit]
    if not audited:
        return None
    remarks = (text for _, audit in audited for text in (audit.left_out_in_words(), audit.wrong_examples_in_words()))
    return Table(
        f"{experiment.title}, audit of the generated tests",
        [*_name_columns(study, "Cell"), *audited[0][1].shares()],
        [[*names, *map(_share, audit.shares().values())] for names, audit in audited],
        [f"{METHOD} Percentages have their 95% intervals.", *dict.fromkeys(filter(None, remarks))],
        names=len(audited[0][0]),
    )


def _paper_layout(study: Study, experiment: Experiment, show_published: bool) -> Table:
    """One of the paper's tables, with a column for each cell."""
    rows = [
        [model.name, source, f"pass@{k}", *(_score(graded.run_of(model, experiment, c), k) for c in experiment.cells)]
        for model in study.plan.models
        for source, graded in (("ours", study), ("ours, plus", study.on_plus([experiment])))
        for k in ks_of(experiment.samples)
        if graded
    ]
    notes = [*score_notes(study, experiment), published.how_tests_were_written(experiment)]
    if show_published:
        for (name, k), figures in published.published_for(experiment).items():
            blanks = [NOTHING] * (len(experiment.cells) - len(figures))
            rows.append([name, "published", f"pass@{k}", *(f"{figure:.2f}" for figure in figures), *blanks])
        notes += published.notes_on(study.plan)
    header = ["Model", "Source", "Metric", *(cell.label for cell in experiment.cells)]
    return Table(experiment.title, header, rows, notes, names=3)


def _grid_scores(study: Study, experiment: Experiment) -> Table:
    sets = {"": study, " plus": study.on_plus([experiment])}
    columns = {f"pass@{k}{name}": (each, k) for name, each in sets.items() if each for k in ks_of(experiment.samples)}
    rows = [
        [*names, *(_score(graded.pooled_run(model, experiment, label), k) for graded, k in columns.values())]
        for names, model, label in _rows(study, experiment)
    ]
    notes = score_notes(study, experiment)
    recipes = [str(cell.recipe).split() for cell in experiment.cells]
    if shared := [setting for setting in recipes[0] if all(setting in recipe for recipe in recipes)]:
        notes.append(f"Every cell has {' '.join(shared)}.")
    return _by_cell(study, experiment.title, list(columns), rows, notes)


def _seeds(study: Study, experiment: Experiment) -> Table:
    rows = []
    for names, model, label in _rows(study, experiment):
        if spread := spread_of(study, model, experiment, label):
            shares = [*map(spread.scores.get, experiment.seeds), spread.mean, spread.standard_deviation]
            rows.append([*names, *(NOTHING if share is None else f"{100 * share:.1f}" for share in shares)])
    header = [*(f"Seed {seed}" for seed in experiment.seeds), "Mean", "Standard deviation"]
    note = "pass@1 in percent. A seed changes only the sampled drafts, so a recipe that has none does not vary."
    return _by_cell(study, f"{experiment.title}, over the seeds", header, rows, [note])


def _difficulties(study: Study, experiment: Experiment) -> Table:
    difficulties = study.plan.difficulties
    rows = [
        [*names, *map(_score, by_difficulty(study.pooled_run(model, experiment, label), difficulties).values())]
        for names, model, label in (_rows(study, experiment) if difficulties else ())
    ]
    header = [
        f"{level} ({counted([*difficulties.values()].count(level), 'task')})" for level in levels_of(difficulties)
    ]
    note = "pass@1 in percent, with the 95% interval."
    return _by_cell(study, f"{experiment.title}, by difficulty", header, rows, [note])


def _comparisons(study: Study, experiment: Experiment, title: str) -> Table:
    pairs = comparisons_of(study, experiment)
    rows = [[*_names(study, pair.model, pair.before), pair.after, *_comparison(pair.comparison)] for pair in pairs]
    names = [*_name_columns(study, "From"), "To"]
    notes = _comparison_notes(experiment, [pair.comparison for pair in pairs])
    return Table(f"{experiment.title}, {title}", [*names, *_COMPARISON_COLUMNS], rows, notes, names=len(names))


def _model_comparisons(study: Study, experiment: Experiment) -> Table:
    pairs = model_comparisons_of(study, experiment)
    rows = [[pair.label, pair.before.name, pair.after.name, *_comparison(pair.comparison)] for pair in pairs]
    notes = _comparison_notes(experiment, [pair.comparison for pair in pairs])
    header = ["Cell", "From", "To", *_COMPARISON_COLUMNS]
    return Table(f"{experiment.title}, model against model", header, rows, notes, names=3)


def _comparison_notes(experiment: Experiment, comparisons: Sequence[Comparison]) -> list[str]:
    tests = " or the ".join(dict.fromkeys(comparison.test for comparison in comparisons))
    notes = [
        f"Paired on the tasks that both cells answered. The change is in points of pass@1, with its 95% interval. "
        f"p is by the {tests}, not corrected for the number of comparisons; from 0.05 up a change is within noise."
    ]
    if len(experiment.seeds) > 1:
        notes.append("Each seed's answer counts as a sample of its task, and the cost is that of all seeds.")
    if experiment.samples > 1 or len(experiment.seeds) > 1:
        notes.append("Fixed and broken count the tasks whose share of passing samples rose and fell.")
    return notes


def _comparison(comparison: Comparison) -> list[str]:
    (low, high), cost = comparison.interval, comparison.cost_change
    price = NOTHING if cost is None else f"{cost.tokens:+,} tokens"
    if cost is not None and cost.dollars is not None:
        price += f", {'-' if cost.dollars < 0 else '+'}${abs(cost.dollars):,.4f}"
    return [
        f"{comparison.tasks:,}",
        f"{100 * comparison.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})",
        str(len(comparison.fixed)),
        str(len(comparison.broken)),
        p_value(comparison),
        "within noise" if comparison.within_noise else "real gain" if comparison.difference > 0 else "real loss",
        price,
    ]


def _costs(study: Study, experiment: Experiment) -> Table:
    runs = [(experiment.label_of(cell), run) for cell, run in study.runs_of(experiment) if run.results]
    figures = [_cost_figures(run) for _, run in runs]
    header = list(dict.fromkeys(name for each in figures for name in each))
    header = [name for name in header if any(each.get(name, "no price") != "no price" for each in figures)]
    rows = [
        [*_names(study, run.settings.model, label), *(each.get(name, NOTHING) for name in header)]
        for (label, run), each in zip(runs, figures, strict=True)
    ]
    notes = ["What each cell would cost alone. A request that cells share was paid for once."]
    if "Escalated" in header:
        notes.append("Requests, tokens and dollars are of both models. The strong model's are part of them.")
    return _by_cell(study, f"{experiment.title}, cost", header, rows, notes)


def _cost_figures(run: Run) -> dict[str, str]:
    cost, answers = run.cost, len(run.results)
    figures = {"Passed": f"{run.passed:,} of {answers:,}", "Requests": f"{cost.requests:,}"}
    figures |= {"Tokens": f"{cost.tokens:,}", "Dollars": _dollars(cost)}
    if escalation := escalation_of(run):
        figures["Escalated"] = f"{escalation.answers:,} of {answers:,}"
        figures["Strong model's tokens"] = f"{escalation.strong_cost.tokens:,}"
        figures["Strong model's dollars"] = _dollars(escalation.strong_cost)
    return figures


def _dollars(cost: Cost) -> str:
    return "no price" if cost.dollars is None else f"{cost.dollars:,.4f}"


def _score(run: Run, k: int = 1) -> str:
    score = score_of(run, k)
    if score is None:
        return "not answered"
    return _percent(score.value, score.interval) + ("" if run.is_complete else f", incomplete: {score.tasks:,} tasks")


def _share(share: Share) -> str:
    if not share.total:
        return NOTHING
    return f"{share.count:,}/{share.total:,}, {_percent(share.count / share.total, share.interval)}"


def _percent(value: float, bounds: tuple[float, float]) -> str:
    return f"{100 * value:.1f} ({100 * bounds[0]:.1f}-{100 * bounds[1]:.1f})"


def p_value(comparison: Comparison) -> str:
    return "<0.001" if comparison.p < 0.001 else f"{comparison.p:.3f}"


def _rows(study: Study, experiment: Experiment) -> Iterator[tuple[list[str], Source, str]]:
    """The names that start a row, with its model and label."""
    return ((_names(study, model, label), model, label) for model in study.plan.models for label in experiment.repeats)


def _by_cell(study: Study, title: str, header: list[str], rows: list[list[str]], notes: list[str]) -> Table:
    names = _name_columns(study, "Cell")
    return Table(title, [*names, *header], rows, notes, names=len(names))


def _name_columns(study: Study, name: str) -> list[str]:
    return ["Model", name] if len(study.plan.models) > 1 else [name]


def _names(study: Study, model: Source, label: str) -> list[str]:
    return [model.name, label] if len(study.plan.models) > 1 else [label]
