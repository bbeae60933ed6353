"""Selects one candidate a task from a pool that some model wrote earlier. No hidden test steers the choice."""

import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.evaluation.dataset import Dataset, left_out_in_words
from codecot.evaluation.grader import Problem
from codecot.evaluation.samples import MAX_CODE_CHARACTERS
from codecot.parsing.cases import read_cases, read_examples
from codecot.parsing.code import Code, read_code
from codecot.parsing.syntax import most_plausible_first, parse
from codecot.pipeline.selection import CASE_LIMITS, attempt_of, choose, find_doubts
from codecot.sandbox import Limits, shared_sandbox
from codecot.solution import Attempt, Case
from codecot.storage.reading import Row, is_list_of, json_in, read_table
from codecot.task import Task
from codecot.wording import counted

log = logging.getLogger(__name__)

MOST_GENERATED_CASES = 40
# A weak model's pool holds many endless loops, and each costs the whole limit on every test.
_LIMITS = Limits(cpu_seconds=0.05)
# Contest programs fill large tables first, and libraries are slow to start.
_ROOMY_LIMITS = replace(CASE_LIMITS, lines_after_timeout=500_000)


@dataclass(frozen=True)
class Pool:
    """One task's candidates and blocks of tests, as the model wrote them."""

    task: Task
    candidates: Sequence[str]
    tests: Sequence[str]
    limits: Limits


def read_pools(path: Path, dataset: Dataset) -> list[Pool]:
    """The pools of the tasks that can be graded. The others are named in a warning."""
    pools: dict[Problem, Pool] = {}
    too_early = 0
    for place, row in read_table(path):
        try:
            if not (problem := dataset.problem_of(row)):
                too_early += 1
                continue
            if problem.project:
                raise InputError(f"{dataset.name} holds a project's tasks, which select cannot run. Use `codecot run`.")
            if problem in pools:
                raise InputError(f"{problem.task.task_id} has a row already. Put all its candidates in one row.")
            limits = _LIMITS if problem.task.kind == "function" and problem.form != "appended" else _ROOMY_LIMITS
            pools[problem] = Pool(problem.task, _texts(row, "candidates"), _texts(row, "tests"), limits)
            if not pools[problem].candidates:
                raise InputError("the row has no candidates. Give it a list of completions under that name.")
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
    if not pools and not too_early:
        raise InputError(f"{path} has no rows. A pool has one a task, with task_id, candidates and tests.")
    if too_early:
        log.warning("Left out %s from before --since.", counted(too_early, "task"))
    if left_out := dataset.left_out(pools):
        log.warning("%s", left_out_in_words(left_out))
    if len(left_out) == len(pools):
        raise InputError(f"Every task of {path} is left out, so there is nothing to select.")
    return [pool for pool in pools.values() if pool.task.task_id not in left_out]


def _texts(row: Row, field: str) -> list[str]:
    texts = row.get(field)
    if isinstance(texts, str):  # one text, or a list in a cell of a CSV file
        texts = json_in(texts) if re.match(r"""\[["'\]]""", texts) else [texts]
    if texts is not None and not is_list_of(texts, str | None):
        raise InputError(f"{field} must be a list of strings. In a CSV file, write it as JSON.")
    texts = [text or "" for text in texts or []]  # null is how an API reports an empty reply
    if any(len(text) > MAX_CODE_CHARACTERS for text in texts):
        raise InputError(f"one of the {field} is larger than the limit of {MAX_CODE_CHARACTERS:,} characters.")
    return texts


def select_from(pool: Pool, *, examples: bool) -> dict[str, Any]:
    """The chosen candidate as a row of samples."""
    task, cases = pool.task, _cases(pool, examples)
    candidates = run_candidates(pool, cases)
    doubts = find_doubts(cases, candidates, task.entry_point)
    # A pool's order means nothing, so where running the candidates leaves a tie, reading them breaks it.
    order = most_plausible_first(task.prompt, [candidate.code for candidate in candidates])
    choice = choose(cases, [candidates[index] for index in order], [doubt.case for doubt in doubts])
    tie = f" Of {choice.equals + 1} equals, its code is the most plausible." if choice.equals else ""
    return {
        "task_id": task.task_id,
        "completion": candidates[order[choice.index]].code,
        "candidate": order[choice.index],
        "reason": choice.reason + tie,
        "usable_tests": len(cases),
        "doubted": [{"test": cases[doubt.case].source, "reason": doubt.reason} for doubt in doubts],
        "used_examples": any(case.origin == "example" for case in cases),
    }


def _cases(pool: Pool, examples: bool) -> list[Case]:
    """Takes each block's first test, then each one's second, and so on: a long block tends to drift into repetition."""
    given = read_examples(pool.task.prompt, pool.task.entry_point) if examples else []
    blocks = [read_cases(block, pool.task.entry_point) for block in dict.fromkeys(pool.tests)]
    in_turn = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*blocks)))
    generated = [source for source in in_turn if source and source not in given][:MOST_GENERATED_CASES]
    return [Case(source=source, origin="example") for source in given] + [Case(source=source) for source in generated]


def run_candidates(pool: Pool, cases: Sequence[Case]) -> list[Attempt]:
    """Each candidate, as a completion, with its results. Copies run once."""
    task = pool.task
    completions = [_as_completion(text, task) for text in pool.candidates]
    distinct = list(dict.fromkeys(completions))
    programs = [task.prompt + completion for completion in distinct]
    sources = [case.source for case in cases]
    runs = shared_sandbox(task.python).run_cases(programs, sources, watch=task.entry_point, limits=pool.limits)
    return [attempt_of(Code(each, each, ""), runs[distinct.index(each)]) for each in completions]


def _as_completion(text: str, task: Task) -> str:
    """A completion is kept exactly as it is. A whole function or a chat reply has its code read out."""
    first_line = next((line for line in text.split("\n") if line.strip() and not line.startswith("#")), "")
    is_reply = re.search(rf"^\s*```|^(async )?def {re.escape(task.entry_point)}\(", text, re.MULTILINE)
    if task.kind != "program" and first_line[:1] in " \t" and (not is_reply or parse(task.prompt + text)):
        return text
    return read_code(text, task.prompt, task.entry_point).completion
