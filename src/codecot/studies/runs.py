"""A run, which is one recipe on many tasks: its settings, its results, and the figures that they come to."""

import datetime
import hashlib
import json
import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import distributions
from pathlib import Path
from statistics import stdev
from typing import Any, TypeVar

from pydantic import Field

import codecot
from codecot.evaluation.grader import GRADING_VERSION
from codecot.exchange import Cost, Exchange, Record
from codecot.models.request import Source
from codecot.recipe import BASIC_KNOBS, STRATEGIES, AnyRecipe, Recipe, TunedPrompt, spell
from codecot.solution import Solution
from codecot.studies.scoring import Scores, usual_ks
from codecot.studies.statistics import UnitCost

Key = TypeVar("Key")
Value = TypeVar("Value")

_UNUSED_KNOBS = [(knob, value) for knob, value in Recipe() if knob not in BASIC_KNOBS]


def recipe_name(recipe: Recipe) -> str:
    """Returns a strategy's name, or the nearest one with the knobs that differ: `retry`, or `retry ensemble=3`."""
    knobs = {knob: value for knob, value in recipe if not (recipe.ladder and knob in ("ensemble", "escalate"))}
    presets = {name: dict(preset) for name, preset in STRATEGIES.items()}
    changes = {name: [k for k in knobs if k not in own or own[k] != knobs[k]] for name, own in presets.items()}

    def distance(name: str) -> tuple[int, int]:
        # Two steps are nearer to one step than to none.
        numbers = [knob for knob in changes[name] if type(knobs[knob]) is int]
        return len(changes[name]), sum(bool(knobs[knob]) != bool(presets[name].get(knob)) for knob in numbers)

    nearest = min(STRATEGIES, key=distance)
    return " ".join([nearest, *(f"{knob}={spell(knobs[knob])}" for knob in changes[nearest])])


class WorkflowFile(Record):
    name: str
    sha256: str

    @property
    def label(self) -> str:
        """A file is named without its folder. A program that was given in Python keeps its description."""
        return Path(self.name).name if self.name.endswith(".py") else self.name


class RunSettings(Record):
    """All that decides a run's results. `samples` above 1 draws each task that many times, none of them greedy."""

    recipe: AnyRecipe
    model: Source  # of a ladder, the first rung's
    dataset: str
    dataset_sha256: str
    task_ids: list[str]
    samples: int = 1
    seed: int = 0
    workflow: WorkflowFile | None = None
    prompts: dict[str, TunedPrompt] = Field(default_factory=dict)
    strong_model: Source | None = None  # only where the recipe escalates
    ladder_models: list[Source] = Field(default_factory=list)  # one for each rung, where the recipe has a ladder
    dataset_options: dict[str, str] = Field(default_factory=dict)  # with these, `dataset` loads again
    # These are labels, which decide nothing:
    left_out: dict[str, str] = Field(default_factory=dict)  # the tasks that could not be graded, and why
    difficulties: dict[str, str] = Field(default_factory=dict)  # by task, where the data set gives them
    cog: str | None = None  # the name of the file that the recipe came from

    @property
    def name(self) -> str:
        return self.cog or recipe_name(self.recipe)

    @property
    def knobs(self) -> dict[str, Any]:
        """The basic knobs, and any other that the recipe uses."""
        return {knob: value for knob, value in self.recipe if (knob, value) not in _UNUSED_KNOBS}

    @property
    def models(self) -> list[Source]:
        """The model of each rung of the recipe."""
        return self.ladder_models or [self.model, *filter(None, [self.strong_model])]

    def model_name(self, shown: Mapping[str, str] = {}) -> str:
        """Names the model, or a ladder's models. `shown` gives shorter names."""
        return " + ".join(dict.fromkeys(shown.get(m.name, m.name) for m in self.ladder_models or [self.model]))

    @property
    def prompts_hash(self) -> str | None:
        """Tells apart runs of one recipe with different tuned prompts."""
        text = json.dumps({name: prompt.model_dump() for name, prompt in self.prompts.items()}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12] if self.prompts else None

    @property
    def sample_numbers(self) -> range:
        return range(1) if self.samples == 1 else range(1, self.samples + 1)

    def comparable(self) -> dict[str, Any]:
        """Returns the settings that a folder's results depend on, under the names that a refusal gives them."""
        ids = self.task_ids
        return {
            # Any other knob may share its name with a setting below.
            **{knob if knob in BASIC_KNOBS else f"the knob {knob}": value for knob, value in self.recipe},
            "the workflow's hash": self.workflow and self.workflow.sha256[:12],
            "the tuned prompts' hash": self.prompts_hash,
            "the strong model": self.strong_model and self.strong_model.identity,
            "the seed": self.seed,
            "the model": " + ".join(model.identity for model in self.ladder_models or [self.model]),
            **self.model.sampling.model_dump(),
            **{f"the sampling of {model.name}": model.sampling for model in self.ladder_models[1:]},
            "the data set's hash": self.dataset_sha256[:12],
            "the choice of tasks (--split, --limit)": f"{len(ids)} from {ids[0]} to {ids[-1]}",
            "samples": self.samples,
        }


