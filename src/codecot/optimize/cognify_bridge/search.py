"""The settings that Cognify reads from `config.py`."""

import hashlib
import os
from functools import cached_property
from pathlib import Path

from cognify.optimizer.control_param import ControlParameter, SelectedObjectives
from cognify.optimizer.core.flow import LayerConfig, OptConfig

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset, dataset_from_environment
from codecot.evaluation.problem import Problem
from codecot.optimize.cogfile import Cog
from codecot.optimize.cognify_bridge.cogs import knob_cogs, origin_cog
from codecot.optimize.cognify_bridge.costs import LEGENDS
from codecot.optimize.cognify_bridge.folder import LAYER, VERSION, LogFolder, Stamp
from codecot.optimize.cognify_bridge.plan import Plan, choose_plan, chosen_workers, with_space
from codecot.optimize.cognify_bridge.tunable import shared_model
from codecot.optimize.common import fitted, name_of, needed_workflow, sampling_of
from codecot.optimize.units import Unit
from codecot.pipeline.workflow import STOCK, Workflow
from codecot.recipe import Recipe

_NEVER = 10**9


class Search(ControlParameter):
    """The model and the data set are looked up on first use, so `cognify inspect` needs neither."""

    def __init__(self, full: Plan, log_folder: Path) -> None:
        self.full = full
        self.workflow = STOCK
        self._splits: dict[tuple[str, int | None], list[Problem]] = {}
        self.folder = LogFolder(Path(os.path.relpath(log_folder)))  # Cognify writes this path into every .cog file
        # No early stop, and no validation runs between trials: they serve only cogs that evolve, and ours do not.
        loop = OptConfig(full.trials, throughput=1, patience=None, evolve_interval=_NEVER, frugal_eval_cost=False)
        super().__init__(
            opt_layer_configs=[LayerConfig(LAYER, universal_params=knob_cogs(full.space), opt_config=loop)],
            objectives=SelectedObjectives(quality=True, cost=True),
            opt_history_log_dir=str(self.folder.path),
            quality_constraint=0.0,  # by default it drops every recipe that scores under the original, however cheap
        )

    @cached_property
    def plan(self) -> Plan:
        return choose_plan(self.full, shared_model().name, version=VERSION)

    @cached_property
    def dataset(self) -> Dataset:
        return dataset_from_environment()

    def problems(self, split: str) -> list[Problem]:
        """The first tasks of the seeded split, so that none is picked for its result."""
        wanted = split, getattr(self.plan, split)
        if wanted not in self._splits:
            self._splits[wanted] = self.dataset.split(*wanted) if wanted[1] != 0 else []
        return self._splits[wanted]

    def require(self, split: str) -> None:
        if not self.problems(split):
            raise InputError(
                f"No {split} task of {self.dataset.name} is in use. Check CODECOT_DATASET and CODECOT_TASKS."
            )

    def settle(self, workflow: Workflow, earlier: Stamp | None) -> None:
        """Fits the plan and Cognify's settings to this model and workflow, and to the search that is to go on."""
        model, self.workflow = shared_model(), workflow
        self.plan = choose_plan(self.full, model.name, version=earlier.version if earlier else VERSION)
        self.require("train")
        space = self.plan.space.for_workflow(workflow.original, can_escalate=model.strong is not None)
        stored = earlier.settings.get("space") if earlier and earlier.version == 1 else None
        self.plan = with_space(self.plan, fitted(space, model, self.problems("train") + self.problems("val")), stored)
        if any(self.plan.space.values_of("escalate")) and not model.strong:
            raise InputError("escalate needs a second model. Set CODECOT_STRONG_MODEL, or leave escalate at 0.")

        origin = {
            "optimizer": "cognify",
            "dataset": name_of(self.dataset),
            "train_tasks": len(self.problems("train")),
            "cost": LEGENDS[Unit.of(model)],
        }
        layer = self.opt_layer_configs[0]
        layer.universal_params = [origin_cog(Cog(workflow.original, model.name, origin)), *knob_cogs(self.plan.space)]
        layer.opt_config.n_trials = self.plan.trials
        self.evaluator_batch_size = self.workers(8)

    def workers(self, default: int) -> int:
        # Requests that share the local engine's cores only slow each other down.
        model = shared_model()
        return chosen_workers() or (1 if model.is_local and not model.is_replay else default)

    def needed_workflow(self, *recipes: Recipe) -> str | None:
        return needed_workflow(self.workflow, recipes, shared_model())

    def stamp(self, version: int = VERSION) -> Stamp:
        model, train = shared_model(), self.problems("train")
        settings = {
            "model": model.source.identity,
            "sampling": " ".join(f"{name}={value}" for name, value in sampling_of(model).items()),
            "price": str(model.price or "unknown"),
            "data set": f"{len(train)} train tasks with digest {_digest(train)}",
            "space": str(self.plan.space),
        }
        if version > 1:
            strong = model.strong if any(self.plan.space.values_of("escalate")) else None
            is_own = self.needed_workflow(*self.plan.opening())
            settings["strong model"] = f"{strong.source.identity} at {strong.price}" if strong else "none"
            settings["workflow"] = f"a file with digest {self.workflow.sha256[:12]}" if is_own else "the stock program"
        return Stamp(unit=Unit.of(model), settings=settings)


def _digest(problems: list[Problem]) -> str:
    """Folders hold this, so the text that is hashed must not follow changes to `Task`."""
    form = "(Task(task_id={0.task_id!r}, prompt={0.prompt!r}, entry_point={0.entry_point!r}), {1!r})"
    tasks = [form.format(problem.task, problem.hashed_test or problem.test) for problem in problems]
    return hashlib.sha256(f"[{', '.join(tasks)}]".encode()).hexdigest()[:12]
