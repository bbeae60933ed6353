"""What a search can spend. Its course depends on replies that nobody has seen, so these are bounds."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from codecot.exchange import Cost
from codecot.models.model import Model
from codecot.models.prices import priced
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.trial import most_requests
from codecot.recipe import STRATEGIES
from codecot.studies.estimate import Estimate, estimate
from codecot.studies.runner import Runner

_SAMPLED_TASKS = 8


def forecast(plan: Plan, with_store: Callable[[Model, Path], Model]) -> Estimate:
    """At the least, the first trial. At the most, the whole allowance and the test, with no reply stored."""
    first = Runner(plan.models[0], plan.dataset)
    least = estimate(first, [first.settings(plan.entrants[0].recipe, plan.course)])
    if first.model.is_replay:
        return Estimate(Cost(), Cost(), least.stored, least.tasks, least.tasks)

    largest = plan.entrants[-1].recipe
    test = len(plan.problems("test")) * (most_requests(largest) + most_requests(STRATEGIES["standard"]))
    requests = plan.allowance_for("train", "val") + test
    bounds = []
    with tempfile.TemporaryDirectory() as empty:
        for model in plan.models:
            runner = Runner(with_store(model, Path(empty)), plan.dataset)
            sample = estimate(runner, [runner.settings(largest, plan.course[:_SAMPLED_TASKS])]).most
            tokens = {
                n: getattr(sample, n) * requests // sample.requests for n in ("prompt_tokens", "completion_tokens")
            }
            bounds.append(priced(Cost(requests=requests, **tokens), model.price))
    most = max(bounds, key=lambda cost: (cost.dollars or 0, cost.tokens))
    if any(model.price is None and not model.is_local for model in plan.models):
        most = most.model_copy(update={"dollars": None})
    return Estimate(least.least, most, least.stored, least.tasks, least.tasks)
