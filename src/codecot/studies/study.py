"""A study: the experiments that it compares, which are grids over any knobs or the paper's tables, and its folder.

`study.json` says what was planned, and `runs/` has a run folder for each model and recipe.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from codecot.errors import InputError
from codecot.exchange import Record
from codecot.models.request import Source
from codecot.recipe import STRATEGIES, AnyRecipe, Recipe, TunedPrompt
from codecot.storage.files import differences, read_manifest, require_folder
from codecot.studies.audit import Audit
from codecot.studies.run_folder import RUN_MANIFEST, read_run, revision_changes
from codecot.studies.runs import Run, RunSettings, WorkflowFile, grouped
from codecot.studies.summary import named, shown_names
from codecot.wording import counted

STUDY_MANIFEST = "study.json"
# The fields that a plan has in common with the settings of each of its runs.
SHARED_SETTINGS = {"dataset", "dataset_sha256", "dataset_options", "task_ids", "workflow", "difficulties", "left_out"}
PAPER = 'Huang et al., "CodeCoT and Beyond: Learning to Program and Test like a Developer" (2023)'
PAPERS_TASKS = 164
_TABLE_2_SAMPLES = 10
INLINE = "-inline"  # ends the name of a table that was run with --inline-tests
_LONGEST_STEM = 100
_MOST_CHANGES = 5

# The paper's pass@k in percent, by table, model and k, for each cell in its order. Quoted, and never measured here.
_PUBLISHED: dict[str, dict[tuple[str, int], tuple[float, ...]]] = {
    "table2": {
        ("gpt-3.5-turbo-0301", 1): (52.44, 65.24, 67.07),
        ("gpt-3.5-turbo-0301", 5): (82.85, 85.36, 87.19),
        ("gpt-3.5-turbo-0301", 10): (87.19, 89.02, 90.24),
        ("gpt-3.5-turbo-0613", 1): (67.68, 69.51, 70.73),
        ("gpt-3.5-turbo-0613", 5): (86.15, 86.99, 89.43),
        ("gpt-3.5-turbo-0613", 10): (89.63, 90.24, 92.07),
        ("palm-2-codechat-bison", 1): (42.49, 41.46, 43.29),
        ("palm-2-codechat-bison", 5): (52.64, 51.09, 51.52),
        ("palm-2-codechat-bison", 10): (56.10, 54.27, 54.87),
        ("claude-instant-1", 1): (51.70, 53.00, 56.09),
        ("claude-instant-1", 5): (69.02, 70.75, 77.56),
        ("claude-instant-1", 10): (74.39, 77.44, 82.32),
        ("text-davinci-002", 1): (38.41, 45.12, 51.21),
        ("text-davinci-003", 1): (57.92, 59.15, 66.46),
        ("GPT-4", 1): (74.39, 84.15, 86.58),
    },
    "table3": {
        ("gpt-3.5-turbo-0301", 1): (65.24, 67.07, 68.29, 70.73, 72.56, 75.61),
        ("gpt-3.5-turbo-0613", 1): (69.51, 70.73, 71.34, 75.00, 77.44, 78.67),
        ("claude-instant-1", 1): (53.00, 56.09, 58.53, 62.80, 67.07, 67.07),
        ("palm-2-codechat-bison", 1): (41.52, 43.29, 43.29),
    },
    "table4": {
        ("gpt-3.5-turbo-0613", 1): (69.51, 73.17, 70.73, 79.27),
        ("gpt-3.5-turbo-0301", 1): (65.24, 68.29, 67.07, 73.17),
        ("claude-instant-1", 1): (53.00, 54.88, 56.09, 59.76),
        ("palm-2-codechat-bison", 1): (41.46, 41.46, 43.29, 41.46),
    },
}


class Configuration(Record):
    """One cell of a table or a grid, under one seed. Those with the same label differ only in their seed."""

    label: str
    recipe: AnyRecipe
    seed: int = 0
    prompts: dict[str, TunedPrompt] = Field(default_factory=dict)
    cog: str | None = None  # what to call it, where it came from a .cog file


class Experiment(Record):
    """`name` is the stem of its files. Each of `pairs` indexes two cells to compare, before and after."""

    name: str = Field(pattern=r"^[a-z0-9_-]+$")
    title: str
    cells: list[Configuration] = Field(min_length=1)
    pairs: list[tuple[int, int]]
    samples: int = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _pairs_name_cells(self) -> Self:
        if not all(0 <= index < len(self.cells) for pair in self.pairs for index in pair):
            raise ValueError("a pair names a cell that is not there")
        return self

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(cell.label for cell in self.cells))

    @property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(cell.seed for cell in self.cells))

    @property
    def published(self) -> dict[tuple[str, int], dict[str, float]]:
        """The paper's rows, by model and k, each with its figures by label. A short row ends early there."""
        rows = _PUBLISHED.get(self.name.removesuffix(INLINE), {})
        return {key: dict(zip(self.labels, figures, strict=False)) for key, figures in rows.items()}

    def repeated(self, seeds: Sequence[int]) -> "Experiment":
        """Returns the experiment with every cell under each of these seeds."""
        cells = [cell.model_copy(update={"seed": seed}) for cell in self.cells for seed in seeds]
        pairs = [(before * len(seeds), after * len(seeds)) for before, after in self.pairs]
        return self.model_copy(update={"cells": cells, "pairs": pairs})


