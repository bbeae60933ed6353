"""Finds the ladders worth running, from a few drafts of each model.

Each model retries by itself on the train and val tasks. A model's n-th draft is the same request on any rung, so what
any ladder would do follows from those drafts, and thousands are compared without a request.

With so many ladders and so few tasks, the best raw score is mostly luck. So each task's outcome is smoothed, and a rung
must earn its place. `benchmarks/ladder_rules.py` checks the constants here by simulation on fresh splits.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy

from codecot.errors import InputError
from codecot.exchange import Record
from codecot.optimize.scorer import Scorer
from codecot.optimize.settings import SearchSettings
from codecot.optimize.trials import Candidate, Caps, TaskScore
from codecot.pipeline.environment import environment_for
from codecot.recipe import Rung, spell_ladder

log = logging.getLogger(__name__)

Ladder = tuple[Rung, ...]
# Runs one model, with at most so many drafts, on some tasks. It leaves out those that it could not ask.
Retry = Callable[[str, int, Sequence[str]], Mapping[str, TaskScore]]

MOST_RUNGS = 4
DEPTHS = (1, 2, 3, 5, 10)  # the drafts that a rung may have
PROBE = 4  # the tasks on which each model shows what a draft costs

_FIRST_DEPTH = 2  # the fewest drafts with which a recipe runs tests
_ALWAYS_DRAWN = 3
_MOST_FORESEEN = 5  # a rung may have this many drafts even where fewer were drawn
_DRAWING_SHARE = 0.8  # of the allowance; the rest is for running the shortlist
_FAR_DEARER = 4
_ROUND = 8
_BEAM = 1000  # the ladders of each length that are kept and extended

_PRICE_OF_A_RUNG = 0.25  # in tasks passed
# What twice the cost must buy, as a share of the tasks. A user who gives a cap is willing to pay it.
_PRICE_OF_DOUBLING, _UNCAPPED_PRICE_OF_DOUBLING = 0.001, 0.01
_OWN_VERDICT = 0.5  # the weight of a model's one graded answer to a task, beside all models' answers to it
_IMAGINED_HARD_TASKS = 0.5  # they climb every rung, so a dear one that no task has reached is not free
# Each ladder of the shortlist costs at most this share of the one before. The first two stand in if a cap breaks.
_CHEAPER = (0.85, 0.85, 0.5, 0.5)


class LadderPlan(Record):
    """What is worth running for real."""

    ladders: list[Candidate]  # the choice, and then ever cheaper ones; one may have a single rung
    singles: list[Candidate]  # the best one model retrying: at any cost, and at no more than each of the ladders costs
    compared: int  # how many ladders were worked out
    replies: list[str]  # the keys of the drafts that they were worked out from
    train_allowance: int  # the most replies that may be used before val


def plan_ladders(scorer: Scorer) -> LadderPlan:
    """Lets each model retry, and turns the ladders that those drafts favour into candidates."""
    settings, allowance = scorer.settings, scorer.settings.whole_allowance
    problems = {problem.task.task_id: problem for problem in settings.shuffled("train", "val")}
    runs_examples = True in settings.space.values_of("examples")
    untested = {task for task, each in problems.items() if not environment_for(each.task).given_tests(runs_examples)}

    def retry(model: str, drafts: int, tasks: Sequence[str]) -> Mapping[str, TaskScore]:
        scores: dict[str, TaskScore] = {}
        for writes_tests in (False, True):  # a ladder has tests written only where a task has none
            candidate = as_candidate(settings, (Rung(model, drafts),), writes_tests)
            plain = Candidate(model=candidate.model, recipe=candidate.recipe.changed(steps=0))
            own = [problems[task] for task in tasks if (task in untested) == writes_tests]
            if not (trial := scorer.evaluate(plain, own, allowance)).finished:
                return {}
            scores |= trial.tasks
        return scores

    drafts = Drafts(list(problems), retry, settings.caps, allowance, max(settings.space.ensembles))
    drafts.draw([model.label for model in settings.model.peers])
    if not drafts.complete:
        raise scorer.nothing_scored()
    ladders, singles, compared, spare = shortlist(drafts)
    # One model alone has no ladder to write tests for it, so it gets them where most tasks have none.
    lacks_tests = 2 * len(untested) > len(problems)
    return LadderPlan(
        ladders=[as_candidate(settings, each, lacks_tests and len(each) == 1) for each in ladders],
        singles=[as_candidate(settings, each, lacks_tests) for each in singles],
        compared=compared,
        replies=sorted(scorer.used),
        train_allowance=len(scorer.used) + spare * len(settings.splits["train"]) // len(problems),
    )


def as_candidate(settings: SearchSettings, ladder: Ladder, writes_tests: bool = False) -> Candidate:
    """Makes a ladder's recipe: `retry` with the shortest prompt of the space. Later trials vary its other knobs."""
    prompt = {knob: settings.space.values_of(knob)[0] for knob in ("shots", "cot")}
    if not (recipe := settings.space.resampling(ladder=spell_ladder(ladder), tests=writes_tests, **prompt)):
        raise InputError(f"The ladder {spell_ladder(ladder)} makes no recipe. Search without any: --set ladder=none.")
    return settings.candidate(recipe, ladder[0].model)


