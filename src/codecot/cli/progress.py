"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import contextlib
import datetime
import logging
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from codecot.models.prices import describe
from codecot.terminal import printable

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.studies.results import TaskResult

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 20


@contextlib.contextmanager
def task_progress(title: str, total: int, model: "Model") -> Iterator[Callable[["TaskResult"], None]]:
    """Yields the function to call with each result."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns,
        TextColumn("{task.fields[tally]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
    )
    row = bar.add_task(printable(title), total=total, tally="")
    started = last_line = time.monotonic()
    done = passed = 0

    def tally() -> str:
        return f"{passed} passed; spent {describe(model.spent)}"

    def advance(result: "TaskResult") -> None:
        nonlocal done, passed, last_line
        done, passed, now = done + 1, passed + result.passed, time.monotonic()
        if console.is_terminal:
            bar.update(row, completed=done, tally=tally())
        elif now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            left = datetime.timedelta(seconds=round((now - started) / done * (total - done)))
            log.info("%s: %d/%d, ETA %s; %s", title, done, total, left, tally())

    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance
    log.info("%s: %d/%d; %s", title, done, total, tally())
