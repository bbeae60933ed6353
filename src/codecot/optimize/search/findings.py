"""What a search found, as data, as a plot and as `.cog` files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from codecot.optimize.cogfile import Cog
from codecot.optimize.common import name_of, needed_workflow, short_name
from codecot.optimize.search.effects import knob_effects
from codecot.optimize.search.folder import SearchFolder
from codecot.optimize.search.ranking import pareto_front
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.trial import Scores, Setup, Trial
from codecot.reporting.plots import Point, front_plot
from codecot.studies.comparison import Comparison, compare
from codecot.studies.results import Run


@dataclass
class Findings:
    folder: SearchFolder
    study: str
    trials: Sequence[Trial]
    finalists: Sequence[Scores]  # on train and val together, the winner first
    requests: int  # before the test
    test_runs: dict[str, tuple[Path, Run]] = field(default_factory=dict)  # "best", "standard" and "strategy"

    @property
    def settings(self) -> SearchSettings:
        return self.folder.settings

    @property
    def winner(self) -> Scores:
        return self.finalists[0]

    @property
    def strategy(self) -> Scores | None:
        """The named strategy that did best before the test."""
        return next((scores for scores in self.finalists if scores.setup in self.settings.strategies), None)

    def against(self, name: str) -> Comparison | None:
        """The winner beside "standard" or "strategy", on the test tasks."""
        if not {"best", name} <= self.test_runs.keys():
            return None
        best, other = self.test_runs["best"][1], self.test_runs[name][1]
        return compare(other, best) if best.by_task().keys() & other.by_task() else None

    @property
    def used_examples(self) -> bool:
        results = self.test_runs["best"][1].results if "best" in self.test_runs else []
        return any(case.origin == "example" for result in results for case in result.solution.tests)

    def name(self, setup: Setup) -> str:
        return short_name(setup.recipe, self.settings.workflow)

    def needed_workflow(self, setup: Setup) -> str | None:
        return needed_workflow(self.settings.workflow, [setup.recipe], self.settings.model(setup.model))

    def best_cog(self) -> Cog:
        if test := self.against("standard"):
            said = f"{test.after.pass_at_1:.1%} of {test.tasks} tasks, {test.change_in_words()} against standard. "
            return self._cog(self.winner, chosen="best", test=said + test.verdict_in_words())
        return self._cog(self.winner, chosen="best")

    def other_cogs(self) -> dict[Path, Cog]:
        others = [trial for trial in pareto_front(self.trials) if trial.setup != self.winner.setup]
        return {self._file(trial): self._cog(trial, chosen="on the Pareto front") for trial in others}

    def plot(self) -> Figure:
        settings, best = self.settings, self.winner.setup
        named = {best, *settings.strategies, *(trial.setup for trial in pareto_front(self.trials))}

        def point(trial: Trial) -> Point:
            name = self.name(trial.setup) + (f", {trial.setup.model}" if len(settings.models) > 1 else "")
            used_examples = trial.setup.recipe.examples and settings.space.has_examples
            return Point(name if trial.setup in named else "", trial.cost, trial.quality, None, used_examples)

        points = {trial.setup: point(trial) for trial in self.trials if trial.finished}
        label = f"Passed, of {len(settings.train_order)} train tasks (%)"
        return front_plot(
            list(points.values()), settings.unit, best=points[best], score_label=label, max_cost=settings.max_cost
        )

    def as_json(self) -> dict[str, Any]:
        settings, test, strategy, beside = (
            self.settings,
            self.against("standard"),
            self.strategy,
            self.against("strategy"),
        )
        unasked = {task: why for scores in [*self.trials, *self.finalists] for task, why in scores.unasked.items()}
        unasked |= {task.task_id: task.why for _, run in self.test_runs.values() for task in run.unanswered}
        return {
            "best": dict(self.winner.setup.recipe),
            "model": self.winner.setup.model,
            "models": [model.name for model in settings.models],
            "workflow": settings.workflow.name,
            "recipes_evaluated": len(self.trials),
            "recipes_in_space": max(settings.setups_in_space, len(self.trials)),
            "endings": dict(Counter(trial.ending for trial in self.trials)),
            "requests": self.requests,
            "allowance": settings.allowance_for("train", "val"),
            "cost_unit": settings.unit.value,
            "finalists": [self._row(scores) | {"expected": scores.expected} for scores in self.finalists],
            "front": [self._row(trial) | {"file": str(self._file(trial))} for trial in pareto_front(self.trials)],
            "trials": [self._row(trial) for trial in self.trials if trial.finished],
            "knobs": [effect.model_dump(mode="json") for effect in knob_effects(self.trials)],
            "test": test and test.as_json(),
            "strategy": strategy and {"name": settings.strategies[strategy.setup], "test": beside and beside.as_json()},
            "test_runs": {
                name: place.relative_to(self.folder.path).as_posix() for name, (place, _) in self.test_runs.items()
            },
            "used_examples": self.used_examples,
            "winners_tested": self.folder.winners_tested(),
            "unasked": dict(sorted(unasked.items())),
            "study": self.study,
        }

    def _file(self, trial: Trial) -> Path:
        is_best = trial.setup == self.winner.setup
        return self.folder.best if is_best else self.folder.front_file(self.trials.index(trial))

    def _row(self, scores: Scores) -> dict[str, Any]:
        setup = scores.setup
        facts = {"name": self.name(setup), "recipe": dict(setup.recipe), "model": setup.model}
        return {**facts, **self._counts(scores), "cost": scores.cost}

    def _counts(self, scores: Scores) -> dict[str, dict[str, int]]:
        parts = {split: scores.on(p.task.task_id for p in self.settings.problems(split)) for split in ("train", "val")}
        return {split: {"passed": part.passed, "tasks": len(part.tasks)} for split, part in parts.items() if part.tasks}

    def _cog(self, scores: Scores, **facts: str) -> Cog:
        settings, setup = self.settings, scores.setup
        origin = {
            "optimizer": "codecot optimize",
            "dataset": name_of(settings.dataset),
            "space": str(settings.space),
            "trials": len(self.trials),
            "seed": settings.seed,
            **{split: "{passed} of {tasks} passed".format_map(count) for split, count in self._counts(scores).items()},
            f"{settings.unit}_a_task": float(f"{scores.cost:.4g}"),
        }
        return Cog(setup.recipe, setup.model, origin | facts, workflow=self.needed_workflow(setup))
