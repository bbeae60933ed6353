"""Cognify's search loop, made repeatable and safe to interrupt."""

import logging
from pathlib import Path
from typing import Any

from cognify.optimizer.core.unified_layer_opt import BottomLevelOptimization
from optuna.samplers import TPESampler

from codecot.optimize.cognify_bridge.cogs import params_of, recipe_of
from codecot.optimize.cognify_bridge.evaluator import summarize
from codecot.optimize.cognify_bridge.folder import LogFolder
from codecot.optimize.cognify_bridge.plan import Plan
from codecot.optimize.cognify_bridge.tunable import Tunable

log = logging.getLogger(__name__)


class Layer(BottomLevelOptimization):
    """Runs the plan's opening recipes, then the sampler's, until the log holds the plan's number of trials."""

    def __init__(self, plan: Plan, folder: LogFolder, **settings: Any) -> None:
        super().__init__(**settings)
        self.plan = plan
        self.folder = folder

    def _optimize(self, base_program: list[Tunable], frac: float) -> None:
        files = self.top_down_info.opt_config
        tried = {recipe_of(trial.params) for trial in self.opt_logs.values()}
        for recipe in self.plan.opening(base_program[0].recipe):
            if recipe not in tried:
                self.study.enqueue_trial(params_of(recipe))
        if len(self.opt_logs) >= self.plan.trials:
            log.info("All %d trials are done already. Raise CODECOT_TRIALS to search further.", len(self.opt_logs))

        for number in range(len(self.opt_logs) + 1, self.plan.trials + 1):
            # Cognify's own sampler with a seed, so that a search which is resumed or replayed takes the same path.
            self.study.sampler = TPESampler(multivariate=True, n_startup_trials=5, seed=number)
            trial, program, trace, trial_id = self.propose(base_program, 1)[0]
            log.info("Trial %d of %d: %s", number, self.plan.trials, recipe_of(trial.params))
            result = self.evaluate(trial_id, self.prepare_next_level_tdi(program, trace, trial_id))
            self.update(trial, result, trial_id)
            self.folder.drop_cogs()
            self.save_ckpt(files.opt_log_path, files.param_save_path)
            log.info("  %s", summarize(result, self.evaluator.unit))

    def save_ckpt(self, opt_log_path: str, param_save_path: str) -> None:
        """Cognify overwrites its log in place, so a crash at that moment would lose every trial."""
        super().save_ckpt(f"{opt_log_path}.tmp", f"{param_save_path}.tmp")
        for path in (param_save_path, opt_log_path):
            Path(f"{path}.tmp").replace(path)
