"""The commands for answers that were made elsewhere: `score` grades them, and `select` chooses among them."""

import contextlib
import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from codecot.cli.options import AsJson, DatasetOptions, PlusOptions, Scheduler, cluster, with_groups
from codecot.errors import InputError
from codecot.sandbox import usable_cpus
from codecot.storage.files import replacing_rows
from codecot.wording import counted, printable

log = logging.getLogger(__name__)

_LONGEST_TIMEOUT = 86_400


@with_groups
def score(
    tasks: DatasetOptions,
    file: Annotated[
        Path | None,
        typer.Argument(
            help="Rows of task_id with a completion, solution or reply; or another harness's output.", metavar="FILE"
        ),
    ] = None,
    k: Annotated[
        list[str] | None,
        typer.Option("--k", help="Report pass@K, as in --k 1,10. By default 1, 5, 10 and 100, as samples allow."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write every row here, with its verdict.")] = None,
    canonical: Annotated[
        bool, typer.Option("--canonical", help="Check the data set: grade its own solutions and an empty answer.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(help="CPU seconds for each sample. By default the benchmark's own limit."),
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Samples graded at once. By default one a core.")] = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    *,
    plus_options: PlusOptions,
) -> None:
    """Grade samples by the hidden tests, in a sandbox, and report pass@k."""
    from codecot.evaluation.dataset import find_weak_tasks, local_unless, warn_of_unsound_tests
    from codecot.evaluation.samples import Samples
    from codecot.studies.scoring import GradedSamples

    if canonical == (file is not None):
        raise InputError("Give either a file of samples, or --canonical to check the data set's own solutions.")
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout:g}.")
    if out and tasks.dataset and out.exists() and Path(tasks.dataset).exists() and out.samefile(tasks.dataset):
        raise InputError(f"--out would overwrite the data set, {tasks.dataset}. Choose another file.")
    if out and file and out.resolve() == file.resolve() and out.suffix.lower() in (".csv", ".tsv", ".parquet", ".eval"):
        raise InputError(f"--out writes JSON Lines, and would overwrite {file}. Choose another file.")
    words = [word for option in k or [] for word in option.strip("[]()").replace(",", " ").split()]
    if not all(word.isdecimal() and len(word) < 10 and int(word) > 0 for word in words):
        raise InputError(f"--k takes whole numbers from 1 up, as in --k 1,10; not {' '.join(words)!r}.")
    ks = [int(word) for word in words]

    dataset = tasks.load_dataset()
    with contextlib.ExitStack() as stack:
        samples = stack.enter_context(Samples(dataset))
        samples.read(file)
        plus_set = plus_options.load(dataset.name, list(samples.numbers), dataset.options.get("python"))
        # Opened first, so that a path that cannot be written is refused before the work.
        write_rows = stack.enter_context(replacing_rows(out)) if out else None
        remote = stack.enter_context(cluster(scheduler))
        workers = workers or (remote.slots if remote else usable_cpus())
        executor = stack.enter_context(local_unless(remote, workers))

        usable = [problem for problem in dataset.problems if problem.task.task_id not in samples.left_out]
        weak = find_weak_tasks(usable, executor) if canonical else []
        if not samples.numbers:
            named = f"An empty answer passes {', '.join(weak) or 'none of them'}"
            raise InputError(f'{dataset.name} has no solutions to check. {named}. Add a "canonical_solution" to each.')
        # The plus set goes first, so that one which has none of the tasks is refused before the work too.
        plus = GradedSamples(samples, plus_set, executor, workers, ks, timeout) if plus_set else None
        graded = GradedSamples(samples, dataset, executor, workers, ks, timeout)
        if not canonical:
            warn_of_unsound_tests(dataset, graded.by_task(), executor)
        if write_rows:
            write_rows(graded.rows(plus))
    for advice, rows in samples.advice.items():
        log.warning("%s", advice.format(counted(rows, "row")))
    if as_json:
        extras = ({"weak_tasks": weak} if canonical else {}) | ({"plus": plus.as_json()} if plus else {})
        print(json.dumps(graded.as_json() | extras, indent=2))
    else:
        lines = [*graded.lines(plus), *(f"Weak task: an empty answer passes {task_id}" for task_id in weak)]
        print(printable("\n".join(lines)))


@with_groups
def select(
    tasks: DatasetOptions,
    pool: Annotated[Path, typer.Argument(help="A file in which each row has task_id, candidates and tests.")],
    out: Annotated[Path, typer.Option(help="Where to write the chosen samples, in human-eval's format.")],
    examples: Annotated[
        bool, typer.Option(help="Also run each task's own examples, or a contest's public cases.")
    ] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Tasks at a time.", show_default="one a core")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Pick one of each task's candidates by running them on the pool's own tests. Needs no model."""
    from rich.console import Console
    from rich.progress import track

    from codecot.evaluation.dataset import local_unless
    from codecot.studies.pools import read_pools, select_from

    pools = read_pools(pool, tasks.load_dataset())
    if out.is_file() and out.samefile(pool):
        raise InputError(f"--out {out} is the pool itself. Name another file.")
    console = Console(stderr=True)
    # Opened first, so that a path that cannot be written costs no work.
    with replacing_rows(out) as write_rows, local_unless(None, workers) as threads:
        selecting = threads.map(lambda one: select_from(one, examples=examples), pools)
        rows = list(track(selecting, "Selecting", len(pools), console=console, disable=not console.is_terminal))
        write_rows(rows)

    summary = {
        "tasks": len(rows),
        "candidates": sum(len(one.candidates) for one in pools),
        "usable_tests": sum(row["usable_tests"] for row in rows),
        "doubted_tests": sum(len(row["doubted"]) for row in rows),
        "tasks_without_tests": sum(not row["usable_tests"] for row in rows),
        "used_examples": any(row["used_examples"] for row in rows),
    }
    if summary["tasks_without_tests"]:
        advice = "" if examples else " --examples adds those that the tasks give."
        log.warning("No usable tests for %d of %d tasks.%s", summary["tasks_without_tests"], len(rows), advice)
    if as_json:
        print(json.dumps(summary))
        return
    label = ", the docstrings' examples among them" if summary["used_examples"] else ""
    print(f"Chose {len(rows):,} of {summary['candidates']:,} candidates and wrote them to {printable(str(out))}.")
    print(f"Tests: {summary['usable_tests']:,} run{label}; {summary['doubted_tests']:,} doubted.")
