"""Finds the runs, studies and searches in a folder, and judges the runs after the fact."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from codecot.datasets import load_dataset
from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.dataset import Dataset, local_unless
from codecot.evaluation.grader import grade
from codecot.recipe import StoredRecipe
from codecot.reporting.searches import SEARCH_MANIFEST, Count, Row, SearchResult, read_search
from codecot.storage.files import damaged
from codecot.studies.audit import Audit
from codecot.studies.runs import RUN_MANIFEST, Run, grouped, read_run
from codecot.studies.scoring import difficulties_of, find_broken_tasks
from codecot.studies.study import STUDY_MANIFEST, Study, read_study
from codecot.studies.summary import named

log = logging.getLogger(__name__)

_ONLY_TRAIN = "codecot 0.1 kept no val scores, so the winner here is the best on train alone."


class Contents:
    """Reads and judges all that the page shows. Every path in it is absolute.

    Args:
        folder: A run, a study or a search, or a folder with those below it.
        dataset: Where the runs' data set is now, if it has moved.
        python: Where the interpreter with the tasks' libraries is now.
    """

    def __init__(self, folder: Path, dataset: str | None = None, python: str | None = None) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the one that run, ablate or optimize wrote.")
        self.folder = folder.resolve()
        self.runs: dict[Path, Run] = {}
        self.studies: list[Study] = []
        self.searches: dict[Path, SearchResult] = {}
        self.warnings: list[str] = []
        self.audits: dict[Path, Audit] = {}  # of the runs whose data set is at hand
        self.audit_warnings: list[str] = []
        # Whether the hidden tests pass a version, by the data set's hash, the task and the completion.
        self.verdicts: dict[tuple[str, str, str], bool] = {}

        # What cannot be read is named, and does not hold up the rest.
        for manifest in (SEARCH_MANIFEST, STUDY_MANIFEST, RUN_MANIFEST):
            for path in sorted(self.folder.rglob(manifest), key=_as_people_count):
                try:
                    self._read(path.parent, manifest)
                except InputError as error:
                    if path.parent == self.folder and manifest != SEARCH_MANIFEST:  # a search's runs can still be shown
                        raise
                    self.warnings.append(f"Left out: {error}")
        self.runs = {run.folder: run for run in named([run for run in self.runs.values() if run.results])}
        if not self.runs and not self.searches:
            advice = f"There is no answered run in {folder}. Give a folder that run, ablate or optimize wrote."
            raise InputError("\n".join([*self.warnings, advice]))
        for run in self.runs.values():
            if run.missing:
                self.warnings.append(f"{run.name} is incomplete: {run.missing:,} not answered, and not scored.")

        by_dataset = grouped((run.settings.dataset_sha256, run) for run in self.runs.values())
        for sha256, runs in by_dataset.items():
            results = [result for run in runs for result in run.results]
            self.verdicts |= {(sha256, each.task_id, each.solution.answer.completion): each.passed for each in results}
            name = runs[0].settings.dataset
            options = runs[0].settings.dataset_options | ({"python": python} if python else {})
            given = load_dataset(dataset, **options) if dataset else None
            try:
                is_meant = given is not None and (given.sha256 == sha256 or len(by_dataset) == 1)
                self._judge(runs, given if given and is_meant else load_dataset(name, **options))
            except CodeCoTError as error:
                fix = "" if "--dataset" in str(error) else " Name the data set with --dataset."
                self.audit_warnings.append(f"The audit on {name} is left out. {error}{fix}")
        for notice in [*self.warnings, *self.audit_warnings]:
            log.warning("%s", notice)

    def _read(self, place: Path, manifest: str) -> None:
        where = "" if place == self.folder else place.relative_to(self.folder).as_posix()
        if manifest == STUDY_MANIFEST:
            self.studies.append(study := read_study(place))
            for run in study.distinct_runs():
                labels = tuple(f"{where}: {label}" if where else label for label in run.labels or [run.name])
                self.runs[run.folder] = replace(run, labels=labels)
        elif manifest == RUN_MANIFEST:
            self.runs[place] = self.runs.get(place) or replace(read_run(place), labels=(where or place.name,))
        elif "unit" not in _json(place / manifest):
            self.searches[place] = read_search(place)
        elif not (place / "search" / manifest).exists():  # or it has gone on under a later version
            self.searches[place] = _read_old_cognify(place)
            self.warnings.append(f"For the search in {place.name}, {_ONLY_TRAIN}")

    def _judge(self, runs: list[Run], dataset: Dataset) -> None:
        """Audit the runs, and grade their first drafts, which shows the tasks that the rest of a recipe changed."""
        for run in runs:
            self.audits[run.folder] = Audit(run, dataset)
            difficulties = difficulties_of(dataset, run.settings.task_ids)  # which older runs did not store
            settings = run.settings.model_copy(update={"difficulties": difficulties})
            self.runs[run.folder] = replace(run, settings=settings, broken_tasks=find_broken_tasks(run.scores, dataset))
        problems = {problem.task.task_id: problem for problem in dataset.problems}
        results = (result for run in runs for result in run.results)
        drafts = {(dataset.sha256, each.task_id, each.solution.attempts[0].completion) for each in results}
        ungraded = list(drafts - self.verdicts.keys())
        with local_unless(None) as threads:
            grades = threads.map(lambda key: grade(problems[key[1]], key[2]).passed, ungraded)
            self.verdicts.update(zip(ungraded, grades, strict=True))


def _as_people_count(path: Path) -> str:
    """Sorts the folder steps2 before steps10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path.parent.as_posix())