def shortlist(drafts: "Drafts") -> tuple[list[Ladder], list[Ladder], int, int]:
    """Returns a plan's ladders, singles and count, and about how many more requests the allowance pays for."""
    rungs = _rungs(drafts)
    ladders, compared = _work_out(rungs, drafts)
    singles = rungs.where([rung.drafts <= drafts.complete.get(rung.model, 0) for (rung,) in rungs.ladders])
    # Free models would make any paid one infinitely dearer, so costs are compared above one paid draft.
    base = min(filter(None, map(drafts.cost_of, drafts.scores)), default=1.0) * (rungs.cost.min() == 0)

    def best(among: _Ladders, allowed: Any, price: float = _PRICE_OF_DOUBLING) -> list[int]:
        """Returns the row of the best that is allowed, or no row."""
        lengths = numpy.array([len(ladder) for ladder in among.ladders])
        dearness = price * len(drafts.tasks) * numpy.log2(among.cost + base)
        order = numpy.argsort(_PRICE_OF_A_RUNG * lengths + dearness - among.expected, kind="stable")
        return list(order[allowed[order]][:1])

    if drafts.caps.cost is None and ladders.ladders.size:
        # Cheaper is better, but not for fewer passes than one model gives.
        floor = min(singles.expected.max(), ladders.expected.max()) - _PRICE_OF_A_RUNG
        chosen = best(ladders, ladders.expected >= floor, _UNCAPPED_PRICE_OF_DOUBLING)
    else:
        chosen = best(ladders, ladders.cost < numpy.inf)
    for share in _CHEAPER if chosen else ():
        chosen += best(ladders, ladders.cost < share * ladders.cost[chosen[-1]])

    single_costs = singles.costs.mean(axis=1)
    bounds = [numpy.inf, *ladders.costs[chosen[:3]].mean(axis=1), single_costs.min()]
    rivals = [row for bound in bounds for row in best(singles, single_costs <= bound)]
    # A request with another prompt, or for a repair, is taken to cost as much as two of the ladder's tasks.
    spare = drafts.spare_requests(2 * ladders.cost[chosen[0]]) if chosen else 0
    return list(ladders.ladders[chosen]), list(singles.ladders[rivals]), compared, spare


