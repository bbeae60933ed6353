"""A run's figures, as data and in words."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from codecot.evaluation.datasets import Dataset
from codecot.evaluation.grader import grade_canonical
from codecot.exchange import Cost, Exchange
from codecot.models.prices import describe
from codecot.recipe import STRATEGIES, Recipe
from codecot.sandbox import usable_cpus
from codecot.studies.results import Run
from codecot.studies.statistics import interval, with_interval


def summarise(run: Run, spent: Cost, broken_tasks: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Scores cover the tasks that were answered; `missing` counts the others."""
    settings = run.settings
    exchanges = distinct_exchanges([run])
    scores = {k: list(run.task_scores(k).values()) for k in (1, 5, 10, 100) if k <= settings.samples}
    return {
        "recipe": settings.recipe.model_dump(),
        "model": settings.model.name,
        "dataset": settings.dataset,
        "tasks": len(run.by_task()),
        "samples": len(run.results),
        "passed": run.passed,
        **{f"pass@{k}": run.pass_at(k) for k in scores},
        "intervals": {f"pass@{k}": list(interval(scores[k])) for k in scores if scores[k]},
        "temperature": max((exchange.temperature for exchange in exchanges), default=0.0),
        "used_examples": any(case.origin == "example" for result in run.results for case in result.solution.tests),
        "complete": run.is_complete,
        "missing": run.missing,
        **count_poor_replies(exchanges),
        "no_usable_tests": sum(result.solution.verdict == "no usable tests" for result in run.results),
        "broken_tasks": dict(broken_tasks or {}),
        "cost": run.cost.model_dump(),
        "spent": spent.model_dump(),
    }


def distinct_exchanges(runs: Sequence[Run]) -> list[Exchange]:
    return list({e.key: e for run in runs for result in run.results for e in result.solution.exchanges}.values())


def count_poor_replies(exchanges: Sequence[Exchange]) -> dict[str, int]:
    return {
        "cut_off": sum(exchange.cut_off for exchange in exchanges),
        "cut_off_tests": sum(exchange.cut_off and exchange.purpose == "tests" for exchange in exchanges),
        "empty_replies": sum(not exchange.reply.strip() for exchange in exchanges),
    }


def find_broken_tasks(run: Run, dataset: Dataset, executor: Executor | None = None) -> dict[str, str]:
    """The tasks whose own solution fails, and how. One that any sample passed is sound, and is not tried."""
    if run.stopped_by:
        return {}  # whoever pressed Ctrl-C is not kept waiting
    unsolved = {task_id for task_id, score in run.task_scores().items() if score == 0}
    problems = [problem for problem in dataset.problems if problem.task.task_id in unsolved]
    with ThreadPoolExecutor(usable_cpus()) as local:
        grades = zip(problems, (executor or local).map(grade_canonical, problems), strict=True)
        return {problem.task.task_id: own.message or own.status for problem, own in grades if own and not own.passed}


def in_words(summary: dict[str, Any]) -> str:
    return "\n".join(
        [
            *(f"{name:<8} {with_interval(summary[name], bounds)}" for name, bounds in summary["intervals"].items()),
            "{passed:,} of {samples:,} passed, on {dataset} with {model}".format_map(summary),
            f"Recipe: {recipe_in_words(Recipe(**summary['recipe']))}",
            f"Cost: {describe(Cost(**summary['cost']))}. Spent now: {describe(Cost(**summary['spent']))}.",
            *caveats(summary),
        ]
    )


def recipe_in_words(recipe: Recipe) -> str:
    return next((f"{name} ({recipe})" for name, preset in STRATEGIES.items() if preset == recipe), str(recipe))


def caveats(summary: dict[str, Any]) -> Iterator[str]:
    """What a reader must know before quoting the scores."""
    if not summary["complete"]:
        yield f"Incomplete: the scores leave out {summary['missing']:,} that got no answer."
    if summary["used_examples"]:
        yield "The docstrings' examples were executed. They overlap the hidden tests, so say so beside this score."
    if summary["temperature"]:
        which = "Drafts" if summary["samples"] > summary["tasks"] else "Further drafts"
        yield f"{which} were sampled at temperature {summary['temperature']:g}."
    yield from poor_replies_in_words(summary)
    if summary["no_usable_tests"]:
        yield f"Answers with no usable tests: {summary['no_usable_tests']:,}. Nothing checked them before grading."
    for task_id, message in summary["broken_tasks"].items():
        reason = message.partition("\n")[0]
        yield f"Broken task, still counted: {task_id} fails its own solution ({reason})"


def poor_replies_in_words(counts: Mapping[str, int]) -> Iterator[str]:
    if counts["cut_off"]:
        tests = f" ({counts['cut_off_tests']:,} of them lists of tests)" if counts["cut_off_tests"] else ""
        yield f"Replies cut off at the token limit: {counts['cut_off']:,}{tests}. Raise --max-tokens to let them end."
    if counts["empty_replies"]:
        fix = "A model that thinks first needs a higher --max-tokens, or --no-thinking."
        yield f"Empty replies: {counts['empty_replies']:,}. {fix}"
