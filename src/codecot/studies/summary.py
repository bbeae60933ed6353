"""What is said of runs: their names, their summary for the terminal and for JSON, their caveats, and `results.csv`."""

import csv
import io
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from codecot.exchange import Cost
from codecot.models.budget import describe
from codecot.models.request import split_address
from codecot.storage.files import write_atomically
from codecot.studies.runs import Run, RunSettings, grouped, pooled
from codecot.studies.scoring import broken_task_notes
from codecot.wording import first_few, one_line

log = logging.getLogger(__name__)

_MOST_REASONS = 5
_FIRST_COLUMNS = b"model,recipe,run,seed,task_id,sample,"
_COSTS = ("requests", "prompt_tokens", "completion_tokens", "tokens", "dollars", "seconds")


def named(runs: Sequence[Run]) -> list[Run]:
    """Names each run by its `.cog` file or its recipe, and by what else tells it from the others, such as its model.

    Runs with equal settings go by their first label too, or else by their number.
    """
    models = shown_names((run.settings.model.name for run in runs), short_model_name)

    def details(settings: RunSettings) -> list[str | None]:
        return [
            None if settings.ladder_models else models[settings.model.name],  # a ladder's recipe names its models
            settings.workflow.label if settings.workflow else "",
            "tuned prompts" if settings.prompts and not settings.cog else "",
            f"{settings.samples} samples" if settings.samples > 1 else "",
            f"seed {settings.seed}" if settings.seed else "",
        ]

    columns = zip(*(details(run.settings) for run in runs), strict=True)
    varying = [column for column in columns if len(set(column) - {None}) > 1]
    own_names = [run.settings.name for run in runs]
    names = [", ".join(filter(None, parts)) for parts in zip(own_names, *varying, strict=True)]
    for marks in (["".join(run.labels[:1]) for run in runs], range(1, len(runs) + 1)):
        counts = Counter(names)
        names = [f"{own} ({mark})" if counts[own] > 1 and mark else own for own, mark in zip(names, marks, strict=True)]
    return [
        replace(run, name=name, labels=tuple(label for label in dict.fromkeys(run.labels) if label != name))
        for name, run in zip(names, runs, strict=True)
    ]


def pool_seeds(runs: Sequence[Run]) -> list[Run]:
    """Pools those of some `named` runs that differ only in their seed."""

    def but_for_seed(run: Run) -> tuple[str, str]:
        # A name leaves out much that makes two runs no repeats, such as the temperature or the model's weights.
        return run.name.removesuffix(f", seed {run.settings.seed}"), str(run.settings.comparable() | {"the seed": None})

    return [pooled(repeats, name) for (name, _), repeats in grouped((but_for_seed(run), run) for run in runs).items()]


def shown_names(names: Iterable[str], *shorter: Callable[[str], str]) -> dict[str, str]:
    """Returns what to show for each model: the first form that keeps it apart, down to its name without its address."""
    names, ways = set(names), [*shorter, lambda name: split_address(name)[0]]
    counts = {way: Counter(map(way, names)) for way in ways}
    return {name: next((way(name) for way in ways if counts[way][way(name)] == 1), name) for name in names}


def model_names(runs: Iterable[Run]) -> dict[str, str]:
    """Returns `shown_names` for the models of these runs."""
    return shown_names(model.name for run in runs for model in run.settings.models)


def short_model_name(name: str) -> str:
    """Returns the model's own name, without its provider, owner or server."""
    return name.partition("@")[0].rpartition("/")[2]


