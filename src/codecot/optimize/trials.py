"""What a search knows of each candidate, how it ranks them, and which knobs made the difference."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy
from pydantic import BaseModel, Field

from codecot.exchange import Record
from codecot.optimize.space import rising
from codecot.recipe import AnyRecipe, Value
from codecot.reporting.searches import Effect
from codecot.studies.statistics import PairedTest

Ending = Literal[
    "finished", "outrun", "too dear", "not worth more requests", "allowance spent", "unaskable", "not recorded"
]


class Candidate(Record):
    """A recipe on the model of this name. For a ladder, that is the first rung's."""

    model: str
    recipe: AnyRecipe

    @property
    def knobs(self) -> dict[str, Value]:
        return {"model": self.model, **dict(self.recipe)}

    @property
    def family(self) -> Hashable:
        """Candidates of one family share their first draft, and at one temperature all their drafts."""
        recipe = self.recipe
        return self.model, recipe.shots, recipe.cot, recipe.draft_writes_tests, *recipe.own_knobs.values()

    @property
    def size(self) -> tuple[int, ...]:
        """Settles ties: limits that were never reached, and switches that changed nothing, are better left low."""
        recipe = self.recipe
        limits = recipe.most_drafts + recipe.steps
        return limits, recipe.examples, recipe.guard, recipe.shots, recipe.cot, recipe.temperature is not None


class TaskScore(Record):
    """How one task went. Its cost and seconds are those of the replies when they were first made."""

    passed: bool | float  # the hidden tests' verdict, or a score from 0 to 1 that a user's own evaluator gave
    cost: float  # in the search's unit
    seconds: float = 0.0
    drafts: int = 1  # how many were drawn
    accepted: bool = False  # by the visible tests, so that a ladder would climb no further
    by_ensemble: dict[int, float] = Field(default_factory=dict)  # what `chances` worked out, where it could


class Trial(BaseModel, populate_by_name=True, serialize_by_alias=True):
    """A candidate's scores by task. A task that could not be asked has none: it is neither right nor wrong.

    The aliases are the names under which Optuna's study stores the fields.
    """

    candidate: Candidate = Field(validation_alias="entrant", serialization_alias="entrant")
    tasks: dict[str, TaskScore] = Field(default={}, validation_alias="marks", serialization_alias="marks")
    unasked: dict[str, str] = {}  # and why
    replies: list[str] = []  # the keys of those that the search first used here
    ending: Ending = "finished"  # any other came before the last task
    still_racing: int = 0  # how many of the trials after it ran in the same race

    @property
    def finished(self) -> bool:
        return self.ending == "finished"

    @property
    def passed(self) -> float:
        return sum(score.passed for score in self.tasks.values())

    @property
    def expected(self) -> float:
        """The passes, less the luck of the order in which the drafts came. Candidates are ranked by this."""
        ensemble = self.candidate.recipe.ensemble
        return round(sum(score.by_ensemble.get(ensemble, score.passed) for score in self.tasks.values()), 6)

    @property
    def quality(self) -> float:
        return self.passed / len(self.tasks)

    @property
    def cost(self) -> float:
        return fmean(score.cost for score in self.tasks.values())

    def add(self, more: "Trial") -> "Trial":
        """Takes in the candidate's scores on further tasks, and returns this trial."""
        self.tasks, self.unasked = self.tasks | more.tasks, self.unasked | more.unasked
        self.replies = self.replies + more.replies
        return self

    def on(self, task_ids: Iterable[str]) -> "Trial":
        tasks = {task: self.tasks[task] for task in task_ids if task in self.tasks}
        return self.model_copy(update={"tasks": tasks})

    def gains_over(self, rival: "Trial") -> dict[str, float]:
        """Returns this score less the rival's, for each task that both have."""
        return {task: own.passed - rival.tasks[task].passed for task, own in self.tasks.items() if task in rival.tasks}

    def __str__(self) -> str:
        return f"{self.passed:g}/{len(self.tasks)}" + f", dropped: {self.ending}" * (not self.finished)


