"""The data behind the page's list of tasks: every answer with its tests, drafts, repairs and requests."""

import ast
import base64
import difflib
import functools
import gzip
import json
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from codecot.exchange import Exchange
from codecot.models.budget import describe
from codecot.parsing.syntax import parse
from codecot.reporting.html.contents import Contents
from codecot.solution import Attempt
from codecot.studies.runs import Run, TaskResult
from codecot.studies.summary import model_names
from codecot.wording import counted, printable

_CONTEXT_LINES = 8
_QUOTE = "\n  in: "
_LONGEST_QUOTE = 2000
_OF_AN_ATTEMPT = {"kind", "parent", "reasoning", "code", "load_error", "passed", "failures", "undone"}


def packed_tasks(contents: Contents, runs: Sequence[Run], baselines: Mapping[Run, str], first: Run) -> str:
    """Return what `unpack` in browser.js reads. The list opens on the run `first`."""
    shown = [
        {"name": run.name, "labels": [*run.labels], "dataset": run.settings.dataset_sha256}
        | {"tasks": list(_tasks(contents, run)), "baseline": baselines.get(run)}
        for run in runs
    ]
    return _pack({"runs": shown, "first": runs.index(first)})


def _tasks(contents: Contents, run: Run) -> Iterator[dict[str, Any]]:
    causes = {unanswered.task_id: unanswered.why for unanswered in run.unanswered}
    for task_id in run.settings.task_ids:
        results = run.by_task.get(task_id, [])
        kinds = Counter(attempt.kind for result in results for attempt in result.solution.attempts)
        effort = {"sample": len(results)} if len(results) > 1 else kinds
        yield {
            "id": task_id,
            "difficulty": run.settings.difficulties.get(task_id),
            "effort": ", ".join(counted(count, kind) for kind, count in effort.items()),
            "samples": [_sample(contents, run, result) for result in results],
            "unanswered": causes.get(task_id),
        }


def _sample(contents: Contents, run: Run, result: TaskResult) -> dict[str, Any]:
    solution, audit = result.solution, contents.audits.get(run.folder)
    problem = audit.dataset.find(result.task_id) if audit else None
    wrong_tests = audit.by_task[result.task_id].wrong_tests if audit else set()
    models = model_names([run]) if run.rungs else {}  # they are named only where there are several
    rungs = [f"rung {number}: {models[rung.model]}" for number, rung in enumerate(run.rungs, start=1)]
    doubts = {doubt.case: doubt.reason for doubt in solution.doubted}
    used = {number for attempt in solution.attempts for number in _requests_of(attempt)}
    others = [exchange for number, exchange in enumerate(solution.exchanges) if number not in used]

    def attempt(attempt: Attempt) -> dict[str, Any]:
        is_answer = attempt.completion == solution.answer.completion
        exchanges = [solution.exchanges[number] for number in _requests_of(attempt)]
        marks = {
            "no request": not exchanges,
            "cut off": any(exchange.cut_off for exchange in exchanges),
            "filtered": any(exchange.filtered for exchange in exchanges),
        }
        verdict = contents.verdicts.get((run.settings.dataset_sha256, result.task_id, attempt.completion))
        return {
            **attempt.model_dump(include=_OF_AN_ATTEMPT),
            "exchanges": _exchanges(exchanges, models),
            "rung": rungs[attempt.rung] if attempt.rung < len(rungs) else None,
            "marks": [mark for mark, applies in marks.items() if applies],
            "diff": None if attempt.parent is None else _diff(solution.attempts[attempt.parent].code, attempt.code),
            "right": result.passed if is_answer else verdict,
        }

    return {
        **result.model_dump(include={"prompt", "entry_point", "status"}),
        **solution.model_dump(include={"chosen", "reason"}),
        "right": result.passed,
        "message": _with_whole_test(result.message, problem.test) if problem else result.message,
        "plus": run.plus and (status := run.plus.statuses.get(result.digest)) and f"The plus tests: {status}",
        "code": solution.answer.code,
        "program": solution.code,
        "cost": describe(solution.cost),
        "tests": [
            {**case.model_dump(), "doubt": doubts.get(number), "wrong": case.source in wrong_tests}
            for number, case in enumerate(solution.tests)
        ],
        "test_exchanges": _exchanges([each for each in others if each.purpose == "tests"], models),
        "other_exchanges": _exchanges([each for each in others if each.purpose != "tests"], models),
        "attempts": [attempt(each) for each in solution.attempts],
    }


