"""Loads a data set by its name, from the Hugging Face hub or from a file. The result is a tuple of Problems.

To add one, give `_BUILT_IN` its name and hub id. If its rows have a new format, add it to `evaluation/formats.py`.
"""

import contextlib
import datetime
import functools
import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.dataset import Dataset, assign_splits, read_ratio
from codecot.evaluation.formats import read_problem
from codecot.evaluation.grader import Problem
from codecot.humaneval.tasks import humaneval_rows
from codecot.sandbox import interpreter_path
from codecot.storage.reading import MEGABYTE, Row, Rows, brief, id_text, is_saved_dataset, read_table, split_rows
from codecot.task import Task

# Each id, and the one split that is taken, where the hub keeps each version of the tasks as a split.
_BUILT_IN = {
    "humaneval+": ("evalplus/humanevalplus", None),
    "mbpp": ("google-research-datasets/mbpp:sanitized", None),
    "mbpp:full": ("google-research-datasets/mbpp:full", None),
    "mbpp+": ("evalplus/mbppplus", None),
    "bigcodebench": ("bigcode/bigcodebench", "v0.1.4"),
    "bigcodebench:full": ("bigcode/bigcodebench", "v0.1.4"),
    "bigcodebench:hard": ("bigcode/bigcodebench-hard", "v0.1.4"),
}
NAMES = ", ".join(["humaneval", *_BUILT_IN, "livecodebench[:RELEASE]", "hf:ID"])
_LIVECODEBENCH = "livecodebench/code_generation_lite"
_LATEST = 6  # each release of LiveCodeBench adds one file to the release before it
_RELEASE = re.compile(r"release_v(?P<until>\d\d?)|v(?P<first>\d\d?)(?:_v(?P<last>\d\d?))?")
# These do not load as they lie on the hub.
_BETTER_NAMES = {
    "bigcode/bigcodebench": "bigcodebench",
    "bigcode/bigcodebench-hard": "bigcodebench:hard",
    _LIVECODEBENCH: "livecodebench",
}
_PUBLISHED_ID = re.compile(r"(?:HumanEval|Mbpp|BigCodeBench)/\d+")
_CONNECT_SECONDS = 10
_file_rows = functools.partial(read_table, max_row_bytes=512 * MEGABYTE)  # a row of LiveCodeBench holds its cases


def load_dataset(
    name: str = "humaneval", *, since: str | None = None, python: str | None = None, split_ratio: str | None = None
) -> Dataset:
    """Load a data set.

    Args:
        name: One of `NAMES`, or the path of a file or of a folder from `save_to_disk`.
        since: A date such as "2024-08-01". Only the problems published on it or later are kept.
        python: The interpreter that has the tasks' libraries.
        split_ratio: The shares of train, val and test, such as "60:20:20", in place of the set's own division.
    """
    first_day = _read_date(since) if since else None
    ratio = read_ratio(split_ratio) if split_ratio else None
    python = interpreter_path(python) if python else None
    if python and not Path(python).is_file():  # found out now, before any request is paid for
        raise InputError(f"There is no interpreter {python}. Give --python the path of one, such as .venv/bin/python.")
    name, problems, labels, is_public = _read(name)
    if python:
        problems = [replace(problem, task=replace(problem.task, python=python)) for problem in problems]
    too_early = _published_before(first_day, problems, name) if first_day else frozenset()
    # All tasks get their splits, so that none moves from one to another with the date.
    with_splits = zip(problems, assign_splits(problems, labels, ratio), strict=True)
    kept = [(problem, split) for problem, split in with_splits if problem.task.task_id not in too_early]
    kept_problems, splits = zip(*kept, strict=True)
    given = {"since": since, "python": python, "split_ratio": split_ratio}
    options = {option: value for option, value in given.items() if value}
    return Dataset(name, kept_problems, _hash(kept), splits, options, too_early, is_public)


def dataset_from_environment() -> Dataset:
    """The data set that CODECOT_DATASET, CODECOT_SINCE, CODECOT_PYTHON and CODECOT_SPLIT_RATIO describe."""
    options = {name: os.environ.get(f"CODECOT_{name.upper()}") for name in ("since", "python", "split_ratio")}
    return load_dataset(os.environ.get("CODECOT_DATASET") or "humaneval", **options)


