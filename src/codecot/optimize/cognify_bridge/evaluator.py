"""Scores one recipe on one split.

Cognify's evaluator forks a process for each task, scores any exception as a wrong answer, and waits for ever on a
process that dies. This one uses threads, since untrusted code runs in the sandbox anyway, and lets every error through.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from statistics import fmean
from typing import Any, NamedTuple

from cognify.optimizer.evaluator import EvalTask, EvaluationResult, EvaluatorPlugin

from codecot.optimize.cognify_bridge.costs import spell_price
from codecot.optimize.cognify_bridge.tunable import NAME, Tunable, shared_model
from codecot.optimize.units import Unit

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTICES = 15


class _Scored(NamedTuple):
    score: float
    price: float
    seconds: float


class Evaluator(EvaluatorPlugin):
    @property
    def unit(self) -> Unit:
        return Unit.of(shared_model())

    def get_score(self, mode: str, task: EvalTask, is_dry_run: bool = False, **_: Any) -> EvaluationResult:
        examples, indices = self.dataset[mode]
        # Each task gets a copy of the workflow to itself. Loading goes through a global registry, so it comes first.
        copies = [task.load_and_transform() for _ in indices]
        pool = ThreadPoolExecutor(self.n_parallel)
        futures = [
            pool.submit(self._run, schema.program, modules[NAME], *examples[index])
            for index, (schema, modules) in zip(indices, copies, strict=True)
        ]
        noticed = time.monotonic()
        try:
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                if done < len(futures) and time.monotonic() - noticed > _SECONDS_BETWEEN_NOTICES:
                    log.info("  %d of %d tasks done", done, len(futures))
                    noticed = time.monotonic()
        except Exception:
            pool.shutdown(cancel_futures=True)  # replies that are on their way are paid for, so let them be stored
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

        scores, prices, seconds = zip(*(future.result() for future in futures), strict=True)
        result = EvaluationResult(
            ids=[f"{mode}_{index}" for index in indices],
            scores=scores,
            prices=prices,
            exec_times=seconds,
            total_eval_cost=sum(prices),
            complete=True,
            reduced_score=fmean(scores),
            reduced_price=fmean(prices),
            reduced_exec_time=fmean(seconds),
        )
        if is_dry_run or mode == "test":
            log.info("  %s", summarize(result, self.unit))
        return result

    def _run(
        self, workflow: Callable[..., dict[str, Any]], module: Tunable, inputs: dict[str, Any], label: dict[str, Any]
    ) -> _Scored:
        score = self._evaluator.score({**inputs, **workflow(**inputs), **label})
        return _Scored(score, module.get_total_cost(), module.seconds)


def summarize(result: EvaluationResult, unit: Unit) -> str:
    return f"{sum(result.scores):g} of {len(result.scores)} passed, {spell_price(unit, result.reduced_price)} a task"
