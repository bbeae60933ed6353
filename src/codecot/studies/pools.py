"""Selects one candidate a task from a pool that some model wrote earlier. It sees tasks, never their hidden tests."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset
from codecot.parsing.cases import read_cases
from codecot.parsing.code import read_code
from codecot.parsing.examples import read_examples
from codecot.parsing.normal_form import most_plausible_first
from codecot.parsing.syntax import parse
from codecot.pipeline.doubt import find_doubts
from codecot.pipeline.selection import Candidate, Choice, choose
from codecot.sandbox import Limits, shared_sandbox
from codecot.solution import Case, Doubt
from codecot.storage.rows import read_rows
from codecot.task import Task

MOST_GENERATED_CASES = 40
# A weak model's pool holds many endless loops, and each costs the whole limit on every test.
_LIMITS = Limits(cpu_seconds=0.05)


@dataclass(frozen=True)
class Pool:
    """One task's candidates and blocks of tests, as the model wrote them."""

    task: Task
    candidates: Sequence[str]
    tests: Sequence[str]


def read_pools(path: Path, dataset: Dataset) -> list[Pool]:
    pools: dict[str, Pool] = {}
    for line, row in read_rows(path):
        where = f"{path}, line {line}"
        if "task_id" not in row:
            raise InputError(f"{where}: the row has no task_id. A pool's rows hold task_id, candidates and tests.")
        problem = dataset.find(row["task_id"])
        if problem is None:
            raise InputError(f"{where}: {dataset.name} has no task {row['task_id']!r}. Name its set with --dataset.")
        task = problem.task
        if task.task_id in pools:
            raise InputError(f"{where}: {task.task_id} has a row already. Put all its candidates in one row.")
        pools[task.task_id] = Pool(task, _texts(row, "candidates", where), _texts(row, "tests", where))
        if not pools[task.task_id].candidates:
            raise InputError(f"{where}: the row has no candidates. Give it a list of completions under that name.")
    if not pools:
        raise InputError(f"{path} has no rows. A pool has one a task, with task_id, candidates and tests.")
    return list(pools.values())


def _texts(row: dict[str, Any], field: str, where: str) -> list[str]:
    texts = row.get(field)
    texts = [] if texts is None else [texts] if isinstance(texts, str) else texts
    if not isinstance(texts, list) or not all(text is None or isinstance(text, str) for text in texts):
        raise InputError(f"{where}: {field} must be a list of strings.")
    return [text or "" for text in texts]  # null is how an API reports an empty reply


def select_from(pool: Pool, *, examples: bool) -> dict[str, Any]:
    """The chosen candidate as a row of samples."""
    cases = cases_of(pool, examples=examples)
    candidates = run_candidates(pool, cases)
    choice, doubts = judge(pool.task, cases, candidates)
    return {
        "task_id": pool.task.task_id,
        "completion": candidates[choice.index].code,
        "candidate": choice.index,
        "reason": choice.reason,
        "usable_tests": len(cases),
        "doubted": [{"test": cases[doubt.case].source, "reason": doubt.reason} for doubt in doubts],
        "used_examples": any(case.origin == "example" for case in cases),
    }


def judge(task: Task, cases: Sequence[Case], candidates: Sequence[Candidate]) -> tuple[Choice, list[Doubt]]:
    doubts = find_doubts(cases, candidates, task.entry_point)
    # A pool's order means nothing, so where running the candidates leaves a tie, reading them breaks it.
    order = most_plausible_first(task.prompt, [candidate.code for candidate in candidates])
    choice = choose(cases, [candidates[index] for index in order], [doubt.case for doubt in doubts])
    tie = f" Of {choice.equals + 1} equals, its code is the most plausible." if choice.equals else ""
    return Choice(order[choice.index], choice.reason + tie, choice.equals), doubts


def cases_of(pool: Pool, *, examples: bool) -> list[Case]:
    task = pool.task
    given = read_examples(task.prompt, task.entry_point) if examples else []
    generated = (source for source in _in_turn(pool) if source not in given)
    return [
        *(Case(source=source, origin="example") for source in given),
        *(Case(source=source) for source in itertools.islice(generated, MOST_GENERATED_CASES)),
    ]


def _in_turn(pool: Pool) -> Iterator[str]:
    """Each block's first test, then each one's second, and so on: a long block tends to drift into repetition."""
    blocks = [read_cases(block, pool.task.entry_point) for block in dict.fromkeys(pool.tests)]
    yield from dict.fromkeys(source for turn in itertools.zip_longest(*blocks) for source in turn if source)


def run_candidates(pool: Pool, cases: Sequence[Case]) -> list[Candidate]:
    """Each candidate, as a completion, with its results. Copies run once."""
    task = pool.task
    completions = [_as_completion(text, task) for text in pool.candidates]
    distinct = list(dict.fromkeys(completions))
    programs = [task.prompt + completion for completion in distinct]
    runs = shared_sandbox().run_cases(programs, [c.source for c in cases], watch=task.entry_point, limits=_LIMITS)
    return [Candidate(completion, runs[distinct.index(completion)]) for completion in completions]


def _as_completion(text: str, task: Task) -> str:
    """A completion is kept exactly as it is. A whole function or a chat reply has its code read out."""
    first_line = next((line for line in text.split("\n") if line.strip() and not line.startswith("#")), "")
    is_reply = re.search(rf"^\s*```|^(async )?def {re.escape(task.entry_point)}\(", text, re.MULTILINE)
    if first_line[:1] in " \t" and (not is_reply or parse(task.prompt + text)):
        return text
    return read_code(text, task.prompt, task.entry_point).completion
