"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import contextlib
import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from codecot.models.budget import describe
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.studies.runs import TaskResult

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 20


@contextlib.contextmanager
def task_progress(title: str, total: int, model: "Model") -> Iterator[Callable[["TaskResult"], None]]:
    """Yields the function to call with each result."""
    console = Console(stderr=True)
    label, note = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[tally]}"))
    columns = label, BarColumn(20), MofNCompleteColumn(), note
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    row = bar.add_task(printable(title), total=total, tally="")
    started = last_line = time.monotonic()
    done = passed = free = 0
    paid_before = model.spent.requests

    def tally() -> str:
        return f"{passed} passed; spent {describe(model.spent)}"

    def advance(result: "TaskResult") -> None:
        nonlocal done, passed, last_line, free
        done, passed, now = done + 1, passed + result.passed, time.monotonic()
        # A continued run begins with results that took no time, and they say nothing of those to come.
        if free == done - 1 and model.spent.requests == paid_before:  # reads the store only until a request is paid
            free = done
        timed = done - free if done > free else done
        left = datetime.timedelta(seconds=round((now - started) / timed * (total - done)))
        if console.is_terminal:
            bar.update(row, completed=done, tally=f"ETA {left}; {tally()}")
        elif now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            log.info("%s: %d/%d, ETA %s; %s", title, done, total, left, tally())

    # Some of DSPy's modules print, and standard output is for the result.
    with bar if console.is_terminal else contextlib.nullcontext(), contextlib.redirect_stdout(sys.stderr):
        yield advance
    log.info("%s: %d/%d; %s", title, done, total, tally())
