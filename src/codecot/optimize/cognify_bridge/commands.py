"""Cognify's four commands. `optimize` runs our search, and the other three are Cognify's own, with checks before them.

Cognify has no hook for this, so `create_search` puts these functions in the place of the ones that its command line
calls. That rests on the insides of cognify-ai 0.1.2, which is pinned.
"""

import contextlib
import io
import logging
import os
import shlex
import signal
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from types import TracebackType
from typing import Any
from unittest.mock import patch

import cognify
from cognify.optimizer.evaluator import EvalTask, EvaluationResult, EvaluatorPlugin

from codecot.errors import InputError, exit_if_explained, in_workflow, print_notices
from codecot.models.budget import describe
from codecot.models.request import ContextOverflow
from codecot.optimize.cognify_bridge.cogs import NAME, shared_model, workflow_in
from codecot.optimize.cognify_bridge.folder import A_DOLLAR, LEGENDS, VERSION, Note
from codecot.optimize.cognify_bridge.plan import Config, Examples, Plan, number
from codecot.optimize.folder import clear, take_up
from codecot.optimize.search import search
from codecot.optimize.settings import SearchSettings, Unit
from codecot.optimize.trials import Trial, finished
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.workflow import ProgramSpec, Workflow
from codecot.recipe import STRATEGIES
from codecot.studies.runner import Runner, require_complete
from codecot.wording import printable

log = logging.getLogger("codecot")

# An easy one, since every further draft takes a small computer many seconds.
_NEW_TASK = '''\
def longest_word(sentence: str) -> str:
    """Return the longest word of the sentence.
    >>> longest_word("no request is paid for twice")
    'request'
    """
'''


def create_search(full: Plan, log_folder: Path, recorded: Path | None = None) -> Config:
    """Makes the settings for Cognify to find in `config.py`.

    Args:
        full: The plan for every model but a local one.
        log_folder: Where the search is kept, with its `.cog` files.
        recorded: An export of replies. If it exists and is of the local model's weights, the search starts from it.
    """
    for main in (sys.modules.get("cognify.__main__"), sys.modules["__main__"]):
        if main and main.__spec__ and main.__spec__.name == "cognify.__main__":
            vars(main).update(optimize=optimize, evaluate=evaluate, inspect=inspect, run=run)
            print_notices()
            logging.getLogger("cognify.run").setLevel(logging.ERROR)  # it warns that we made no dry run
            sys.excepthook = _report
            signal.signal(signal.SIGINT, signal.default_int_handler)  # Cognify's own only sets a flag
    return Config(full, log_folder, recorded)


def optimize(script_path: str, control_param: Config, resume: bool, force: bool, eval_path: str, **_: Any) -> Any:
    """Sizes the search, runs it, and says how to use the winner."""
    config, folder, model = control_param, control_param.folder, shared_model()
    workflow = workflow_in(script_path)
    is_beside = Path(eval_path).resolve() == Path(script_path).with_name("config.py").resolve()
    try:
        with folder.claimed():
            earlier = folder.note() if folder.has_trials and not force else None
            if settings := _prepare(config, workflow, earlier, resume):
                _search(config, settings, shlex.join([script_path] if is_beside else [script_path, "-c", eval_path]))
    finally:
        if model.spent.requests or folder.has_trials:
            log.info("Spent on fresh replies: %s.", describe(model.spent))
    return None, None, None  # Cognify's command line unpacks three results, and uses none


def _prepare(config: Config, workflow: Workflow, earlier: Note | None, resume: bool) -> SearchSettings | None:
    """Fits the plan, and readies the folder for it. Returns None if there is nothing to do."""
    folder = config.folder
    taken = InputError(f"{folder.path} holds an earlier search. Add -r to continue it, or -f to replace it.")
    if earlier and not (resume or earlier.is_timed):
        raise taken
    config.fit(workflow, earlier)
    settings = config.settings(workflow)
    if not earlier:
        for model in settings.model.peers if folder.has_trials else ():
            with contextlib.suppress(ContextOverflow):  # one draft first, so that a wrong name costs no earlier result
                CodeCoT(STRATEGIES["standard"], model).solve(settings.shuffled("train")[0].task)
        folder.clear()
    elif not (resume or config.is_timed):
        raise taken
    elif earlier.is_finished and not resume:
        take_up(folder.search, settings)
        config.add_tasks()
        clear(folder.search)  # the longer search finds the shorter one's replies in the store
        return config.settings(workflow)
    elif earlier.is_finished and earlier.version < VERSION and number("TRIALS") <= len(settings.first):
        log.info("All %d trials are done already. Raise CODECOT_TRIALS to search further.", len(settings.first))
        return None
    return settings


