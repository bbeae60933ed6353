"""Solves and grades many tasks at once, and stops without losing any."""

import contextvars
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.datasets import Dataset
from codecot.evaluation.grader import Grade, grade
from codecot.evaluation.problem import Problem
from codecot.models.errors import ContextOverflow, MissingReply, ModelError, RequestFailed, Unavailable
from codecot.models.model import Model
from codecot.models.prices import priced
from codecot.pipeline.environment import Environment
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.workflow import STOCK, Variant, Workflow
from codecot.recipe import Prompts, Recipe
from codecot.studies.names import first_few
from codecot.studies.results import Run, RunSettings, TaskResult, Unanswered, WorkflowFile

log = logging.getLogger(__name__)

# So many tasks in a row that ran out of tries mean that the server is down, and not that it chokes on one task.
_OUTAGE = 3
# So many refused tasks and not one answer mean that the server refuses them all, as some do for an unknown name.
_REFUSED = 8


@dataclass(frozen=True)
class Runner:
    """Requests are always made here, by the key, the store and the budget. `executor` takes the running of code."""

    model: Model
    dataset: Dataset
    workers: int = 8
    executor: Executor | None = None
    workflow: Workflow = STOCK

    def settings(
        self,
        recipe: Recipe | Variant,
        problems: Sequence[Problem],
        samples: int = 1,
        prompts: Prompts | None = None,
        seed: int = 0,
    ) -> RunSettings:
        """Refuses a program that cannot be built. A variant must be of this runner's workflow."""
        workflow = self.workflow
        variant = recipe if isinstance(recipe, Variant) else Variant(recipe, workflow, prompts or {})
        strong_model = variant.build(self.model).require_models()
        if samples > 1 and (variant.recipe.temperature or self.model.sampling.temperature) == 0:
            raise InputError("At --temperature 0 all samples of a task are the same. Raise it, or use --samples 1.")
        return RunSettings(
            recipe=workflow.recipe(variant.recipe),
            model=self.model.source,
            dataset=self.dataset.name,
            dataset_sha256=self.dataset.sha256,
            task_ids=[problem.task.task_id for problem in problems],
            samples=samples,
            seed=seed,
            workflow=WorkflowFile(name=workflow.name, sha256=workflow.sha256) if workflow.name else None,
            prompts=dict(variant.prompts),
            strong_model=strong_model.source if strong_model else None,
            dataset_options=dict(self.dataset.options),
            cog=variant.cog,
        )

    def program(self, settings: RunSettings, model: Model) -> CodeCoT:
        return Variant(settings.recipe, self.workflow, settings.prompts).build(model)

    def run(
        self,
        settings: RunSettings,
        *,
        earlier: Sequence[TaskResult] = (),
        on_result: Callable[[TaskResult], None] = lambda result: None,
    ) -> Run:
        """Works on all that `earlier` lacks. A failure or Ctrl-C is returned as the run's `stopped_by`, not raised."""
        program = self.program(settings, self.model.at_most(self.workers))
        problems = {problem.task.task_id: problem for problem in self.dataset.problems}
        wanted = [(task_id, sample) for task_id in settings.task_ids for sample in settings.sample_numbers]
        done = {(result.task_id, result.sample): _repriced(result, self.model) for result in earlier}
        run, stop = Run(settings), threading.Event()
        unavailable: set[str] = set()  # the tasks since the last answer
        refused: set[str] = set()
        context = contextvars.copy_context()  # the caller's `dspy.context`, with its adapter and callbacks

        def work(job: tuple[str, int]) -> tuple[tuple[str, int], TaskResult | Exception | None]:
            if stop.is_set():
                return job, None
            try:
                return job, context.copy().run(self.solve, program, problems[job[0]], job[1], settings.seed)
            except Exception as error:  # a user's module may raise anything, and the results so far must be kept
                if not isinstance(error, RequestFailed | MissingReply):
                    stop.set()
                return job, error

        for result in earlier:
            on_result(result)
        # Unlike an executor's, this pool's threads do not hold the process back after Ctrl-C.
        # The threads beyond `workers` keep the model busy while the others read replies and run code.
        with ThreadPool(self.workers + self.workers // 2) as pool:
            try:
                for job, outcome in pool.imap_unordered(work, [job for job in wanted if job not in done]):
                    if isinstance(outcome, TaskResult):
                        done[job] = outcome
                        unavailable.clear()
                        on_result(outcome)
                    elif isinstance(outcome, RequestFailed | MissingReply):
                        run.unanswered.append(Unanswered(task_id=job[0], sample=job[1], why=str(outcome)))
                        if not isinstance(outcome, MissingReply | ContextOverflow):
                            (unavailable if isinstance(outcome, Unavailable) else refused).add(job[0])
                        if len(unavailable) >= _OUTAGE or (len(refused) >= _REFUSED and not done):
                            stop.set()
                            run.stopped_by = run.stopped_by or ModelError(str(outcome))
                    elif outcome is not None:
                        run.stopped_by = run.stopped_by or outcome
            except KeyboardInterrupt as interrupt:
                run.stopped_by = interrupt
            finally:
                stop.set()
        run.results = [done[job] for job in wanted if job in done]
        return run

    def solve(self, program: CodeCoT, problem: Problem, sample: int = 0, seed: int = 0) -> TaskResult:
        """The program gets the task alone. The hidden tests come in only once its answer is final."""
        solution = program.solve(Environment(problem.task, self.executor), sample, seed)
        verdict = self._grade(problem, solution.answer.completion)
        return TaskResult(
            task_id=problem.task.task_id,
            sample=sample,
            prompt=problem.task.prompt,
            entry_point=problem.task.entry_point,
            status=verdict.status,
            message=verdict.message,
            solution=solution,
        )

    def regraded(self, results: Sequence[TaskResult]) -> list[TaskResult]:
        problems = {problem.task.task_id: problem for problem in self.dataset.problems}
        grades = [self._grade(problems[result.task_id], result.solution.answer.completion) for result in results]
        return [
            result.model_copy(update={"status": verdict.status, "message": verdict.message})
            for result, verdict in zip(results, grades, strict=True)
        ]

    def _grade(self, problem: Problem, completion: str) -> Grade:
        return (
            self.executor.submit(grade, problem, completion).result() if self.executor else grade(problem, completion)
        )


def _repriced(result: TaskResult, model: Model) -> TaskResult:
    """A price that is given only when a run is continued holds for the whole of it."""
    prices = {each.name: each.price for each in (model, model.strong) if each}
    exchanges = [
        each.model_copy(update={"cost": priced(each.cost, price)})
        if (price := prices.get(each.model or model.name))
        else each
        for each in result.solution.exchanges
    ]
    return result.model_copy(update={"solution": result.solution.model_copy(update={"exchanges": exchanges})})


def require_complete(run: Run) -> None:
    """Raises what stopped `run`, or says which tasks could not be asked."""
    if run.is_complete:
        return
    total = len(run.results) + run.missing
    state = f"The run is incomplete: {run.missing} of {total} were not answered, and are not scored."
    if isinstance(run.stopped_by, CodeCoTError):
        error = CodeCoTError(f"{run.stopped_by}\n{state}")
        # Wrong settings are bad input where nothing worked; later on they have only cut the job short.
        error.exit_code = 1 if run.results else run.stopped_by.exit_code
        raise error
    if run.stopped_by:
        log.warning("%s The same command continues it; the replies so far are kept.", state)
        raise run.stopped_by
    causes: dict[str, list[str]] = {}
    for unanswered in run.unanswered:
        causes.setdefault(unanswered.why, []).append(unanswered.task_id)
    lines = [f"{_some(task_ids)}: {why}" for why, task_ids in list(causes.items())[:5]]
    raise CodeCoTError("\n".join([*lines, f"{state} Running the same command again asks only for those."]))


def _some(task_ids: list[str]) -> str:
    return first_few(sorted(set(task_ids), key=lambda name: (len(name), name)), 3)
