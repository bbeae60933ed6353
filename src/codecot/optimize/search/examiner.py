"""Runs entrants on tasks, within the allowance."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any

from codecot.evaluation.problem import Problem
from codecot.models.model import Model
from codecot.optimize.search.ledger import Ledger
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.trial import Entrant, Mark, Sheet, most_requests
from codecot.studies.results import TaskResult
from codecot.studies.runner import Runner

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTICES = 20


class Examiner:
    """`workers` says how many tasks a model works on at once. It changes the speed, and never the result."""

    def __init__(self, plan: Plan, ledger: Ledger, workers: Callable[[Model], int], executor: Executor | None) -> None:
        self.plan = plan
        self.ledger = ledger
        self._workers = workers
        self._executor = _RunOnce(executor)
        self._last_notice = time.monotonic()

    def runner(self, model_name: str, *, may_spend: bool = True) -> Runner:
        model = self.plan.model(model_name)
        view = self.ledger.view(model, may_spend=may_spend)
        return Runner(view, self.plan.dataset, self._workers(model), self._executor)

    def examine(self, entrant: Entrant, problems: Sequence[Problem], allowance: int) -> tuple[Sheet, bool]:
        """The marks, and whether the allowance covered all the tasks. The ledger never grows beyond `allowance`."""
        sheet, ledger = Sheet(entrant=entrant), self.ledger
        ledger.was_short = False
        while problems and not ledger.was_short:
            # Only as many tasks start as could all go as badly as possible. After that, only used replies answer.
            covered = max(0, allowance - len(ledger.keys)) // most_requests(entrant.recipe)
            count = covered or len(problems)
            sheet = sheet.plus(self._run(entrant, problems[:count], may_spend=covered > 0))
            problems = problems[count:]
        return sheet, not ledger.was_short

    def _run(self, entrant: Entrant, problems: Sequence[Problem], *, may_spend: bool) -> Sheet:
        runner, known = self.runner(entrant.model, may_spend=may_spend), set(self.ledger.keys)
        run = runner.run(runner.settings(entrant.recipe, problems), on_result=self._show_life)
        if run.stopped_by:
            raise run.stopped_by
        marks = {r.task_id: Mark(passed=r.passed, cost=self.plan.in_unit(r.solution.cost)) for r in run.results}
        unasked = {} if self.ledger.was_short else dict(sorted((task.task_id, task.why) for task in run.unanswered))
        return Sheet(entrant=entrant, marks=marks, unasked=unasked, replies=sorted(self.ledger.keys - known))

    def _show_life(self, result: TaskResult) -> None:
        """On a slow model one race takes many minutes."""
        if time.monotonic() - self._last_notice > _SECONDS_BETWEEN_NOTICES:
            self._last_notice = time.monotonic()
            log.info("  %d of at most %d requests used", len(self.ledger.keys), self.plan.allowance_for("train", "val"))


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
