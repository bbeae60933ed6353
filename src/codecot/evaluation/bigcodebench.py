"""BigCodeBench: its rows on the hub, each row as a Problem, and which of its tasks can be graded here."""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codecot.errors import InputError
from codecot.evaluation.contest_cases import cache_folder
from codecot.evaluation.fields import Row, id_field, name_field, optional_text, text_field
from codecot.evaluation.grader import GRADING_VERSION, grade_canonical
from codecot.evaluation.problem import Problem
from codecot.evaluation.sources import hub_rows
from codecot.sandbox import SandboxError, close_shared_sandboxes, shared_sandbox, usable_cpus
from codecot.storage.files import write_atomically
from codecot.task import Task

log = logging.getLogger(__name__)

_HUB_IDS = {"": "bigcode/bigcodebench", "full": "bigcode/bigcodebench", "hard": "bigcode/bigcodebench-hard"}
_VERSION = "v0.1.4"  # the hub keeps each version of the tasks as a split
_MISSING_LIBRARY = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
# Installing, upgrading or removing a package changes the names in its folder.
_DESCRIBE_ENVIRONMENT = """\
import hashlib, os, sys
folders = [path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]
names = [sorted(set(os.listdir(path)) - {"__pycache__"}) for path in folders]
print(hashlib.sha256(ascii([sys.version, sys.prefix, names]).encode()).hexdigest())
"""
_WORTH_A_NOTICE = 20  # tasks


def bigcodebench_rows(subset: str) -> Iterator[tuple[str, Row]]:
    if subset not in _HUB_IDS:
        raise InputError(f"BigCodeBench has no subset {subset!r}. Give bigcodebench or bigcodebench:hard.")
    return ((place, row) for place, row in hub_rows(_HUB_IDS[subset]) if row["split"] == _VERSION)


def bigcodebench_problem(row: Row) -> Problem:
    task = Task(id_field(row), text_field(row, "complete_prompt"), name_field(row, "entry_point"))
    return Problem(task, text_field(row, "test"), optional_text(row, "canonical_solution"), form="appended")


def ungradable(problems: Sequence[Problem]) -> dict[str, str]:
    """The reason for each of `problems`, which share an interpreter, whose own solution does not pass with it.

    The outcome is cached until the interpreter's packages change. That saves minutes, and it keeps the tasks of a run
    the same when the run is continued, even if one of them passes only now and then.
    """
    problems = [problem for problem in problems if problem.form == "appended" and problem.canonical is not None]
    if not problems:
        return {}
    folder = cache_folder("checked") / f"{GRADING_VERSION}-{_environment(problems[0].task.python)}"
    paths = {problem: folder / _digest(problem) for problem in problems}
    unknown = sum(not path.exists() for path in paths.values())
    if unknown >= _WORTH_A_NOTICE:
        log.info("Running the solutions of %s tasks, once, to find those that cannot pass here.", f"{unknown:,}")
    with ThreadPoolExecutor(usable_cpus()) as pool:
        try:
            reasons = list(pool.map(_reason, paths, paths.values()))
        except BaseException:
            close_shared_sandboxes()  # or Ctrl-C would wait for the runs under way
            raise
    return {problem.task.task_id: reason for problem, reason in zip(paths, reasons, strict=True) if reason}


def _environment(python: str | None) -> str:
    run = shared_sandbox(python).run_script(_DESCRIBE_ENVIRONMENT)
    if run.status != "passed":
        raise SandboxError(f"The sandbox cannot list the packages of {python or 'this Python'}: {run.message}")
    return run.output.strip()[-16:]


def _digest(problem: Problem) -> str:
    return hashlib.sha256(json.dumps([problem.task.prompt, problem.canonical, problem.test]).encode()).hexdigest()


def _reason(problem: Problem, path: Path) -> str:
    """Why the task cannot be graded, or "" if it can."""
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    own = grade_canonical(problem)
    if own is None or own.passed:
        reason = ""
    elif missing := _MISSING_LIBRARY.match(own.message):
        reason = f"needs {missing[1]}, which is not installed"
    else:
        reason = f"its own solution fails in the sandbox ({own.message.splitlines()[0][:160]})"
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        write_atomically(path, reason)
    return reason