@dataclass
class Drafts:
    """What each model did when it retried by itself. It asks only where the answer can change the choice."""

    tasks: Sequence[str]  # the ids of the train and val tasks, in random order
    retry: Retry
    caps: Caps
    allowance: float  # the most requests; their cost is held to that of so many drafts, shared evenly among the models
    most_drafts: int  # of a rung
    scores: dict[str, dict[str, TaskScore]] = field(default_factory=dict)
    complete: dict[str, int] = field(default_factory=dict)  # the models that had every task, with their most drafts

    def draw(self, models: Sequence[str]) -> None:
        cap = self.caps.cost or numpy.inf
        for model in models:
            self._ask(model, _FIRST_DEPTH, self.tasks[:PROBE])
        for model in sorted(self.scores, key=self.cost_of):
            log.info("Drafting with %s", model)
            leader = self._leader()
            if leader and self.cost_of(model) > min(cap, _FAR_DEARER * self._spent(leader) / len(self.tasks)):
                self._race(model, leader)
            elif self._ask(model, _FIRST_DEPTH, self.tasks[PROBE:]) or len(self.tasks) <= PROBE:
                self.complete[model] = _FIRST_DEPTH
        gaining = list(self.complete)
        for depth in (depth for depth in DEPTHS if _FIRST_DEPTH < depth <= self.most_drafts):
            gaining = [model for model in gaining if self._deepen(model, depth, cap)]

    def cost_of(self, model: str) -> float:
        """Returns the mean cost of one draft."""
        return self._spent(model) / sum(score.drafts for score in self.scores[model].values())

    def spare_requests(self, cost: float, share: float = 1.0) -> int:
        """Counts the requests, at this cost each, for which `share` of the allowance is still enough."""
        allowance = share * self.allowance
        requests = allowance - sum(score.drafts for own in self.scores.values() for score in own.values())
        money = allowance * fmean(map(self.cost_of, self.scores)) - sum(map(self._spent, self.scores))
        return int(max(0, min(requests, money / cost if cost else requests)))

    def _race(self, model: str, leader: str) -> None:
        """Asks a dear model on the tasks that the leader misses, and on the others only while it could still win.

        One that loses is of use only above cheaper models, and there it would meet just those tasks.
        """
        own, theirs = self.scores[model], self.scores[leader]
        solved, solvers = self._solved(leader), Counter(task for each in self.complete for task in self._solved(each))
        waiting = sorted(self.tasks[PROBE:], key=lambda task: (task in solved, solvers[task]))
        count = max(1, len(set(waiting) - solved))
        while waiting:
            self._ask(model, _FIRST_DEPTH, waiting[:count])
            waiting, count = waiting[count:], _ROUND
            if waiting and sum(own[task].passed - theirs[task].passed for task in own if task in theirs) <= 0:
                log.info("  it cannot beat %s, so it stops after %d tasks", leader, len(own))
                return
        self.complete[model] = _FIRST_DEPTH

    def _deepen(self, model: str, depth: int, cap: float) -> bool:
        """Asks for more drafts on the tasks that have no accepted one, and says whether still more may pay."""
        own, drawn, cost = self.scores[model], self.complete[model], self.cost_of(model)
        waiting = [task for task, score in own.items() if not score.accepted and score.drafts >= drawn]
        cheaper = [self.scores[each] for each in self.complete if self.cost_of(each) < cost]
        unsolved = [task for task in self.tasks if not any(task in each and each[task].accepted for each in cheaper)]
        is_ruled_out = cost * len(unsolved) / len(self.tasks) > cap and model != self._leader()
        if is_ruled_out or len(waiting) * (depth - drawn) > self.spare_requests(cost, _DRAWING_SHARE):
            return False
        before = self._passed(model)
        if waiting and len(self._ask(model, depth, waiting)) < len(waiting):
            return False
        self.complete[model] = depth
        return depth <= _ALWAYS_DRAWN or self._passed(model) > before

    def _ask(self, model: str, depth: int, tasks: Sequence[str]) -> Mapping[str, TaskScore]:
        if scores := self.retry(model, depth, tasks):
            self.scores.setdefault(model, {}).update(scores)
        return scores

    def _leader(self) -> str | None:
        return max(self.complete, key=self._passed, default=None)

    def _passed(self, model: str) -> float:
        return sum(score.passed for score in self.scores[model].values())

    def _spent(self, model: str) -> float:
        return sum(score.cost for score in self.scores[model].values())

    def _solved(self, model: str) -> set[str]:
        return {task for task, score in self.scores[model].items() if score.accepted and score.passed >= 1}


class _Ladders(NamedTuple):
    """Some ladders side by side. Each array has a row for each ladder and a column for each task.

    Scores are smoothed, since the choice would otherwise follow their luck. Costs and seconds are as they were drawn.
    """

    ladders: Any  # one `Ladder` a row
    passes: Any  # the chance that a draft is accepted, and is right
    fails: Any  # the chance that none is accepted
    last_resort: Any  # the score of the answer that is then given
    climbs: Any  # whether none was accepted, as drawn
    costs: Any
    seconds: Any
    full_cost: Any  # of a task that takes every draft; one column

    @property
    def expected(self) -> Any:
        return (self.passes + self.fails * self.last_resort).sum(axis=1)

    @property
    def cost(self) -> Any:
        return (self.costs.sum(axis=1) + _IMAGINED_HARD_TASKS * self.full_cost[:, 0]) / self.costs.shape[1]

    def where(self, rows: Any) -> "_Ladders":
        return _Ladders(*(array[rows] for array in self))

    def within(self, caps: Caps) -> "_Ladders":
        imagined = self.cost - self.costs.mean(axis=1)
        return self.where(caps.hold(self.costs + imagined[:, None], self.seconds)) if self.ladders.size else self

    def then(self, above: "_Ladders") -> "_Ladders":
        """Puts each of `above` on top of the ladder in the same row."""
        return _Ladders(
            self.ladders + above.ladders,
            passes=self.passes + self.fails * above.passes,
            fails=self.fails * above.fails,
            last_resort=above.last_resort,  # of drafts that fail alike, the loop takes the highest rung's
            climbs=self.climbs * above.climbs,
            costs=self.costs + self.climbs * above.costs,
            seconds=self.seconds + self.climbs * above.seconds,
            full_cost=self.full_cost + above.full_cost,
        )


