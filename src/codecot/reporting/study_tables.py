"""The tables of runs, which the terminal, Markdown, LaTeX and HTML all show.

To add a column to all of them, and to a study's CSV and JSON, add it to `COLUMNS`. A table holds nothing that differs
between a run and its replay.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from codecot.reporting.tables import NOTHING, Row, Table, percent, with_interval
from codecot.studies.audit import METHOD, SHARES, Audit
from codecot.studies.comparison import baseline_of, compare
from codecot.studies.runs import Run, grouped
from codecot.studies.scoring import Scores
from codecot.studies.statistics import Mean, dollars
from codecot.studies.summary import evidence_text, model_names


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


def standings(runs: Sequence[Run], *, best_first: bool = False) -> Table:
    """Sets each run against its baseline, which by default comes first. Pool the seeds before. `items` are the runs."""
    answered = [run for run in runs if run.results]
    baselines, unit = {run: baseline_of(run, answered) for run in answered}, _unit(answered)
    by_model = grouped((run.settings.model_name(), run) for run in runs).values()
    items = [run for own in by_model for run in sorted(own, key=lambda run: baselines.get(run) is not run)]
    if best_first:
        items.sort(key=lambda run: -run.pass_at_1)

    def row(run: Run) -> Row:
        scores, mean = run.scores, run.scores.pass_at()
        if mean is None:
            return {"Recipe": run.name, "pass@1": "not answered"}
        marks = " [examples]" * (run.used_examples and "examples=on" not in run.name)
        change = None if baselines[run] is run else compare(baselines[run].scores, scores)
        return {
            "Recipe": run.name + marks + " (incomplete)" * (not run.is_complete),
            "Passed": f"{scores.passed:,}/{scores.samples:,}",
            "pass@1": percent(mean.value),
            "95% interval": f"{percent(mean.low)}-{percent(mean.high)}",
            "SD": percent(run.seed_deviation),
            **{f"pass@{k}": _share(scores, k) for k in scores.ks[1:]},
            **{level: _share(part) for level, part in scores.by_difficulty.items()},
            "Plus": _share(run.plus_scores),
            "Change": "baseline" if baselines[run] is run else f"{100 * change.difference:+.1f}" if change else None,
            "p": change.p_figure if change else "",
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
        return f"{with_interval(Mean(count / total, *interval))}, {count:,}/{total:,}" if total else NOTHING

    rows = [
        {"Run": name} | {heading: text(**audit.figures[share]) for share, heading in SHARES.items()}
        for name, audit in audits.items()
    ]
    remarks = [f"{METHOD} Figures are in percent, with the 95% interval and the count."]
    for note, names in grouped((note, name) for name, audit in audits.items() for note in audit.notes()).items():
        remarks.append(note + f" ({'; '.join(names)})" * (len(names) < len(audits)))
    return Table.of("audit of the generated tests", rows, remarks)


def cost_table(runs: Sequence[Run]) -> Table:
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


def _unit(runs: Sequence[Run]) -> str:
    return "answer" if any(len(run.results) > len(run.by_task) for run in runs) else "task"


def _share(scores: Scores | None, k: int = 1) -> str | None:
    mean = scores and scores.pass_at(k)
    return percent(mean.value) if mean else None
