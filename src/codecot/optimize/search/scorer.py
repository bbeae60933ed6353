"""Runs setups on tasks, within the allowance."""

import functools
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

from codecot.evaluation.grader import grade
from codecot.evaluation.problem import Problem
from codecot.models.model import Model
from codecot.optimize.search.pools import chances
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.trial import Ending, Scores, Setup, TaskScore
from codecot.optimize.search.used_requests import UsedRequests
from codecot.optimize.sharing import most_requests
from codecot.pipeline.environment import Environment
from codecot.pipeline.tuning import PARTS, predictors_of
from codecot.pipeline.workflow import Variant
from codecot.recipe import Recipe
from codecot.studies.results import TaskResult
from codecot.studies.runner import Runner

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTICES = 20


class Scorer:
    """`workers` says how many tasks a model works on at once. It changes the speed, and never the result."""

    def __init__(
        self, settings: SearchSettings, used: UsedRequests, workers: Callable[[Model], int], executor: Executor | None
    ) -> None:
        self.settings = settings
        self.used = used
        self._workers = workers
        self._executor = _RunOnce(executor)
        self._most_requests = functools.cache(self._count_most_requests)
        self._last_notice = time.monotonic()

    def runner(self, model_name: str, *, may_spend: bool = True) -> Runner:
        model = self.settings.model(model_name)
        view = self.used.counting(model, may_spend=may_spend)
        return Runner(view, self.settings.dataset, self._workers(model), self._executor, self.settings.workflow)

    def score(self, setup: Setup, problems: Sequence[Problem], allowance: int) -> tuple[Scores, Ending | None]:
        """The scores, and why they are incomplete if they are. The used requests never grow beyond `allowance`."""
        scores, used, most = Scores(setup=setup), self.used, self._most_requests(setup)
        used.was_short, used.unrecorded = False, None
        while problems and not (used.was_short or used.unrecorded):
            # Only as many tasks start as could all go as badly as possible. After that, only used replies answer.
            covered = max(0, allowance - len(used.keys)) // most
            count = covered or len(problems)
            scores = scores.plus(self._run(setup, problems[:count], may_spend=covered > 0))
            problems = problems[count:]
        if not (used.was_short or used.unrecorded):
            return scores, None
        # Only the easy tasks have scores now, and they would flatter.
        return Scores(setup=setup, replies=scores.replies), "allowance spent" if used.was_short else "not recorded"

    def _count_most_requests(self, setup: Setup) -> int:
        """A workflow's own part is taken to ask each of its predictors once."""
        program = Variant(setup.recipe, self.settings.workflow).build(self.settings.model(setup.model))
        return most_requests(setup.recipe) * max(1, *(len(predictors_of(getattr(program, part))) for part in PARTS))

    def _run(self, setup: Setup, problems: Sequence[Problem], *, may_spend: bool) -> Scores:
        runner, known = self.runner(setup.model, may_spend=may_spend), set(self.used.keys)
        run = runner.run(runner.settings(setup.recipe, problems), on_result=self._show_life)
        if run.stopped_by:
            raise run.stopped_by
        by_id = {problem.task.task_id: problem for problem in problems}
        with ThreadPoolExecutor(runner.workers) as pool:
            scores = pool.map(lambda result: self._score(setup.recipe, by_id[result.task_id], result), run.results)
            tasks = {result.task_id: score for result, score in zip(run.results, scores, strict=True)}
        unasked = dict(sorted((task.task_id, task.why) for task in run.unanswered))
        return Scores(setup=setup, tasks=tasks, unasked=unasked, replies=sorted(self.used.keys - known))

    def _score(self, recipe: Recipe, problem: Problem, result: TaskResult) -> TaskScore:
        def passes(completion: str) -> bool:
            return bool(self._executor.submit(grade, problem, completion).result().passed)

        environment = Environment(problem.task, self._executor)
        return TaskScore(
            passed=result.passed,
            cost=self.settings.unit.amount(result.solution.cost),
            by_ensemble=chances(recipe, self.settings.space.ensembles, result.solution, environment, passes),
        )

    def _show_life(self, result: TaskResult) -> None:
        """On a slow model one race takes many minutes."""
        if time.monotonic() - self._last_notice > _SECONDS_BETWEEN_NOTICES:
            self._last_notice = time.monotonic()
            allowance = self.settings.allowance_for("train", "val")
            log.info("  %d of at most %d requests used", len(self.used.keys), allowance)


class _RunOnce(Executor):
    """Recipes that share replies share programs, so each is run and graded once: here, or by `elsewhere`."""

    def __init__(self, elsewhere: Executor | None) -> None:
        self._elsewhere = elsewhere
        self._results: dict[bytes, Any] = {}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        key = hashlib.sha256(ascii((fn, args, kwargs)).encode()).digest()
        if key not in self._results:
            there = self._elsewhere
            self._results[key] = there.submit(fn, *args, **kwargs).result() if there else fn(*args, **kwargs)
        future: Future[Any] = Future()
        future.set_result(self._results[key])
        return future
