"""What `codecot score` reports, as JSON fields and in words."""

import statistics
from collections.abc import Iterator
from typing import Any

from codecot.evaluation.datasets import left_out_in_words
from codecot.evaluation.intervals import interval
from codecot.evaluation.samples import Samples
from codecot.evaluation.scoring import Score, by_difficulty
from codecot.wording import counted

Summary = dict[str, Any]
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")


def summarise(samples: Samples, score: Score) -> Summary:
    return {
        "dataset": samples.dataset.name,
        "dataset_tasks": len(samples.dataset.problems),
        "tasks": len(samples.problems),
        "samples": samples.rows_by_task.total(),
        **{status: score.count(status) for status in ("passed", "failed", "timeout")},
        **{f"pass@{k}": value for k, value in score.pass_at.items()},
        "intervals": {f"pass@{k}": bounds for k, bounds in score.intervals.items()},
        "by_difficulty": {
            difficulty: {"tasks": len(values), "pass@1": statistics.fmean(values), "interval": interval(values)}
            for difficulty, values in by_difficulty(samples, score).items()
        },
        "cut_off": samples.cut_off,
        "without_code": samples.without_code,
        "not_python": sum(grade.message.startswith(_SYNTAX_ERRORS) for grade in score.grades if grade),
        "fenced": samples.fenced.total(),
        "too_early": samples.too_early,
        "left_out": samples.left_out,
        "broken_tasks": score.broken_tasks,
    }


def advice_on(samples: Samples) -> Iterator[str]:
    """What the user should know about how the file was understood."""
    for field, rows in samples.fenced.items():
        yield (
            f'"{field}" is chat with a code fence, and so not Python, in {counted(rows, "row")}. '
            'Call the field "reply" to have the code read out of it.'
        )
    if rows := samples.preferred["completion"]:
        yield f'Graded "completion" in {counted(rows, "row")} that also had a "solution", which EvalPlus would grade.'
    if rows := samples.preferred["solution"]:
        yield f'Graded "solution" in {counted(rows, "row")} whose "completion" was empty.'


def in_words(summary: Summary) -> Iterator[str]:
    plus = summary.get("plus")
    if plus:
        yield f"{'':9}{summary['dataset']:<38} {plus['dataset']}"
    for name in summary["intervals"]:
        columns = [_estimate(one[name], one["intervals"][name]) for one in (summary, plus) if one]
        yield f"{name:<9}{' '.join(f'{column:<38}' for column in columns)}".rstrip()
    for difficulty, level in summary["by_difficulty"].items():
        estimate = _estimate(level["pass@1"], level["interval"])
        yield f"  {difficulty:<7}{estimate} pass@1 on {counted(level['tasks'], 'task')}"
    yield from _counts(summary)
    if summary["too_early"]:
        yield f"Samples from before --since, not graded: {summary['too_early']:,}"
    if summary["cut_off"]:
        yield f"Replies cut off, as by a token limit: {summary['cut_off']:,} (graded as they are)"
    if summary["without_code"]:
        yield f"Replies without code: {summary['without_code']:,}"
    if summary["not_python"]:
        yield f"Samples that are not valid Python, as when an editor changes their indents: {summary['not_python']:,}"
    if summary["left_out"]:
        yield left_out_in_words(summary["left_out"])
    for task_id in summary.get("weak_tasks", ()):
        yield f"Weak task: an empty answer passes {task_id}"
    if plus:
        yield f"By the tests of {plus['dataset']}:"
        yield from (f"  {line}" for line in _counts(plus))


def _estimate(value: float, bounds: tuple[float, float]) -> str:
    return f"{value:7.2%} (95% interval {100 * bounds[0]:.1f} to {100 * bounds[1]:.1f})"


def _counts(summary: Summary) -> Iterator[str]:
    yield "Samples: {samples:,} ({passed:,} passed, {failed:,} failed, {timeout:,} timed out)".format_map(summary)
    partial = "; pass@k covers only these" if summary["tasks"] < summary["dataset_tasks"] else ""
    yield "Tasks: {tasks:,} of {dataset_tasks:,} in {dataset}".format_map(summary) + partial
    for task_id, message in summary["broken_tasks"].items():
        reason = message.partition("\n")[0]
        yield f"Broken task, still counted: {task_id} fails its own solution ({reason})"