def _requests_of(attempt: Attempt) -> list[int]:
    return [*attempt.earlier_exchanges, *([] if attempt.exchange is None else [attempt.exchange])]


def _exchanges(exchanges: Sequence[Exchange], models: Mapping[str, str]) -> list[dict[str, Any]]:
    """Give each the titles of its prompt and its reply, which are numbered if there are several."""
    shown = []
    for number, exchange in enumerate(exchanges, start=1):
        which = f" {number}" * (len(exchanges) > 1)
        model = f" to {models.get(exchange.model, exchange.model)}" if models and exchange.model else ""
        faults = {
            ", withheld by the provider's filter": exchange.filtered,
            ", cut off at the token limit": exchange.cut_off,
            ", empty": not exchange.reply.strip(),
        }
        titles = {
            "request_title": f"Prompt{which} as sent{model}, at temperature {exchange.temperature:g}",
            "reply_title": f"Reply{which}" + next((fault for fault, applies in faults.items() if applies), ""),
        }
        shown.append(exchange.model_dump(include={"messages", "reply"}) | titles)
    return shown


def _with_whole_test(message: str, test: str) -> str:
    """Put the whole hidden assertion where the grader's message quotes one line of it, or the start of one."""
    error, _, line = message.rpartition(_QUOTE)
    if not error or not line.startswith("assert"):
        return message
    assertions = _assertions(test)
    whole = [] if line in assertions else [each for each in assertions if each.startswith(line.removesuffix("..."))]
    if not whole:
        return message
    # The expected value comes last, so a very long test loses its middle.
    half = _LONGEST_QUOTE // 2
    quotes = [each if len(each) <= _LONGEST_QUOTE else f"{each[:half]} ... {each[-half:]}" for each in whole]
    return f"{error}\n  in{' one of' * (len(whole) > 1)}:\n" + textwrap.indent("\n".join(quotes), "    ")


@functools.lru_cache(maxsize=256)
def _assertions(test: str) -> list[str]:
    tree = parse(test)
    found = [node for node in ast.walk(tree) if isinstance(node, ast.Assert)] if tree else []
    return list(dict.fromkeys(textwrap.dedent(ast.get_source_segment(test, node, padded=True) or "") for node in found))


@functools.lru_cache(maxsize=4096)
def _diff(before: str, after: str) -> str:
    """Return a unified diff from its first line of code on, which is empty where nothing changed."""
    old, new = (code.rstrip("\n").split("\n") if code else [] for code in (before, after))
    return "\n".join(list(difflib.unified_diff(old, new, n=_CONTEXT_LINES, lineterm=""))[3:])


def _pack(data: Any) -> str:
    """Flatten `data` to its distinct values, in which a list or object holds the positions of its members.

    Runs share most of their prompts, replies and tests, and so each is kept once. The last entry is the whole.
    Being Base64, the result holds nothing that could end the element around it.
    """
    entries: list[Any] = []
    positions: dict[tuple[type, Any], int] = {}

    def add(value: Any) -> int:
        if isinstance(value, dict):
            value = {name: add(member) for name, member in value.items()}
            key: tuple[type, Any] = (dict, tuple(value.items()))
        elif isinstance(value, list):
            value = [add(member) for member in value]
            key = (list, tuple(value))
        else:
            key = (type(value), value)  # or True would be taken for 1
        if key not in positions:
            positions[key] = len(entries)
            entries.append(printable(value) if isinstance(value, str) else value)
        return positions[key]

    add(data)
    return base64.b64encode(gzip.compress(json.dumps(entries, separators=(",", ":")).encode(), 6, mtime=0)).decode()
