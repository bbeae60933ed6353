"""What a search with Cognify runs on, and how large it is: as `config.py` and the environment say.

A local model gets a short search. On weights whose replies were recorded, that is all of HumanEval from the recording.
On any others it is as many tasks as fit in about ten minutes.
"""

import hashlib
import logging
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from cognify.optimizer.control_param import ControlParameter, SelectedObjectives
from cognify.optimizer.core.flow import LayerConfig, OptConfig
from cognify.optimizer.evaluator import EvalFn
from cognify.optimizer.registry import get_registered_data_loader, get_registered_opt_score_fn

from codecot.datasets import dataset_from_environment
from codecot.errors import InputError
from codecot.evaluation.dataset import SPLITS, Dataset
from codecot.evaluation.grader import Problem
from codecot.models.request import MissingReply
from codecot.optimize.cogfile import Cog
from codecot.optimize.cognify_bridge.cogs import cogs_of, shared_model
from codecot.optimize.cognify_bridge.folder import LAYER, LogFolder, Note
from codecot.optimize.settings import ANSWER_OPTIONS, SearchSettings
from codecot.optimize.space import FULL_SPACE, Space, most_requests
from codecot.optimize.trials import Caps
from codecot.parsing.statements import find_entry_point
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.workflow import Workflow
from codecot.recipe import STRATEGIES, Recipe
from codecot.storage.files import differences
from codecot.task import Task

log = logging.getLogger(__name__)

_SECONDS_A_ROUND = 600
_SAMPLED_TASKS = 3
_TIMING_SEED = 600  # no recording has drafts of this seed, so their seconds are this machine's
_RECORDED_WORKERS = 4  # they only run code
_START_AGAIN = "Set that back, or start again with -f."

# What the text of a variable must match, and that in words.
_COUNT = "(?=0*[1-9])[0-9]{1,9}", "a whole number above zero"
_AMOUNT = r"(?=[0.]*[1-9])[0-9]*\.?[0-9]+(e-?[0-9]+)?", "a number above zero, for one task"
_FORMS = {"TRIALS": _COUNT, "WORKERS": _COUNT, "MAX_COST": _AMOUNT, "MAX_SECONDS": _AMOUNT}
_FORMS["TASKS"] = _COUNT[0] + r"(\s*,\s*[0-9]{1,9}){0,2}", "TRAIN[,VAL[,TEST]] with a train task or more, such as 10,5"
_FORMS["SEARCH"] = "(?i)small|full", "small or full"


@dataclass(frozen=True)
class Plan:
    """The size of a search with Cognify.

    Args:
        space: The recipes that it may try. A workflow's own switches and Literals are added to it.
        trials: The most recipes to try.
        train: How many tasks to take from the start of the train split. None takes them all.
        val: The same for the val split.
        test: The same for the test split.
        first: Recipes to try in this order, before any other.
        is_small: Whether this is a short search for a local model, which tries only the space's first recipes.
    """

    space: Space
    trials: int
    train: int | None = None
    val: int | None = None
    test: int | None = None
    first: tuple[Recipe, ...] = ()
    is_small: bool = False

    @property
    def tasks(self) -> dict[str, int | None]:
        return {"train": self.train, "val": self.val, "test": self.test}

    def opening(self) -> list[Recipe]:
        return list(dict.fromkeys([*self.first, *self.space.first_recipes()]))

    def with_tasks_asked(self) -> "Plan":
        """Applies CODECOT_TASKS."""
        counts: dict[str, Any] = dict(zip(SPLITS, map(int, re.findall("[0-9]+", _setting("TASKS"))), strict=False))
        return replace(self, **counts)


_FEW_RECIPES = FULL_SPACE.narrowed_by("shots=1 ensemble=1,5 steps=0,1 guard=off inline_tests=off temperature=default")
# Its opening is standard, vanilla, self-exam and retry.
SMALL = Plan(_FEW_RECIPES, trials=8, train=4, val=0, test=6, is_small=True)
# The same four, and retry with more drafts. The reference study recorded all their replies for all of HumanEval.
RECORDED = Plan(
    _FEW_RECIPES.narrowed_by("ensemble=1,5,10,20"),
    trials=8,
    first=(*_FEW_RECIPES.first_recipes(), *(STRATEGIES["retry"].changed(ensemble=size) for size in (10, 20))),
    is_small=True,
)


