"""A run's figures, as data and in words."""

from typing import Any

from codecot.models.prices import describe
from codecot.solution import Cost
from codecot.studies.results import Run


def summarise(run: Run, spent: Cost) -> dict[str, Any]:
    """Scores cover the tasks that were answered; `missing` counts the others."""
    settings = run.settings
    exchanges = {e.key: e for result in run.results for e in result.solution.exchanges}.values()
    return {
        "recipe": settings.recipe.model_dump(),
        "model": settings.model.name,
        "dataset": settings.dataset,
        "tasks": len(run.by_task()),
        "samples": len(run.results),
        "passed": run.passed,
        **{f"pass@{k}": run.pass_at(k) for k in (1, 5, 10, 100) if k <= settings.samples},
        "complete": run.is_complete,
        "missing": run.missing,
        "cut_off": sum(exchange.cut_off for exchange in exchanges),
        "empty_replies": sum(not exchange.reply.strip() for exchange in exchanges),
        "no_usable_tests": sum(result.solution.verdict == "no usable tests" for result in run.results),
        "cost": run.cost.model_dump(),
        "spent": spent.model_dump(),
    }


def in_words(summary: dict[str, Any]) -> str:
    lines = [f"{name} {value:.1%}" for name, value in summary.items() if name.startswith("pass@") and value is not None]
    lines.append("{passed} of {samples} passed, on {dataset} with {model}".format_map(summary))
    lines.append(f"Cost: {describe(Cost(**summary['cost']))}. Spent now: {describe(Cost(**summary['spent']))}.")
    return "\n".join(lines)
