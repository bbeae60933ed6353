"""The folder of a search with Cognify. It holds our search in `search/`, and the result again in Cognify's formats.

Formats 1 and 2 had no `search/`: Cognify's log was their memory, and their note was called `search.json`.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from cognify.optimizer.control_param import ControlParameter
from cognify.optimizer.core.driver import MultiLayerOptimizationDriver
from cognify.optimizer.core.unified_layer_opt import BottomLevelTrialLog
from cognify.optimizer.evaluator import EvalTask
from pydantic import BaseModel, ValidationError

from codecot.errors import InputError
from codecot.optimize.cogfile import read_cog
from codecot.optimize.cognify_bridge.cogs import NAME, cogs_of
from codecot.optimize.folder import clear
from codecot.optimize.settings import SearchSettings, Unit
from codecot.optimize.trials import Trial
from codecot.recipe import Recipe
from codecot.reporting.searches import BEST, SEARCH_MANIFEST, SearchResult
from codecot.storage.files import locked, require_known_version, write_atomically

LAYER = "recipe"
VERSION = 3
# Cognify knows one kind of cost, dollars. Where the model is free or unpriced, it is given tokens in their place.
A_DOLLAR = {Unit.DOLLARS: 1, Unit.TOKENS: 1_000_000}
LEGENDS = {
    Unit.DOLLARS: "Cost is in dollars, at the model's price.",
    Unit.TOKENS: "Cost is in tokens, as the model is free or unpriced: where Cognify prints $1, read a million tokens.",
}

_CONTROL = "control_param.json"
_EARLIER_FILES = ("search.json", "train_scores.json", "dry_run_train.json", f"{LAYER}/opt_params.json")
_START_AGAIN = "Start again with `cognify optimize workflow.py -f`; stored replies are not asked for twice."


class Note(BaseModel):
    """Says what Cognify's own files cannot. It is written with the first trial."""

    version: int = VERSION
    unit: Unit  # what the costs in Cognify's files count
    tasks: dict[str, int | None] = {}  # how many of each split the search has
    is_timed: bool = False  # those numbers came from the model's speed, so the same command adds more
    is_finished: bool = False
    settings: dict[str, str] = {}  # of a search that began in format 1 or 2: what must stay the same for it to go on


class LogFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.search, self._cogs = path, path / "search", path / "optimized_workflow_details"
        self._note, self._trials = path / "cognify.json", path / LAYER / "opt_logs.json"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder, unless it holds the files of something else, such as `codecot optimize`."""
        is_used = any(path.is_file() and path.name not in (".lock", "search.lock") for path in self.path.rglob("*"))
        if is_used and not (self.has_trials or self._earlier_note() or (self.search / SEARCH_MANIFEST).exists()):
            raise InputError(f"{self.path} holds files of something else. Move them, or change log_folder.")
        with locked(self.path):
            yield

    @property
    def has_trials(self) -> bool:
        return self._note.exists() or (bool(self._earlier_note()) and self._trials.exists())

    def note(self) -> Note:
        """Reads the note of a folder that has trials, in any format."""
        earlier, path = self._earlier_note(), self._note if self._note.exists() else self.path / SEARCH_MANIFEST
        fields = {"is_finished": bool(self._cog_files()), "settings": earlier.get("settings", {})} | _read(path)
        require_known_version(path, fields.get("version"), VERSION)
        try:
            return Note.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}. {_START_AGAIN}") from None

    def keep(self, note: Note) -> None:
        write_atomically(self._note, note.model_dump_json(indent=2, exclude={"settings"}))

    def recipes(self, like: Recipe) -> Iterator[Recipe]:
        """Reads the recipes in Cognify's log. A search of format 1 has no parameter for the later knobs."""
        for trial in _read(self._trials).values():
            typed = {knob: trial["params"].get(f"{NAME}_{knob}") for knob, _ in like}
            yield type(like)().with_knobs({k: like.values_of(k, text)[0] for k, text in typed.items() if text})

    def clear(self) -> None:
        """Deletes what a search wrote, by name. Any other file stays."""
        clear(self.search)
        earlier = [self.path / name for name in _EARLIER_FILES if self._earlier_note()]
        for path in (*self._cog_files(), self._trials, self.path / _CONTROL, *earlier, self._note):
            path.unlink(missing_ok=True)

    def write(
        self, control: ControlParameter, settings: SearchSettings, trials: list[Trial], found: SearchResult
    ) -> str:
        """Writes Cognify's log, and has Cognify write a `.cog` file for the winner and for each of its Pareto front.

        Returns the name of the winner's file, for `--select`.
        """
        logs = [_trial_log(number, trial, settings, found.dataset) for number, trial in enumerate(trials)]
        for stale in (*self._cog_files(), self.path / "dry_run_train.json"):
            stale.unlink(missing_ok=True)
        write_atomically(self.path / _CONTROL, json.dumps(control.to_dict(), indent=4))
        write_atomically(self._trials, json.dumps({log.id: log.to_dict() for log in logs}, indent=4))
        driver = MultiLayerOptimizationDriver(control.opt_layer_configs, str(self.path), control.objectives)
        driver.build_tiered_optimization(None)
        placed = [(log, str(self._trials)) for log in logs]
        winner = placed[[row.file for row in found.trials].index(BEST)]
        front = driver.opt_layers[0].get_pareto_front(placed)
        front += [winner] * (winner not in front)  # the val tasks may favour one that train does not
        driver.dump_frontier_details(front)
        return f"Optimization_{front.index(winner) + 1}"

    def require_result(self, name: str | None = None) -> Note:
        """Makes sure that Cognify will be able to read the search, and its `.cog` file of this name."""
        if not self.has_trials:
            raise InputError(f"There is no search in {self.path}. Run `cognify optimize workflow.py` first.")
        note, names = self.note(), [path.stem for path in self._cog_files()]
        if not self._trials.exists():
            raise InputError(f"The search in {self.path} has not ended. Finish it with -r.")
        _read(self._trials)
        if name and not (self._cogs / f"{name}.cog").is_file():
            fix = f"Choose {' or '.join(['Original', *names])}." if names else "Finish the search with -r."
            raise InputError(f"--select cannot be {name!r}: {self._cogs} has no such .cog file. {fix}")
        if name:
            read_cog(self._cogs / f"{name}.cog")
        return note

    def _cog_files(self) -> list[Path]:
        return sorted(path for path in self._cogs.glob("*.cog") if re.fullmatch(r"Optimization_\d+", path.stem))

    def _earlier_note(self) -> dict[str, Any]:
        """`codecot optimize` writes a `search.json` too, which names its format and has no unit."""
        with contextlib.suppress(InputError):
            if "unit" in (fields := _read(self.path / SEARCH_MANIFEST)) and "format" not in fields:
                return fields
        return {}


def _read(path: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError, RecursionError):
        if isinstance(fields := json.loads(path.read_bytes()), dict):
            return fields
    raise InputError(f"{path} is missing or damaged. {_START_AGAIN}")


def _trial_log(number: int, trial: Trial, settings: SearchSettings, dataset: str) -> BottomLevelTrialLog:
    origin = {"optimizer": "cognify", "dataset": dataset, "cost": LEGENDS[settings.unit]}
    origin["train"] = f"{trial.passed:g} of {len(trial.tasks)} passed"
    cogs, name = cogs_of(settings.cog(trial.candidate.recipe, trial.candidate.model, **origin)), f"{LAYER}_{number}"
    proposals = {LAYER: {NAME: [(cog.name, next(iter(cog.options))) for cog in cogs]}}
    task = EvalTask(settings.workflow.name, [], [], {cog.hash: cog for cog in cogs}, {}, proposals, [name])
    params = {cog.hash: next(iter(cog.options)) for cog in cogs}
    figures = {"score": trial.quality, "price": trial.cost / A_DOLLAR[settings.unit]}
    figures["exec_time"] = fmean(score.seconds for score in trial.tasks.values())
    return BottomLevelTrialLog(params, number, name, **figures, finished=True, eval_task=task.to_dict())