class Config(ControlParameter):
    """What `config.py` sets up. The model and the data set are looked up on first use, so `inspect` needs neither."""

    def __init__(self, full: Plan, log_folder: Path, recorded: Path | None) -> None:
        self.full, self.recorded = full, recorded
        self.folder = LogFolder(Path(os.path.relpath(log_folder)))  # Cognify writes this path into every .cog file
        self.uses_recording = self.is_timed = False
        cogs = cogs_of(Cog(full.space.original, None))
        super().__init__(
            opt_layer_configs=[LayerConfig(LAYER, universal_params=cogs, opt_config=OptConfig(full.trials))],
            objectives=SelectedObjectives(quality=True, cost=True),
            opt_history_log_dir=str(self.folder.path),
            quality_constraint=0.0,  # by default it drops every recipe that scores under the original, however cheap
        )

    @cached_property
    def plan(self) -> Plan:
        """The small plan for a local model and the full one for any other, unless CODECOT_SEARCH chooses."""
        size = _setting("SEARCH").lower() or ("small" if shared_model().is_local else "full")
        return (self.full if size == "full" else SMALL).with_tasks_asked()

    @cached_property
    def dataset(self) -> Dataset:
        return dataset_from_environment()

    def problems(self, split: str) -> list[Problem]:
        """Returns the first tasks of the seeded split, so that none is picked for its result."""
        return self.dataset.split(split, self.plan.tasks[split])

    def fit(self, workflow: Workflow, earlier: Note | None) -> None:
        """Fits the plan to the model, the workflow, CODECOT_SPACE and CODECOT_TRIALS, and the search that goes on."""
        model, text = shared_model(), _setting("SPACE")
        is_short = self.plan.is_small and model.is_local and not (earlier and earlier.settings)
        self.uses_recording = is_short and self._start_from_recording(workflow)
        self.is_timed = is_short and not (self.uses_recording or model.is_replay or _setting("TASKS"))
        plan = RECORDED.with_tasks_asked() if self.uses_recording else self.plan
        plan = replace(plan, space=plan.space.for_workflow(workflow.original, can_escalate=model.strong is not None))
        if text:
            try:
                plan = replace(plan, first=(), space=plan.space.narrowed_by(text))
            except InputError as error:
                raise InputError(f"CODECOT_SPACE: {error}") from None
        elif plan.is_small and len(model.peers) == 1:
            plan = replace(plan, trials=len(plan.opening()))
        self.plan = replace(plan, trials=number("TRIALS") or plan.trials)
        if earlier and earlier.settings:
            self._take_up_earlier_format(workflow, earlier.settings)
        elif self.is_timed:
            self._take_tasks((earlier.tasks["test"] or 0) if earlier else self._tasks_in_a_round())

    def add_tasks(self) -> None:
        """Gives the plan ten more minutes of tasks."""
        self._take_tasks((self.plan.test or 0) + self._tasks_in_a_round())

    def settings(self, workflow: Workflow) -> SearchSettings:
        examples, caps = Examples(self, "train"), (_setting("MAX_COST"), _setting("MAX_SECONDS"))
        return SearchSettings(
            # A recipe that the recording lacks, as on a newer Python, would take hours.
            shared_model().offline() if self.uses_recording and not number("TRIALS") else shared_model(),
            examples.dataset,
            examples.splits,
            self.plan.space,
            self.plan.trials,
            caps=Caps(*(float(text) if text else None for text in caps)),
            workflow=workflow,
            model_options={name: _setting(name.upper()) for name in ANSWER_OPTIONS},
            first=self.plan.first,
            score=examples.score,
            workers=number("WORKERS") or (_RECORDED_WORKERS if self.uses_recording else None),
            optimizer="cognify",
            start_again=_START_AGAIN,
        )

    def _start_from_recording(self, workflow: Workflow) -> bool:
        """Adds any recorded replies of the model's weights to the store, and says whether they cover the search."""
        model = shared_model()
        if not (self.recorded and self.recorded.exists() and (count := model.start_from(self.recorded))):
            return False
        if len(model.peers) > 1 or _setting("SPACE") or not workflow.is_stock(RECORDED.first, model):
            return False
        try:  # other tasks or another sampling make other requests
            for problem in Examples(self, "train").needed[:_SAMPLED_TASKS]:
                CodeCoT(RECORDED.first[-1], model.offline()).solve(problem.task)
        except MissingReply:
            return False
        log.info("Starting from %s recorded replies of these weights. Their code is run again here.", f"{count:,}")
        return True

    def _tasks_in_a_round(self) -> int:
        """Times a few drafts, and returns how many train tasks, with as many test tasks, fit in about ten minutes."""
        program = CodeCoT(STRATEGIES["standard"], shared_model())
        problems = Examples(self, "train").needed[:_SAMPLED_TASKS]
        log.info("Timing the model on %d drafts.", len(problems))
        seconds = fmean(program.solve(each.task, 1, _TIMING_SEED).cost.seconds for each in problems)
        log.info("A draft takes %.1f s on this machine.", seconds)
        # Recipes share requests and stop early, which leaves about enough for a test task of the winner and its rivals.
        requests = sum(map(most_requests, self.plan.opening()))
        return max(_SAMPLED_TASKS, int(_SECONDS_A_ROUND / max(seconds * requests, 1)))

    def _take_tasks(self, count: int) -> None:
        self.plan = replace(self.plan, train=count, val=max(0, count - len(self.dataset.split("train"))), test=count)

    def _take_up_earlier_format(self, workflow: Workflow, before: dict[str, str]) -> None:
        """Makes a search of format 1 or 2 go on in its own space, from its own recipes, whose replies are stored."""
        model, plan, tried = shared_model(), self.plan, tuple(self.folder.recipes(workflow.original))
        space = plan.space if _setting("SPACE") else replace(plan.space, values={}).narrowed_by(before["space"])
        train = plan.train if _setting("TASKS") else int(before["data set"].split()[0])
        self.plan = replace(plan, space=space, first=tried, trials=max(plan.trials, len(tried)), train=train)

        # The folder holds this digest, so the text that is hashed must not follow changes to `Task`.
        form = "(Task(task_id={0.task_id!r}, prompt={0.prompt!r}, entry_point={0.entry_point!r}), {1!r})"
        tasks = [form.format(each.task, each.hashed_test or each.test) for each in self.problems("train")]
        digest = hashlib.sha256(f"[{', '.join(tasks)}]".encode()).hexdigest()[:12]
        is_stock = workflow.is_stock(tried, model)
        now = {
            "model": model.source.identity,
            "sampling": " ".join(f"{name}={value}" for name, value in model.sampling.model_dump().items()),
            "data set": f"{len(tasks)} train tasks with digest {digest}",
            "workflow": "the stock program" if is_stock else f"a file with digest {workflow.sha256[:12]}",
        }
        if changes := "; ".join(differences(before, {name: now.get(name, was) for name, was in before.items()})):
            raise InputError(f"Cannot continue the search in {self.folder.path}: {changes}. {_START_AGAIN}")


