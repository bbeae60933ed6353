"""The Optuna study, which is also the search's memory.

A trial is added whole when its race has ended, so a killed search leaves none half done.
"""

import contextlib
import datetime
import hashlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from codecot.errors import CodeCoTError, InputError
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.trial import Scores, Trial
from codecot.recipe import Value
from codecot.storage.manifests import require_known_version

VERSION = 2
_RECORD = "codecot"
_STATES = {"finished": TrialState.COMPLETE, "unaskable": TrialState.FAIL}


class TrialStore:
    def __init__(self, settings: SearchSettings, storage: optuna.storages.RDBStorage) -> None:
        # Named for its settings, so that one database can hold many searches and none is mistaken for another.
        self.name = "codecot-" + hashlib.sha256(json.dumps(settings.described()).encode()).hexdigest()[:10]
        self._space = distributions(settings)
        self._storage = storage
        self._study = new_study(storage=storage, study_name=self.name, load_if_exists=True)
        self._id = storage.get_study_id_from_name(self.name)
        notes = self._study.user_attrs
        require_known_version(Path(self.name), notes.get("version", VERSION), VERSION)
        if "version" not in notes:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                self._study.set_metric_names(["pass rate on train", f"{settings.unit} a task"])
            self._study.set_user_attr("settings", settings.described())
            self._study.set_user_attr("version", VERSION)
        try:
            self.trials = [Trial.model_validate(trial.system_attrs[_RECORD]) for trial in self._study.trials]
        except (KeyError, ValueError):
            raise InputError(f"The study {self.name} has a trial that codecot did not add. {_ELSEWHERE}") from None
        # A race of several that was only partly written down is run again, and ends as it did. Format 1 raced by
        # other rules, so what it wrote is kept.
        self._written = len(self.trials)
        while self.trials and self.trials[-1].still_racing and notes.get("version") != 1:
            self.trials.pop()

    def add(self, trial: Trial, started: datetime.datetime) -> None:
        if len(self._study.get_trials(deepcopy=False)) != self._written:
            raise CodeCoTError(f"Another search is adding to the study {self.name}. Wait for it to end.")
        if len(self.trials) == self._written:
            frozen = as_optuna_trial(trial, self._space)
            frozen.datetime_start = min(started, frozen.datetime_start or started)
            self._study.add_trial(frozen)
            self._written += 1
        self.trials.append(trial)

    def confirmation(self, trial: Trial) -> Scores | None:
        """The trial's scores on the val tasks, if it has been a finalist."""
        record = self._storage.get_study_system_attrs(self._id).get(self._val_key(trial))
        return Scores.model_validate(record) if record else None

    def confirm(self, trial: Trial, scores: Scores) -> None:
        self._storage.set_study_system_attr(
            self._id, self._val_key(trial), scores.model_dump(mode="json", by_alias=True)
        )

    def _val_key(self, trial: Trial) -> str:
        return f"{_RECORD}:val:{[each.setup for each in self.trials].index(trial.setup)}"


_ELSEWHERE = "Use another --out or --storage; stored replies cost nothing."


@contextlib.contextmanager
def open_trial_store(settings: SearchSettings, place: str) -> Iterator[TrialStore]:
    """`place` is a database's URL or an SQLite file's path."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = place
    if "://" not in place:
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        url = sqlalchemy.URL.create("sqlite", database=place).render_as_string()
    shown = re.sub(r"://.*@", "://", place).partition("?")[0]  # without a password
    try:
        storage = optuna.storages.RDBStorage(url)
    except (ImportError, RuntimeError, ValueError, *_DATABASE_ERRORS) as error:
        raise InputError(f"Cannot keep the study in {shown}: {_cause(error)}. {_ELSEWHERE}") from None
    try:
        yield TrialStore(settings, storage)
    except _DATABASE_ERRORS as error:
        raise CodeCoTError(f"The study in {shown} failed: {_cause(error)}. Mend that and run again.") from None
    finally:
        storage.remove_session()
        storage.engine.dispose()


_DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).partition("\n")[0].rstrip(".")


def new_study(**options: Any) -> optuna.Study:
    return optuna.create_study(directions=["maximize", "minimize"], **options)


def distributions(settings: SearchSettings) -> dict[str, BaseDistribution]:
    space = {knob: _distribution(values) for knob, values in settings.space.values.items()}
    if len(settings.models) > 1:
        space["model"] = CategoricalDistribution([model.name for model in settings.models])
    return space


def _distribution(values: tuple[Value, ...]) -> BaseDistribution:
    """Evenly spaced numbers are a range, so that the sampler knows their order."""
    numbers = [value for value in values if type(value) is int]
    if len(numbers) == len(values) > 1 and (step := numbers[1] - numbers[0]) > 0:
        evenly_spaced = range(numbers[0], numbers[-1] + 1, step)
        if len(evenly_spaced) == len(numbers) and list(evenly_spaced) == numbers:
            return IntDistribution(numbers[0], numbers[-1], step=step)
    return CategoricalDistribution(values)


def as_optuna_trial(trial: Trial, space: Mapping[str, BaseDistribution]) -> FrozenTrial:
    return optuna.trial.create_trial(
        state=_STATES.get(trial.ending, TrialState.PRUNED),
        values=[trial.quality, trial.cost] if trial.finished else None,
        params={knob: value for knob, value in trial.setup.knobs.items() if knob in space},
        distributions=dict(space),
        user_attrs={
            "ending": trial.ending,
            "passed": trial.passed,
            "tasks": len(trial.tasks),
            "new requests": len(trial.replies),
        },
        system_attrs={_RECORD: trial.model_dump(mode="json", by_alias=True)},
    )
