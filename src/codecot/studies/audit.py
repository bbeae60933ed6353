"""How far the model's own tests can be trusted. Made after a run, with what the pipeline was never shown."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset
from codecot.evaluation.grader import grade, grade_canonical
from codecot.evaluation.problem import Problem
from codecot.exchange import Record
from codecot.pipeline.selection import CASE_LIMITS
from codecot.sandbox import shared_sandbox, usable_cpus
from codecot.solution import Solution
from codecot.studies.results import Run, TaskResult
from codecot.studies.statistics import interval, with_interval
from codecot.wording import counted


class Share(Record):
    """`count` of `total`. The interval allows for the items of one task being alike."""

    count: int
    total: int
    interval: tuple[float, float]

    @staticmethod
    def of(tasks: Iterable[Sequence[bool]]) -> "Share":
        groups = [group for group in tasks if group]
        sizes = [len(group) for group in groups]
        bounds = interval([sum(group) / len(group) for group in groups], sizes)
        return Share(count=sum(map(sum, groups)), total=sum(sizes), interval=bounds)

    def in_words(self) -> str:
        if not self.total:
            return "0 of 0"
        return f"{self.count:,} of {self.total:,}, {with_interval(self.count / self.total, self.interval)}"


class Audit(Record):
    """The code that is judged is each sample's draft as it went into repair, against the generated tests alone."""

    tasks: int  # those audited
    wrong_tests: Share
    tasks_with_wrong_test: Share
    wrong_code_passed: Share
    wrong_code_fixed: Share  # of the wrong drafts that the tests failed
    right_code_failed: Share
    right_code_broken: Share  # of the right drafts that the tests failed
    left_out: dict[str, int]  # tasks, by reason
    slow_tests: int  # neither right nor wrong, as the canonical solution ran out of time on them

    def shares(self) -> dict[str, Share]:
        return {
            "Generated tests that are wrong": self.wrong_tests,
            "Tasks with a wrong test": self.tasks_with_wrong_test,
            "Wrong drafts that passed their tests": self.wrong_code_passed,
            "Wrong drafts that failed them and ended right": self.wrong_code_fixed,
            "Right drafts that failed their tests": self.right_code_failed,
            "Right drafts that failed them and ended wrong": self.right_code_broken,
        }

    def left_out_in_words(self) -> str:
        parts = [f"{counted(count, 'task')} {reason}" for reason, count in self.left_out.items()]
        if self.slow_tests:
            parts.append(f"{self.slow_tests:,} of the tests, on which the canonical solution ran out of time")
        return f"Left out: {'; '.join(parts)}." if parts else ""

    def in_words(self) -> str:
        lines = [f"{name}: {share.in_words()}" for name, share in self.shares().items()] if self.tasks else []
        return "\n".join(line for line in [*lines, self.left_out_in_words()] if line)


@dataclass(frozen=True)
class Draft:
    is_right: bool
    passed_tests: bool
    ended_right: bool


@dataclass(frozen=True)
class TaskAudit:
    """`tests` gives the canonical solution's status on each generated test, by its source."""

    tests: Mapping[str, str]
    drafts: Sequence[Draft] = ()
    left_out: str | None = None

    @property
    def wrong_tests(self) -> set[str]:
        return {source for source, status in self.tests.items() if status in ("failed", "error")}

    @property
    def are_wrong(self) -> list[bool]:
        return [status != "passed" for status in self.tests.values() if status != "timeout"]


def audit(run: Run, dataset: Dataset, executor: Executor | None = None) -> Audit:
    return sum_up(audit_tasks(run, dataset, executor).values())


def audit_tasks(run: Run, dataset: Dataset, executor: Executor | None = None) -> dict[str, TaskAudit]:
    if dataset.sha256 != run.settings.dataset_sha256:
        raise InputError(f"{dataset.name} is not the data set that was run: its hash differs. Name it with --dataset.")
    problems, tasks = {problem.task.task_id: problem for problem in dataset.problems}, run.by_task()
    with ThreadPoolExecutor(usable_cpus()) as local:
        audits = (executor or local).map(_audit_task, [problems[task_id] for task_id in tasks], tasks.values())
        return dict(zip(tasks, audits, strict=True))


def sum_up(audits: Iterable[TaskAudit]) -> Audit:
    audits = list(audits)
    tasks = [task for task in audits if not task.left_out]

    def share(which: Callable[[Draft], bool], among: Callable[[Draft], bool]) -> Share:
        return Share.of([which(draft) for draft in task.drafts if among(draft)] for task in tasks)

    return Audit(
        tasks=len(tasks),
        wrong_tests=Share.of(task.are_wrong for task in tasks),
        tasks_with_wrong_test=Share.of([any(task.are_wrong)] for task in tasks if task.are_wrong),
        wrong_code_passed=share(lambda d: d.passed_tests, among=lambda d: not d.is_right),
        wrong_code_fixed=share(lambda d: d.ended_right, among=lambda d: not d.is_right and not d.passed_tests),
        right_code_failed=share(lambda d: not d.passed_tests, among=lambda d: d.is_right),
        right_code_broken=share(lambda d: not d.ended_right, among=lambda d: d.is_right and not d.passed_tests),
        left_out=dict(Counter(task.left_out for task in audits if task.left_out)),
        slow_tests=sum(len(task.tests) - len(task.are_wrong) for task in tasks),
    )


def _audit_task(problem: Problem, results: Sequence[TaskResult]) -> TaskAudit:
    tested = [result for result in results if _generated(result.solution)]
    if not tested:
        return TaskAudit({}, left_out="without generated tests")
    own = grade_canonical(problem)
    if own is None or not own.passed:
        return TaskAudit({}, left_out="whose canonical solution fails" if own else "without a canonical solution")
    sources = tuple(dict.fromkeys(source for result in tested for source in _generated(result.solution).values()))
    statuses = dict(zip(sources, _try_on_canonical(problem, sources), strict=True))
    return TaskAudit(statuses, [_judge_draft(problem, result) for result in tested])


def _generated(solution: Solution) -> dict[int, str]:
    return {number: case.source for number, case in enumerate(solution.tests) if case.origin == "generated"}


@functools.lru_cache(maxsize=4096)  # the runs of a study share their tests
def _try_on_canonical(problem: Problem, sources: tuple[str, ...]) -> list[str]:
    program = problem.task.prompt + (problem.canonical or "")
    (run,) = shared_sandbox().run_cases([program], sources, watch=problem.task.entry_point, limits=CASE_LIMITS)
    return [result.status for result in run.results]


def _judge_draft(problem: Problem, result: TaskResult) -> Draft:
    solution = result.solution
    parents = (attempt.parent for attempt in solution.attempts if attempt.parent is not None)
    draft = solution.attempts[next(parents, solution.chosen)]
    is_answer = draft.completion == solution.answer.completion
    return Draft(
        is_right=result.passed if is_answer else grade(problem, draft.completion).passed,
        passed_tests=set(_generated(solution)) <= set(draft.passed),
        ended_right=result.passed,
    )