class Examples:
    """The tasks of `config.py`'s data loader as a data set, and its evaluator as their score.

    `needed` are those of the split that the caller names, which must have some.
    """

    def __init__(self, config: Config, needed: str) -> None:
        self._evaluator = EvalFn(get_registered_opt_score_fn())
        self._states: dict[str, dict[str, Any]] = {}
        loaded = zip(SPLITS, get_registered_data_loader()(), strict=True)
        found = {split: [self._problem(split, *example) for example in examples or ()] for split, examples in loaded}
        self.dataset, self.splits = config.dataset, found
        if any(found[split] != config.problems(split) for split in SPLITS):
            problems = tuple(problem for split in SPLITS for problem in found[split])
            digest = hashlib.sha256(ascii([each.task.prompt for each in problems]).encode()).hexdigest()
            self.dataset = Dataset("config.py's tasks", problems, digest, tuple(s for s in SPLITS for _ in found[s]))
            self.splits = {split: self.dataset.split(split) for split in SPLITS}
        self.needed = self.splits[needed]
        if not self.needed:
            raise InputError(f"{self.dataset.name} gives no {needed} task. Check CODECOT_DATASET and CODECOT_TASKS.")

    def score(self, problem: Problem, completion: str) -> float:
        outputs = {"completion": completion, "code": problem.task.prompt + completion}
        return float(self._evaluator.score(outputs | self._states[problem.task.task_id]))

    def _problem(self, split: str, inputs: dict[str, Any], label: dict[str, Any]) -> Problem:
        problem = label.get("problem")
        if not (isinstance(problem, Problem) and problem.task.prompt == inputs.get("prompt")):
            prompt = inputs.get("prompt", "")
            if not (function := inputs.get("entry_point") or find_entry_point(prompt)):
                raise InputError('Each input from the data loader needs a "prompt" with the source of a stub.')
            problem = Problem(Task(f"{split}/{len(self._states)}", prompt, function), test="", canonical=None)
        self._states[problem.task.task_id] = inputs | label
        return problem


def _setting(name: str) -> str:
    """Reads a variable of ours, and refuses a text that does not have its form."""
    text = os.environ.get(f"CODECOT_{name}", "").strip()
    if text and name in _FORMS and not re.fullmatch(_FORMS[name][0], text):
        raise InputError(f"CODECOT_{name} cannot be {text!r}. Give {_FORMS[name][1]}.")
    return text


def number(name: str) -> int:
    """Reads a count, which is 0 if it is not set."""
    return int(_setting(name) or 0)
