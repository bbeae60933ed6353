"""What a search found, as data and as `.cog` files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codecot.optimize.cogfile import Cog
from codecot.optimize.search.effects import knob_effects
from codecot.optimize.search.folder import SearchFolder
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.ranking import pareto_front
from codecot.optimize.search.trial import Sheet, Trial
from codecot.studies.comparison import Comparison, compare
from codecot.studies.results import Run


@dataclass
class Findings:
    plan: Plan
    folder: SearchFolder
    study: str
    trials: Sequence[Trial]
    finalists: Sequence[Sheet]  # on train and val together, the winner first
    requests: int  # before the test
    best_run: Run | None = None
    standard_run: Run | None = None

    @property
    def winner(self) -> Sheet:
        return self.finalists[0]

    @property
    def test(self) -> Comparison | None:
        best, standard = self.best_run, self.standard_run
        return compare(standard, best) if best and standard and best.by_task().keys() & standard.by_task() else None

    @property
    def used_examples(self) -> bool:
        results = self.best_run.results if self.best_run else []
        return any(case.origin == "example" for result in results for case in result.solution.tests)

    def best_cog(self) -> Cog:
        if test := self.test:
            said = f"{test.after.pass_at_1:.1%} of {test.tasks} tasks, {test.change_in_words()} against standard. "
            return self._cog(self.winner, chosen="best", test=said + test.verdict_in_words())
        return self._cog(self.winner, chosen="best")

    def other_cogs(self) -> dict[Path, Cog]:
        others = [trial for trial in pareto_front(self.trials) if trial.entrant != self.winner.entrant]
        return {self._file(trial): self._cog(trial, chosen="on the Pareto front") for trial in others}

    def as_json(self) -> dict[str, Any]:
        plan, test = self.plan, self.test
        unasked = {task: why for sheet in [*self.trials, *self.finalists] for task, why in sheet.unasked.items()}
        for run in filter(None, [self.best_run, self.standard_run]):
            unasked |= {task.task_id: task.why for task in run.unanswered}
        return {
            "best": self.winner.entrant.recipe.model_dump(),
            "model": self.winner.entrant.model,
            "models": [model.name for model in plan.models],
            "recipes_evaluated": len(self.trials),
            "recipes_in_space": len(plan.entrants),
            "endings": dict(Counter(trial.ending for trial in self.trials)),
            "requests": self.requests,
            "allowance": plan.allowance_for("train", "val"),
            "cost_unit": plan.unit,
            "finalists": [self._row(sheet) for sheet in self.finalists],
            "front": [self._row(trial) | {"file": str(self._file(trial))} for trial in pareto_front(self.trials)],
            "knobs": [effect.model_dump(mode="json") for effect in knob_effects(self.trials)],
            "test": test and test.as_json(),
            "used_examples": self.used_examples,
            "winners_tested": self.folder.winners_tested(),
            "unasked": dict(sorted(unasked.items())),
            "study": self.study,
        }

    def _file(self, trial: Trial) -> Path:
        is_best = trial.entrant == self.winner.entrant
        return self.folder.best if is_best else self.folder.front_file(self.trials.index(trial))

    def _row(self, sheet: Sheet) -> dict[str, Any]:
        entrant = sheet.entrant
        return {
            "recipe": entrant.recipe.model_dump(),
            "model": entrant.model,
            **self._scores(sheet),
            "cost": sheet.cost,
        }

    def _scores(self, sheet: Sheet) -> dict[str, dict[str, int]]:
        parts = {split: sheet.on(p.task.task_id for p in self.plan.problems(split)) for split in ("train", "val")}
        return {split: {"passed": part.passed, "tasks": len(part.marks)} for split, part in parts.items() if part.marks}

    def _cog(self, sheet: Sheet, **facts: str) -> Cog:
        plan = self.plan
        origin = {
            "optimizer": "codecot optimize",
            "dataset": plan.dataset_name,
            "space": str(plan.space),
            "trials": len(self.trials),
            "seed": plan.seed,
            **{split: "{passed} of {tasks} passed".format_map(score) for split, score in self._scores(sheet).items()},
            f"{plan.unit}_a_task": float(f"{sheet.cost:.4g}"),
        }
        return Cog(sheet.entrant.recipe, sheet.entrant.model, origin | facts)
