"""The options that say which tasks are solved."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from codecot.cli.options import option
from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.evaluation.dataset import Dataset
    from codecot.evaluation.grader import Problem

_DATASET_HELP = (
    "humaneval (the default), humaneval+, mbpp, mbpp:full, mbpp+, livecodebench, livecodebench:RELEASE, bigcodebench, "
    "bigcodebench:hard, hf:ID or a file."
)


@dataclass(frozen=True)
class DatasetOptions:
    dataset: Annotated[str | None, option("Tasks", _DATASET_HELP, envvar="CODECOT_DATASET")] = None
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

    def load_dataset(self) -> "Dataset":
        from codecot.datasets import load_dataset

        name = self.dataset or "humaneval"
        return load_dataset(name, since=self.since, python=self.python, split_ratio=self.split_ratio)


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
