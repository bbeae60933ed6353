"""Runs the rules of a search of ladders on a table of graded drafts, with no model and no sandbox.

A table gives, by task and by model, a list of `Draft`s.
"""

from statistics import fmean
from typing import NamedTuple

from codecot.optimize.ladders import DEPTHS, Drafts, shortlist
from codecot.optimize.trials import Caps, TaskScore
from codecot.recipe import Rung


class Draft(NamedTuple):
    cost: float
    accepted: bool | None  # by the task's examples; None where it has none
    right: bool
    examples_passed: int = 0


class Outcome(NamedTuple):
    ladder: tuple
    passed: int
    cost: float


def climb(ladder, drafts):
    """Does on one task what the pipeline does. After a model's last draft, its first comes again."""
    asked, answer = [], None
    for model, most in ladder:
        own = [drafts[model][n % len(drafts[model])] for n in range(1 if drafts[model][0].accepted is None else most)]
        for draft in own:
            asked.append(draft)
            if draft.accepted:
                return TaskScore(passed=draft.right, cost=sum(d.cost for d in asked), drafts=len(asked), accepted=True)
        answer = max([*own, *filter(None, [answer])], key=lambda draft: draft.examples_passed)
    return TaskScore(passed=answer.right, cost=sum(draft.cost for draft in asked), drafts=len(asked))


def outcome(ladder, table, tasks):
    scores = [climb(ladder, table[task]) for task in tasks]
    return Outcome(ladder, sum(score.passed for score in scores), fmean(score.cost for score in scores))


def chosen_ladder(table, tasks, cap=None):
    """Returns the search's choice on `tasks`, and what it spent by model."""
    models, caps, paid = list(table[tasks[0]]), Caps(cap), {}

    def retry(model, drafts, some):
        scores = {task: climb([Rung(model, drafts)], table[task]) for task in some}
        paid.update({(model, task): score.cost for task, score in scores.items()})
        return scores

    drafts = Drafts(tasks, retry, caps, 2.5 * len(models) * len(tasks), max(DEPTHS))
    drafts.draw(models)
    ladders, singles, *_ = shortlist(drafts)
    within = (each for each in ladders if caps.hold([climb(each, table[task]).cost for task in tasks], 0))
    spent = {model: sum(cost for (name, _), cost in paid.items() if name == model) for model in models}
    return next(within, singles[-1]), spent


def best_single(table, tasks, cap=None):
    """Returns the one model retrying that passes most of `tasks` within the cap, from all its drafts."""
    models = table[tasks[0]]
    singles = [outcome((Rung(m, n),), table, tasks) for m in models for n in DEPTHS if n <= len(models[m])]
    return max(singles, key=lambda each: (cap is None or each.cost <= cap, each.passed, -each.cost)).ladder


def five_drafts(table, tasks):
    """Returns what five drafts from each model on each task cost."""
    return sum(draft.cost for task in tasks for drafts in table[task].values() for draft in drafts[:5])