def _read_old_cognify(folder: Path) -> SearchResult:
    """Read what `cognify optimize` left under codecot 0.1, which is Cognify's own log and a note of the unit."""
    note, log_file = _json(folder / SEARCH_MANIFEST), folder / "recipe" / "opt_logs.json"
    cogs = sorted(folder.glob("optimized_workflow_details/*.cog"))
    # The first line of each file is "Trial - ID".
    files = {cog.read_text("utf-8", "replace").partition("\n")[0].removeprefix("Trial - "): cog for cog in cogs}
    rows = []
    try:
        address = note["settings"]["model"].partition(" at ")[2]
        for name, trial in _json(log_file).items() if cogs else ():
            if not trial["finished"]:
                continue
            options = {cog: each["options"] for cog, each in trial["eval_task"]["all_params_ser"].items()}
            facts = [options[cog][option]["facts"] for cog, option in trial["params"].items()]
            about = next(each for each in facts if "model" in each)
            tasks, workflow = about["origin"]["train_tasks"], about.get("workflow")
            flags = ["--model", f"{about['model']}@{address}" if address else about["model"]]
            row = Row(
                recipe=StoredRecipe(**{knob: each[knob] for each in facts if each is not about for knob in each}),
                model=about["model"],
                train=Count(passed=round(trial["score"] * tasks, 6), tasks=tasks),
                cost=trial["price"] * (1_000_000 if note["unit"] == "tokens" else 1),
                flags=[*flags, "--workflow", workflow] if workflow else flags,
            )
            file = files[name].relative_to(folder).as_posix() if name in files else None
            rows.append(row.model_copy(update={"file": file}))
    except (AttributeError, KeyError, StopIteration, TypeError, ValueError) as error:
        raise damaged(str(log_file), error) from None
    if not (front := sorted((row for row in rows if row.file), key=lambda row: row.cost)):
        raise InputError(f"The search in {folder} has no winner yet. Finish it: cognify optimize workflow.py -r")
    winner = max(front, key=lambda row: row.train.passed)
    return SearchResult(
        optimizer="cognify optimize",
        dataset=about["origin"].get("dataset", ""),
        best=winner.recipe,
        model=winner.model,
        models=[winner.model],
        cost_unit=note["unit"],
        finalists=[winner],
        front=front,
        trials=rows,
        used_examples=winner.recipe.examples and winner.recipe.runs_tests,
        recipes_evaluated=len(rows),
    )


def _json(path: Path) -> Any:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise damaged(str(path), error) from None
