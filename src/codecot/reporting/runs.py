"""Sums up a single run, for `codecot run` and for `codecot.evaluate`."""

from concurrent.futures import Executor
from hashlib import sha256
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset, load_dataset
from codecot.models.connect import connect, model_for
from codecot.models.model import Model
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.tuning import changes_from, needs_of, predictors_of, prompts_of
from codecot.pipeline.workflow import STOCK, Variant, Workflow
from codecot.recipe import Needs, Recipe
from codecot.reporting.csv_files import write_results_csv
from codecot.studies.breakdowns import difficulties_of
from codecot.studies.plus import read_plus
from codecot.studies.results import Run
from codecot.studies.run_folder import run_into
from codecot.studies.runner import Runner, require_complete
from codecot.studies.summary import find_broken_tasks, summarise, warn_of_unsound_tasks


def sum_up(
    run: Run, folder: Path | None, dataset: Dataset, model: Model, executor: Executor | None = None
) -> dict[str, Any]:
    """Returns the run's figures, and writes its flat table into `folder`."""
    plus = None
    if folder:
        plus = read_plus(folder, run)
        write_results_csv(folder, {folder: run}, difficulties_of(dataset, run.settings.task_ids), {folder: plus})
    warn_of_unsound_tasks([run], dataset, executor)
    broken_tasks = find_broken_tasks(run, dataset, executor)
    return summarise(run, model.spent, broken_tasks, dataset=dataset, left_out=run.settings.left_out, plus=plus)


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

    variant = _as_variant(program)
    runner = Runner(model, loaded, workers or model.default_workers, workflow=variant.workflow)
    settings = runner.settings(variant, problems, samples, seed=seed)
    settings = settings.model_copy(update={"left_out": loaded.left_out_of(split, limit)})
    folder = Path(out).expanduser() if out else None
    run = run_into(folder, runner, settings) if folder else runner.run(settings)
    require_complete(run)
    # Only DSPy knows which replies of a plain `dspy.LM` came from its cache.
    return sum_up(run, folder, loaded, model) | ({} if model.tells_dspy else {"spent": None})


def _as_variant(program: CodeCoT) -> Variant:
    """A program that a `.cog` file could hold gets the settings that `codecot run` would give it."""
    prompts, needs = changes_from(CodeCoT(program.recipe), prompts_of(program)), needs_of(program)
    has_models = any(each.lm for each in predictors_of(program).values())
    if needs == Needs() and not (program.recipe.own_knobs or has_models or program.callbacks):
        return Variant(program.recipe, STOCK, prompts)

    def compose(recipe: Recipe, model: Model) -> CodeCoT:
        twin: CodeCoT = program.deepcopy()
        twin.model = model
        return twin

    name = f"a program in Python ({', '.join([*needs.code.values(), *needs.models.values()]) or 'CodeCoT'})"
    return Variant(program.recipe, Workflow(compose, program.recipe, name, sha256(name.encode()).hexdigest()), prompts)
