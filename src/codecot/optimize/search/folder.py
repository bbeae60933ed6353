"""A search on disk. `search.json` says which search it is, and at the end what came of it."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from codecot.errors import InputError
from codecot.optimize.cogfile import Cog, write_cog
from codecot.storage.files import write_atomically
from codecot.studies import run_folder
from codecot.studies.results import RunSettings

FORMAT = "codecot-search"
FORMAT_VERSION = 1

_ANOTHER = "Use another --out; stored replies cost nothing."


class SearchFolder:
    def __init__(self, path: Path, settings: Mapping[str, str]) -> None:
        self.path = path
        self.manifest = path / "search.json"
        self.study = path / "study.sqlite"
        self.best = path / "best.cog"
        self.front = path / "front"
        self.plot = path / "front.png"
        self.tests = path / "test"
        self._used = path / run_folder.USED_REPLIES
        self._settings = dict(settings)

    def check(self) -> None:
        """Refuses a folder in which anything would be lost or mixed up. Writes nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a folder.")
        if not self.manifest.exists():
            for taken in (self.best, self.front, self.plot, self.tests, self._used, self.path / run_folder.MANIFEST):
                if taken.exists():
                    raise InputError(f"{taken} is not from a search of `codecot optimize`. Use another --out.")
            return
        changes = list(run_folder.differences(read_manifest(self.manifest)["settings"], self._settings))
        # A search that never finished a trial, as when a model's name was mistyped, has nothing to lose.
        if changes and self._used.exists():
            raise InputError(f"{self.path} holds a search with other settings: {'; '.join(changes)}. {_ANOTHER}")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        self.check()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another search is running in {self.path}. Wait for it to end.") from None
        with lock:
            if not self._used.exists():
                self.write_result(None)
            yield

    def write_result(self, result: Mapping[str, Any] | None) -> None:
        fields = {"format": FORMAT, "version": FORMAT_VERSION, "settings": self._settings, "result": result}
        write_atomically(self.manifest, json.dumps(fields, indent=2) + "\n")

    def note_replies(self, keys: Iterable[str]) -> None:
        run_folder.write_used_replies(self.path, keys)

    def write_front(self, cogs: Mapping[Path, Cog]) -> None:
        for stale in set(self.front.glob("trial-*.cog")) - set(cogs):
            stale.unlink()
        for path, cog in cogs.items():
            write_cog(path, cog)

    def front_file(self, trial_number: int) -> Path:
        return self.front / f"trial-{trial_number}.cog"

    def test_run(self, name: str, settings: RunSettings) -> Path:
        """`test/best`; or `test/best-2` and so on, when more trials have brought another winner."""
        for number in itertools.count(1):
            place = self.tests / (name if number == 1 else f"{name}-{number}")
            if not (place / run_folder.MANIFEST).exists():
                break
            there = run_folder.read_run(place).settings
            if (there.recipe, there.model) == (settings.recipe, settings.model):
                break
        return place

    def winners_tested(self) -> int:
        return len(list(self.tests.glob("best*")))


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        if fields.get("format") != FORMAT:
            raise InputError(f"{path} is not from a search of `codecot optimize`. Use another --out.")
        if fields["version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer codecot (format {fields['version']}). Upgrade codecot.")
        return fields | {"settings": dict(fields["settings"])}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). {_ANOTHER}") from None
