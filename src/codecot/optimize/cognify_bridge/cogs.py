"""The whole program as one of Cognify's modules, with a cog for each knob. What the cogs print makes up a `.cog` file.

Cognify's translation of a DSPy program drops its demos and forces JSON, so it would tune prompts that we never send.
Its logs name this module and `Facts`, so moving either one breaks `evaluate` and `run` on earlier searches.
"""

import functools
import hashlib
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import cognify
import dspy
from cognify.hub.cogs.common import CogBase, CogLayerLevel, OptionBase
from cognify.optimizer.plugin import OptimizerSchema

from codecot.errors import InputError
from codecot.models.connect import connect
from codecot.models.model import Model
from codecot.optimize.cogfile import Cog, fact_line, first_facts, warn_if_other_model
from codecot.pipeline.environment import Environment
from codecot.pipeline.program import CodeCoT, as_prediction
from codecot.pipeline.workflow import ProgramSpec, Workflow, load_workflow
from codecot.recipe import Recipe, Value, spell
from codecot.sandbox import interpreter_path
from codecot.solution import Solution
from codecot.task import Task

NAME = "codecot"

# While a search runs a registered function, this solves the tasks that the function hands to its Tunable.
_solver: ContextVar[Callable[[str, str | None], Solution] | None] = ContextVar("solver", default=None)


def shared_model() -> Model:
    """Returns the environment's model. Cognify runs a workflow file many times, on one engine and one budget."""
    return _connect(frozenset(item for item in os.environ.items() if item[0].startswith("CODECOT_")))


@functools.cache
def _connect(settings: frozenset[tuple[str, str]]) -> Model:
    return connect()


class Tunable(cognify.Model):
    """Solves tasks with the recipe that Cognify has applied, for a file that registers its own workflow.

        program = codecot.Tunable(compose, ORIGINAL)

        @cognify.register_workflow
        def write_code(prompt, entry_point=None):
            result = program(prompt, entry_point)
            return {"code": result.code, "completion": result.completion}

    Args:
        compose: Makes a `CodeCoT` of a recipe and a model.
        original: The recipe before any tuning. Its class gives the knobs.
    """

    def __init__(self, compose: Callable[[Recipe, Model], CodeCoT], original: Recipe | None = None) -> None:
        super().__init__(NAME, "", [cognify.Input("prompt")], cognify.OutputLabel("code"))
        self.workflow = Workflow(compose, original or Recipe())
        self.knobs: dict[str, Value] = {}  # set one at a time, and checked only together
        self.tuned_on: str | None = None

    @property
    def recipe(self) -> Recipe:
        return self.workflow.original.with_knobs(self.knobs)

    def __call__(self, prompt: str, entry_point: str | None = None) -> dspy.Prediction:
        if solver := _solver.get():
            return as_prediction(solver(prompt, entry_point))
        model, python = shared_model(), os.environ.get("CODECOT_PYTHON")
        warn_if_other_model(Cog(self.recipe, self.tuned_on), model.name)
        program = ProgramSpec(self.recipe, self.workflow).build(model)
        return program(prompt=prompt, entry_point=entry_point, python=python and interpreter_path(python))


class Option(OptionBase):
    """Sets a knob of the program, or tells it which model it was tuned on."""

    def __init__(self, name: str, facts: dict[str, Any]) -> None:
        super().__init__(name)
        self.facts = facts

    def apply(self, module: Tunable) -> Tunable:
        if "model" in self.facts:
            module.tuned_on = self.facts["model"]
        else:
            module.knobs = module.knobs | self.facts
        return module

    def describe(self) -> str:
        return fact_line(self.facts)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "facts": self.facts}


class Facts(CogBase):
    level = CogLayerLevel.NODE

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Facts":
        options = [Option(**option) for option in data["options"].values()]
        return cls(data["name"], options, data["default_option"], data["module_name"])


def cogs_of(cog: Cog) -> list[Facts]:
    """Returns a cog for each knob, after one for all else that a `.cog` file gives. Each has one option."""
    options = {"origin": Option("origin", first_facts(cog))}
    options |= {knob: Option(spell(value), {knob: value}) for knob, value in cog.recipe}
    return [Facts(name, [option], module_name=NAME) for name, option in options.items()]


def workflow_in(script_path: str) -> Workflow:
    """Returns the workflow of a file. If the file registers a function, every task is solved through that."""
    source = Path(script_path).read_bytes()
    if b"register_workflow" not in source:
        return _load_once(script_path, source)
    schema = _cognifys_capture(script_path)
    own = next((module.workflow for module in schema.opt_target_modules if isinstance(module, Tunable)), None)
    if own is None:
        raise InputError(f"{script_path} registers a workflow, and must then solve its tasks with a codecot.Tunable.")

    def compose(recipe: Recipe, model: Model) -> CodeCoT:
        program = own.compose(recipe, model)
        program.__dict__["solve"] = functools.partial(_solve_through, schema.program, program)
        return program

    return Workflow(compose, own.original, script_path, hashlib.sha256(source).hexdigest())


def _solve_through(
    function: Callable[..., Any], program: CodeCoT, given: Task | Environment, sample: int = 0, seed: int = 0
) -> Solution:
    """Calls a registered function, which may change the prompt before its Tunable and the completion after it."""
    task, solutions = given.task if isinstance(given, Environment) else given, []

    def solver(prompt: str, entry_point: str | None) -> Solution:
        asked = replace(task, prompt=prompt, entry_point=entry_point or task.entry_point)
        solutions.append(type(program).solve(program, given if asked == task else asked, sample, seed))
        return solutions[-1]

    token = _solver.set(solver)
    try:
        outputs = function(prompt=task.prompt, entry_point=task.entry_point)
    finally:
        _solver.reset(token)
    if not (solutions and isinstance(outputs, dict) and "completion" in outputs):
        raise InputError(f'{function.__name__} must call its Tunable, and return a dictionary with "completion".')
    last = solutions.pop().including([exchange for earlier in solutions for exchange in earlier.exchanges])
    attempts = list(last.attempts)
    attempts[last.chosen] = last.answer.model_copy(update={"completion": outputs["completion"]})
    return last.model_copy(update={"attempts": attempts, "code": outputs.get("code", last.code)})


@functools.cache
def _load_once(script_path: str, source: bytes) -> Workflow:
    return load_workflow(script_path)


def _capture(script_path: str) -> OptimizerSchema:
    """Lets Cognify run a workflow file that knows nothing of it, and has only `compose` and perhaps `ORIGINAL`."""
    if b"register_workflow" in Path(script_path).read_bytes():
        return _cognifys_capture(script_path)
    workflow = workflow_in(script_path)
    program = Tunable(workflow.compose, workflow.original)

    def write_code(prompt: str, entry_point: str | None = None) -> dict[str, str]:
        result = program(prompt, entry_point)
        return {"code": result.code, "completion": result.completion}

    return OptimizerSchema(write_code, [program])


# Cognify opens every workflow file through this method. It is replaced on import, since `cognify.load_workflow` reads
# no config.py and imports only this module, for the cogs.
_cognifys_capture, OptimizerSchema.capture = OptimizerSchema.capture, staticmethod(_capture)
