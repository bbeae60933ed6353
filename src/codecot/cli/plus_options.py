"""The options that grade a run's answers once more, by the plus tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from codecot.cli.options import option

if TYPE_CHECKING:
    from codecot.evaluation.datasets import Dataset


@dataclass(frozen=True)
class PlusOptions:
    plus: Annotated[
        bool, option("Tasks", "Also grade the answers by HumanEval+ or MBPP+. It asks no model.", "--plus")
    ] = False
    plus_dataset: Annotated[
        str | None, option("Tasks", "As --plus, with the tests of this file or data set.", metavar="FILE")
    ] = None

    @property
    def is_given(self) -> bool:
        return self.plus or self.plus_dataset is not None

    def load(self, base: str, task_ids: Sequence[str]) -> "Dataset | None":
        """The plus set for these tasks of the data set called `base`, or None if none is asked for."""
        from codecot.studies.plus import load_plus

        return load_plus(base, self.plus_dataset, task_ids) if self.is_given else None