def paper_table(number: int, samples: int | None, *, base: Recipe, inline_tests: bool) -> Experiment:
    """Plans Table 2, 3 or 4, with the other knobs of a workflow's `base`. As in the paper, no example is run."""
    recipes = {name: STRATEGIES[name.lower()] for name in ("Standard", "Vanilla", "Self-exam")}
    title, pairs = "three strategies", [(0, 1), (1, 2), (0, 2)]
    if number == 3:
        title, pairs = "self-exam steps", [(0, steps) for steps in range(1, 6)]
        recipes = {counted(steps, "step"): recipes["Self-exam"].changed(steps=steps) for steps in range(6)}
    elif number == 4:
        title, pairs = "worked examples", [(0, 1), (2, 3), (0, 2), (1, 3)]
        kinds = [(name, shots) for name in ("Vanilla", "Self-exam") for shots in (1, 2)]
        recipes = {f"{name}, {counted(shots, 'example')}": recipes[name].changed(shots=shots) for name, shots in kinds}
    # A cell that runs no tests writes none either way, so it stays the run that the other tables have.
    knobs = {label: dict(each, inline_tests=inline_tests and each.runs_tests) for label, each in recipes.items()}
    return Experiment(
        name=f"table{number}{INLINE * inline_tests}",
        title=f"Table {number}: {title}{', with inline tests' * inline_tests}",
        cells=[Configuration(label=label, recipe=base.with_knobs(own)) for label, own in knobs.items()],
        pairs=pairs,
        samples=samples or (_TABLE_2_SAMPLES if number == 2 else 1),
    )


def free_grid(axes: Sequence[str], cells: list[Configuration], samples: int | None) -> Experiment:
    """Plans a grid, in which each cell is compared with the first."""
    name, pairs = _file_stem(["grid", *axes]), [(0, other) for other in range(1, len(cells))]
    return Experiment(name=name, title=f"Grid: {' by '.join(axes)}", cells=cells, pairs=pairs, samples=samples or 1)


def _file_stem(words: Sequence[str]) -> str:
    """Joins words into a name that any file system takes. Where that changes or cuts one, a hash keeps it apart."""
    stem = "-".join(words)
    if len(stem) <= _LONGEST_STEM and all(re.fullmatch(r"\w+(\.\d+)?", w, re.ASCII) and w.islower() for w in words):
        return stem
    digest = hashlib.sha256(json.dumps(words).encode()).hexdigest()[:8]
    return f"{re.sub('[^a-z0-9_]+', '-', stem.lower())[:_LONGEST_STEM].strip('-')}-{digest}"


