"""`codecot select`: pick one of each task's candidates by running them."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from codecot.cli.options import with_groups
from codecot.cli.task_options import DatasetOptions
from codecot.errors import InputError
from codecot.storage.files import replacing_rows
from codecot.wording import printable

log = logging.getLogger(__name__)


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