def model_versions(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Returns what the servers called each model. A name that only repeats the model's own is left out."""
    pairs = ((each.model or run.settings.model.name, each.model_version) for run in runs for each in run.exchanges)
    versions = grouped(dict.fromkeys(pair for pair in pairs if pair[1])).items()
    return {name: sorted(own) for name, own in versions if len(own) > 1 or not split_address(name)[0].endswith(own[0])}


def origin(run: Run) -> dict[str, Any]:
    """Says what ran, on which versions. A model's weights are known on a user's own server, or in a local file."""
    revisions = {each.name: each.revision or each.identity.partition("gguf:")[2][:12] for each in run.settings.models}
    return {
        "name": run.settings.name,
        "model": run.settings.model_name(),
        "model_versions": model_versions([run]),
        "model_revisions": {name: revision for name, revision in revisions.items() if revision},
    }


def origin_in_words(run: Run, among: Iterable[Run]) -> str:
    """For example `retry with gpt-4o (answered as gpt-4o-2024-08-06), 2025-03-01`."""
    facts, model = origin(run), run.settings.model_name(model_names(among))
    versions = [f"answered as {' and '.join(own)}" for own in facts["model_versions"].values()]
    versions += [f"revision {revision}" for revision in facts["model_revisions"].values()]
    date = f", {run.date[:10]}" if run.date else ""
    return f"{run.name} with {model} ({', '.join(versions) or 'no version is known'}){date}"


def summary(run: Run) -> dict[str, Any]:
    """Returns what `codecot run --json` prints."""
    settings, plus, escalation = run.settings, None, None
    if run.plus and run.plus_scores:
        plus = run.plus_scores.as_json(is_part=True) | run.plus.model_dump(include={"dataset", "broken_tasks"})
    if settings.strong_model:
        cheap, strong = run.rungs
        escalation = {"strong_model": strong.model, "answers": strong.asked}
        escalation |= {"cheap_cost": cheap.cost.model_dump(), "strong_cost": strong.cost.model_dump()}
    return {
        **origin(run),
        "recipe": dict(settings.recipe),
        "workflow": settings.workflow and settings.workflow.name,
        "seed": settings.seed,
        "dataset": settings.dataset,
        **run.scores.as_json(),
        "plus": plus,
        "temperature": max((exchange.temperature for exchange in run.exchanges), default=0.0),
        "used_examples": run.used_examples,
        "complete": run.is_complete,
        "missing": run.missing,
        **_poor_replies([run]),
        "no_usable_tests": sum(result.solution.verdict == "no usable tests" for result in run.results),
        "broken_tasks": dict(run.broken_tasks),
        "left_out": settings.left_out,
        "cost": run.cost.model_dump() if run.results else None,
        "unit_cost": run.unit_cost.as_json() if run.results else None,
        "rungs": [rung.model_dump() for rung in run.rungs],
        "evidence": run.evidence,
        "escalation": escalation,
    }


def summary_lines(run: Run, spent: Cost) -> Iterator[str]:
    """Words the scores, the recipe and the cost for the terminal. `spent` is what this command paid."""
    settings, scores, unit = run.settings, run.scores, run.unit_cost
    model, revisions = settings.model_name(model_names([run])), " + ".join(origin(run)["model_revisions"].values())
    total = f"{scores.passed:,} of {scores.samples:,} passed, on {settings.dataset} with {model}"
    yield from scores.lines(total + f" (revision {revisions})" * bool(revisions), run.plus_scores)
    workflow = f", in {settings.workflow.name}" if settings.workflow else ""
    seed = f", seed {settings.seed}" if settings.seed else ""
    yield f"Recipe: {settings.recipe.in_words()} ({run.name}){workflow}{seed}"
    yield f"Cost: {describe(run.cost)}. Spent now: {describe(spent)}."
    yield (
        f"Unit cost: {unit}. The requests for {unit.each} took {unit.median_seconds:,.1f} s at the median, "
        f"and {unit.p95_seconds:,.1f} s at the 95th percentile."
    )


def run_notes(run: Run, *, advise: bool = False) -> Iterator[str]:
    """Says what a reader must know before quoting one run's scores."""
    facts = summary(run)
    if run.missing:
        yield f"Incomplete: the scores leave out {run.missing:,} that got no answer."
    if run.used_examples:
        yield "The docstrings' examples were executed. They overlap the hidden tests, so say so beside this score."
    if facts["temperature"]:
        which = "Drafts" if run.settings.samples > 1 else "Further drafts"
        yield f"{which} were sampled at temperature {facts['temperature']:g}."
    yield from notes([run], advise=advise)
    if facts["no_usable_tests"]:
        yield f"Answers with no usable tests: {facts['no_usable_tests']:,}. Nothing checked them before grading."
    yield from broken_task_notes(run.broken_tasks)


def notes(runs: Sequence[Run], *, advise: bool = False) -> Iterator[str]:
    """Says what bears on all these runs' scores. With `advise` it names the flags that a new run could change."""
    shown = model_names(runs)
    for name, versions in model_versions(runs).items():
        mixed = " The scores mix these versions." * (len(versions) > 1)
        yield f"{shown.get(name, name)} answered as {first_few(versions)}.{mixed}"
    yield from left_out_notes({task: why for run in runs for task, why in run.settings.left_out.items()})
    poor = _poor_replies(runs)
    if poor["cut_off"]:
        tests = f" ({poor['cut_off_tests']:,} of them lists of tests)" * bool(poor["cut_off_tests"])
        advice = " Raise --max-tokens to let them end." * advise
        yield f"Replies cut off at the token limit: {poor['cut_off']:,}{tests}.{advice}"
    if poor["empty_replies"]:
        advice = " A model that thinks first needs a higher --max-tokens, or --no-thinking." * advise
        yield f"Empty replies: {poor['empty_replies']:,}.{advice}"
    if poor["filtered_replies"]:
        yield (
            f"Replies that the provider's content filter withheld: {poor['filtered_replies']:,}, "
            f"on {first_few(poor['filtered_tasks'])}. They were graded as they came."
        )
    grades = [run.plus for run in runs if run.plus and run.plus_scores]
    if broken := list(dict.fromkeys(task_id for each in grades for task_id in each.broken_tasks)):
        yield f"Broken plus tests, still counted: the task's own solution fails them on {first_few(broken)}."


def left_out_notes(left_out: Mapping[str, str]) -> Iterator[str]:
    """Gives a line for each of the commonest reasons. The JSON has every task."""
    reasons = grouped((reason.partition("\n")[0], task_id) for task_id, reason in left_out.items())
    ranked = sorted(reasons.items(), key=lambda item: -len(item[1]))
    for reason, task_ids in ranked[:_MOST_REASONS]:
        yield f"Left out, and not counted as wrong: {first_few(task_ids)}. Cause: {reason.rstrip('.')}."
    if others := [task_id for _, task_ids in ranked[_MOST_REASONS:] for task_id in task_ids]:
        yield f"Left out for other reasons, which --json gives: {first_few(others)}."


def _poor_replies(runs: Sequence[Run]) -> dict[str, Any]:
    exchanges = {exchange.key: exchange for run in runs for exchange in run.exchanges}.values()
    results = (result for run in runs for result in run.results)
    filtered = (result.task_id for result in results if any(each.filtered for each in result.solution.exchanges))
    return {
        "cut_off": sum(exchange.cut_off for exchange in exchanges),
        "cut_off_tests": sum(exchange.cut_off and exchange.purpose == "tests" for exchange in exchanges),
        "empty_replies": sum(not exchange.reply.strip() and not exchange.filtered for exchange in exchanges),
        "filtered_replies": sum(exchange.filtered for exchange in exchanges),
        "filtered_tasks": list(dict.fromkeys(filtered)),
    }


def evidence_text(evidence: Mapping[str, float]) -> str:
    """For example `examples 80%, generated tests 15%, no evidence 5%`."""
    return ", ".join(f"{'no evidence' if kind == 'none' else kind} {share:.0%}" for kind, share in evidence.items())


def as_csv(rows: Sequence[Mapping[str, Any]], digits: int) -> str:
    """Writes numbers as numbers, and what is unknown as nothing. Text stays text, in the header too."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return round(value, digits) if isinstance(value, float) else value
        text = one_line(value)
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it as a formula

    header = list(dict.fromkeys(name for row in [max(rows, key=len), *rows] for name in row))
    lines: list[list[Any]] = [header, *([row.get(name) for name in header] for row in rows)]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(cell, line) for line in lines)
    return stream.getvalue()


def knob_columns(runs: Sequence[Run], taken: set[str]) -> list[dict[str, Any]]:
    """Gives each run's value of every knob that some run uses. One whose name is taken gets `knob_` before it."""
    used = {knob for run in runs for knob in run.settings.knobs}
    return [{f"knob_{k}" if k in taken else k: value for k, value in run.settings.recipe if k in used} for run in runs]


def write_results_csv(folder: Path, runs: Sequence[Run]) -> None:
    """Writes a row for every sample of every task of the runs, whose own folders are in or below `folder`."""
    path = folder / "results.csv"
    if path.exists():
        with path.open("rb") as stream:
            if stream.read(len(_FIRST_COLUMNS)) != _FIRST_COLUMNS:
                log.warning("%s is not as codecot wrote it, so it was left alone. Move it to get a new one.", path)
                return
    shown = model_names(runs)
    parts = [list(_rows(run, shown, run.folder.relative_to(folder).as_posix())) for run in runs]
    knobs = knob_columns(runs, taken={name for rows in parts for row in rows for name in row})
    write_atomically(path, as_csv([row | own for rows, own in zip(parts, knobs, strict=True) for row in rows], 9))


def _rows(run: Run, shown: Mapping[str, str], place: str) -> Iterator[dict[str, Any]]:
    settings, results = run.settings, {(each.task_id, each.sample): each for each in run.charged_once()}
    names = {"model": settings.model_name(shown), "recipe": settings.name, "run": place, "seed": settings.seed}
    for task_id, sample in itertools.product(settings.task_ids, settings.sample_numbers):
        row: dict[str, Any] = names | {"task_id": task_id, "sample": sample}
        row |= {"difficulty": settings.difficulties.get(task_id)} if settings.difficulties else {}
        if not (result := results.get((task_id, sample))):
            yield row | {"verdict": "unanswered", "passed": None}
            continue
        solution, cost = result.solution, result.solution.cost
        row |= {"verdict": result.status, "passed": int(result.passed)}
        if run.plus and run.plus_scores:
            status = run.plus.statuses[result.digest]
            row["plus_passed"] = status and int(status == "passed")
        yield row | {
            "own_tests": solution.verdict,
            "drafts": sum(attempt.kind == "draft" for attempt in solution.attempts),
            "repairs": sum(attempt.kind == "repair" for attempt in solution.attempts),
            "escalated": int(any(attempt.rung for attempt in solution.attempts)),
            "filtered": int(any(exchange.filtered for exchange in solution.exchanges)),
            **{name: getattr(cost, name) for name in _COSTS},
            "rung": solution.answer.rung + 1,
            "evidence": solution.evidence,
        }
