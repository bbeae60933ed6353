"""A file of samples, ours or another harness's. It is checked in full before anything runs, and then kept on disk."""

import contextlib
import hashlib
import itertools
import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from codecot.errors import InputError
from codecot.evaluation.dataset import FULL_MBPP, MBPP_SPLITS, Dataset, left_out_in_words
from codecot.evaluation.grader import Problem
from codecot.parsing.syntax import parse
from codecot.storage.reading import Row, Rows, field_names, id_text, is_saved_dataset, read_table, read_text

log = logging.getLogger(__name__)

MAX_CODE_CHARACTERS = 1 << 20
_CODE_FIELDS = ("completion", "solution", "reply")  # the first that is not empty is graded
_FENCED = '"%s" is chat with a code fence, not Python, in {}. Call the field "reply" to have the code read out of it.'
_PREFERRED = {
    "completion": 'Graded "completion" in {} with a "solution" too, which EvalPlus would grade.',
    "solution": 'Graded "solution" in {} whose "completion" was empty.',
}


class Samples(contextlib.ExitStack):
    """Rows that hold the same program for the same task share one program number."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self.dataset = dataset
        self.numbers: dict[str, list[int]] = {}  # by the id of each task that is graded, one for each of its rows
        self.left_out: dict[str, str] = {}  # by task id, why it cannot be graded
        self.counts: Counter[str] = Counter()  # of the rows that are "cut_off", "without_code" or "too_early"
        self.fenced: Counter[str] = Counter()  # by task id, the rows whose code is really a chat reply
        # How rows were understood, where the user may have meant otherwise. Each sentence has {} for their count.
        self.advice: Counter[str] = Counter()
        self._problems: dict[str, Problem] = {}
        self._number_by_digest: dict[bytes, int] = {}
        self._offsets = [0]
        self._programs = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._rows = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def read(self, path: Path | None) -> None:
        """Takes the samples at `path`, or without one the data set's own solutions."""
        solutions = {p.task.task_id: p.canonical for p in self.dataset.problems if p.canonical is not None}
        own_rows = ((task_id, {"task_id": task_id, "completion": code}) for task_id, code in solutions.items())
        for place, row in _sample_rows(path, self.dataset) if path else own_rows:
            try:
                self._add(row)
            except InputError as error:
                raise InputError(f"{path or self.dataset.name}, {place}: {error}") from None
        self.left_out = self.dataset.left_out(self._problems.values())
        self.numbers = {task_id: own for task_id, own in self.numbers.items() if task_id not in self.left_out}
        if not self.numbers and self.left_out:
            raise InputError(f"No sample can be graded. {left_out_in_words(self.left_out)}")
        if not self.numbers and self.counts["too_early"]:
            raise InputError("Every sample is for a problem from before --since. Give an earlier date.")
        if not self.numbers and path:
            raise InputError(f'{path} holds no samples. Each line needs "task_id" and "completion".')

    def problems_in(self, dataset: Dataset) -> dict[str, Problem]:
        """By task id, the problem of `dataset` that has the same entry point. It may be a set with other tests."""
        twins = ((self._problems[task_id].task, dataset.find(task_id)) for task_id in self.numbers)
        return {task.task_id: twin for task, twin in twins if twin and twin.task.entry_point == task.entry_point}

    def program(self, number: int) -> str:
        self._programs.seek(self._offsets[number])
        return self._programs.read(self._offsets[number + 1] - self._offsets[number]).decode(errors="surrogatepass")

    def rows(self) -> Iterator[tuple[Row, str, str, int]]:
        """Each row with its task, its graded field and its program number. A row from before `since` has no task."""
        self._rows.seek(0)
        return map(json.loads, self._rows)

    def _add(self, row: Row) -> None:
        task_id, field, number = "", "", -1
        if problem := self.dataset.problem_of(row):
            task_id, field = problem.task.task_id, _graded_field(row)
            program, cut_off = self._program_of(row, field, problem)
            if cut_off or str(row.get("cut_off")).lower() == "true" or row.get("finish_reason") == "length":
                self.counts["cut_off"] += 1
                row["cut_off"] = True
            number = self._number_of(task_id, program)
            self._problems[task_id] = problem
            self.numbers.setdefault(task_id, []).append(number)
        else:
            self.counts["too_early"] += 1
        # Parquet also holds dates and bytes.
        self._rows.write(json.dumps([row, task_id, field, number], default=str).encode() + b"\n")

    def _number_of(self, task_id: str, program: str) -> int:
        """The program's number. One that is new for this task gets the next, and is written to disk."""
        source = program.encode(errors="surrogatepass")
        digest = hashlib.sha256(f"{task_id!a}\0".encode() + source).digest()
        if digest not in self._number_by_digest:
            self._number_by_digest[digest] = len(self._number_by_digest)
            self._offsets.append(self._offsets[-1] + self._programs.write(source))
        return self._number_by_digest[digest]

    def _program_of(self, row: Row, field: str, problem: Problem) -> tuple[str, bool]:
        """The whole program, and whether it comes from a reply that evidently stops short."""
        text, task = row[field], problem.task
        if problem.project:  # its grader reads any of the three
            return task.prompt + text, False
        if field != "reply":
            program = text if field == "solution" else task.prompt + text
            if "```" in text and not parse(program):
                self.fenced[task.task_id] += 1
                self.advice[_FENCED % field] += 1
            if row.get("completion") is not None and row.get("solution") is not None:
                self.advice[_PREFERRED[field]] += 1
            return program, False
        from codecot.parsing.code import read_code  # most files need no reader, and start sooner without it

        code = read_code(text, task.prompt, task.entry_point)
        self.counts["without_code"] += not code.source
        return task.prompt + code.completion, code.cut_off