class TaskResult(Record):
    """One sample of one task. `status` and `message` are the hidden tests' verdict on the answer."""

    task_id: str
    sample: int
    prompt: str
    entry_point: str
    status: str
    message: str
    solution: Solution

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def digest(self) -> str:
        """Stands for the task and the program that answers it."""
        text = "\0".join([self.task_id, self.prompt, self.solution.answer.completion])
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:20]

    def with_costs(self, costs: Iterable[Cost]) -> "TaskResult":
        """Takes a cost for each of the solution's exchanges."""
        pairs = zip(self.solution.exchanges, costs, strict=True)
        exchanges = [exchange.model_copy(update={"cost": cost}) for exchange, cost in pairs]
        return self.model_copy(update={"solution": self.solution.model_copy(update={"exchanges": exchanges})})


class Unanswered(Record):
    """A sample that could not be asked. It is neither right nor wrong."""

    task_id: str
    sample: int
    why: str


class PlusGrades(Record):
    """The verdicts of the plus tests, by the digest of each result. A task that the plus set lacks has None."""

    format: str = "codecot-plus"
    version: int = 1
    dataset: str
    dataset_sha256: str
    statuses: dict[str, str | None]
    broken_tasks: list[str]  # whose own solution fails the plus tests
    grading: int = 2


class RungResult(Record):
    """How many answers one rung of a ladder was asked for, how many it gave, and how many of those passed."""

    model: str
    drafts: int
    asked: int
    answered: int
    passed: int
    cost: Cost


@cache
def _package_versions() -> dict[str, str]:
    packages = {name: each.version for name in ("dspy", "xllamacpp", "numpy") for each in distributions(name=name)}
    return {"codecot": codecot.__version__, "python": platform.python_version(), **packages}


