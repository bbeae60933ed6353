"""A study's figures as tables of plain text. They hold nothing that differs between a run and its replay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from codecot.models.request import Source
from codecot.reporting import published
from codecot.reporting.figures import comparisons_of, ks_of, score_of
from codecot.studies.audit import METHOD, Audit, Share
from codecot.studies.comparison import Comparison
from codecot.studies.experiments import Experiment
from codecot.studies.results import Run
from codecot.studies.study import Plan, Study
from codecot.studies.summary import count_poor_replies, distinct_exchanges, poor_replies_in_words
from codecot.wording import counted

_NOTHING = "-"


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


def experiment_tables(study: Study, experiment: Experiment) -> list[Table]:
    scores = _beside_the_paper if experiment.name in published.PUBLISHED else _grid_scores
    tables = [scores(study, experiment), _comparisons(study, experiment), _costs(study, experiment)]
    return [table for table in tables if table.rows]


def audit_table(study: Study, experiment: Experiment, audits: Mapping[str, Audit]) -> Table | None:
    """`audits` are by the name of a run's folder. Cells without generated tests have no row."""
    found = [(c, run, audits.get(study.plan.run_name(run.settings))) for c, run in study.runs_of(experiment)]
    audited = [(_names(study, run, cell.label), audit) for cell, run, audit in found if audit]
    if not audited:
        return None
    notes = [
        f"{METHOD} Percentages have their 95% intervals.",
        *dict.fromkeys(audit.left_out_in_words() for _, audit in audited if audit.left_out_in_words()),
    ]
    return Table(
        f"{experiment.title}, audit of the generated tests",
        [*_name_columns(study, "Cell"), *audited[0][1].shares()],
        [[*names, *map(_share, audit.shares().values())] for names, audit in audited],
        notes,
        names=len(audited[0][0]),
    )


def _beside_the_paper(study: Study, experiment: Experiment) -> Table:
    rows = []
    for model in study.plan.models:
        runs = [study.run_of(model, experiment, cell) for cell in experiment.cells]
        rows += [[model.name, "ours", f"pass@{k}", *(_score(r, k) for r in runs)] for k in ks_of(experiment)]
    for (name, k), figures in published.PUBLISHED[experiment.name].items():
        blanks = [_NOTHING] * (len(experiment.cells) - len(figures))
        rows.append([name, "published", f"pass@{k}", *(f"{figure:.2f}" for figure in figures), *blanks])
    notes = [
        *_score_notes(study, experiment),
        f"Published rows are quoted from {published.SOURCE}, which gives no temperature or interval. They were not "
        "measured here. The paper's model writes its tests beside its own code; our TestWriter sees only the task.",
    ]
    if not _is_whole_humaneval(study.plan):
        notes.append(
            f"Ours is not the whole of HumanEval. The published figures are on its {published.TASKS} tasks, "
            "and so cannot be compared with ours."
        )
    header = ["Model", "Source", "Metric", *(cell.label for cell in experiment.cells)]
    return Table(experiment.title, header, rows, notes, names=3)


def _grid_scores(study: Study, experiment: Experiment) -> Table:
    ks, names = ks_of(experiment), _name_columns(study, "Cell")
    rows = [[*_names(study, run, c.label), *(_score(run, k) for k in ks)] for c, run in study.runs_of(experiment)]
    notes = _score_notes(study, experiment)
    recipes = [str(cell.recipe).split() for cell in experiment.cells]
    if shared := [setting for setting in recipes[0] if all(setting in recipe for recipe in recipes)]:
        notes.append(f"Every cell has {' '.join(shared)}.")
    return Table(experiment.title, [*names, *(f"pass@{k}" for k in ks)], rows, notes, names=len(names))


def _score_notes(study: Study, experiment: Experiment) -> list[str]:
    plan, runs = study.plan, [run for _, run in study.runs_of(experiment)]
    notes = []
    if not all(run.is_complete for run in runs):
        notes.append(
            "INCOMPLETE. A score marked so covers only the tasks that were answered; the others are not counted "
            "as wrong. Run the same command again to finish."
        )
    models = " and ".join(model.name for model in plan.models)
    tasks = f"{counted(len(plan.task_ids), 'task')} of {plan.dataset_label}"
    notes.append(f"Percent, with the 95% interval, on {tasks} with {models}.")
    temperature = " and ".join(dict.fromkeys(f"{model.sampling.temperature:g}" for model in plan.models))
    if experiment.samples > 1:
        notes.append(
            f"{experiment.samples} samples a task, each drafted by its own request at temperature {temperature}; "
            f"tests and repairs are at temperature 0.{_variety(runs)}"
        )
    else:
        has_further = any(cell.recipe.ensemble > 1 or cell.recipe.guard for cell in experiment.cells)
        further = f", but for further drafts, at {temperature}" if has_further else ""
        notes.append(f"One sample a task, at temperature 0{further}.")
    if any(cell.recipe.examples for cell in experiment.cells):
        notes.append("Cells marked [examples] ran the docstring's examples as tests, which overlap the hidden tests.")
    return [*notes, *poor_replies_in_words(count_poor_replies(distinct_exchanges(runs)))]


