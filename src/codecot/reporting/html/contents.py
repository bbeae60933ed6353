"""The page's data: the runs, studies and searches in a folder, judged after the fact, and every answer in full."""

import ast
import base64
import difflib
import functools
import gzip
import json
import logging
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from codecot.datasets import load_dataset
from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.dataset import Dataset, local_unless
from codecot.evaluation.grader import grade
from codecot.exchange import Exchange
from codecot.models.budget import describe
from codecot.parsing.syntax import parse
from codecot.recipe import StoredRecipe
from codecot.reporting.searches import SEARCH_MANIFEST, Count, Row, SearchResult, read_search
from codecot.solution import Attempt
from codecot.storage.files import damaged
from codecot.studies.audit import Audit
from codecot.studies.run_folder import RUN_MANIFEST, read_run
from codecot.studies.runs import Run, TaskResult, grouped
from codecot.studies.scoring import difficulties_of, find_broken_tasks
from codecot.studies.study import STUDY_MANIFEST, Study, read_study
from codecot.studies.summary import model_names, named
from codecot.wording import counted, printable

log = logging.getLogger(__name__)

_CONTEXT_LINES = 8
_QUOTE = "\n  in: "
_LONGEST_QUOTE = 2000
_OF_AN_ATTEMPT = {"kind", "parent", "reasoning", "code", "load_error", "passed", "failures", "undone"}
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

        self._read_all()
        if not self.runs and not self.searches:
            advice = f"There is no answered run in {folder}. Give a folder that run, ablate or optimize wrote."
            raise InputError("\n".join([*self.warnings, advice]))
        for run in self.runs.values():
            if run.missing:
                self.warnings.append(f"{run.name} is incomplete: {run.missing:,} not answered, and not scored.")

        self._judge_all(dataset, python)
        for notice in [*self.warnings, *self.audit_warnings]:
            log.warning("%s", notice)

    def _read_all(self) -> None:
        """What cannot be read is named, and does not hold up the rest."""
        for manifest in (SEARCH_MANIFEST, STUDY_MANIFEST, RUN_MANIFEST):
            for path in sorted(self.folder.rglob(manifest), key=_as_people_count):
                try:
                    self._read(path.parent, manifest)
                except InputError as error:
                    if path.parent == self.folder and manifest != SEARCH_MANIFEST:  # a search's runs can still be shown
                        raise
                    self.warnings.append(f"Left out: {error}")
        self.runs = {run.folder: run for run in named([run for run in self.runs.values() if run.results])}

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

    def _judge_all(self, dataset: str | None, python: str | None) -> None:
        """Judge the runs of each data set that can be loaded, and say of any other why it cannot."""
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


def packed_tasks(contents: Contents, runs: Sequence[Run], baselines: Mapping[Run, str], first: Run) -> str:
    """Return what `unpack` in browser.js reads. The list opens on the run `first`."""
    shown = [
        {
            "name": run.name,
            "recipe": run.settings.recipe.in_words(),
            "labels": run.labels,
            "dataset": run.settings.dataset_sha256,
            "tasks": list(_tasks(contents, run)),
            "baseline": baselines.get(run),
        }
        for run in runs
    ]
    return _pack({"runs": shown, "first": runs.index(first)})


def _tasks(contents: Contents, run: Run) -> Iterator[dict[str, Any]]:
    causes = {unanswered.task_id: unanswered.why for unanswered in run.unanswered}
    for task_id in run.settings.task_ids:
        results = run.by_task.get(task_id, [])
        kinds = Counter(attempt.kind for result in results for attempt in result.solution.attempts)
        effort = {"sample": len(results)} if len(results) > 1 else kinds
        yield {
            "id": task_id,
            "difficulty": run.settings.difficulties.get(task_id),
            "effort": ", ".join(counted(count, kind) for kind, count in effort.items()),
            "samples": [_sample(contents, run, result) for result in results],
            "unanswered": causes.get(task_id),
        }


