"""A search on disk. `search.json` says which search it is, and at the end what came of it."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.exchange import Record
from codecot.optimize.cogfile import Cog, write_cog
from codecot.optimize.search.settings import SearchSettings
from codecot.storage.files import write_atomically
from codecot.storage.folders import differences, locked, require_folder
from codecot.storage.manifests import read_manifest
from codecot.studies import run_folder
from codecot.studies.results import RunSettings


class _Manifest(Record):
    format: str = "codecot-search"
    version: int = 2  # format 1 had a smaller default space. Such a search goes on in it, and stays format 1
    settings: dict[str, str]
    result: dict[str, Any] | None = None


class SearchFolder:
    def __init__(self, path: Path, settings: SearchSettings) -> None:
        self.path = path
        self.manifest = path / "search.json"
        self.study = path / "study.sqlite"
        self.best = path / "best.cog"
        self.front = path / "front"
        self.plot = path / "front.png"
        self.tests = path / "test"
        self._used = path / run_folder.USED_REPLIES
        self.settings = settings
        self.found = _Manifest(settings=settings.described())

    def check(self) -> None:
        """Takes up the search that the folder holds, and refuses one in which anything would be lost or mixed up."""
        require_folder(self.path)
        if not self.manifest.exists():
            for taken in (self.best, self.front, self.plot, self.tests, self._used, self.path / run_folder.MANIFEST):
                if taken.exists():
                    raise InputError(f"{taken} is not from a search of `codecot optimize`. Use another --out.")
            return
        found = read_manifest(self.manifest, _Manifest)
        if not self._used.exists():
            return  # it never finished a trial, as when a model's name was mistyped, so there is nothing to lose
        if found.version == 1:
            self.settings = self.settings.with_defaults_of(found.settings)
        if changes := "; ".join(differences(found.settings, self.settings.described())):
            raise InputError(
                f"{self.path} holds a search with other settings: {changes}. "
                "Use another --out; stored replies cost nothing."
            )
        self.found = found

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        self.check()  # before the lock leaves a file in a folder that is not ours
        with locked(self.path):
            self.check()
            if not self._used.exists():
                self.write_result(None)
            yield

    def write_result(self, result: Mapping[str, Any] | None) -> None:
        write_atomically(self.manifest, json.dumps(self.found.model_dump() | {"result": result}, indent=2) + "\n")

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