class Caps(NamedTuple):
    """The most that the winner may cost a task on average, and the most seconds that 95% of its tasks may take."""

    cost: float | None = None
    seconds: float | None = None

    def hold(self, costs: Any, seconds: Any) -> Any:
        """Says, for each row of costs and seconds by task, whether it keeps to the caps."""
        costs = numpy.asarray(costs)
        # One standard error is left as a margin for the tasks that the search has not seen.
        bound = costs.mean(axis=-1) + costs.std(axis=-1) / costs.shape[-1] ** 0.5
        slowest = numpy.quantile(seconds, 0.95, axis=-1, method="inverted_cdf") if self.seconds else 0
        return (bound <= (self.cost or numpy.inf)) & (slowest <= (self.seconds or numpy.inf))

    def allow(self, trial: Trial) -> bool:
        scores = trial.tasks.values()
        return bool(self.hold([score.cost for score in scores], [score.seconds for score in scores]))


def finished(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.finished]


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Sorts by most expected passes, and equals by cost. Only the tasks that all of them could be asked count."""
    shared = set.intersection(*(set(trial.tasks) for trial in trials)) if trials else set()

    def rank(trial: Trial) -> tuple[float, float, int, tuple[int, ...]]:
        fair = trial.on(shared) if 0 < len(shared) < len(trial.tasks) else trial
        return -fair.expected / len(fair.tasks), fair.cost, len(trial.unasked), trial.candidate.size

    return sorted(trials, key=rank)


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """Returns each finished trial that beats all cheaper ones, the cheapest first."""
    front: list[Trial] = []
    for trial in sorted(finished(trials), key=lambda each: (each.cost, -each.quality, each.candidate.size)):
        if not front or trial.quality > front[-1].quality:
            front.append(trial)
    return front


def pooled(trials: Sequence[Trial]) -> list[Trial]:
    """Returns copies in which recipes that differ only in `ensemble` share each task's `chances` of the most drafts."""
    copies = [trial.on(trial.tasks) for trial in trials]
    alike: defaultdict[tuple[str, Hashable], list[Trial]] = defaultdict(list)
    for trial in copies:
        kind = frozenset((trial.candidate.knobs | {"ensemble": None}).items())
        for task in trial.tasks:
            alike[task, kind].append(trial)
    for (task, _), group in alike.items():
        largest = max((trial.tasks[task].by_ensemble for trial in group), key=len)
        for trial in group if largest else ():
            trial.tasks[task] = trial.tasks[task].model_copy(update={"by_ensemble": largest})
    return copies


def knob_effects(trials: Sequence[Trial]) -> list[Effect]:
    """Finds each knob's clearest contrast between two of its values, and puts the clearest knob first.

    A race gives poor recipes few tasks and a sampler seldom returns to them, so scores averaged over trials would
    mislead. Only pairs of trials that differ in one knob count, on the tasks that both ran.
    """
    contrasts: defaultdict[tuple[str, Value, Value], list[dict[str, float]]] = defaultdict(list)
    for pair in itertools.combinations(trials, 2):
        one, other = (trial.candidate.knobs for trial in pair)
        knob, *others = (knob for knob in one if one[knob] != other[knob])
        before, after = pair if rising(one[knob]) < rising(other[knob]) else pair[::-1]
        if not others and knob != "ladder" and (gains := after.gains_over(before)):
            contrasts[knob, before.candidate.knobs[knob], after.candidate.knobs[knob]].append(gains)
    effects = []
    for (knob, low, high), pairs in contrasts.items():
        # Pairs share replies, so the task is the unit.
        tasks = dict.fromkeys(task for gains in pairs for task in sorted(gains))
        test = PairedTest(fmean(gains[task] for gains in pairs if task in gains) for task in tasks)
        counts = {"pairs": len(pairs), "tasks": len(tasks)}
        effect = Effect(knob=knob, before=low, after=high, difference=test.difference, interval=test.interval, **counts)
        effects.append(effect)
    clearest: dict[str, Effect] = {}
    for effect in sorted(effects, key=lambda effect: (effect.certain_part, abs(effect.difference)), reverse=True):
        clearest.setdefault(effect.knob, effect)
    return list(clearest.values())
