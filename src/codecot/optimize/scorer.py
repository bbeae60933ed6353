"""Runs candidates on tasks, within the allowance.

The allowance counts the requests that this search has used, stored or fresh, and "free" means that a reply is among
them. So a search takes the same path whatever else the store holds, and a resumed or replayed one ends as the first.
"""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from codecot.errors import CodeCoTError
from codecot.evaluation.grader import Grade, Problem
from codecot.exchange import Exchange
from codecot.models.request import MissingReply, ModelError, RequestFailed, Unavailable
from codecot.optimize.settings import SearchSettings
from codecot.optimize.space import most_requests
from codecot.optimize.trials import Candidate, TaskScore, Trial
from codecot.pipeline.parts import PARTS, predictors_of
from codecot.pipeline.selection import choose, find_doubts, is_decisive
from codecot.pipeline.workflow import ProgramSpec
from codecot.recipe import Recipe
from codecot.studies.runner import Runner
from codecot.studies.runs import RunSettings, TaskResult

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTICES = 20


class Scorer:
    """Evaluates candidates, and adds the keys of their requests to `used`."""

    def __init__(self, settings: SearchSettings, used: set[str]) -> None:
        self.settings, self.used = settings, used
        self.missing: MissingReply | None = None  # the last run needed a reply that it could not have
        self._refusals: dict[str, str] = {}  # requests that the server will never take, and why
        self._last_notice = time.monotonic()

    def prepare(
        self, candidate: Candidate, problems: Sequence[Problem], *, may_spend: bool = True
    ) -> tuple[Runner, RunSettings]:
        """Readies a run whose requests are counted. Without `may_spend` it only repeats counted ones."""
        settings, self.missing = self.settings, None
        view = settings.model.named(candidate.model).through(functools.partial(self._ask, may_spend))
        grader = functools.partial(_as_grade, settings.score) if settings.score else None
        runner = Runner(view, settings.dataset, settings.workers, settings.executor, settings.workflow, grader)
        return runner, runner.settings(ProgramSpec(candidate.recipe, settings.workflow), problems)

    def evaluate(self, candidate: Candidate, problems: Sequence[Problem], allowance: int) -> Trial:
        """Returns the scores, or an ending that says why there are none. `used` never grows beyond `allowance`."""
        settings, trial = self.settings, Trial(candidate=candidate)
        program = ProgramSpec(candidate.recipe, settings.workflow).build(settings.model.named(candidate.model))
        # A workflow's own part is taken to ask each of its predictors once.
        most = most_requests(candidate.recipe) * max(1, *(len(predictors_of(getattr(program, p))) for p in PARTS))
        while problems:
            # Only as many tasks start as could all go as badly as possible. After that, only used replies answer.
            covered = max(0, allowance - len(self.used)) // most
            count = covered or len(problems)
            trial.add(self._run(candidate, problems[:count], may_spend=covered > 0))
            if self.missing:  # only the easy tasks have scores now, and they would flatter
                trial.tasks, trial.unasked, trial.ending = {}, {}, "not recorded" if covered else "allowance spent"
                break
            problems = problems[count:]
        return trial

    def nothing_scored(self) -> CodeCoTError:
        """Makes the error for a search whose first runs gave no score."""
        cause = self.missing or min(self._refusals.values(), default="no task could be asked.")
        return CodeCoTError(f"Not even the smallest recipe can be scored: {cause}")

    def _run(self, candidate: Candidate, problems: Sequence[Problem], *, may_spend: bool) -> Trial:
        (runner, planned), known = self.prepare(candidate, problems, may_spend=may_spend), set(self.used)
        run = runner.run(planned, on_result=self._show_life)
        if run.stopped_by:
            raise run.stopped_by
        with ThreadPoolExecutor(self.settings.workers) as pool:
            scores = pool.map(functools.partial(self._score, runner, planned.recipe), run.results)
            tasks = {result.task_id: score for result, score in zip(run.results, scores, strict=True)}
        unasked = dict(sorted((task.task_id, task.why) for task in run.unanswered))
        return Trial(candidate=candidate, tasks=tasks, unasked=unasked, replies=sorted(self.used - known))

    def _score(self, runner: Runner, recipe: Recipe, result: TaskResult) -> TaskScore:
        settings, problem, solution = self.settings, runner.problem(result.task_id), result.solution

        @functools.cache
        def score(completion: str) -> float:
            if settings.score:
                return settings.score(problem, completion)
            is_graded = completion == solution.answer.completion
            return result.passed if is_graded else runner.grade(problem, completion).passed

        drafts = sum(attempt.kind == "draft" for attempt in solution.attempts)
        # Drafts that agree end the drawing even where a generated test fails them all.
        stopped_early = bool(solution.tests) and drafts < recipe.most_drafts
        return TaskScore(
            passed=score(solution.answer.completion),
            cost=settings.unit.amount(solution.cost),
            seconds=solution.cost.seconds,
            drafts=max(1, drafts),
            accepted=solution.verdict == "passed" or stopped_early,
            by_ensemble=chances(recipe, settings.space.ensembles, result, score),
        )

    def _ask(self, may_spend: bool, key: str, ask: Callable[[], Exchange]) -> Exchange:
        if key in self._refusals:
            raise RequestFailed(self._refusals[key])
        try:
            if not (may_spend or key in self.used):
                raise MissingReply("it needs more requests than --allowance gives.")
            exchange = ask()
        except MissingReply as error:
            self.missing = error
            raise
        except Unavailable as error:
            raise ModelError(str(error)) from None  # this ends the search, since an outage must not steer it
        except RequestFailed as error:
            self._refusals[key] = str(error)
            self.used.add(key)
            raise
        self.used.add(key)
        return exchange

    def _show_life(self, result: TaskResult) -> None:
        """On a slow model one race takes many minutes."""
        if time.monotonic() - self._last_notice > _SECONDS_BETWEEN_NOTICES:
            self._last_notice = time.monotonic()
            log.info("  %d of at most %d replies used", len(self.used), self.settings.whole_allowance)


