"""Finds the runs in a folder, and judges them after the fact."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.datasets import Dataset, load_dataset
from codecot.evaluation.grader import grade
from codecot.exchange import Cost
from codecot.models.prices import describe
from codecot.sandbox import usable_cpus
from codecot.solution import Attempt
from codecot.studies import run_folder, study
from codecot.studies.audit import TaskAudit, audit_tasks
from codecot.studies.results import Run, TaskResult
from codecot.studies.summary import find_broken_tasks, recipe_in_words, summarise

log = logging.getLogger(__name__)

# Whether the hidden tests pass a version, by the data set's hash, the task and the completion.
Verdicts = dict[tuple[str, str, str], bool]


@dataclass
class Entry:
    """One run of the report. `audits` and `broken_tasks` stay empty where its data set is not at hand."""

    name: str
    folder: str  # relative to the report's
    run: Run
    versions: dict[str, str]
    in_study: bool = False
    audits: dict[str, TaskAudit] = field(default_factory=dict)
    broken_tasks: dict[str, str] = field(default_factory=dict)

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.run, Cost(), self.broken_tasks)

    @property
    def labels(self) -> list[str]:
        """What must stand beside its score."""
        summary = self.summary
        labels = {
            "incomplete": not summary["complete"],
            "ran the docstrings' examples": summary["used_examples"],
            f"sampled at temperature {summary['temperature']:g}": summary["temperature"],
        }
        return [label for label, applies in labels.items() if applies]

    def key_of(self, result: TaskResult, attempt: Attempt) -> tuple[str, str, str]:
        return self.run.settings.dataset_sha256, result.task_id, attempt.completion

    def settings_in_words(self) -> dict[str, str]:
        settings = self.run.settings
        return {
            "Recipe": recipe_in_words(settings.recipe),
            "Model": settings.model.identity,
            "Sampling": " ".join(f"{name}={value}" for name, value in settings.model.sampling),
            "Data set": f"{settings.dataset}, hash {settings.dataset_sha256[:12]}",
            "Tasks": f"{len(settings.task_ids):,}" + (f", {settings.samples} samples each" * (settings.samples > 1)),
            "Cost": describe(self.run.cost),
            "Versions": ", ".join(f"{name} {version}" for name, version in self.versions.items()),
            "Folder": self.folder,
        }


@dataclass
class Contents:
    title: str
    entries: list[Entry] = field(default_factory=list)
    studies: list[study.Study] = field(default_factory=list)
    verdicts: Verdicts = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    audit_notes: list[str] = field(default_factory=list)


def gather(folder: Path, dataset: Dataset | None = None) -> Contents:
    """`dataset` stands in for the one that the runs name, wherever its hash is theirs."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that run, ablate or optimize wrote.")
    contents = Contents(folder.resolve().name)
    _read_runs(folder, contents)
    if not contents.entries:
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
        try:
            is_given = dataset is not None and (dataset.sha256 == sha256 or len(by_dataset) == 1)
            _judge(entries, dataset if dataset and is_given else load_dataset(name), contents.verdicts)
        except CodeCoTError as error:
            fix = "" if "--dataset" in str(error) else " Name the data set with --dataset."
            contents.audit_notes.append(f"The audit on {name} is left out. {error}{fix}")
    for notice in [*contents.warnings, *contents.audit_notes]:
        log.warning("%s", notice)
    return contents


def _read_runs(folder: Path, contents: Contents) -> None:
    """One unreadable run below the folder is named, and does not hold up the others."""
    entries: dict[Path, Entry] = {}

    def add(place: Path, name: str, run: Run, *, in_study: bool = False) -> None:
        if run.results and place not in entries:
            where = place.relative_to(folder).as_posix()
            entries[place] = Entry(name, where, run, run_folder.read_versions(place), in_study)

    for manifest in [*_find(folder, study.MANIFEST), *_find(folder, run_folder.MANIFEST)]:
        place = manifest.parent
        name = "" if place == folder else place.relative_to(folder).as_posix()
        try:
            if manifest.name == study.MANIFEST:
                found = study.read_study(place)
                contents.studies.append(found)
                for label, run in _cells(found).items():
                    add(found.run_folder(run.settings), f"{name}: {label}" if name else label, run, in_study=True)
            elif place not in entries:
                add(place, name or contents.title, run_folder.read_run(place))
        except InputError as error:
            if place == folder:
                raise
            contents.warnings.append(f"Left out: {error}")
    contents.entries = list(entries.values())


def _find(folder: Path, name: str) -> list[Path]:
    """In the order that a person counts: steps2 before steps10."""
    return sorted(folder.rglob(name), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), path.as_posix()))


def _cells(found: study.Study) -> dict[str, Run]:
    cells = {}
    for experiment in found.plan.experiments:
        for cell, run in found.runs_of(experiment):
            parts = [experiment.name] * (len(found.plan.experiments) > 1) + [cell.label]
            cells[", ".join([run.settings.model.name] * (len(found.plan.models) > 1) + parts)] = run
    return cells


def _judge(entries: list[Entry], dataset: Dataset, verdicts: Verdicts) -> None:
    """Audits the runs, and grades their first drafts, which shows the tasks that the rest of a recipe changed."""
    for entry in entries:
        entry.audits = audit_tasks(entry.run, dataset)
        entry.broken_tasks = find_broken_tasks(entry.run, dataset)
    problems = {problem.task.task_id: problem for problem in dataset.problems}
    drafts = {entry.key_of(result, result.solution.attempts[0]) for entry in entries for result in entry.run.results}
    ungraded = list(drafts - verdicts.keys())
    with ThreadPoolExecutor(usable_cpus()) as executor:
        grades = executor.map(lambda key: grade(problems[key[1]], key[2]).passed, ungraded)
        verdicts.update(zip(ungraded, grades, strict=True))
