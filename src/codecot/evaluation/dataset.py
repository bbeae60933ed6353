"""A loaded data set: its division into train, val and test, and which of its tasks can be graded and trusted."""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from codecot.errors import InputError
from codecot.evaluation import grader
from codecot.evaluation.grader import WITHIN_TOLERANCE, Grade, Problem
from codecot.sandbox import SandboxError, close_shared_sandboxes, shared_sandbox, usable_cpus
from codecot.storage.files import write_atomically
from codecot.storage.reading import Row, field_names, id_text
from codecot.wording import counted, first_few

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
FULL_MBPP = " Samples of the whole MBPP, as from lm-evaluation-harness, need --dataset mbpp:full."
# The published division by task number. Tasks 1 to 10 are set aside as prompt examples there, and train here.
MBPP_SPLITS = {"train": range(1, 975), "val": range(511, 601), "test": range(11, 511)}

_NUMBERED_ID = re.compile(r"(?:(?P<family>\w\D*?)(?<!\d)[\W_]?)??0*(?P<number>\d+)")
_USUAL_RATIO = (40, 20, 104)  # of HumanEval's 164 tasks
# Changing this moves tasks between splits, and so lets a recipe be tested on what it was tuned on.
_SEED = "codecot-split-1"
_SPLIT_OF_LABEL = {"val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}

_MISSING_LIBRARY = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
# Installing, upgrading or removing a package changes the names in its folder.
_DESCRIBE_ENVIRONMENT = """\
import hashlib, os, sys
folders = [path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]
names = [sorted(set(os.listdir(path)) - {"__pycache__"}) for path in folders]
print(hashlib.sha256(ascii([sys.version, sys.prefix, names]).encode()).hexdigest())
"""
_WORTH_A_NOTICE = 20  # tasks


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: tuple[Problem, ...]
    sha256: str  # of the problems and their splits, so the same however the file was saved
    splits: tuple[str, ...]  # one a problem
    options: Mapping[str, str] = field(default_factory=dict, compare=False)  # those that `load_dataset` was given
    too_early: frozenset[str] = frozenset()  # the ids of the tasks that `since` dropped
    is_public: bool = field(default=False, compare=False)  # a published benchmark, with no code of the user's

    def split(self, name: str, limit: int | None = None) -> list[Problem]:
        """The first `limit` problems of "all", "train", "val" or "test" that can be graded, in the data set's order."""
        usable, reasons = self._select(name, limit)
        if reasons:
            log.warning("%s", left_out_in_words(reasons))
        return usable

    def left_out_of(self, name: str, limit: int | None = None) -> dict[str, str]:
        """By task id, why `split` passes over each task that it does."""
        return self._select(name, limit)[1]

    def _select(self, name: str, limit: int | None) -> tuple[list[Problem], dict[str, str]]:
        if name not in ("all", *SPLITS):
            raise InputError(f"There is no split {name!r}. Choose all, train, val or test.")
        waiting = [problem for problem, split in zip(self.problems, self.splits, strict=True) if name in ("all", split)]
        usable: list[Problem] = []
        reasons: dict[str, str] = {}
        while waiting and (wanted := len(waiting) if limit is None else limit - len(usable)):
            batch, waiting = waiting[:wanted], waiting[wanted:]
            reasons |= self.left_out(batch)
            usable += [problem for problem in batch if problem.task.task_id not in reasons]
        return usable, reasons

    def left_out(self, problems: Iterable[Problem] | None = None) -> dict[str, str]:
        """Say, by task id, why each of `problems` (by default all) cannot be graded here."""
        problems = list(self.problems if problems is None else problems)
        reasons = {problem.task.task_id: problem.flaw for problem in problems if problem.flaw}
        if in_project := [problem for problem in problems if problem.project]:
            assert in_project[0].project
            reasons |= in_project[0].project.why_unusable(in_project)
        return reasons | _failing_own_solutions(problems)

    def find(self, task_id: object) -> Problem | None:
        """Takes "Mbpp/2", "mbpp_2", "2" and 2 alike, as long as only one task can be meant."""
        text = id_text(task_id)
        matches = self._by_loose_id.get(_loose_ids(text)[0], {})
        return next(iter(matches.values())) if len(matches) == 1 else matches.get(text)

    def problem_of(self, row: Row) -> Problem | None:
        """The problem that a row of answers names, or None if `since` dropped it. Refuses a task that is unknown."""
        task_id = row.get("task_id")
        if task_id in (None, ""):
            raise InputError(f'"task_id" is missing; the row has {field_names(row)}.')
        if id_text(task_id) in self.too_early:
            return None
        if problem := self.find(task_id):
            return problem
        example = self.problems[0].task.task_id
        raise InputError(
            f"{self.name} has no task {task_id!r:.80}. Its ids look like {example!r}. "
            "For another data set, pass --dataset." + FULL_MBPP * ("mbpp" in f"{task_id} {example}".lower())
        )

    @cached_property
    def _by_loose_id(self) -> dict[str, dict[str, Problem]]:
        problems: dict[str, dict[str, Problem]] = {}
        for problem in self.problems:
            for loose_id in _loose_ids(problem.task.task_id):
                problems.setdefault(loose_id, {})[problem.task.task_id] = problem
        return problems


@lru_cache(maxsize=10_000)
def _loose_ids(task_id: str) -> list[str]:
    """The id without its case and separator, and then its bare number."""
    parts = _NUMBERED_ID.fullmatch(task_id.casefold()) if len(task_id) < 200 else None
    if parts is None:
        return [task_id.casefold()]
    return [f"{parts['family']}/{parts['number']}", parts["number"]] if parts["family"] else [parts["number"]]


def left_out_in_words(reasons: Mapping[str, str]) -> str:
    """Names every task, with one line for each reason."""
    tasks: dict[str, list[str]] = {}
    for task_id, reason in reasons.items():
        tasks.setdefault(reason, []).append(task_id)
    lines = [f"  {', '.join(task_ids)}: {reason}" for reason, task_ids in sorted(tasks.items(), reverse=True)]
    advice = " Name an interpreter that has the libraries with --python." * any(r.startswith("needs") for r in tasks)
    return "\n".join([f"Left out {counted(len(reasons), 'task')} that no answer could pass here.{advice}", *lines])


def read_ratio(text: str) -> list[float]:
    """The shares of train, val and test in text such as "60:20:20" or "0.6,0.2,0.2"."""
    parts = re.split(r"\s*[:,/\s]\s*", text.replace("%", "").strip())
    shares = [float(part) for part in parts if re.fullmatch(r"\d{0,9}\.?\d{1,17}", part)]
    if not (len(shares) == len(parts) == len(SPLITS) and any(shares)):
        raise InputError(f"--split-ratio takes the shares of train, val and test, as in 60:20:20; not {text!r}.")
    return shares


def assign_splits(problems: Sequence[Problem], labels: Sequence[str], ratio: list[float] | None = None) -> list[str]:
    """Give each task a split: by `ratio`, by `labels` that include train and test, as MBPP does, or else by lot."""
    groups = [problem.family or problem.task.task_id for problem in problems]
    if not ratio and {"train", "test"} <= set(labels):
        splits = [_SPLIT_OF_LABEL.get(label, "train") for label in labels]
        train = sorted({group for group, split in zip(groups, splits, strict=True) if split == "train"}, key=_lot)
        val = set() if "val" in splits else set(train[: round(len(train) / 3)])
        return ["val" if group in val else split for group, split in zip(groups, splits, strict=True)]
    split_of = {f"Mbpp/{number}": split for split, numbers in MBPP_SPLITS.items() for number in numbers}
    if ratio or set(map(split_of.get, groups)) != set(SPLITS):
        split_of = _seeded_splits(set(groups), ratio or _USUAL_RATIO)
    return [split_of[group] for group in groups]


def _seeded_splits(task_ids: set[str], ratio: Sequence[float]) -> dict[str, str]:
    """Depends on the ids alone: not on their order, nor on Python's random numbers."""
    count = len(task_ids)
    sizes = [round(count * (share / sum(ratio))) for share in ratio]
    sizes[2] = count - sizes[0] - sizes[1]
    if sizes[2] < 0 or not ratio[2]:  # what rounding left over goes to a split that was asked for
        sizes[int(ratio[1] > ratio[0])] += sizes[2]
        sizes[2] = 0
    for index in (2, 0, 1):  # a split that was asked for is empty only if no other can spare a task
        if ratio[index] and not sizes[index] and max(sizes) > 1:
            sizes[sizes.index(max(sizes))] -= 1
            sizes[index] = 1
    names = [name for name, size in zip(SPLITS, sizes, strict=True) for _ in range(size)]
    return dict(zip(sorted(task_ids, key=_lot), names, strict=True))


def _lot(task_id: str) -> bytes:
    return hashlib.sha256(f"{_SEED}:{task_id}".encode(errors="surrogatepass")).digest()


@contextlib.contextmanager
def local_unless(executor: Executor | None, workers: int | None = None) -> Iterator[Executor]:
    """Yields `executor`, or else threads of this machine. Those suffice, as each only waits for a sandbox process."""
    if executor:
        yield executor
        return
    with ThreadPoolExecutor(workers or usable_cpus()) as threads:
        try:
            yield threads
        except BaseException as error:
            threads.shutdown(wait=False, cancel_futures=True)
            if isinstance(error, KeyboardInterrupt):
                close_shared_sandboxes()  # or Ctrl-C would wait for the programs under way
            raise


def find_weak_tasks(problems: Sequence[Problem], executor: Executor | None) -> list[str]:
    """The ids of the tasks that an empty answer passes."""
    verdicts = (executor.map if executor else map)(grader.passes_empty, problems)
    return [problem.task.task_id for problem, is_weak in zip(problems, verdicts, strict=True) if is_weak]


def warn_of_unsound_tests(dataset: Dataset, grades: Iterable[tuple[str, Grade]], executor: Executor | None) -> None:
    """Name the tasks whose tests misjudge an answer. `grades` are some verdicts, each with its task's id."""
    passed, unchecked, close = set(), {}, {}
    for task_id, grade in grades:
        if grade.passed:
            passed.add(task_id)
        elif grade.message.startswith("NothingChecked: "):
            unchecked[task_id] = grade.message.partition("\n")[0].removeprefix("NothingChecked: ")
        elif grade.message.endswith(WITHIN_TOLERANCE):
            close[task_id] = grade
    if close:
        log.warning("An answer fails in %s. %s", _named(list(close)), WITHIN_TOLERANCE)
    if not Path(dataset.name).is_file():
        return
    if failed := [task_id for task_id in unchecked if task_id not in passed]:
        why = unchecked[failed[0]]
        log.warning("Nothing was checked, so answers count as wrong, in %s: %s. Mend the tests.", _named(failed), why)
    problems = [each for each in dataset.problems if each.task.task_id in passed and each.cases is None]
    if weak := find_weak_tasks(problems, executor):
        log.warning("An empty answer passes too, so a pass proves nothing, in %s. Mend the tests.", _named(weak))


def _named(task_ids: list[str]) -> str:
    return f"{counted(len(task_ids), 'task')} ({first_few(task_ids)})"


def _failing_own_solutions(problems: Sequence[Problem]) -> dict[str, str]:
    """Give the reason for each task of BigCodeBench whose own solution fails with the tasks' interpreter.

    The outcome is cached until the interpreter's packages change. That saves minutes, and it keeps the tasks of a run
    the same when the run is continued, even if one of them passes only now and then.
    """
    problems = [problem for problem in problems if problem.form == "appended" and problem.canonical is not None]
    if not problems:
        return {}
    python = problems[0].task.python
    environment = shared_sandbox(python).run_script(_DESCRIBE_ENVIRONMENT)
    if environment.status != "passed":
        raise SandboxError(f"The sandbox cannot list the packages of {python or 'this Python'}: {environment.message}")
    folder = grader.cache_folder("checked") / f"{grader.GRADING_VERSION}-{environment.output.strip()[-16:]}"
    texts = {problem: json.dumps([problem.task.prompt, problem.canonical, problem.test]) for problem in problems}
    paths = {problem: folder / hashlib.sha256(text.encode()).hexdigest() for problem, text in texts.items()}
    unknown = sum(not path.exists() for path in paths.values())
    if unknown >= _WORTH_A_NOTICE:
        log.info("Running the solutions of %s tasks, once, to find those that cannot pass here.", f"{unknown:,}")
    with local_unless(None) as threads:
        reasons = zip(paths, threads.map(_reason, paths, paths.values()), strict=True)
        return {problem.task.task_id: reason for problem, reason in reasons if reason}


def _reason(problem: Problem, path: Path) -> str:
    """Why the task cannot be graded, or "" if it can."""
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    own = grader.grade_canonical(problem)
    if own is None or own.passed:
        reason = ""
    elif missing := _MISSING_LIBRARY.match(own.message):
        reason = f"needs {missing[1]}, which is not installed"
    else:
        reason = f"its own solution fails in the sandbox ({own.message.splitlines()[0][:160]})"
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        write_atomically(path, reason)
    return reason
