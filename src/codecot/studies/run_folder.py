"""A run's folder: reading it, writing it, and refusing one that holds something else.

`run.json` says what was run, `results.jsonl` holds every attempt, `samples.jsonl` the answers, and `plus.json` their
verdicts by the larger test suites of HumanEval+ or MBPP+.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from codecot.errors import InputError
from codecot.evaluation.dataset import Dataset, local_unless
from codecot.evaluation.grader import GRADING_VERSION, grade_programs
from codecot.exchange import Record
from codecot.models.request import Source
from codecot.storage.files import damaged, differences, read_manifest, require_folder, write_atomically
from codecot.studies.runs import PlusGrades, Run, RunSettings, TaskResult, Unanswered
from codecot.studies.scoring import Scores, find_broken_tasks
from codecot.wording import counted

log = logging.getLogger(__name__)

RUN_MANIFEST = "run.json"
RESULTS = "results.jsonl"
SAMPLES = "samples.jsonl"
_PLUS = "plus.json"
USED_REPLIES = "replies-used.json"  # lists the replies of work that keeps no run folder, such as a search
_STORED = ("date", "settings", "versions", "grading", "unanswered")  # the fields of a run that its manifest holds


class _Manifest(Record):
    format: str = "codecot-run"
    version: int = 2
    date: str | None = None  # when the last command that added answers began
    settings: RunSettings
    versions: dict[str, str]
    # Files without this field were graded by the grader that had their format's number.
    grading: int = Field(default_factory=lambda fields: fields["version"])
    answered: int
    unanswered: list[Unanswered]


class _UsedReplies(Record):
    version: int = 1
    keys: list[str]


def read_run(folder: Path) -> Run:
    if not (folder / RUN_MANIFEST).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RUN_MANIFEST}. `codecot run --out DIR` writes one.")
    stored = {name: value for name, value in read_manifest(folder / RUN_MANIFEST, _Manifest) if name in _STORED}
    plus = read_manifest(folder / _PLUS, PlusGrades) if (folder / _PLUS).exists() else None
    return Run(results=list(_read_results(folder / RESULTS)), plus=plus, folder=folder, **stored)


def _read_results(path: Path) -> Iterator[TaskResult]:
    if not path.exists():
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                try:
                    yield TaskResult.model_validate(json.loads(line))
                except (ValueError, RecursionError) as error:
                    raise damaged(f"{path}, line {number},", error) from None


def write_run(folder: Path, run: Run) -> None:
    manifest = _Manifest(answered=len(run.results), **{name: getattr(run, name) for name in _STORED})
    samples = []
    for result in run.results:
        answer = result.solution.answer
        cut_off = {"cut_off": True} if result.solution.is_cut_off(answer) else {}
        samples.append({"task_id": result.task_id, "completion": answer.completion, **cut_off})
    write_atomically(folder / RUN_MANIFEST, manifest.model_dump_json(indent=2) + "\n")
    write_atomically(folder / RESULTS, "".join(json.dumps(result.model_dump()) + "\n" for result in run.results))
    write_atomically(folder / SAMPLES, "".join(json.dumps(sample) + "\n" for sample in samples))


def earlier_run(folder: Path, settings: RunSettings) -> Run:
    """Returns what `folder` already has for `settings`. Refuses a folder that holds anything else of a run's."""
    require_folder(folder)
    if not (folder / RUN_MANIFEST).exists():
        for name in (RESULTS, SAMPLES):
            if (folder / name).exists():
                raise InputError(f"{folder / name} is not from a run of codecot and would be lost. Use another --out.")
        return Run(settings)
    earlier = read_run(folder)
    if not earlier.results:
        return Run(settings)  # as when a model's name was mistyped: there is nothing to lose
    changes = list(differences(earlier.settings.comparable(), settings.comparable()))
    if changes := changes or list(revision_changes(earlier.settings.models, settings.models)):
        raise InputError(f"{folder} holds a run with other settings: {'; '.join(changes)}. Use another --out.")
    if earlier.date:
        return earlier
    # Release 0.1 wrote no date, and scored as wrong a reply that the context had cut off well below its limit.
    # Solved again, such a task gets any sound reply for free.
    limit = min(min(model.sampling.max_tokens, model.sampling.max_test_tokens) for model in settings.models)

    def ended_early(result: TaskResult) -> bool:
        replies = result.solution.exchanges
        return any(each.cut_off and 0 < each.cost.completion_tokens < 0.95 * limit for each in replies)

    return replace(earlier, results=[result for result in earlier.results if not ended_early(result)])


def revision_changes(before: Iterable[Source], now: Iterable[Source]) -> Iterator[str]:
    """Names the models that are known to have other weights now. Older folders do not say which they had."""

    def by_server(models: Iterable[Source]) -> dict[str, Source]:
        return {model.identity.removesuffix(f" revision {model.revision}"): model for model in models if model.revision}

    earlier = by_server(before)
    for key, model in by_server(now).items():
        if (revision := earlier.get(key, model).revision) != model.revision:
            yield f"the revision of {model.name} was {revision} and is now {model.revision}"


def reply_keys(folder: Path) -> set[str]:
    """Returns the keys of the stored replies that the runs and searches in or below `folder` rest on."""
    runs = [read_run(manifest.parent) for manifest in sorted(folder.rglob(RUN_MANIFEST))]
    listed = {key for path in folder.rglob(USED_REPLIES) for key in read_manifest(path, _UsedReplies).keys}
    if not runs and not listed:
        raise InputError(f"There is no run in {folder}. Give a folder that run, ablate or optimize wrote.")
    return listed | {exchange.key for run in runs for exchange in run.exchanges}


def write_used_replies(folder: Path, keys: Iterable[str]) -> None:
    write_atomically(folder / USED_REPLIES, json.dumps(_UsedReplies(keys=sorted(keys)).model_dump()) + "\n")


def grade_plus(runs: Sequence[Run], plus: Dataset, executor: Executor | None = None) -> list[Run]:
    """Returns each run with `plus` set, and saves that in its folder. A program that runs share is graded once."""
    statuses: dict[str, str | None] = {}
    for run in runs:
        if run.plus and (run.plus.dataset_sha256, run.plus.grading) == (plus.sha256, GRADING_VERSION):
            statuses |= run.plus.statuses
    due = {
        result.digest: (problem, [result.prompt + result.solution.answer.completion])
        for run in runs
        for result in run.results
        if result.digest not in statuses
        and (problem := plus.find(result.task_id))
        and problem.task.entry_point == result.entry_point
    }
    if due:
        log.info("Grading %s by the tests of %s.", counted(len(due), "answer"), plus.name)
        with local_unless(executor) as pool:
            grades = pool.map(grade_programs, *zip(*due.values(), strict=True))
            statuses |= {digest: grade.status for digest, (grade,) in zip(due, grades, strict=True)}
    graded_runs = []
    for run in runs:
        own = {result.digest: statuses.get(result.digest) for result in run.results}
        # Only a task that these tests took away from the run can have changed its score by being broken.
        lost = [each.task_id for each in run.results if each.passed and own[each.digest] not in (None, "passed")]
        broken = list(find_broken_tasks(Scores({task_id: [False] for task_id in lost}), plus, executor))
        graded = PlusGrades(
            dataset=plus.name, dataset_sha256=plus.sha256, statuses=own, broken_tasks=broken, grading=GRADING_VERSION
        )
        write_atomically(run.folder / _PLUS, graded.model_dump_json(indent=2) + "\n")
        graded_runs.append(replace(run, plus=graded))
    return graded_runs
