"""What a search can spend. Its course depends on replies that nobody has seen, so these are bounds."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from codecot.exchange import Cost
from codecot.models.model import Model
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.sharing import most_requests
from codecot.recipe import STRATEGIES
from codecot.studies.estimate import Estimate, estimate
from codecot.studies.runner import Runner

_SAMPLED_TASKS = 8


def forecast(settings: SearchSettings, with_store: Callable[[Model, Path], Model]) -> Estimate:
    """At the least, the first trial. At the most, the whole allowance and the test, with no reply stored."""
    first = Runner(settings.models[0], settings.dataset, workflow=settings.workflow)
    least = estimate(first, [first.settings(settings.opening[0][0].recipe, settings.train_order)])
    if first.model.is_replay:
        return Estimate(Cost(), Cost(), least.stored, least.tasks, least.tasks)

    largest = settings.largest
    named = max((most_requests(setup.recipe) for setup in settings.strategies), default=0)
    test = len(settings.problems("test")) * (most_requests(largest) + most_requests(STRATEGIES["standard"]) + named)
    requests = settings.allowance_for("train", "val") + test
    bounds = []
    with tempfile.TemporaryDirectory() as empty:
        for model in settings.models:
            runner = Runner(with_store(model, Path(empty)), settings.dataset, workflow=settings.workflow)
            sample = estimate(runner, [runner.settings(largest, settings.train_order[:_SAMPLED_TASKS])]).most
            tokens = {
                n: getattr(sample, n) * requests // sample.requests for n in ("prompt_tokens", "completion_tokens")
            }
            dollars = None if sample.dollars is None else sample.dollars * requests / sample.requests
            bounds.append(Cost(requests=requests, dollars=dollars, **tokens))
    most = max(bounds, key=lambda cost: (cost.dollars or 0, cost.tokens))
    if any(model.price is None and not model.is_local for model in settings.models):
        most = most.model_copy(update={"dollars": None})
    return Estimate(least.least, most, least.stored, least.tasks, least.tasks)
