"""The options that say which tasks are solved."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.evaluation.datasets import Dataset
    from codecot.evaluation.problem import Problem

from codecot.cli.options import option


@dataclass(frozen=True)
class TaskOptions:
    dataset: Annotated[
        str,
        option("Tasks", "humaneval (the default), humaneval+, mbpp, mbpp+, hf:ID or a file.", envvar="CODECOT_DATASET"),
    ] = "humaneval"
    split: Annotated[str, option("Tasks", "all (the default), train, val or test.", envvar="CODECOT_SPLIT")] = "all"
    limit: Annotated[int | None, option("Tasks", "Only the first so many.", envvar="CODECOT_LIMIT", min=1)] = None

    def load(self) -> tuple["Dataset", list["Problem"]]:
        from codecot.evaluation.datasets import load_dataset

        dataset = load_dataset(self.dataset)
        problems = dataset.split(self.split)[: self.limit]
        if not problems:
            raise InputError(f"The {self.split} split of {dataset.name} is empty. Use --split all.")
        return dataset, problems