def counterpart(name: str) -> str | None:
    """The data set that has the same tasks with more tests: humaneval+ for humaneval, and mbpp+ for mbpp."""
    return plus if (plus := f"{name.lower()}+") in _BUILT_IN else None


def _read(name: str) -> tuple[str, list[Problem], list[str], bool]:
    """Return the set's name as it is recorded, its problems, the split that each is labelled with, and `is_public`."""
    known, path = name.lower(), Path(name).expanduser()
    kind, _, version = known.partition(":")
    if known == "humaneval":  # the file's hash vouches for its rows, so they need none of the checks that take the time
        tasks = ((Task(row["task_id"], row["prompt"], row["entry_point"]), row) for row in humaneval_rows())
        return known, [Problem(task, row["test"], row["canonical_solution"]) for task, row in tasks], [], True
    if known in _BUILT_IN or (kind == "livecodebench" and not path.is_file()):
        rows = _hub_rows(*_BUILT_IN[known]) if known in _BUILT_IN else _livecodebench_rows(version)
        return known, *_from_rows(known, rows)[:2], True
    if kind == "hf" and (better := _BETTER_NAMES.get(version.partition(":")[0])):
        raise InputError(f"{name} is built in, under a name that picks one version of it. Use --dataset {better}.")
    if name.startswith("hf:"):
        return name, *_from_rows(name, _hub_rows(name.removeprefix("hf:")))
    if not name or not path.exists():
        raise InputError(f"There is no data set or file {name!r}. Give {NAMES} or a file's path.")
    return name, *_from_rows(name, _file_rows(path))


def _from_rows(name: str, rows: Rows) -> tuple[list[Problem], list[str], bool]:
    @functools.cache
    def project_reader() -> Callable[[Row], Problem]:
        """For a file from `codecot tasks`. The edit engine takes long to import, and no other data set needs it."""
        from codecot.usercode.task_file import TaskReader

        return TaskReader(Path(name).expanduser()).read

    problems, labels, is_public = [], [], True
    places: dict[str, str] = {}
    for place, cells in rows:
        row: Row = {field: None if value == "" else value for field, value in cells.items()}  # an empty cell is absent
        is_in_project = isinstance(row.get("project"), dict) and "codecot" in row["project"]
        try:
            problem = project_reader()(row) if is_in_project else read_problem(row)
            if earlier := places.get(problem.task.task_id):
                raise InputError(f"task {problem.task.task_id!r} is already on {earlier}. Give each its own id.")
        except InputError as error:
            raise InputError(f"{name}, {place}: {error}") from None
        places[problem.task.task_id] = place
        problems.append(problem)
        labels.append(str(row.get("split")).strip().lower())
        # The marks of a public benchmark, which a user's own task in its format would lack.
        mark = _PUBLISHED_ID.fullmatch(id_text(row.get("task_id"))) or row.get("source_file") or row.get("platform")
        is_public = is_public and bool(mark) and not is_in_project
    if not problems:
        raise InputError(f"{name} holds no tasks. Each line needs task_id, prompt, entry_point and test.")
    return problems, labels, is_public


def _read_date(text: str) -> datetime.date:
    """A month or a year alone means its first day."""
    if parts := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?(?:T00:00:00)?", text.strip()):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, parts.groups("1")))
    raise InputError(f"--since takes a date as year-month-day, such as 2024-08-01; not {text!r}.")


def _published_before(day: datetime.date, problems: list[Problem], name: str) -> frozenset[str]:
    dates = {problem.task.task_id: problem.date for problem in problems if problem.date}
    if undated := [problem.task.task_id for problem in problems if not problem.date]:
        raise InputError(f'--since needs a "contest_date" such as 2024-08-01, and {undated[0]} of {name} has none.')
    if max(dates.values()) < day:
        raise InputError(f"No task of {name} is from {day} or later; the newest is from {max(dates.values())}.")
    return frozenset(task_id for task_id, date in dates.items() if date < day)


