"""The options that the commands which grade answers share: --scheduler, --dry-run and --plus."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.cli.options import option
from codecot.errors import CodeCoTError, InputError
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.evaluation.dataset import Dataset
    from codecot.studies.dask_executor import DaskExecutor
    from codecot.studies.runner import Runner
    from codecot.studies.runs import RunSettings

_SCHEDULER_HELP = "Run and grade code on the Dask cluster at this address."

Scheduler = Annotated[
    str | None, option("Tasks", _SCHEDULER_HELP, "--scheduler", metavar="ADDRESS", envvar="CODECOT_SCHEDULER")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Estimate requests and cost. Send and write nothing.")]


@dataclass(frozen=True)
class PlusOptions:
    plus: Annotated[
        bool, option("Tasks", "Also grade the answers by HumanEval+ or MBPP+. It asks no model.", "--plus")
    ] = False
    plus_dataset: Annotated[
        str | None, option("Tasks", "As --plus, with the tests of this file or data set.", metavar="DATASET")
    ] = None

    @property
    def is_given(self) -> bool:
        return self.plus or self.plus_dataset is not None

    def load(self, base: str, task_ids: Sequence[str], python: str | None) -> "Dataset | None":
        """Loads the plus set for these tasks of the data set called `base`, if one is asked for."""
        from codecot.datasets import counterpart, load_dataset

        if not self.is_given:
            return None
        known = counterpart(base) or ""
        if self.plus_dataset is None and not known.endswith("+"):
            raise InputError(f"--plus is for humaneval and mbpp. For {base}, name the other tests with --plus-dataset.")
        try:
            plus = load_dataset(known if self.plus_dataset is None else self.plus_dataset, python=python)
        except CodeCoTError as error:
            raise type(error)(str(error).replace("--dataset", "--plus-dataset")) from None
        if task_ids and not any(map(plus.find, task_ids)):
            raise InputError(f"{plus.name} has none of these tasks, like {task_ids[0]}. Give another --plus-dataset.")
        return plus


def cluster(address: str | None) -> contextlib.AbstractContextManager["DaskExecutor | None"]:
    """Opens the executor of the cluster at `address`, or None without one. Dask is imported only for a cluster."""
    if not address:
        return contextlib.nullcontext()
    if importlib.util.find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask, which is not installed. Install the extra: codecot[dask]")
    from codecot.studies.dask_executor import dask_executor

    return dask_executor(address.strip())


def print_estimate(runner: "Runner", runs: Sequence["RunSettings"], as_json: bool) -> None:
    from codecot.studies.estimate import estimate

    with contextlib.redirect_stdout(sys.stderr):  # some of DSPy's modules print
        total = estimate(runner, runs)
    if as_json:
        listed = [{"model": name, **part.as_json()} for name, part in total.by_model.items()]
        print(json.dumps({"dry_run": True, **total.as_json(), "models": listed}, indent=2))
        return
    models = {peer.name: peer for peer in runner.model.peers if peer.name in total.by_model}
    lines = [f"{models[name].label if name in models else name}: {part}" for name, part in total.by_model.items()]
    lines += [f"In all: {total}"] * (len(lines) > 1)
    if total.most.requests and runner.model.is_replay:
        lines.append("A replay sends nothing: it lacks the replies to these requests, and would end incomplete.")
    elif total.most.requests:
        lines.append("The low end is if each draft passes at once, in a short reply; the high end if none ever does.")
        unpriced = [model.label for model in models.values() if model.price is None and not model.is_local]
        lines += [f"No price is known for {name}. --price gives one." for name in unpriced]
    print(printable("\n".join([*lines, "This was a dry run: nothing was sent or written."])))