def _sample(contents: Contents, run: Run, result: TaskResult) -> dict[str, Any]:
    solution, audit = result.solution, contents.audits.get(run.folder)
    problem = audit.dataset.find(result.task_id) if audit else None
    wrong_tests = audit.by_task[result.task_id].wrong_tests if audit else set()
    models = model_names([run]) if run.rungs else {}  # they are named only where there are several
    rungs = [f"rung {number}: {models[rung.model]}" for number, rung in enumerate(run.rungs, start=1)]
    doubts = {doubt.case: doubt.reason for doubt in solution.doubted}
    used = {number for attempt in solution.attempts for number in _requests_of(attempt)}
    others = [exchange for number, exchange in enumerate(solution.exchanges) if number not in used]

    def attempt(attempt: Attempt) -> dict[str, Any]:
        is_answer = attempt.completion == solution.answer.completion
        exchanges = [solution.exchanges[number] for number in _requests_of(attempt)]
        marks = {
            "no request": not exchanges,
            "cut off": any(exchange.cut_off for exchange in exchanges),
            "filtered": any(exchange.filtered for exchange in exchanges),
        }
        verdict = contents.verdicts.get((run.settings.dataset_sha256, result.task_id, attempt.completion))
        return {
            **attempt.model_dump(include=_OF_AN_ATTEMPT),
            "exchanges": _exchanges(exchanges, models),
            "rung": rungs[attempt.rung] if attempt.rung < len(rungs) else None,
            "marks": [mark for mark, applies in marks.items() if applies],
            "diff": None if attempt.parent is None else _diff(solution.attempts[attempt.parent].code, attempt.code),
            "right": result.passed if is_answer else verdict,
        }

    return {
        **result.model_dump(include={"prompt", "entry_point", "status"}),
        **solution.model_dump(include={"chosen", "reason"}),
        "right": result.passed,
        "message": _with_whole_test(result.message, problem.test) if problem else result.message,
        "plus": run.plus and (status := run.plus.statuses.get(result.digest)) and f"The plus tests: {status}",
        "code": solution.answer.code,
        "program": solution.code,
        "cost": describe(solution.cost),
        "tests": [
            {**case.model_dump(), "doubt": doubts.get(number), "wrong": case.source in wrong_tests}
            for number, case in enumerate(solution.tests)
        ],
        "test_exchanges": _exchanges([each for each in others if each.purpose == "tests"], models),
        "other_exchanges": _exchanges([each for each in others if each.purpose != "tests"], models),
        "attempts": [attempt(each) for each in solution.attempts],
    }


def _requests_of(attempt: Attempt) -> list[int]:
    return [*attempt.earlier_exchanges, *([] if attempt.exchange is None else [attempt.exchange])]


def _exchanges(exchanges: Sequence[Exchange], models: Mapping[str, str]) -> list[dict[str, Any]]:
    """Give each the titles of its prompt and its reply, which are numbered if there are several."""
    shown = []
    for number, exchange in enumerate(exchanges, start=1):
        which = f" {number}" * (len(exchanges) > 1)
        model = f" to {models.get(exchange.model, exchange.model)}" if models and exchange.model else ""
        faults = {
            ", withheld by the provider's filter": exchange.filtered,
            ", cut off at the token limit": exchange.cut_off,
            ", empty": not exchange.reply.strip(),
        }
        titles = {
            "request_title": f"Prompt{which} as sent{model}, at temperature {exchange.temperature:g}",
            "reply_title": f"Reply{which}" + next((fault for fault, applies in faults.items() if applies), ""),
        }
        shown.append(exchange.model_dump(include={"messages", "reply"}) | titles)
    return shown


def _with_whole_test(message: str, test: str) -> str:
    """Put the whole hidden assertion where the grader's message quotes one line of it, or the start of one."""
    error, _, line = message.rpartition(_QUOTE)
    if not error or not line.startswith("assert"):
        return message
    assertions = _assertions(test)
    whole = [] if line in assertions else [each for each in assertions if each.startswith(line.removesuffix("..."))]
    if not whole:
        return message
    # The expected value comes last, so a very long test loses its middle.
    half = _LONGEST_QUOTE // 2
    quotes = [each if len(each) <= _LONGEST_QUOTE else f"{each[:half]} ... {each[-half:]}" for each in whole]
    return f"{error}\n  in{' one of' * (len(whole) > 1)}:\n" + textwrap.indent("\n".join(quotes), "    ")


@functools.lru_cache(maxsize=256)
def _assertions(test: str) -> list[str]:
    tree = parse(test)
    found = [node for node in ast.walk(tree) if isinstance(node, ast.Assert)] if tree else []
    return list(dict.fromkeys(textwrap.dedent(ast.get_source_segment(test, node, padded=True) or "") for node in found))


@functools.lru_cache(maxsize=4096)
def _diff(before: str, after: str) -> str:
    """Return a unified diff from its first line of code on, which is empty where nothing changed."""
    old, new = (code.rstrip("\n").split("\n") if code else [] for code in (before, after))
    return "\n".join(list(difflib.unified_diff(old, new, n=_CONTEXT_LINES, lineterm=""))[3:])


def _pack(data: Any) -> str:
    """Flatten `data` to its distinct values, in which a list or object holds the positions of its members.

    Runs share most of their prompts, replies and tests, and so each is kept once. The last entry is the whole.
    Being Base64, the result holds nothing that could end the element around it.
    """
    entries: list[Any] = []
    positions: dict[tuple[type, Any], int] = {}  # by type too, or True would be taken for 1

    def add(value: Any) -> int:
        if isinstance(value, dict):
            value = {name: add(member) for name, member in value.items()}
        elif isinstance(value, list | tuple):
            value = tuple(map(add, value))
        key = type(value), tuple(value.items()) if isinstance(value, dict) else value
        if key not in positions:
            positions[key] = len(entries)
            entries.append(printable(value) if isinstance(value, str) else value)
        return positions[key]

    add(data)
    return base64.b64encode(gzip.compress(json.dumps(entries, separators=(",", ":")).encode(), 6, mtime=0)).decode()