def _variety(runs: Sequence[Run]) -> str:
    """Shows whether the server really sampled: one that ignores the temperature sends the same draft each time."""
    tasks = [results for run in runs for results in run.by_task().values()]
    counts = [len({result.solution.attempts[0].code for result in results}) for results in tasks]
    return f" A task's samples began with {fmean(counts):.1f} different programs on average." if counts else ""


def _comparisons(study: Study, experiment: Experiment) -> Table:
    pairs = comparisons_of(study, experiment)
    rows = [
        [*_model_column(study, pair.model), pair.before.label, pair.after.label, *_comparison(pair.comparison)]
        for pair in pairs
    ]
    names = [*_name_columns(study, "From"), "To"]
    header = [*names, "Tasks", "Change", "Fixed", "Broken", "p", "Verdict", "Change in cost"]
    tests = " or the ".join(dict.fromkeys(pair.comparison.test for pair in pairs))
    notes = [
        f"Paired on the tasks that both cells answered. The change is in points of pass@1, with its 95% interval. "
        f"p is by the {tests}, not corrected for the number of comparisons; from 0.05 up a change is within noise."
    ]
    if experiment.samples > 1:
        notes.append("Fixed and broken count the tasks whose share of passing samples rose and fell.")
    return Table(f"{experiment.title}, paired comparisons", header, rows, notes, names=len(names))


def _comparison(comparison: Comparison) -> list[str]:
    (low, high), cost = comparison.interval, comparison.cost_change
    price = _NOTHING if cost is None else f"{cost.tokens:+,} tokens"
    if cost is not None and cost.dollars is not None:
        price += f", {'-' if cost.dollars < 0 else '+'}${abs(cost.dollars):,.4f}"
    return [
        f"{comparison.tasks:,}",
        f"{100 * comparison.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})",
        str(len(comparison.fixed)),
        str(len(comparison.broken)),
        "<0.001" if comparison.p < 0.001 else f"{comparison.p:.3f}",
        "within noise" if comparison.within_noise else "real gain" if comparison.difference > 0 else "real loss",
        price,
    ]


def _costs(study: Study, experiment: Experiment) -> Table:
    costs = [(cell, run, run.cost) for cell, run in study.runs_of(experiment) if run.results]
    is_priced = any(cost.dollars is not None for _, _, cost in costs)
    rows = []
    for cell, run, cost in costs:
        figures = [f"{run.passed:,} of {len(run.results):,}", f"{cost.requests:,}", f"{cost.tokens:,}"]
        dollars = "no price" if cost.dollars is None else f"{cost.dollars:,.4f}"
        rows.append([*_names(study, run, cell.label), *figures, *([dollars] if is_priced else [])])
    names = _name_columns(study, "Cell")
    header = [*names, "Passed", "Requests", "Tokens", *(["Dollars"] if is_priced else [])]
    note = "What each cell would cost alone. A request that cells share was paid for once."
    return Table(f"{experiment.title}, cost", header, rows, [note], names=len(names))


def _score(run: Run, k: int) -> str:
    score = score_of(run, k)
    if score is None:
        return "not answered"
    return _percent(score.value, score.interval) + ("" if run.is_complete else f", incomplete: {score.tasks:,} tasks")


def _share(share: Share) -> str:
    if not share.total:
        return _NOTHING
    return f"{share.count:,}/{share.total:,}, {_percent(share.count / share.total, share.interval)}"


def _percent(value: float, bounds: tuple[float, float]) -> str:
    return f"{100 * value:.1f} ({100 * bounds[0]:.1f}-{100 * bounds[1]:.1f})"


def _is_whole_humaneval(plan: Plan) -> bool:
    return plan.dataset == "humaneval" and len(plan.task_ids) == published.TASKS


def _model_column(study: Study, model: Source) -> list[str]:
    return [model.name] if len(study.plan.models) > 1 else []


def _name_columns(study: Study, name: str) -> list[str]:
    return ["Model", name] if len(study.plan.models) > 1 else [name]


def _names(study: Study, run: Run, label: str) -> list[str]:
    return [*_model_column(study, run.settings.model), label]
