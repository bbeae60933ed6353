"""Takes the luck of the drafts' order out of a score, with no further request.

The drafts of one task are a pool. All but the greedy first one could have come in another order, and a smaller
ensemble would then have seen another subset of them. Its chance of a pass is the mean over those orders, as for pass@k.

Drawing stops at the first draft that settles the task, so a pool is not a fair sample: its last draft tends to be its
best, and moving that forward would flatter small ensembles. Only the orders count in which this same pool would have
been drawn, which leaves the mean unbiased. The orders are the rotations, in which each draft takes each place once.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import fmean
from typing import TypeVar

from codecot.optimize.search.trial import Scores, Setup, TaskScore
from codecot.parsing.code import Code
from codecot.pipeline.doubt import find_doubts
from codecot.pipeline.environment import Environment
from codecot.pipeline.selection import Candidate, choose, is_decisive
from codecot.recipe import Recipe
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Attempt, Solution

AnyScores = TypeVar("AnyScores", bound=Scores)


def chances(
    recipe: Recipe, sizes: Sequence[int], solution: Solution, environment: Environment, passes: Callable[[str], bool]
) -> dict[int, float]:
    """The chance of a pass with each of `sizes` as `ensemble`, up to the recipe's own.

    Args:
        recipe: What made `solution`. One that repairs or escalates has no pool, since another order would ask anew.
        sizes: The ensembles of the space.
        solution: The drafts, in the order in which they came.
        environment: Runs them on the solution's tests.
        passes: Grades a completion on the hidden tests. It has no say in which draft is chosen.
    """
    if recipe.steps or recipe.escalate or len(solution.attempts) < 3:
        return {}
    cases = solution.tests
    drafts = [Candidate(attempt.code, _run(attempt, solution, environment)) for attempt in solution.attempts]

    def chosen(order: Sequence[int]) -> int:
        seen = [drafts[number] for number in order]
        doubts = find_doubts(cases, seen, environment.task.entry_point) if recipe.guard else []
        return order[choose(cases, seen, {doubt.case for doubt in doubts}).index]

    def stops_early(order: Sequence[int]) -> bool:
        return any(is_decisive(cases, [drafts[number] for number in order[:end]]) for end in range(1, len(order)))

    as_drawn = range(len(drafts))
    if stops_early(as_drawn) or chosen(as_drawn) != solution.chosen:
        return {}  # a workflow that chooses in a way of its own
    orders = [order for order in _rotations(len(drafts)) if not stops_early(order)]
    return {
        size: round(fmean(passes(solution.attempts[chosen(order[:size])].completion) for order in orders), 6)
        for size in sizes
        if size <= recipe.ensemble
    }


def pooled(everything: Sequence[AnyScores]) -> list[AnyScores]:
    """Copies in which recipes that differ only in `ensemble` all use, for each task, the largest pool among them."""
    largest: dict[tuple[Hashable, str], dict[int, float]] = {}
    for scores in everything:
        kind = _but_for_ensemble(scores.setup)
        for task, score in scores.tasks.items():
            if len(score.by_ensemble) > len(largest.get((kind, task), {})):
                largest[kind, task] = score.by_ensemble

    def with_pools(scores: AnyScores) -> AnyScores:
        kind = _but_for_ensemble(scores.setup)
        better = {
            task: TaskScore(passed=score.passed, cost=score.cost, by_ensemble=largest[kind, task])
            for task, score in scores.tasks.items()
            if (kind, task) in largest
        }
        return scores.model_copy(update={"tasks": scores.tasks | better})

    return [with_pools(scores) for scores in everything]


def _but_for_ensemble(setup: Setup) -> Hashable:
    return frozenset((setup.knobs | {"ensemble": None}).items())


def _rotations(drafts: int) -> Iterator[list[int]]:
    for start in range(1, drafts):
        yield [0, *range(start, drafts), *range(1, start)]


def _run(attempt: Attempt, solution: Solution, environment: Environment) -> CasesRun:
    if not attempt.code:
        return CasesRun(attempt.load_error, (CaseResult("error"),) * len(solution.tests))
    return environment.run(Code(source=attempt.code, completion=attempt.completion, reasoning=""), solution.tests)
