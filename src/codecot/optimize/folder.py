"""A search on disk: its folder, and the Optuna study that is its memory.

`search.json` says which search it is, and at the end what came of it. A trial joins the study whole when its race has
ended, so a killed search leaves none half done. Nothing here deletes or replaces a file that a search did not write.
"""

import contextlib
import datetime
import hashlib
import itertools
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
from codecot.optimize.cogfile import Cog, write_cog
from codecot.optimize.settings import SearchSettings
from codecot.optimize.trials import Trial
from codecot.recipe import Value
from codecot.reporting.searches import BEST, FRONT, SEARCH_MANIFEST, VERSION, SearchManifest, SearchResult
from codecot.storage.files import differences, locked, read_manifest, require_folder, require_known_version
from codecot.studies.run_folder import RESULTS, RUN_MANIFEST, SAMPLES, USED_REPLIES, read_run, write_used_replies
from codecot.studies.runs import RunSettings

PLOT = "front.png"

_STUDY, _TESTS = "study.sqlite", "test"
_RUN_FILES = (RUN_MANIFEST, RESULTS, SAMPLES, ".lock")
_RECORD = "codecot"
_STATES = {"finished": TrialState.COMPLETE, "unaskable": TrialState.FAIL}
_DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)
_ELSEWHERE = "Use another --out or --storage; stored replies cost nothing."


def take_up(folder: Path, settings: SearchSettings) -> tuple[SearchSettings, SearchManifest | None]:
    """Returns the settings under which the search in `folder` goes on, and its manifest if it has begun.

    A folder in which anything would be lost or mixed up is refused.
    """
    require_folder(folder)
    if not (found := _read_manifest(folder)):
        for taken in (folder / name for name in (BEST, FRONT, _STUDY, PLOT, _TESTS, USED_REPLIES, RUN_MANIFEST)):
            if taken.exists():
                raise InputError(f"{taken} is not from a search of `codecot optimize`. Use another --out.")
    if not (found and (folder / USED_REPLIES).exists()):
        return settings, None  # it never finished a trial, as when a model's name was mistyped, so nothing is lost
    if found.version < VERSION:
        settings = settings.as_begun(found.version, found.settings)
    if changes := "; ".join(differences(found.settings, settings.described())):
        raise InputError(f"{folder} holds a search with other settings: {changes}. {settings.start_again}")
    return settings, found


@contextlib.contextmanager
def open_folder(path: Path, settings: SearchSettings, storage: str | None) -> Iterator["SearchFolder"]:
    """Locks the folder, and opens its study. `storage` is a database's URL or an SQLite file, if not the folder's."""
    take_up(path, settings)  # before the lock leaves a file in a folder that is not ours
    with locked(path):
        settings, manifest = take_up(path, settings)
        if not manifest:
            (manifest := SearchManifest(settings=settings.described())).write(path)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url = place = storage or str(path / _STUDY)
        if "://" not in place:
            Path(place).parent.mkdir(parents=True, exist_ok=True)
            url = sqlalchemy.URL.create("sqlite", database=place).render_as_string()
        shown = re.sub(r"://.*@", "://", place).partition("?")[0]  # without a password
        try:
            database = optuna.storages.RDBStorage(url)
        except (ImportError, RuntimeError, ValueError, *_DATABASE_ERRORS) as error:
            raise InputError(f"Cannot keep the study in {shown}: {_cause(error)}. {_ELSEWHERE}") from None
        try:
            yield SearchFolder(path, settings, manifest, database)
        except _DATABASE_ERRORS as error:
            raise CodeCoTError(f"The study in {shown} failed: {_cause(error)}. Mend that and run again.") from None
        finally:
            database.remove_session()
            database.engine.dispose()


