"""A data set's splits and its metric, in the form that `dspy.Evaluate` and DSPy's optimizers take."""

from typing import Any, NamedTuple

import dspy

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset, load_dataset
from codecot.evaluation.grader import grade
from codecot.parsing.code import read_code

_loaded: dict[str, Dataset] = {}


class Splits(NamedTuple):
    train: list[dspy.Example]
    val: list[dspy.Example]
    test: list[dspy.Example]


def splits(dataset: str = "humaneval") -> Splits:
    """The seeded splits: `train, val, test = codecot.splits()`.

    An example names its task and carries no hidden test, since optimizers show examples to a model.
    """
    loaded = _loaded[str(dataset)] = load_dataset(str(dataset))

    def examples(split: str) -> list[dspy.Example]:
        return [
            dspy.Example(**vars(problem.task), dataset=str(dataset)).with_inputs("prompt", "entry_point")
            for problem in loaded.split(split)
        ]

    return Splits(*map(examples, Splits._fields))


def metric(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> bool:
    """Whether `prediction.code` passes the hidden tests of an example from `splits`."""
    name = example.get("dataset", "humaneval")
    if name not in _loaded:
        _loaded[name] = load_dataset(name)
    problem = _loaded[name].find(example.get("task_id"))
    if problem is None:
        raise InputError(f"{name} has no task {example.get('task_id')!r}. Take the examples from codecot.splits().")
    task = problem.task
    completion = prediction.get("completion") or read_code(prediction.code, task.prompt, task.entry_point).completion
    return grade(problem, completion).passed