class StudyPlan(Record):
    """Every experiment of a study runs on the same tasks and models, so that equal cells can share a run."""

    format: str = "codecot-study"
    version: int = 2
    models: list[Source]  # each cell runs on each of these, unless it has a ladder
    dataset: str
    dataset_sha256: str
    experiments: list[Experiment]
    task_ids: list[str] = Field(min_length=1)
    dataset_options: dict[str, str] = Field(default_factory=dict)
    workflow: WorkflowFile | None = None
    strong_model: Source | None = None  # only where a cell escalates
    ladder_models: dict[str, Source] = Field(default_factory=dict)  # by the name that a rung gives
    difficulties: dict[str, str] = Field(default_factory=dict)  # by task, where the data set gives them
    left_out: dict[str, str] = Field(default_factory=dict)  # the tasks that cannot be graded here, and why

    @property
    def all_models(self) -> list[Source]:
        return [*self.models, *self.ladder_models.values(), *filter(None, [self.strong_model])]

    def runs_of(self, experiment: Experiment) -> Iterator[tuple[str, RunSettings]]:
        """Yields the label and settings of each cell on each model. A ladder names its own models, and comes once."""
        cells = [(cell, [model]) for model in self.models for cell in experiment.cells if not cell.recipe.ladder]
        for cell in experiment.cells:
            if cell.recipe.ladder:
                cells.append((cell, [self.ladder_models[rung.model] for rung in cell.recipe.rungs]))
        for cell, models in cells:
            settings = RunSettings(
                **{name: value for name, value in self if name in SHARED_SETTINGS},
                **{name: value for name, value in cell if name != "label"},
                model=models[0],
                samples=experiment.samples,
                strong_model=self.strong_model if cell.recipe.escalate and not cell.recipe.ladder else None,
                ladder_models=models if cell.recipe.ladder else [],
            )
            yield cell.label, settings

    def run_name(self, settings: RunSettings) -> str:
        """Names a run's folder, such as `shots1-cot-ensemble1-steps3-tests`: a switch is named where it is on."""
        knobs = settings.knobs.items()
        words = [knob if value is True else f"{knob}{value}" for knob, value in knobs if value is not False]
        words += [f"prompts{settings.prompts_hash}"] * bool(settings.prompts)
        words += [f"samples{settings.samples}"] * (settings.samples > 1)
        words += [f"seed{settings.seed}"] * bool(settings.seed)
        parts = [_file_stem(words)]
        if len(self.models) > 1 and not settings.ladder_models:
            model = re.sub(r"[^a-z0-9.]+", "-", settings.model.name.lower())[-40:].strip("-.")
            parts[:0] = [model, hashlib.sha256(settings.model.identity.encode()).hexdigest()[:6]]
        return "-".join(filter(None, parts))

    def comparable(self) -> dict[str, Any]:
        """Returns the settings that a folder's results depend on, under the names that a refusal gives them."""
        ids, models = self.task_ids, sorted(self.models, key=lambda model: model.identity)
        samplings = grouped((name, str(value)) for model in models for name, value in model.sampling)
        settings: dict[str, Any] = {
            **({"the model": " and ".join(model.identity for model in models)} if models else {}),
            **{name: " and ".join(dict.fromkeys(values)) for name, values in samplings.items()},
            **({"the strong model": self.strong_model.identity} if self.strong_model else {}),
            **{f"the model {name}": f"{own.identity} ({own.sampling})" for name, own in self.ladder_models.items()},
            "the workflow's hash": self.workflow and self.workflow.sha256[:12],
            "the data set's hash": self.dataset_sha256[:12],
            "the choice of tasks (--split, --limit)": f"{len(ids)} from {ids[0]} to {ids[-1]}",
        }
        for experiment in self.experiments:
            own = {"samples": experiment.samples, "the list of cells": " | ".join(experiment.labels)}
            for label, run in self.runs_of(experiment):
                own |= {f"{knob} of {label}": value for knob, value in run.recipe}
                own[f"the tuned prompts' hash of {label}"] = run.prompts_hash
            settings |= {f"in {experiment.name}, {name}": value for name, value in own.items()}
        return settings


def dataset_label(name: str) -> str:
    """Names a file without its folder, so that tables are the same wherever it lies."""
    return name if name.startswith("hf:") else Path(name).name


