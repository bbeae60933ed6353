"""The options that say which tasks are solved."""

import logging
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.evaluation.datasets import Dataset
    from codecot.evaluation.problem import Problem

from codecot.cli.options import option

log = logging.getLogger(__name__)

_DATASET_HELP = (
    "humaneval (the default), humaneval+, mbpp, mbpp+, livecodebench, livecodebench:RELEASE, bigcodebench, "
    "bigcodebench:hard, hf:ID or a file. Also set by CODECOT_DATASET."
)


@dataclass(frozen=True)
class DatasetOptions:
    # A list, so that a second --dataset is noticed. Typer would split its variable at spaces, so `name` reads that.
    dataset: Annotated[list[str] | None, option("Tasks", _DATASET_HELP)] = None
    since: Annotated[
        str | None,
        option("Tasks", "Only contest problems from this date on, as 2024-08-01.", envvar="CODECOT_SINCE"),
    ] = None
    python: Annotated[
        str | None, option("Tasks", "The interpreter that has the tasks' libraries.", envvar="CODECOT_PYTHON")
    ] = None
    split_ratio: Annotated[
        str | None, option("Tasks", "The shares of train, val and test, as 60:20:20.", envvar="CODECOT_SPLIT_RATIO")
    ] = None

    @property
    def is_given(self) -> bool:
        return bool(self.dataset or os.environ.get("CODECOT_DATASET"))

    @property
    def name(self) -> str:
        return self.dataset[-1] if self.dataset else os.environ.get("CODECOT_DATASET") or "humaneval"

    def load_dataset(self) -> "Dataset":
        from codecot.evaluation.datasets import load_dataset

        if len(set(self.dataset or ())) > 1:
            log.warning(
                "--dataset was given more than once, and a command takes one: using only the last, %s. "
                "Run the command once for each data set.",
                self.name,
            )
        return load_dataset(self.name, since=self.since, python=self.python, split_ratio=self.split_ratio)


@dataclass(frozen=True)
class TaskOptions(DatasetOptions):
    split: Annotated[str, option("Tasks", "all (the default), train, val or test.", envvar="CODECOT_SPLIT")] = "all"
    limit: Annotated[int | None, option("Tasks", "Only the first so many.", envvar="CODECOT_LIMIT", min=1)] = None

    def load(self) -> tuple["Dataset", list["Problem"]]:
        dataset = self.load_dataset()
        problems = dataset.split(self.split, self.limit)
        if not problems:
            if self.split in ("all", *dataset.splits):
                raise InputError(f"No task of {dataset.name} that was asked for can be graded here.")
            raise InputError(f"The {self.split} split of {dataset.name} is empty. Use --split all.")
        return dataset, problems
