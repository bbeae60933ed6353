"""The settings that Cognify reads from `config.py`."""

import hashlib
import os
from functools import cached_property
from pathlib import Path

from cognify.optimizer.control_param import ControlParameter, SelectedObjectives
from cognify.optimizer.core.flow import LayerConfig, OptConfig

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset, load_dataset
from codecot.evaluation.problem import Problem
from codecot.optimize.cognify_bridge.cogs import about_cog, knob_cogs
from codecot.optimize.cognify_bridge.folder import LAYER, LogFolder, Stamp
from codecot.optimize.cognify_bridge.plan import Plan, choose_plan, chosen_workers
from codecot.optimize.cognify_bridge.tunable import shared_model
from codecot.optimize.cognify_bridge.units import Unit

_NEVER = 10**9


class Search(ControlParameter):
    """The model and the data set are looked up on first use, so `cognify inspect` needs neither."""

    def __init__(self, full: Plan, log_folder: Path) -> None:
        self.full = full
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
        return choose_plan(self.full, shared_model().name)

    @cached_property
    def dataset(self) -> Dataset:
        return load_dataset(os.environ.get("CODECOT_DATASET") or "humaneval")

    def problems(self, split: str) -> list[Problem]:
        """The first tasks of the seeded split, so that none is picked for its result."""
        return self.dataset.split(split)[: getattr(self.plan, split)]

    def require(self, split: str) -> None:
        if not self.problems(split):
            raise InputError(
                f"No {split} task of {self.dataset.name} is in use. Check CODECOT_DATASET and CODECOT_TASKS."
            )

    def settle(self) -> None:
        """Brings Cognify's settings in line with the plan for this model."""
        model = shared_model()
        origin = {
            "optimizer": "cognify",
            "dataset": Path(self.dataset.name).name if Path(self.dataset.name).exists() else self.dataset.name,
            "train_tasks": len(self.problems("train")),
            "cost": Unit.of(model).legend,
        }
        layer = self.opt_layer_configs[0]
        layer.universal_params = [about_cog(model.name, origin), *knob_cogs(self.plan.space)]
        layer.opt_config.n_trials = self.plan.trials
        self.evaluator_batch_size = self.workers(8)

    def workers(self, default: int) -> int:
        # Requests that share the local engine's cores only slow each other down.
        model = shared_model()
        return chosen_workers() or (1 if model.is_local and not model.is_replay else default)

    def stamp(self) -> Stamp:
        model, train = shared_model(), self.problems("train")
        content = repr([(problem.task, problem.test) for problem in train]).encode()
        settings = {
            "model": model.source.identity,
            "sampling": str(model.sampling),
            "price": str(model.price or "unknown"),
            "data set": f"{len(train)} train tasks with digest {hashlib.sha256(content).hexdigest()[:12]}",
            "space": str(self.plan.space),
        }
        return Stamp(unit=Unit.of(model), settings=settings)