def _as_grade(score: Callable[[Problem, str], float], problem: Problem, completion: str) -> Grade:
    given = score(problem, completion)
    return Grade("passed" if given >= 1 else "failed", f"The evaluator gave {given:g}.")


def chances(
    recipe: Recipe, sizes: Sequence[int], result: TaskResult, score: Callable[[str], float]
) -> dict[int, float]:
    """Works out the chance of a pass with each of `sizes` as `ensemble`, up to the recipe's own, with no request.

    All of a task's drafts but the greedy first could have come in another order, and a smaller ensemble would then
    have seen another subset of them. Its chance of a pass is the mean over those orders, as for pass@k.

    Drawing stops at the first draft that settles the task, so the last draft tends to be the best, and moving it
    forward would flatter small ensembles. Only the orders count in which these same drafts would have been drawn,
    which leaves the mean unbiased. The orders are the rotations, in which each draft takes each place once.

    `score` grades a completion on the hidden tests. It has no say in which draft is chosen.
    """
    cases, drafts = result.solution.tests, result.solution.attempts
    if recipe.steps or recipe.escalate or recipe.ladder or len(drafts) < 3:
        return {}  # another order would ask anew

    def chosen(order: Sequence[int]) -> int:
        seen = [drafts[number] for number in order]
        doubts = find_doubts(cases, seen, result.entry_point) if recipe.guard else []
        return order[choose(cases, seen, {doubt.case for doubt in doubts}).index]

    def stops_early(order: Sequence[int]) -> bool:
        return any(is_decisive(cases, [drafts[number] for number in order[:end]]) for end in range(1, len(order)))

    as_drawn = range(len(drafts))
    if stops_early(as_drawn) or chosen(as_drawn) != result.solution.chosen:
        return {}  # a workflow that chooses in a way of its own
    rotations = ([0, *as_drawn[start:], *as_drawn[1:start]] for start in as_drawn[1:])
    orders = [order for order in rotations if not stops_early(order)]
    return {
        size: round(fmean(score(drafts[chosen(order[:size])].completion) for order in orders), 6)
        for size in sizes
        if size <= recipe.ensemble
    }
