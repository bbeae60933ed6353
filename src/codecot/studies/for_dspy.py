"""A data set's splits and its metric, in the form that `dspy.Evaluate` and DSPy's optimizers take."""

import builtins
import re
from typing import Any, NamedTuple

import dspy

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset, load_dataset
from codecot.evaluation.grader import Grade, grade
from codecot.parsing.code import read_code
from codecot.solution import Solution
from codecot.task import Task

_MOST_FAILURES = 3
_loaded: dict[str, Dataset] = {}


class Splits(NamedTuple):
    train: list[dspy.Example]
    val: list[dspy.Example]
    test: list[dspy.Example]


def splits(dataset: str = "humaneval") -> Splits:
    """Returns a data set's seeded splits as lists of `dspy.Example`: `train, val, test = codecot.splits()`.

    An example names its task and carries no hidden test, since optimizers show examples to a model.

    Args:
        dataset: What `--dataset` takes: a name such as "mbpp", or the path of a file.
    """
    loaded = _loaded[str(dataset)] = load_dataset(str(dataset))

    def example(task: Task) -> dspy.Example:
        inputs = {"prompt": task.prompt, "entry_point": task.entry_point}
        inputs |= {"python": task.python} if task.python else {}
        return dspy.Example(task_id=task.task_id, **inputs, dataset=str(dataset)).with_inputs(*inputs)

    return Splits(*([example(problem.task) for problem in loaded.split(split)] for split in Splits._fields))


def metric(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> bool:
    """Returns whether the prediction's code passes the example's hidden tests.

    Args:
        example: One of those from `splits`.
        prediction: Has `.code`, as the result of a `CodeCoT` or a `Draft` does.
    """
    return _grade(example, prediction).passed


def metric_with_feedback(gold: dspy.Example, pred: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """Returns the `score` of `metric` with `feedback` in words, which is what `dspy.GEPA` takes.

    The feedback says which kind of failure the hidden tests met, and how the code did on the tests that the program
    itself ran. It never quotes a hidden test, its inputs or its values.

    Args:
        gold: One of the examples from `splits`.
        pred: Has `.code`, as the result of a `CodeCoT` or a `Draft` does.
    """
    verdict = _grade(gold, pred)
    lines = [_kind_of_failure(verdict)]
    if solution := pred.get("solution"):
        lines += _seen_by_the_program(solution, verdict.passed)
    return dspy.Prediction(score=float(verdict.passed), feedback="\n".join(lines))


def _grade(example: dspy.Example, prediction: dspy.Prediction) -> Grade:
    name = example.get("dataset", "humaneval")
    if name not in _loaded:
        _loaded[name] = load_dataset(name)
    problem = _loaded[name].find(example.get("task_id"))
    if problem is None:
        raise InputError(f"{name} has no task {example.get('task_id')!r}. Take the examples from codecot.splits().")
    task = problem.task
    completion = prediction.get("completion") or read_code(prediction.code, task.prompt, task.entry_point).completion
    return grade(problem, completion)


def _kind_of_failure(verdict: Grade) -> str:
    """The grader's message may hold a hidden test, so nothing is taken from it but the name of a built-in exception."""
    if verdict.status != "failed":
        return "The code is right." if verdict.passed else "The code is too slow, or never ends."
    names = re.findall(r"\b[A-Z]\w+Error\b", verdict.message)
    error = next((name for name in names if hasattr(builtins, name)), "AssertionError")
    if error == "AssertionError":
        return "The code is wrong: it does not give the right result for every input."
    return f"The code is wrong: it raises {error}."


def _seen_by_the_program(solution: Solution, is_right: bool) -> list[str]:
    answer = solution.answer
    if answer.load_error:
        cut = " The reply was cut off at the token limit." if solution.is_cut_off(answer) else ""
        return [f"It cannot be run: {answer.load_error}{cut}"]
    if not answer.failures:
        return ["It passed the tests that it ran, so they missed the fault."] if answer.passed and not is_right else []
    heading = "It fails these tests, which are therefore wrong:" if is_right else "It fails these tests, which it saw:"
    failures = answer.failures[:_MOST_FAILURES]
    return [heading, *(f"{solution.tests[f.case].source.strip()}\n  got {f.actual or f.message}" for f in failures)]