def _graded_field(row: Row) -> str:
    """The first of the row's fields of code that is not empty, or else the first that it has."""
    present = [name for name in _CODE_FIELDS if row.get(name) is not None]
    if not present and row.keys().isdisjoint(_CODE_FIELDS):
        raise InputError(f'a row needs "completion", "solution" or "reply"; this one has {field_names(row)}.')
    if not present:  # a null usually marks a failed request, which must not count as a wrong answer
        raise InputError('the code is null. Generate it again, or write "" to count it as a wrong answer.')
    field = next((name for name in present if str(row[name]).strip()), present[0])
    if not isinstance(text := row[field], str):
        raise InputError(f'"{field}" must be text, not {type(text).__name__}. Give each sample a row of its own.')
    if len(text) > MAX_CODE_CHARACTERS:
        raise InputError(f'"{field}" is larger than the limit of {MAX_CODE_CHARACTERS:,} characters. Shorten it.')
    return field


def _sample_rows(path: Path, dataset: Dataset) -> Rows:
    """Each sample at `path` with its place. A layout is recognised by its content, and never by a file's name."""
    rows = _evalplus_folder(path) if path.is_dir() and not is_saved_dataset(path) else read_table(path)
    if not (first := next(rows, None)):
        return
    fields, rows = first[1].keys(), itertools.chain([first], rows)
    if fields == {"lists"} and isinstance(first[1]["lists"], list):
        yield from _generations(first[1]["lists"], path, dataset)
    elif fields >= {"doc", "filtered_resps"}:
        yield from _lm_evaluation_harness(rows)
    elif fields >= {"eval", "plan"}:
        yield from (_inspect_sample(sample) for _, whole_log in rows for sample in _listed(whole_log.get("samples")))
    else:
        for place, row in rows:
            if "task_id" not in row and "question_id" in row:
                row = {"task_id": row["question_id"], **row}
            if "code_list" in row and row.keys().isdisjoint(_CODE_FIELDS):  # LiveCodeBench's own output
                yield from _solutions(place, row.get("task_id"), row["code_list"])
            else:
                yield place, row