def _joined(parts: Sequence[_Ladders]) -> _Ladders:
    return _Ladders(*map(numpy.concatenate, zip(*parts, strict=True)))


def _rungs(drafts: Drafts) -> _Ladders:
    """Makes a ladder of one rung for each model and depth."""

    def table(name: str) -> Any:
        rows = ([getattr(own.get(task), name, 0) for task in drafts.tasks] for own in drafts.scores.values())
        return numpy.array(list(rows), dtype=float)

    drawn, accepted, passed, costs, seconds = map(table, ("drafts", "accepted", "passed", "cost", "seconds"))
    # How often an accepted draft is right: by task, and by model against that.
    by_task = (passed * accepted).sum(axis=0) / accepted.sum(axis=0).clip(1)
    by_model = ((passed - by_task) * accepted).sum(axis=1, keepdims=True) / (accepted.sum(axis=1, keepdims=True) + 1)
    is_right = numpy.where(accepted, _OWN_VERDICT * passed + (1 - _OWN_VERDICT) * (by_task + by_model), by_task)
    # Drawing stopped at once, with nothing accepted: the task has no usable test, so a ladder always climbs.
    is_untested = (drawn == 1) & (accepted == 0)
    was_untested = is_untested.any(axis=0)

    rungs = []
    for row, model in enumerate(drafts.scores):
        # The chance that a draft is accepted has a beta prior, worth one draft, at the model's usual rate.
        usual = ((accepted[row] * (drawn[row] == 1)).sum() + 1) / ((drawn[row] > 0).sum() + 2)
        hits, misses = usual + accepted[row], 1 - usual + drawn[row] - accepted[row]
        cost, time = (
            numpy.where(drawn[row], each[row] / drawn[row].clip(1), each[row].sum() / drawn[row].sum())
            for each in (costs, seconds)
        )
        untested = numpy.where(drawn[row], is_untested[row], was_untested)
        deepest = min(drafts.most_drafts, max(_MOST_FORESEEN, drafts.complete.get(model, 0)))
        for depth in (depth for depth in DEPTHS if depth <= deepest):
            fails = numpy.prod([(misses + n) / (hits + misses + n) for n in range(depth)], axis=0)
            fails[untested] = 1
            stops = (accepted[row] > 0) & (drawn[row] <= depth)
            asked = numpy.where(stops | untested, drawn[row].clip(1), depth)
            columns = [(1 - fails) * is_right[row], fails, passed[row] * (1 - accepted[row]), 1.0 - stops]
            columns += [asked * cost, asked * time, numpy.array([depth * cost.mean()])]
            rungs.append(
                _Ladders(numpy.fromiter([(Rung(model, depth),)], object), *(column[None] for column in columns))
            )
    return _joined(rungs)


def _work_out(rungs: _Ladders, drafts: Drafts) -> tuple[_Ladders, int]:
    """Grows ladders rung by rung, and returns the promising ones within the caps and how many were compared."""
    models, caps = [rung.model for (rung,) in rungs.ladders], drafts.caps
    found = [rungs.where([model in drafts.complete for model in models]).within(caps)]
    compared = len(models)
    while (lower := found[-1]).ladders.size and len(found) < MOST_RUNGS:
        # Two matrix products give the score and the cost of every ladder with every rung on top.
        gains = rungs.passes + rungs.fails * rungs.last_resort
        expected = lower.passes.sum(axis=1, keepdims=True) + lower.fails @ gains.T
        added = lower.climbs @ rungs.costs.T + _IMAGINED_HARD_TASKS * rungs.full_cost.T
        cost = lower.cost[:, None] + added / len(drafts.tasks)
        is_new = numpy.array([numpy.isin(models, [rung.model for rung in each], invert=True) for each in lower.ladders])
        compared += int(is_new.sum())
        below, above = numpy.nonzero(is_new & (cost <= (caps.cost or numpy.inf)))
        # Those nearest to the Pareto front go on.
        order = numpy.argsort(cost[below, above], kind="stable")
        scores = expected[below, above][order]
        kept = order[numpy.argsort(numpy.maximum.accumulate(scores) - scores, kind="stable")[:_BEAM]]
        found.append(lower.where(below[kept]).then(rungs.where(above[kept])).within(caps))
    return _joined(found), compared
