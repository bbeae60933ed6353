"""What a run was asked to do, and what came of it."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from pydantic import Field

from codecot.evaluation.pass_at_k import pass_at_k
from codecot.exchange import Cost, Record
from codecot.models.request import Source
from codecot.recipe import AnyRecipe, TunedPrompt
from codecot.solution import Solution


class WorkflowFile(Record):
    name: str
    sha256: str


class RunSettings(Record):
    """All that decides a run's results. `samples` above 1 draws each task that many times, none of them greedy."""

    recipe: AnyRecipe
    model: Source
    dataset: str
    dataset_sha256: str
    task_ids: list[str]
    samples: int = 1
    seed: int = 0
    workflow: WorkflowFile | None = None
    prompts: dict[str, TunedPrompt] = Field(default_factory=dict)
    strong_model: Source | None = None  # only where the recipe escalates
    dataset_options: dict[str, str] = Field(default_factory=dict)  # with these, `dataset` loads again
    left_out: dict[str, str] = Field(default_factory=dict)  # the tasks that could not be graded, and why
    cog: str | None = None  # the name of the file that the recipe came from: a label, which decides nothing

    @property
    def prompts_hash(self) -> str | None:
        """Tells apart runs of one recipe with different tuned prompts."""
        text = json.dumps({name: prompt.model_dump() for name, prompt in self.prompts.items()}, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12] if self.prompts else None

    @property
    def sample_numbers(self) -> range:
        return range(1) if self.samples == 1 else range(1, self.samples + 1)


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


class Unanswered(Record):
    """A sample that could not be asked. It is neither right nor wrong."""

    task_id: str
    sample: int
    why: str


@dataclass
class Run:
    settings: RunSettings
    results: list[TaskResult] = field(default_factory=list)
    unanswered: list[Unanswered] = field(default_factory=list)
    stopped_by: BaseException | None = None  # what ended it early; not stored

    @property
    def missing(self) -> int:
        return len(self.settings.task_ids) * self.settings.samples - len(self.results)

    @property
    def is_complete(self) -> bool:
        return self.missing == 0

    @property
    def passed(self) -> int:
        return sum(result.passed for result in self.results)

    @property
    def cost(self) -> Cost:
        """What the results cost, whether their replies were fresh or stored. Samples share a task's tests."""
        exchanges = {(r.task_id, e.key): e.cost for r in self.results for e in r.solution.exchanges}
        return Cost.total(exchanges.values())

    def by_task(self) -> dict[str, list[TaskResult]]:
        tasks: defaultdict[str, list[TaskResult]] = defaultdict(list)
        for result in self.results:
            tasks[result.task_id].append(result)
        return dict(tasks)

    def task_scores(self, k: int = 1) -> dict[str, float]:
        """Each task's pass@k, for the tasks that have at least k samples."""
        return {
            task_id: pass_at_k(len(samples), _passes(samples), k)
            for task_id, samples in self.by_task().items()
            if len(samples) >= k
        }

    def pass_at(self, k: int = 1) -> float | None:
        scores = self.task_scores(k)
        return fmean(scores.values()) if scores else None


def _passes(results: Sequence[TaskResult]) -> int:
    return sum(result.passed for result in results)