@dataclass
class Study:
    """A study's folder, as far as it concerns `experiments`, which are some or all of its plan's."""

    folder: Path
    plan: StudyPlan
    experiments: Sequence[Experiment]
    runs: dict[Path, Run] = field(default_factory=dict)  # by folder; a run that never began is absent
    audits: dict[Path, Audit] = field(default_factory=dict)  # likewise; they are not stored

    @cached_property
    def shown(self) -> dict[str, str]:
        return shown_names(model.name for model in self.plan.all_models)

    def cells(self, *experiments: Experiment) -> Iterator[Run]:
        """Yields the run of each cell, named by its label, of these experiments or else of all that it concerns."""
        for experiment in experiments or self.experiments:
            for label, settings in self.plan.runs_of(experiment):
                folder = self.folder / "runs" / self.plan.run_name(settings)
                run = self.runs.get(folder) or Run(settings)
                yield replace(run, settings=settings, name=label, labels=(), folder=folder)

    def distinct_runs(self, *experiments: Experiment) -> list[Run]:
        """Returns each run of those cells once, `named`, with the labels of the cells that share it."""
        runs: dict[Path, Run] = {}
        for experiment in experiments or self.experiments:
            prefix = f"{experiment.name}, " * (len(self.plan.experiments) > 1)
            for cell in self.cells(experiment):
                first = runs.get(cell.folder, cell)
                runs[cell.folder] = replace(first, labels=(*first.labels, self.label(experiment, cell, prefix)))
        return named(list(runs.values()))

    def label(self, experiment: Experiment, cell: Run, prefix: str = "") -> str:
        """Names a cell with its model and its seed, where those vary."""
        settings = cell.settings
        model = f"{self.shown[settings.model.name]}, " * (len(self.plan.models) > 1 and not settings.ladder_models)
        return model + prefix + cell.name + f" seed={settings.seed}" * (len(experiment.seeds) > 1)


def read_study(folder: Path) -> Study:
    plan = read_manifest(folder / STUDY_MANIFEST, StudyPlan)
    study = Study(folder, plan, plan.experiments)
    for place in dict.fromkeys(cell.folder for cell in study.cells()):
        if (place / RUN_MANIFEST).exists() and (run := read_run(place)).results:
            study.runs[place] = run
    return study


def open_study(folder: Path, plan: StudyPlan) -> Study:
    """Opens the study in `folder` with `plan`'s experiments added, or a new one. Writes nothing; refuses any clash."""
    require_folder(folder)
    if (folder / RUN_MANIFEST).exists():
        raise InputError(f"{folder} holds a single run, not a study. Use another --out.")
    if not (folder / STUDY_MANIFEST).exists():
        for experiment in plan.experiments:
            if own := min(folder.glob(f"{experiment.name}.*"), default=None):
                raise InputError(f"{own} is not from a study of codecot and could be lost. Use another --out.")
        return Study(folder, plan, plan.experiments)
    earlier = read_study(folder)
    if not earlier.runs:
        return Study(folder, plan, plan.experiments)  # it never got an answer, as when a model's name was mistyped

    # A model or an experiment matters only where both plans ask for it, and more seeds only add runs.
    old, new = earlier.plan.comparable(), plan.comparable()
    changes = [
        *differences(*({name: own[name] for name in old if name in new} for own in (old, new))),
        *revision_changes(earlier.plan.all_models, plan.all_models),
    ]
    experiments = {experiment.name: experiment for experiment in earlier.experiments}
    for experiment in plan.experiments:
        seeds, experiments[experiment.name] = experiments.get(experiment.name, experiment).seeds, experiment
        if not set(seeds) <= set(experiment.seeds):
            changes.append(f"in {experiment.name}, the seeds were {seeds} and are now {experiment.seeds}")
    if changes:
        listed, advice = "; ".join(changes[:_MOST_CHANGES]), "Use another --out; stored replies cost nothing."
        raise InputError(f"{folder} holds a study with other settings: {listed}. {advice}")
    merged = {
        "experiments": [experiments[name] for name in sorted(experiments)],
        "models": plan.models or earlier.plan.models,
        "strong_model": plan.strong_model or earlier.plan.strong_model,
        "ladder_models": earlier.plan.ladder_models | plan.ladder_models,
    }
    return Study(folder, plan.model_copy(update=merged), plan.experiments, earlier.runs)
