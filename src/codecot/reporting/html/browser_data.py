"""What the task browser shows of each run."""

import difflib
import functools
from collections.abc import Collection
from typing import Any

from codecot.exchange import Exchange
from codecot.models.prices import describe
from codecot.reporting.html.contents import Contents, Entry, Verdicts
from codecot.solution import Attempt
from codecot.studies.results import TaskResult

_CONTEXT_LINES = 8


def browser_data(contents: Contents) -> list[dict[str, Any]]:
    return [_run(entry, contents.verdicts) for entry in contents.entries]


def _run(entry: Entry, verdicts: Verdicts) -> dict[str, Any]:
    run, answered = entry.run, entry.run.by_task()
    causes = {unanswered.task_id: unanswered.why for unanswered in run.unanswered}

    def task(task_id: str) -> dict[str, Any]:
        wrong_tests = entry.audits[task_id].wrong_tests if task_id in entry.audits else set()
        samples = [_sample(entry, result, wrong_tests, verdicts) for result in answered.get(task_id, [])]
        return {"id": task_id, "samples": samples, "unanswered": causes.get(task_id)}

    tasks = [task(task_id) for task_id in run.settings.task_ids]
    return {"name": entry.name, "dataset": run.settings.dataset_sha256, "tasks": tasks}


def _sample(entry: Entry, result: TaskResult, wrong_tests: Collection[str], verdicts: Verdicts) -> dict[str, Any]:
    solution = result.solution
    doubts = {doubt.case: doubt.reason for doubt in solution.doubted}

    def attempt(attempt: Attempt) -> dict[str, Any]:
        is_answer = attempt.completion == solution.answer.completion
        return {
            **attempt.model_dump(exclude={"completion"}),
            "exchange": _exchange(solution.exchanges[attempt.exchange]),
            "diff": None if attempt.parent is None else _diff(solution.attempts[attempt.parent].code, attempt.code),
            "right": result.passed if is_answer else verdicts.get(entry.key_of(result, attempt)),
        }

    return {
        **result.model_dump(include={"prompt", "entry_point", "status", "message"}),
        **solution.model_dump(include={"code", "verdict", "chosen", "reason"}),
        "cost": describe(solution.cost),
        "tests": [
            {**case.model_dump(), "doubt": doubts.get(number), "wrong": case.source in wrong_tests}
            for number, case in enumerate(solution.tests)
        ],
        "test_exchanges": [_exchange(exchange) for exchange in solution.exchanges if exchange.purpose == "tests"],
        "attempts": [attempt(each) for each in solution.attempts],
    }


def _exchange(exchange: Exchange) -> dict[str, Any]:
    return exchange.model_dump(include={"messages", "temperature", "reply", "cut_off"})


@functools.lru_cache(maxsize=4096)
def _diff(before: str, after: str) -> str:
    """A unified diff from its first line of code on; empty where nothing changed."""
    lines = difflib.unified_diff(_lines(before), _lines(after), n=_CONTEXT_LINES, lineterm="")
    return "\n".join(list(lines)[3:])


def _lines(code: str) -> list[str]:
    return code.rstrip("\n").split("\n") if code else []
