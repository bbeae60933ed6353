"""What `ablate` prints: the answer, and one table that fits a terminal."""

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from statistics import stdev

from codecot.columns import in_columns
from codecot.reporting import published
from codecot.reporting.figures import paired
from codecot.reporting.table_formats import one_line
from codecot.reporting.table_notes import INCOMPLETE, sampling_note, warnings_about, what_was_run
from codecot.reporting.tables import NOTHING, p_value
from codecot.studies.answer import Answer, answer_cost, baseline_of, find_answer, ran_examples
from codecot.studies.breakdowns import by_difficulty
from codecot.studies.experiments import Experiment
from codecot.studies.names import NamedRun, pool_seeds, short_model_name, study_runs
from codecot.studies.results import Run
from codecot.studies.statistics import interval
from codecot.studies.study import Study
from codecot.studies.summary import ks_of

WIDTH = 100
_NARROWEST_NAMES = 24
_LEAST_NEEDED = ("Passed", "95% interval", "pass@5", "p")  # dropped in this order while the table is too wide


def overview(study: Study, experiments: Sequence[Experiment], *, always_published: bool = False) -> str:
    """A run that several cells share has one row, and so have a recipe's repeats under several seeds."""
    runs = study_runs(study, experiments)
    answer, plus = find_answer(runs), study.on_plus(experiments)
    if answer is None:
        return ""
    blocks = [
        _wrapped([f"On {what_was_run(study)}:", answer.in_words(), *_on_plus(answer, plus, experiments)]),
        _table(study, runs, study_runs(plus, experiments) if plus else []),
        _wrapped(dict.fromkeys(_notes(study, experiments, runs, answer))),
        *(_published(study, experiment, always_published) for experiment in experiments),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _on_plus(answer: Answer, plus: Study | None, experiments: Sequence[Experiment]) -> Iterator[str]:
    """Whether the winner's gain holds under the plus tests."""
    runs = {named.name: named.run for named in pool_seeds(study_runs(plus, experiments))} if plus else {}
    if runs and answer.comparison and (change := paired(runs[answer.baseline.name], runs[answer.best.name])):
        yield f"By the plus tests the change is {change.in_brief()}."


def _table(study: Study, runs: Sequence[NamedRun], plus_runs: Sequence[NamedRun]) -> list[str]:
    pooled, plus = pool_seeds(runs), {named.name: named.run for named in pool_seeds(plus_runs)}
    answered = [named for named in pooled if named.run.results]
    baselines = {named.name: baseline_of(named, answered) for named in answered}
    models = study.plan.models
    pooled.sort(key=lambda named: (models.index(named.run.settings.model), baselines.get(named.name) is not named))
    prices = [answer_cost(named.run)[1] for named in answered]
    is_priced = None not in prices and any(prices)
    rows = []
    for named in pooled:
        figures = {"pass@1": "not answered"}
        if named.run.results:
            figures = _scores(study, named, plus.get(named.name)) | _change(named, baselines[named.name])
            tokens, dollars = answer_cost(named.run)
            figures |= (
                {"$/1k tasks": f"{1000 * (dollars or 0):,.2f}"} if is_priced else {"Tokens/task": f"{tokens:,.0f}"}
            )
        rows.append(figures)
    header = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    header = [name for name in header if any(row.get(name) for row in rows)]
    top, *blocks = _fitted([_marked(named) for named in pooled], header, rows, "Recipe")
    for model, own in itertools.groupby(zip(pooled, blocks, strict=True), lambda pair: pair[0].run.settings.model):
        top += _wrapped([f"{model.name}:"]) if len(models) > 1 else []
        top += [line for _, block in own for line in block]
    return top


def _scores(study: Study, named: NamedRun, plus: Run | None) -> dict[str, str]:
    run = named.run
    low, high = interval(list(run.task_scores().values()))
    figures = {"Passed": f"{run.passed:,}/{len(run.results):,}", "pass@1": _share(run)}
    figures["95% interval"] = f"{100 * low:.1f}-{100 * high:.1f}"
    if len(scores := [each.pass_at() or 0.0 for each in named.seeds if each.is_complete]) > 1:
        figures["SD"] = f"{100 * stdev(scores):.1f}"
    samples = named.seeds[0].settings.samples if named.seeds else run.settings.samples
    figures |= {f"pass@{k}": _share(run, k) for k in ks_of(samples)[1:]}
    figures |= {level: _share(part) for level, part in by_difficulty(run, study.plan.difficulties).items()}
    return figures | ({"Plus": _share(plus)} if plus else {})


def _change(named: NamedRun, baseline: NamedRun) -> dict[str, str]:
    change = None if named is baseline else paired(baseline.run, named.run)
    if change is None:
        return {"Change": "baseline" if named is baseline else NOTHING, "p": "", "Verdict": ""}
    verdict = "noise" if change.within_noise else "gain" if change.difference > 0 else "loss"
    return {"Change": f"{100 * change.difference:+.1f}", "p": p_value(change), "Verdict": verdict}


def _share(run: Run, k: int = 1) -> str:
    share = run.pass_at(k)
    return NOTHING if share is None else f"{100 * share:.1f}"


def _marked(named: NamedRun) -> str:
    is_incomplete = named.run.results and not named.run.is_complete
    needs_mark = ran_examples(named.run) and "examples=on" not in named.name
    return _without_model(named) + " [examples]" * needs_mark + " (incomplete)" * bool(is_incomplete)


def _without_model(named: NamedRun) -> str:
    model = named.run.settings.model.name
    return ", ".join(part for part in named.name.split(", ") if part not in (model, short_model_name(model)))


def _fitted(names: Sequence[str], header: list[str], rows: Sequence[dict[str, str]], title: str) -> list[list[str]]:
    """The lines of the header and of each row. Long names wrap, and the least needed columns give way to them."""

    def cells() -> list[list[str]]:
        return [list(map(one_line, header)), *([row.get(name, NOTHING) for name in header] for row in rows)]

    def room() -> int:
        return WIDTH - max(map(len, in_columns([["", *row] for row in cells()], left=1)))

    for name in _LEAST_NEEDED:
        if room() < min(_NARROWEST_NAMES, max(map(len, names))) and name in header:
            header = [other for other in header if other != name]
    blocks, width = [], max(room(), 12)
    for name, figures in zip([title, *names], cells(), strict=True):
        first, *rest = textwrap.wrap(one_line(name), width, subsequent_indent="  ", break_on_hyphens=False)
        blocks.append([[first, *figures], *([part, *[""] * len(figures)] for part in rest)])
    lines = iter(in_columns([row for block in blocks for row in block], left=1))
    return [[next(lines) for _ in block] for block in blocks]


def _notes(study: Study, experiments: Sequence[Experiment], runs: Sequence[NamedRun], answer: Answer) -> Iterator[str]:
    if not all(named.run.is_complete for named in runs):
        yield INCOMPLETE
    own = "its model's" if len(study.plan.models) > 1 else "the"
    yield f"Scores are in percent. A change is against {own} baseline, task by task."
    if any(named.seeds for named in pool_seeds(runs)):
        yield "A score is the mean over the seeds, and SD is the standard deviation between them."
    yield from _between_models(runs, answer)
    for experiment in experiments:
        if experiment.samples > 1:
            yield sampling_note(experiment, [run for _, run in study.runs_of(experiment)])
    yield from warnings_about(study, experiments)


def _between_models(runs: Sequence[NamedRun], answer: Answer) -> Iterator[str]:
    """Pairs the models under the best recipe. The files pair them under every one."""
    best = answer.best.run.settings
    same = [n for n in pool_seeds(runs) if n.run.settings.model_copy(update={"model": best.model}) == best]
    for before, after in itertools.combinations(same, 2):
        if change := paired(before.run, after.run):
            first, second = before.run.settings.model.name, after.run.settings.model.name
            yield f"Under {_without_model(before)}, from {first} to {second}, the change is {change.in_brief()}."


def _published(study: Study, experiment: Experiment, always: bool) -> list[str]:
    """The paper's rows for the models that were run on its tasks, or on request all of them."""
    names = [cell.label.replace(" examples", "").replace(" example", "") for cell in experiment.cells]
    rows = {
        f"{model} pass@{k}": {name: f"{figure:.2f}" for name, figure in zip(names, figures, strict=False)}
        for (model, k), figures in published.published_for(experiment).items()
        if always or published.is_comparable(study.plan, model)
    }
    if not rows:
        return []
    notes = [published.how_tests_were_written(experiment), *published.notes_on(study.plan)]
    table = _fitted(list(rows), names, list(rows.values()), "Model")
    return [f"{experiment.title}, as published:", *itertools.chain(*table), *_wrapped(notes)]


def _wrapped(paragraphs: Iterable[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(one_line(text), WIDTH, break_on_hyphens=False)]