def _search(config: Config, settings: SearchSettings, files: str) -> None:
    """Runs the search, writes its trials in Cognify's formats, and prints the result."""
    log.info("Model: %s. %s", ", ".join(each.label for each in settings.model.peers), LEGENDS[settings.unit])
    log.info("%d train, %d val and %d test tasks of %s.", *map(len, settings.splits.values()), settings.dataset.name)
    log.info("Up to %d trials in the space %s", settings.trials, settings.space)
    folder, note = config.folder, Note(unit=settings.unit, tasks=config.plan.tasks, is_timed=config.is_timed)
    trials: list[Trial] = []

    def on_trial(trial: Trial) -> None:
        if not trials:
            folder.keep(note)
        trials.append(trial)

    result = search(settings, folder.search, on_trial=on_trial, to_go_on=f"`cognify optimize {files} -r`")
    selection = folder.write(config, settings, finished(trials), result)
    folder.keep(note.model_copy(update={"is_finished": True}))
    print(printable(f"\n{result.in_words(folder.search)}"))
    print(printable(f"Cognify knows it as {selection}:\n  cognify evaluate {files} --select {selection}"))
    if config.is_timed:
        print("\nFew tasks show only a large gain. Run the same command again for ten more minutes of tasks.")
    if config.uses_recording:
        _solve_live(ProgramSpec(result.best, settings.workflow))


def _solve_live(winner: ProgramSpec) -> None:
    """Shows that the model really runs here, after a search that took every reply from the recording."""
    print("\nThe seconds above are those of the recording, and not of this machine.")
    print(f"The model now solves an easy task that is in no recording:\n\n{_NEW_TASK}", flush=True)
    live = winner.build(shared_model())(prompt=_NEW_TASK)
    print(printable(f"{live.solution.answer.code.strip()}\n\nVerdict: {live.verdict}. {live.reason}"))
    print("Replies: {:,} stored, and {:,} fresh from the model.".format(*shared_model().replies_used()))


def evaluate(config_id: str, control_param: Config, n_parallel: int, eval_path: str, **arguments: Any) -> Any:
    """Scores one result on the test tasks."""
    config, model = control_param, shared_model()
    if n_parallel < 1:
        raise InputError(f"-j cannot be {n_parallel}. Give a number above zero.")
    if config_id != "Original":
        tested = config.folder.require_result(config_id).tasks.get("test", config.plan.test)
        config.plan = replace(config.plan, test=tested).with_tasks_asked()
    examples, unit = Examples(config, "test"), Unit.of(model)
    problems, workers = examples.needed, number("WORKERS") or (1 if model.default_workers == 1 else n_parallel)
    log.info("Testing on %d tasks with %s. %s", len(problems), model.name, LEGENDS[unit])

    def get_score(plugin: EvaluatorPlugin, mode: str, task: EvalTask, **_: Any) -> EvaluationResult:
        """Cognify's own forks for each task, scores any exception as a wrong answer, and hangs when a process dies."""
        workflow, recipe = workflow_in(task.script_path), task.load_and_transform()[1][NAME].recipe
        runner = Runner(model, examples.dataset, workers, workflow=workflow)
        require_complete(done := runner.run(runner.settings(ProgramSpec(recipe, workflow), problems)))
        solutions = [result.solution for result in done.results]
        scores = [examples.score(p, each.answer.completion) for p, each in zip(problems, solutions, strict=True)]
        prices = [unit.amount(each.cost) / A_DOLLAR[unit] for each in solutions]
        seconds = [each.cost.seconds for each in solutions]  # as first measured; the clock would favour stored replies
        log.info("  %g of %d passed", sum(scores), len(scores))
        names, columns = [f"{mode}_{index}" for index in range(len(scores))], (scores, prices, seconds)
        return EvaluationResult(names, *columns, sum(prices), True, *map(fmean, columns))

    with patch.object(EvaluatorPlugin, "get_score", get_score):
        return cognify.evaluate(config_id=config_id, control_param=config, **arguments)


def inspect(control_param: Config, dump_frontier_details: bool) -> None:
    print(LEGENDS[control_param.folder.require_result().unit])
    cognify.inspect(control_param=control_param, dump_frontier_details=dump_frontier_details)


def run(config_id: str, control_param: Config, **arguments: Any) -> None:
    if config_id != "Original":
        control_param.folder.require_result(config_id)
    with contextlib.redirect_stdout(io.StringIO()) as output:  # Cognify would print the model's text as it came
        cognify.run(config_id=config_id, control_param=control_param, **arguments)
    print(printable(output.getvalue()), end="")


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Reports errors without a traceback."""
    if isinstance(error, KeyboardInterrupt):
        log.error("Interrupted.")
        os._exit(130)  # an orderly exit would wait for the tasks in flight
    exit_if_explained(in_workflow(error) or error)
    sys.__excepthook__(kind, error, traceback)
