"""Evaluation from Python: `evaluate`, and the splits and metrics that DSPy's evaluator and optimizers take."""

import builtins
import re
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import dspy

from codecot.datasets import load_dataset
from codecot.errors import InputError
from codecot.evaluation.dataset import Dataset
from codecot.evaluation.grader import Grade, grade
from codecot.models.connect import connect, model_for
from codecot.models.model import Model
from codecot.pipeline.environment import environment_for
from codecot.pipeline.parts import changes_from, predictors_of, prompts_of, requirements_of
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.workflow import STOCK, ProgramSpec, Workflow
from codecot.recipe import Recipe, Requirements
from codecot.solution import Solution
from codecot.studies.runner import Runner, require_complete
from codecot.studies.summary import summary, write_results_csv
from codecot.task import Task

_MOST_FAILURES = 3
_loaded: dict[str, Dataset] = {}


def evaluate(
    program: CodeCoT,
    dataset: str | Path = "humaneval",
    split: str = "all",
    out: str | Path | None = None,
    *,
    limit: int | None = None,
    samples: int = 1,
    seed: int = 0,
    workers: int | None = None,
) -> dict[str, Any]:
    """Solves a data set's tasks with `program`, grades the answers, and returns what `codecot run --json` prints.

        summary = codecot.evaluate(program, split="test", out="runs/mine")
        print(summary["passed"], "of", summary["tasks"])

    If a request fails it raises `CodeCoTError`, so an outage is never scored. The replies so far are kept.

    Args:
        program: A `CodeCoT`, with any parts, knobs and prompts.
        dataset: A name such as "mbpp", or the path of a file.
        split: "all", "train", "val" or "test".
        out: A run folder for `codecot report` and `codecot compare`. Without it nothing is written.
        limit: Only the first so many tasks.
        samples: How often each task is drawn, for pass@k.
        seed: Another number repeats every sampled draft independently.
        workers: Requests in flight at once. The default is 8, and 1 on the local model.
    """
    if not isinstance(program, CodeCoT):
        raise InputError(f"evaluate takes a CodeCoT, not {type(program).__name__}. Try CodeCoT(draft=your_module).")
    for name, number in {"limit": limit, "samples": samples, "workers": workers}.items():
        if number is not None and number < 1:
            raise InputError(f"{name} cannot be {number}. Give 1 or more.")
    loaded = load_dataset(str(dataset))
    problems = loaded.split(split, limit)
    if not problems:
        raise InputError(f'The {split} split of {loaded.name} is empty. Use split="all".')
    own = (each.lm for each in predictors_of(program).values() if each.lm)
    model = model_for(program.connected_model() or next(own, None) or connect())
    model.confirm(always=True)  # the program may have been connected long ago

    spec = _spec_of(program)
    runner = Runner(model, loaded, workers, workflow=spec.workflow)
    settings = runner.settings(spec, problems, samples, seed, loaded.left_out_of(split, limit))
    folder = Path(out).expanduser() if out else None
    run = runner.run_into(folder, settings) if folder else runner.run(settings)
    require_complete(run)
    if folder:
        write_results_csv(folder, [run])
    # Only DSPy knows which replies of a plain `dspy.LM` came from its cache.
    return summary(runner.checked(run)) | {"spent": model.spent.model_dump() if model.tells_dspy else None}


def _spec_of(program: CodeCoT) -> ProgramSpec:
    """A program that a `.cog` file could hold gets the settings that `codecot run` would give it."""
    prompts, needs = changes_from(CodeCoT(program.recipe), prompts_of(program)), requirements_of(program)
    has_models = any(each.lm for each in predictors_of(program).values())
    if needs == Requirements() and not (program.recipe.own_knobs or has_models or program.callbacks):
        return ProgramSpec(program.recipe, STOCK, prompts)

    def compose(recipe: Recipe, model: Model) -> CodeCoT:
        twin: CodeCoT = program.deepcopy()
        twin.model = model
        return twin

    name = f"a program in Python ({', '.join([*needs.code.values(), *needs.models.values()]) or 'CodeCoT'})"
    workflow = Workflow(compose, program.recipe, name, sha256(name.encode()).hexdigest())
    return ProgramSpec(program.recipe, workflow, prompts)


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
        inputs: dict[str, Any] = {"prompt": task.prompt, "entry_point": task.entry_point}
        inputs |= {name: value for name, value in (("python", task.python), ("project", task.project)) if value}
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
    completion = prediction.get("completion") or environment_for(problem.task).read_code(prediction.code).completion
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
