"""A study on disk: `study.json` says what was planned, and `runs/` has a run folder for each model and recipe."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from codecot.errors import InputError
from codecot.exchange import Record
from codecot.models.request import Source
from codecot.storage.files import write_atomically
from codecot.storage.manifests import read_manifest
from codecot.studies import run_folder
from codecot.studies.experiments import Cell, Experiment
from codecot.studies.results import Run, RunSettings

FORMAT = "codecot-study"
FORMAT_VERSION = 1
MANIFEST = "study.json"


class Plan(Record):
    """Every experiment of a study runs on the same tasks and models, so that equal cells can share a run."""

    format: str = FORMAT
    version: int = FORMAT_VERSION
    models: list[Source] = Field(min_length=1)
    dataset: str
    dataset_sha256: str
    experiments: list[Experiment]
    task_ids: list[str] = Field(min_length=1)

    @property
    def dataset_label(self) -> str:
        """A file is named without its folder, so that tables are the same wherever it lies."""
        return self.dataset if self.dataset.startswith("hf:") else Path(self.dataset).name

    def settings(self, model: Source, experiment: Experiment, cell: Cell) -> RunSettings:
        return RunSettings(
            recipe=cell.recipe,
            model=model,
            dataset=self.dataset,
            dataset_sha256=self.dataset_sha256,
            task_ids=self.task_ids,
            samples=experiment.samples,
        )

    def run_name(self, settings: RunSettings) -> str:
        """Such as `shots1-cot-ensemble1-steps3-tests`: a switch is named where it is on."""
        parts = [knob if value is True else f"{knob}{value}" for knob, value in settings.recipe if value is not False]
        if settings.samples > 1:
            parts.append(f"samples{settings.samples}")
        if len(self.models) > 1:
            model = re.sub(r"[^a-z0-9.]+", "-", settings.model.name.lower())[-40:].strip("-.")
            parts[:0] = [model, hashlib.sha256(settings.model.identity.encode()).hexdigest()[:6]]
        return "-".join(filter(None, parts))


@dataclass
class Study:
    folder: Path
    plan: Plan
    runs: dict[str, Run] = field(default_factory=dict)  # by folder name; a run that never began is absent

    def run_of(self, model: Source, experiment: Experiment, cell: Cell) -> Run:
        settings = self.plan.settings(model, experiment, cell)
        return self.runs.get(self.plan.run_name(settings)) or Run(settings)

    def runs_of(self, experiment: Experiment) -> Iterator[tuple[Cell, Run]]:
        for model in self.plan.models:
            for cell in experiment.cells:
                yield cell, self.run_of(model, experiment, cell)

    def run_folder(self, settings: RunSettings) -> Path:
        return self.folder / "runs" / self.plan.run_name(settings)

    @property
    def is_complete(self) -> bool:
        return all(run.is_complete for experiment in self.plan.experiments for _, run in self.runs_of(experiment))


def read_study(folder: Path) -> Study:
    study = Study(folder, _read_plan(folder))
    for experiment in study.plan.experiments:
        for _, planned in list(study.runs_of(experiment)):
            place = study.run_folder(planned.settings)
            if place.name not in study.runs and (place / run_folder.MANIFEST).exists():
                run = run_folder.read_run(place)
                if run.results:
                    study.runs[place.name] = run
    return study


def open_study(folder: Path, plan: Plan) -> Study:
    """The study in `folder` with `plan`'s experiments added, or a new one. Writes nothing, and refuses any clash."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if (folder / run_folder.MANIFEST).exists():
        raise InputError(f"{folder} holds a single run, not a study. Use another --out.")
    if not (folder / MANIFEST).exists():
        for experiment in plan.experiments:
            if own := min(folder.glob(f"{experiment.name}.*"), default=None):
                raise InputError(f"{own} is not from a study of codecot and could be lost. Use another --out.")
        return Study(folder, plan)
    earlier = read_study(folder)
    if not earlier.runs:
        return Study(folder, plan)  # it never got an answer, as when a model's name was mistyped
    if changes := list(_changes(earlier.plan, plan)):
        raise InputError(
            f"{folder} holds a study with other settings: {'; '.join(changes)}. "
            "Use another --out; stored replies cost nothing."
        )
    experiments = {experiment.name: experiment for experiment in [*earlier.plan.experiments, *plan.experiments]}
    merged = plan.model_copy(update={"experiments": [experiments[name] for name in sorted(experiments)]})
    return Study(folder, merged, earlier.runs)


def write_plan(study: Study) -> None:
    write_atomically(study.folder / MANIFEST, study.plan.model_dump_json(indent=2) + "\n")


def _changes(before: Plan, now: Plan) -> Iterator[str]:
    yield from run_folder.differences(_shared_settings(before), _shared_settings(now))
    earlier = {experiment.name: experiment for experiment in before.experiments}
    for experiment in now.experiments:
        if experiment.name in earlier:
            changes = run_folder.differences(_own_settings(earlier[experiment.name]), _own_settings(experiment))
            if change := next(changes, None):
                yield f"in {experiment.name}, {change}"


def _shared_settings(plan: Plan) -> dict[str, Any]:
    ids, models = plan.task_ids, sorted(plan.models, key=lambda model: model.identity)
    samplings = [model.sampling.model_dump() for model in models]
    return {
        "the model": " and ".join(model.identity for model in models),
        **{name: " and ".join(dict.fromkeys(str(each[name]) for each in samplings)) for name in samplings[0]},
        "the data set's hash": plan.dataset_sha256[:12],
        "the choice of tasks (--split, --limit)": f"{len(ids)} from {ids[0]} to {ids[-1]}",
    }


def _own_settings(experiment: Experiment) -> dict[str, Any]:
    return {
        "samples": experiment.samples,
        "the list of cells": " | ".join(cell.label for cell in experiment.cells),
        **{f"{knob} of {cell.label}": value for cell in experiment.cells for knob, value in cell.recipe},
    }


def _read_plan(folder: Path) -> Plan:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a study: it has no {MANIFEST}. `codecot ablate --out DIR` writes one.")
    return read_manifest(path, Plan)