class SearchFolder:
    """What a search has done so far. `used` has the keys of its replies, and is saved with all that is added."""

    def __init__(self, path: Path, settings: SearchSettings, manifest: SearchManifest, database: Any) -> None:
        self.path, self.settings, self.manifest, self._database = path, settings, manifest, database
        # Named for its settings, so that one database can hold many searches and none is mistaken for another.
        self.name = name = "codecot-" + hashlib.sha256(json.dumps(settings.described()).encode()).hexdigest()[:10]
        self._study = new_study(storage=database, study_name=name, load_if_exists=True)
        self._id = database.get_study_id_from_name(name)
        if "version" not in self._study.user_attrs:
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                self._study.set_metric_names(["pass rate on train", f"{settings.unit} a task"])
            self._study.set_user_attr("settings", settings.described())
            self._study.set_user_attr("version", VERSION)
        require_known_version(Path(name), version := self._study.user_attrs["version"], VERSION)
        try:
            self.trials = [Trial.model_validate(trial.system_attrs[_RECORD]) for trial in self._study.trials]
        except (KeyError, ValueError):
            raise InputError(f"The study {name} has a trial that codecot did not add. {_ELSEWHERE}") from None
        # A race of several that was only partly written down is run again, and ends as it did. Earlier formats raced
        # by other rules, so what they wrote is kept.
        self._written = len(self.trials)
        while self.trials and self.trials[-1].still_racing and version == VERSION:
            self.trials.pop()
        self.used = {key for trial in self.trials for key in trial.replies}

    def add(self, trial: Trial, started: datetime.datetime) -> None:
        if len(self._study.get_trials(deepcopy=False)) != self._written:
            raise CodeCoTError(f"Another search is adding to the study {self.name}. Wait for it to end.")
        write_used_replies(self.path, self.used)
        if len(self.trials) == self._written:
            frozen = as_optuna_trial(trial, distributions(self.settings))
            frozen.datetime_start = min(started, frozen.datetime_start or started)
            self._study.add_trial(frozen)
            self._written += 1
        self.trials.append(trial)

    def note(self, name: str) -> dict[str, Any]:
        """Returns what `keep` has kept under this name, or nothing."""
        return dict(self._database.get_study_system_attrs(self._id).get(f"{_RECORD}:{name}", {}))

    def keep(self, name: str, note: dict[str, Any]) -> None:
        write_used_replies(self.path, self.used)
        self._database.set_study_system_attr(self._id, f"{_RECORD}:{name}", note)

    @property
    def conclusion(self) -> SearchResult | None:
        """The result, if its winner was chosen from just these trials."""
        result = self.manifest.result
        return result if result and result.recipes_evaluated == len(self.trials) else None

    def write(self, result: SearchResult, cogs: Mapping[str, Cog]) -> None:
        """Writes the result and its `.cog` files, and removes those that only the result before it had."""
        for stale in _cog_files(self.manifest) - cogs.keys():
            (self.path / stale).unlink(missing_ok=True)
        for name, cog in cogs.items():
            write_cog(self.path / name, cog)
        result.winners_tested = len(_test_runs(self.path, "best"))
        self.manifest.result = result
        self.manifest.write(self.path)

    def test_run(self, role: str, settings: RunSettings) -> str:
        """Returns `test/best`; or `test/best-2` and so on, when more trials have brought another winner."""
        for number in itertools.count(1):
            place = f"{_TESTS}/{role}" + f"-{number}" * (number > 1)
            there = read_run(self.path / place).settings if (self.path / place / RUN_MANIFEST).exists() else settings
            if (there.recipe, there.model.identity) == (settings.recipe, settings.model.identity):
                break
        return place


def clear(folder: Path) -> None:
    """Deletes the search in `folder`, so that another can start there. Any other file in it stays."""
    if not (folder / SEARCH_MANIFEST).exists():
        return
    with locked(folder):
        runs = _test_runs(folder, "best|standard|strategy|single|any-single")
        own = [folder / name for name in (USED_REPLIES, _STUDY, PLOT, *_cog_files(_read_manifest(folder)))]
        for path in [*own, *(run / name for run in runs for name in _RUN_FILES)]:
            path.unlink(missing_ok=True)
        for place in (*runs, folder / _TESTS, folder / FRONT):
            with contextlib.suppress(OSError):  # it holds other files
                place.rmdir()
        SearchManifest(settings={}).write(folder)


def _read_manifest(folder: Path) -> SearchManifest | None:
    if not (path := folder / SEARCH_MANIFEST).exists():
        return None
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if "format" not in json.loads(path.read_bytes()):
            raise InputError(f"{path} is from Cognify or another program, not `codecot optimize`. Use another --out.")
    return read_manifest(path, SearchManifest)


def _cog_files(manifest: SearchManifest | None) -> set[str]:
    result = manifest.result if manifest else None
    return {BEST, *(row.file for row in [*result.front, *result.trials] if row.file)} if result else set()


def _test_runs(folder: Path, roles: str) -> list[Path]:
    places = (manifest.parent for manifest in (folder / _TESTS).glob(f"*/{RUN_MANIFEST}"))
    return [place for place in places if re.fullmatch(rf"({roles})(-\d+)?", place.name)]


def _cause(error: BaseException) -> str:
    return _cause(error.__cause__) if error.__cause__ else str(error).partition("\n")[0].rstrip(".")


def new_study(**options: Any) -> optuna.Study:
    return optuna.create_study(directions=["maximize", "minimize"], **options)


def distributions(settings: SearchSettings) -> dict[str, BaseDistribution]:
    space = {knob: _distribution(values) for knob, values in settings.space.values.items()}
    if len(settings.models) > 1:
        names = [model.name for model in (settings.models if settings.predates_ladders else settings.model.peers)]
        space["model"] = CategoricalDistribution(names)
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
    """A ladder is among the trial's attributes, since a study's parameters must list their values beforehand."""
    counts = {"passed": trial.passed, "tasks": len(trial.tasks), "replies first used": len(trial.replies)}
    ladder = {"ladder": trial.candidate.recipe.ladder} if trial.candidate.recipe.ladder else {}
    return optuna.trial.create_trial(
        state=_STATES.get(trial.ending, TrialState.PRUNED),
        values=[trial.quality, trial.cost] if trial.finished else None,
        params={knob: value for knob, value in trial.candidate.knobs.items() if knob in space},
        distributions=dict(space),
        user_attrs={"ending": trial.ending, **counts, **ladder},
        system_attrs={_RECORD: trial.model_dump(mode="json")},
    )
