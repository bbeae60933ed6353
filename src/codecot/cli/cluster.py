"""`--scheduler`: running and grading code on a Dask cluster. Dask is imported only when it is given."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.studies.dask_executor import DaskExecutor

Scheduler = Annotated[
    str | None,
    typer.Option(
        "--scheduler",
        help="Run and grade code on the Dask cluster at this address.",
        metavar="ADDRESS",
        envvar="CODECOT_SCHEDULER",
        rich_help_panel="Tasks",
    ),
]


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator["DaskExecutor | None"]:
    """The executor for `Runner` and `score_samples`, or None without an address."""
    if not address:
        yield None
        return
    if importlib.util.find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask, which is not installed. Install the extra: codecot[dask]")
    from codecot.studies.dask_executor import dask_executor

    with dask_executor(address.strip()) as executor:
        yield executor


def tasks_at_once(model: "Model", executor: "DaskExecutor | None") -> int:
    """The default of --workers: enough to fill the cluster while half of the tasks wait for the model."""
    alone = model.default_workers
    return alone if executor is None or alone == 1 else max(alone, 2 * executor.slots)