def _hash(problems_with_splits: list[tuple[Problem, str]]) -> str:
    """Runs and searches store it, and continue only on a data set that has the same."""
    digest = hashlib.sha256()
    for problem, split in problems_with_splits:
        task, test = problem.task, problem.hashed_test or problem.test
        for part in (task.task_id, task.prompt, task.entry_point, test, problem.canonical or "", split):
            digest.update(part.encode(errors="surrogatepass") + b"\0")
    return digest.hexdigest()


def _hub_rows(spec: str, only_split: str | None = None) -> Rows:
    """The rows of `ID` or `ID:CONFIG`. An ID may be a local folder."""
    hub_id, colon, config = spec.rpartition(":")
    if not colon or Path(spec).is_dir():
        hub_id, config = spec, ""
    if not hub_id:
        raise InputError("hf: needs the id of a data set after it, as in hf:evalplus/humanevalplus.")
    if is_saved_dataset(Path(hub_id)):
        return _file_rows(Path(hub_id))
    import datasets

    hub = datasets.config
    hub.HF_UPDATE_DOWNLOAD_COUNTS = False  # nothing phones home
    was_offline = hub.HF_HUB_OFFLINE
    try:
        # The hub client retries a dead connection for over 20 seconds before it looks in its cache.
        hub.HF_HUB_OFFLINE = was_offline or Path(hub_id).is_dir() or not _answers(hub.HF_ENDPOINT)
        splits = datasets.load_dataset(hub_id, config or None)
    except Exception as error:  # the hub client, Arrow and the file system each raise their own kinds
        is_malformed = isinstance(error, datasets.exceptions.DatasetGenerationError)
        is_bad_input = is_malformed or isinstance(error, FileNotFoundError | ValueError)
        cause = brief((is_malformed and error.__cause__) or error)
        if isinstance(error, ConnectionError) and not was_offline:
            cause = f"{hub.HF_ENDPOINT} does not answer, and no copy is cached"
        raise (InputError if is_bad_input else CodeCoTError)(
            f"Could not load {hub_id} through Hugging Face datasets: {cause}. Check the id (hf:ID or hf:ID:CONFIG) "
            "and the connection, or save its rows as JSON Lines and give that file to --dataset."
        ) from None
    finally:
        hub.HF_HUB_OFFLINE = was_offline
    return split_rows({split: rows for split, rows in splits.items() if only_split in (None, split)})


def _answers(endpoint: str) -> bool:
    from huggingface_hub import get_session

    with contextlib.suppress(Exception):  # which kinds depends on the HTTP library of the hub client's version
        get_session().head(endpoint, timeout=_CONNECT_SECONDS)
        return True
    return False


def _livecodebench_rows(release: str) -> Rows:
    """By LiveCodeBench's names: release_v5 is all up to the fifth file, v5 is that file, and v4_v5 is a range.

    Its loader on the hub is a script, which `datasets` refuses, so we read the data files.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    parts = _RELEASE.fullmatch(f"release_v{_LATEST}" if release in ("", "release_latest") else release)
    first = int(parts["first"] or 1) if parts else 0
    last = int(parts["until"] or parts["last"] or first) if parts else 0
    if not 1 <= first <= last:
        raise InputError(
            f"LiveCodeBench has no release {release!r}. Give one such as release_v{_LATEST} (all problems up to it), "
            f"v{_LATEST} (those that it added) or v5_v{_LATEST}."
        )
    paths = {}
    for name in (f"test{number if number > 1 else ''}.jsonl" for number in range(first, last + 1)):
        # A published file never changes, so a cached copy needs no request. The hub client shows the progress.
        copy = try_to_load_from_cache(_LIVECODEBENCH, name, repo_type="dataset")
        try:
            paths[name] = copy if isinstance(copy, str) else hf_hub_download(_LIVECODEBENCH, name, repo_type="dataset")
        except Exception as error:  # the hub client, its HTTP library and the file system each raise their own kinds
            fix = "Check the release and the connection, or give a file of its rows to --dataset."
            raise CodeCoTError(f"Could not download {name} of {_LIVECODEBENCH}: {brief(error)}. {fix}") from None
    return ((f"{name} {place}", row) for name, path in paths.items() for place, row in _file_rows(Path(path)))