@dataclass(frozen=True, eq=False)
class Run:
    """A run's results, and the figures behind every output. Its scores cover the tasks that were answered."""

    settings: RunSettings
    results: Sequence[TaskResult] = ()
    unanswered: Sequence[Unanswered] = ()
    plus: PlusGrades | None = None
    date: str | None = field(default_factory=lambda: datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"))
    versions: dict[str, str] = field(default_factory=_package_versions)
    grading: int = GRADING_VERSION
    # These are not stored:
    folder: Path = Path()
    stopped_by: BaseException | None = None  # what ended it early
    name: str = ""  # unique among the runs that are shown together
    labels: tuple[str, ...] = ()  # the other names that it has, such as its folder's
    broken_tasks: Mapping[str, str] = field(default_factory=dict)  # the tasks whose own solution fails, and how
    seeds: tuple["Run", ...] = ()  # the repeats that it was pooled from, if it was

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.settings.name)

    @property
    def missing(self) -> int:
        return len(self.settings.task_ids) * self.settings.samples - len(self.results)

    @property
    def is_complete(self) -> bool:
        return self.missing == 0

    @property
    def repeats(self) -> tuple["Run", ...]:
        return self.seeds or (self,)

    @cached_property
    def by_task(self) -> dict[str, list[TaskResult]]:
        return grouped((result.task_id, result) for result in self.results)

    @cached_property
    def exchanges(self) -> list[Exchange]:
        return list(_requests(self.results).values())

    @cached_property
    def test_origins(self) -> set[str]:
        return {case.origin for result in self.results for case in result.solution.tests}

    @property
    def used_examples(self) -> bool:
        return "example" in self.test_origins

    @cached_property
    def scores(self) -> Scores:
        settings, tasks = self.settings, self.by_task.items()
        return Scores(
            {task_id: [result.passed for result in results] for task_id, results in tasks},
            settings.dataset,
            settings.dataset_sha256,
            usual_ks(self.repeats[0].settings.samples),
            settings.difficulties,
            {task_id: Cost.total(each.cost for each in _requests(results).values()) for task_id, results in tasks},
        )

    @cached_property
    def plus_scores(self) -> Scores | None:
        """The same answers by the plus tests, on the tasks that those have. None unless they graded every answer."""
        if not (plus := self.plus) or not all(result.digest in plus.statuses for result in self.results):
            return None
        statuses = {task: [plus.statuses[each.digest] for each in own] for task, own in self.by_task.items()}
        verdicts = {task: [status == "passed" for status in own] for task, own in statuses.items() if all(own)}
        return replace(self.scores, verdicts=verdicts, dataset=plus.dataset, dataset_sha256=plus.dataset_sha256)

    @cached_property
    def pass_at_1(self) -> float:
        mean = self.scores.pass_at()
        return mean.value if mean else 0.0

    @property
    def by_seed(self) -> dict[int, float]:
        """pass@1 of each complete repeat. Scores on different tasks would differ for that reason alone."""
        return {each.settings.seed: each.pass_at_1 for each in self.seeds if each.is_complete}

    @property
    def seed_deviation(self) -> float | None:
        return stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    @cached_property
    def cost(self) -> Cost:
        """What the results cost, whether their replies were fresh or stored."""
        return Cost.total((self.scores.costs or {}).values())

    @cached_property
    def unit_cost(self) -> UnitCost:
        """Needs at least one answer."""
        return UnitCost([[result.solution.cost for result in own] for own in self.by_task.values()])

    @cached_property
    def rungs(self) -> list[RungResult]:
        """Empty for a recipe of one rung. Their costs add up to the run's."""
        if len(self.settings.models) == 1:
            return []
        costs = grouped(pair for result in self.charged_once() for pair in result.solution.cost_by_rung().items())
        verdicts = grouped((result.solution.answer.rung, result.passed) for result in self.results)
        drafts = dict(enumerate(rung.drafts for rung in self.settings.recipe.rungs))  # a workflow may add a rung
        return [
            RungResult(
                model=model.name,
                drafts=drafts.get(number, 0),
                asked=len(costs.get(number, [])),
                answered=len(verdicts.get(number, [])),
                passed=sum(verdicts.get(number, [])),
                cost=Cost.total(costs.get(number, [])),
            )
            for number, model in enumerate(self.settings.models)
        ]

    @property
    def evidence(self) -> dict[str, float]:
        """The share of the answers that each kind of evidence decided, the largest first."""
        counts = Counter(result.solution.evidence for result in self.results)
        return {kind: count / counts.total() for kind, count in counts.most_common()}

    def charged_once(self) -> Iterator[TaskResult]:
        """Yields the results so that their costs add up to the run's: a shared request counts only for the first."""
        for results in self.by_task.values():
            unpaid = {key: exchange.cost for key, exchange in _requests(results).items()}
            for result in results:
                yield result.with_costs([unpaid.pop(each.key, Cost()) for each in result.solution.exchanges])


def _requests(results: Iterable[TaskResult]) -> dict[str, Exchange]:
    """Returns each request once, by its key. The samples of a task share its tests."""
    return {exchange.key: exchange for result in results for exchange in result.solution.exchanges}


def grouped(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Lists the second of each pair under the first."""
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def pooled(repeats: Sequence[Run], name: str) -> Run:
    """Joins runs that differ only in their seed, so that no lucky seed is taken for a better recipe.

    Each seed's answers become further samples.
    """
    first, grades, plus = repeats[0], [run.plus for run in repeats if run.plus], None
    if len(repeats) == 1:
        return first
    if len({each.dataset_sha256 for each in grades}) == 1:
        statuses = {digest: status for each in grades for digest, status in each.statuses.items()}
        broken_tasks = [task_id for each in grades for task_id in each.broken_tasks]
        plus = grades[0].model_copy(update={"statuses": statuses, "broken_tasks": broken_tasks})
    settings = first.settings.model_copy(update={"samples": sum(run.settings.samples for run in repeats)})
    results = [result for run in repeats for result in run.results]
    return replace(first, settings=settings, results=results, plus=plus, name=name, seeds=tuple(repeats))
