"""How far the model's own tests can be trusted. Made after a run, with what the pipeline was never shown."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

from codecot.errors import InputError
from codecot.evaluation.dataset import Dataset, local_unless
from codecot.evaluation.grader import Problem, grade, grade_canonical
from codecot.pipeline.environment import Environment, environment_for
from codecot.pipeline.selection import CASE_LIMITS
from codecot.sandbox import shared_sandbox
from codecot.solution import Case, Solution
from codecot.studies.runs import Run, TaskResult
from codecot.studies.statistics import pass_rate
from codecot.wording import counted, first_few

METHOD = (
    "The audit is made after the runs, with the canonical solutions and the hidden tests, which the model never saw. "
    "A test is wrong if the canonical solution fails it. Generated tests are all that the model wrote; made-up tests "
    "are those among them that do not just restate an example of the docstring."
)
# Each share that an audit counts, by its name in JSON.
SHARES = {
    "wrong_tests": "Generated tests that are wrong",
    "wrong_made_up_tests": "Made-up tests that are wrong",
    "tasks_with_wrong_test": "Tasks with a wrong test",
    "wrong_code_passed": "Wrong drafts that passed their tests",
    "wrong_code_fixed": "Wrong drafts that failed them and ended right",
    "right_code_failed": "Right drafts that failed their tests",
    "right_code_broken": "Right drafts that failed them and ended wrong",
}


@dataclass
class TaskAudit:
    """What one task brings to an audit. For each of the `SHARES`, `counts` says of each item whether it counts."""

    counts: dict[str, list[bool]] = field(default_factory=lambda: {share: [] for share in SHARES})
    wrong_tests: set[str] = field(default_factory=set)  # whether the model wrote them or the docstring gave them
    has_wrong_example: bool = False
    slow_tests: int = 0  # neither right nor wrong, as the canonical solution ran out of time on them
    lacks_canonical: bool = False  # its drafts can be judged, but not its tests
    left_out: str | None = None


class Audit:
    """The code that is judged is each sample's draft as it went into repair, against the generated tests alone.

    `figures` is the audit as JSON gives it, and `by_task` what each task brought to that.
    """

    def __init__(self, run: Run, dataset: Dataset, executor: Executor | None = None) -> None:
        if dataset.sha256 != run.settings.dataset_sha256:
            raise InputError(f"{dataset.name} is not the data set that was run: its hash differs.")
        with local_unless(executor) as pool:
            audit_task = functools.partial(_audit_task, inline=run.settings.recipe.draft_writes_tests)
            tasks = list(pool.map(audit_task, map(dataset.find, run.by_task), run.by_task.values()))
        self.dataset, self.by_task = dataset, dict(zip(run.by_task, tasks, strict=True))
        self.figures: dict[str, Any] = {
            "tasks": sum(not task.left_out for task in tasks),
            **{share: _share([task.counts[share] for task in tasks if task.counts[share]]) for share in SHARES},
            "wrong_examples": [task_id for task_id, task in self.by_task.items() if task.has_wrong_example],
            "left_out": Counter(task.left_out for task in tasks if task.left_out),
            "slow_tests": sum(task.slow_tests for task in tasks),
            "without_canonical": sum(task.lacks_canonical for task in tasks),
        }

    def notes(self) -> Iterator[str]:
        parts = [f"{counted(count, 'task')} {reason}" for reason, count in self.figures["left_out"].items()]
        if count := self.figures["without_canonical"]:
            parts.append(f"the tests, but not the drafts, of {counted(count, 'task')} without a canonical solution")
        if count := self.figures["slow_tests"]:
            parts.append(f"{count:,} of the tests, on which the canonical solution ran out of time")
        if parts and self.figures["tasks"]:
            yield f"Left out: {'; '.join(parts)}."
        if task_ids := self.figures["wrong_examples"]:
            yield f"The canonical solution fails an example in the docstring of {first_few(task_ids)}."


def _share(tasks: Sequence[Sequence[bool]]) -> dict[str, Any]:
    """The interval allows for the items of one task being alike."""
    sizes = [len(items) for items in tasks]
    mean = pass_rate([sum(items) / len(items) for items in tasks], sizes)
    return {"count": sum(map(sum, tasks)), "total": sum(sizes), "interval": mean.interval}


def _audit_task(problem: Problem, results: Sequence[TaskResult], *, inline: bool) -> TaskAudit:
    environment = environment_for(problem.task)
    cases = (case for result in results for case in result.solution.tests if case.origin != "user")
    sources = tuple(dict.fromkeys(case.source for case in cases))
    written = [(result, tests) for result in results if (tests := _generated(result.solution, environment, inline))]
    audit, statuses = TaskAudit(left_out=None if written else "without generated tests"), {}
    if sources and (own := grade_canonical(problem)):
        if not own.passed:
            return TaskAudit(left_out=audit.left_out or "whose canonical solution fails")
        statuses = dict(zip(sources, _try_on_canonical(problem, sources), strict=True))
    audit.lacks_canonical = bool(written) and not statuses

    generated = {source for _, tests in written for source in tests.values()} & statuses.keys()
    judged = {source for source in generated if statuses[source] != "timeout"}
    examples = {case.source for case in environment.given_tests(examples=True) if sources}
    audit.wrong_tests = {source for source, status in statuses.items() if status in ("failed", "error")}
    audit.has_wrong_example, audit.slow_tests = bool(audit.wrong_tests & examples), len(generated - judged)
    audit.counts["wrong_tests"] = are_wrong = [statuses[source] != "passed" for source in judged]
    audit.counts["wrong_made_up_tests"] = [statuses[source] != "passed" for source in judged - examples]
    audit.counts["tasks_with_wrong_test"] = [any(are_wrong)] if judged else []

    for result, tests in written:
        solution = result.solution
        parents = (attempt.parent for attempt in solution.attempts if attempt.parent is not None)
        draft = solution.attempts[next(parents, solution.chosen)]
        is_answer, passed_tests = draft.completion == solution.answer.completion, tests.keys() <= set(draft.passed)
        is_right = result.passed if is_answer else grade(problem, draft.completion).passed
        if is_right:
            audit.counts["right_code_failed"].append(not passed_tests)
            audit.counts["right_code_broken"] += [] if passed_tests else [not result.passed]
        else:
            audit.counts["wrong_code_passed"].append(passed_tests)
            audit.counts["wrong_code_fixed"] += [] if passed_tests else [result.passed]
    return audit


def _generated(solution: Solution, environment: Environment, inline: bool) -> dict[int, str]:
    """The tests that the model wrote, by their place in the solution's.

    A run that executes the examples records a test that restates one as that example, so the reply is read again.
    """
    replies = solution.exchanges[:1] if inline else [each for each in solution.exchanges if each.purpose == "tests"]
    written = {case.source for each in replies for case in environment.read_tests(each.reply, each.cut_off)}
    tests = enumerate(solution.tests)
    return {number: case.source for number, case in tests if case.origin == "generated" or case.source in written}


@functools.lru_cache(maxsize=4096)  # the runs of a study share their tests
def _try_on_canonical(problem: Problem, sources: tuple[str, ...]) -> list[str]:
    task, canonical = problem.task, problem.canonical or ""
    if task.project:
        environment = environment_for(task)
        run = environment.run(environment.read_code(canonical), [Case(source=source) for source in sources])
    else:
        sandbox = shared_sandbox(task.python)
        (run,) = sandbox.run_cases([task.prompt + canonical], sources, watch=task.entry_point, limits=CASE_LIMITS)
    return [result.status for result in run.results]