def _evalplus_folder(folder: Path) -> Rows:
    """A folder for each task, such as HumanEval_0, with a whole program in each of 0.py, 1.py and so on."""
    files = sorted(folder.glob("*/*.py"), key=lambda file: (file.parent.name, len(file.name), file.name))
    if not files:
        inside = next(itertools.chain(folder.glob("samples*"), folder.glob("*/samples*"), folder.glob("*.eval")), None)
        raise InputError(
            f"{folder} is a folder, but neither EvalPlus's (HumanEval_0/0.py and so on) nor one from save_to_disk. "
            f"Name the file of samples{f', such as {inside}' if inside else ''}."
        )
    for file in files:
        yield file.relative_to(folder).as_posix(), {"task_id": file.parent.name, "solution": read_text(file)}


def _lm_evaluation_harness(rows: Rows) -> Rows:
    """`--log_samples` writes a row for each task and filter, whose `filtered_resps` are the programs that it ran."""
    filters: dict[str, None] = {}
    for place, row in rows:
        filters[name := str(row.get("filter"))] = None
        if name == next(iter(filters)):
            programs = [program for request in _listed(row.get("filtered_resps")) for program in _listed(request)]
            task_id = _field(row, "doc", "task_id")
            if _field(row, "doc", "test_list") and id_text(task_id).isdecimal():  # a bare number fits HumanEval too
                task_id = f"Mbpp/{id_text(task_id)}"
            yield from _solutions(place, task_id, programs)
    if len(filters) > 1:
        log.warning("The log has the filters %s. Only the first is graded.", ", ".join(filters))


def _generations(lists: list[object], path: Path, dataset: Dataset) -> Rows:
    """bigcode-evaluation-harness saves a list of whole programs for each task, and no ids."""
    starts = [str(next(iter(_listed(programs)), "")).lstrip() for programs in lists]
    if dataset.find(starts[0]):
        raise InputError(f"{path} holds rows without column names. Write one JSON object a line, with a task_id.")
    # Where programs start with their prompts, that says more than their order, which --limit_start shifts.
    ids = [problem.task.task_id for problem in dataset.problems]
    prompts = sorted(((p.task.prompt.strip(), p.task.task_id) for p in dataset.problems), key=lambda p: -len(p[0]))
    by_prompt = [next((task_id for prompt, task_id in prompts if start.startswith(prompt)), "") for start in starts]
    # LiveCodeBench's tools keep such lists in the order of the ids. Of the full MBPP, the harness runs the test split.
    in_order = sorted(ids) if dataset.problems[0].cases else ids
    for task_ids in (by_prompt, in_order, [f"Mbpp/{number}" for number in MBPP_SPLITS["test"]]):
        if len(task_ids) == len(lists) and all(map(dataset.find, task_ids)):
            for number, (task_id, programs) in enumerate(zip(task_ids, lists, strict=True), start=1):
                yield from _solutions(f"list {number}", task_id, programs)
            return
    raise InputError(
        f"{path} holds {len(lists):,} lists of programs and no task ids, and {dataset.name} has {len(ids):,} tasks. "
        "Name their data set with --dataset, or give each sample its task_id." + FULL_MBPP * (len(lists) == 500)
    )


def _inspect_sample(sample: object) -> tuple[str, Row]:
    """The model's last reply, which is what Inspect's scorers read. It is null if the request failed."""
    choice = next(iter(_listed(_field(sample, "output", "choices"))), None)
    reply = _field(choice, "message", "content")
    if isinstance(reply, list):
        reply = "\n".join(str(_field(part, "text")) for part in reply if _field(part, "type") == "text")
    if isinstance(reply, str) and reply.startswith("attachment://"):
        reply = _field(sample, "attachments", reply.removeprefix("attachment://"))
    row = {"task_id": _field(sample, "id"), "epoch": _field(sample, "epoch"), "reply": reply}
    if _field(choice, "stop_reason") in ("max_tokens", "model_length"):
        row["cut_off"] = True
    return f"sample {row['task_id']}, epoch {row['epoch']}", row


def _solutions(place: str, task_id: object, programs: object) -> Rows:
    return ((place, {"task_id": task_id, "solution": program}) for program in _listed(programs))


def _field(value: object, *names: str) -> object:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value is None else [value]
