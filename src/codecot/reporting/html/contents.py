"""Finds the runs and searches in a folder, and judges the runs after the fact."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.datasets import Dataset, load_dataset
from codecot.evaluation.grader import grade
from codecot.evaluation.problem import Problem
from codecot.exchange import Cost
from codecot.reporting.html.searches import SEARCH_MANIFEST, Search, read_search
from codecot.sandbox import usable_cpus
from codecot.solution import Attempt
from codecot.studies import run_folder, study
from codecot.studies.audit import TaskAudit, audit_tasks
from codecot.studies.names import NamedRun, name_runs, study_runs
from codecot.studies.plus import PlusGrades, read_plus
from codecot.studies.results import Run, TaskResult
from codecot.studies.summary import find_broken_tasks, summarise

log = logging.getLogger(__name__)

# Whether the hidden tests pass a version, by the data set's hash, the task and the completion.
Verdicts = dict[tuple[str, str, str], bool]


@dataclass
class Entry:
    """One run of the report. `dataset`, `audits` and `broken_tasks` stay empty where its data set is not at hand."""

    named: NamedRun
    folder: str  # relative to the report's
    versions: dict[str, str]
    plus: PlusGrades | None = None
    repeats: list["Entry"] = field(default_factory=list)  # the runs under each seed, if this one pools them
    dataset: Dataset | None = None
    audits: dict[str, TaskAudit] = field(default_factory=dict)
    broken_tasks: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.named.name

    @property
    def run(self) -> Run:
        return self.named.run

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(
            self.run,
            Cost(),
            self.broken_tasks,
            dataset=self.dataset,
            left_out=self.run.settings.left_out,
            plus=self.plus,
        )

    @property
    def first_repeat(self) -> "Entry":
        """The run that the list of tasks shows for this one."""
        return self.repeats[0] if self.repeats else self

    def problem(self, task_id: str) -> Problem | None:
        return self.dataset.find(task_id) if self.dataset else None

    def key_of(self, result: TaskResult, attempt: Attempt) -> tuple[str, str, str]:
        return self.run.settings.dataset_sha256, result.task_id, attempt.completion


@dataclass
class Contents:
    title: str
    entries: list[Entry] = field(default_factory=list)
    studies: list[study.Study] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    verdicts: Verdicts = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    audit_notes: list[str] = field(default_factory=list)


class _Found(NamedTuple):
    run: Run
    labels: list[str]
    plus: PlusGrades | None


def gather(folder: Path, dataset: str | None = None, python: str | None = None) -> Contents:
    """Reads and judges all that the page shows.

    Args:
        folder: A run, a study or a search, or a folder with those below it.
        dataset: Where the runs' data set is now, if it has moved.
        python: Where the interpreter with the tasks' libraries is now.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that run, ablate or optimize wrote.")
    contents = _read(folder)
    if not contents.entries and not contents.searches:
        advice = f"There is no answered run in {folder}. Give a folder that run, ablate or optimize wrote."
        raise InputError("\n".join([*contents.warnings, advice]))
    by_dataset: dict[str, list[Entry]] = {}
    for entry in contents.entries:
        by_dataset.setdefault(entry.run.settings.dataset_sha256, []).append(entry)
        contents.verdicts |= {entry.key_of(r, r.solution.answer): r.passed for r in entry.run.results}
        if not entry.run.is_complete:
            contents.warnings.append(f"{entry.name} is incomplete: {entry.run.missing:,} not answered, and not scored.")
    for sha256, entries in by_dataset.items():
        name = entries[0].run.settings.dataset
        options = entries[0].run.settings.dataset_options | ({"python": python} if python else {})
        given = load_dataset(dataset, **options) if dataset else None
        try:
            is_meant = given is not None and (given.sha256 == sha256 or len(by_dataset) == 1)
            _judge(entries, given if given and is_meant else load_dataset(name, **options), contents.verdicts)
        except CodeCoTError as error:
            fix = "" if "--dataset" in str(error) else " Name the data set with --dataset."
            contents.audit_notes.append(f"The audit on {name} is left out. {error}{fix}")
    for notice in [*contents.warnings, *contents.audit_notes]:
        log.warning("%s", notice)
    return contents


def _read(folder: Path) -> Contents:
    """Whatever cannot be read below the folder is named, and does not hold up the rest."""
    contents = Contents(folder.resolve().name)
    found: dict[Path, _Found] = {}
    for kind in (SEARCH_MANIFEST, study.MANIFEST, run_folder.MANIFEST):
        for place in _folders_with(kind, folder):
            where = "" if place == folder else place.relative_to(folder).as_posix()
            try:
                if kind == SEARCH_MANIFEST:
                    contents.searches.append(read_search(place, where))
                elif kind == study.MANIFEST:
                    contents.studies.append(each := study.read_study(place))
                    for named in study_runs(each):
                        labels = [f"{where}: {label}" if where else label for label in named.labels or [named.name]]
                        found[each.run_folder(named.run.settings)] = _Found(named.run, labels, each.plus_of(named.run))
                elif place not in found:
                    run = run_folder.read_run(place)
                    found[place] = _Found(run, [where or contents.title], read_plus(place, run))
            except InputError as error:
                if place == folder and kind != SEARCH_MANIFEST:  # runs below such a search can still be shown
                    raise
                contents.warnings.append(f"Left out: {error}")
    found = {place: each for place, each in found.items() if each.run.results}
    names = name_runs([each.run for each in found.values()], [each.labels for each in found.values()])
    for (place, own), named in zip(found.items(), names, strict=True):
        where = place.relative_to(folder).as_posix()
        contents.entries.append(Entry(named, where, run_folder.read_versions(place), own.plus))
    return contents


def _folders_with(name: str, folder: Path) -> list[Path]:
    """In the order that a person counts: steps2 before steps10."""
    places = (path.parent for path in folder.rglob(name))
    return sorted(places, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), path.as_posix()))


def _judge(entries: list[Entry], dataset: Dataset, verdicts: Verdicts) -> None:
    """Audits the runs, and grades their first drafts, which shows the tasks that the rest of a recipe changed."""
    problems = {problem.task.task_id: problem for problem in dataset.problems}
    for entry in entries:
        entry.audits = audit_tasks(entry.run, dataset)
        entry.broken_tasks = find_broken_tasks(entry.run, dataset)
        entry.dataset = dataset
    drafts = {entry.key_of(result, result.solution.attempts[0]) for entry in entries for result in entry.run.results}
    ungraded = list(drafts - verdicts.keys())
    with ThreadPoolExecutor(usable_cpus()) as executor:
        grades = executor.map(lambda key: grade(problems[key[1]], key[2]).passed, ungraded)
        verdicts.update(zip(ungraded, grades, strict=True))
