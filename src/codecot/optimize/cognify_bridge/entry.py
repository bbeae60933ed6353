"""Lets Cognify run a workflow file that knows nothing of it, and has only `compose` and perhaps `ORIGINAL`."""

import functools
import hashlib
from pathlib import Path

from cognify.optimizer.plugin import OptimizerSchema

from codecot.errors import InputError
from codecot.optimize.cognify_bridge.tunable import Tunable
from codecot.pipeline.workflow import Workflow, load_workflow

_cognifys_capture = OptimizerSchema.capture


def accept_plain_workflows() -> None:
    """Every command of Cognify's, and its `load_workflow`, opens a workflow file through this one method."""
    OptimizerSchema.capture = staticmethod(_capture)


def workflow_in(script_path: str) -> Workflow:
    """The workflow that Cognify would tune, whichever way the file gives it."""
    tunables = [module for module in _capture(script_path).opt_target_modules if isinstance(module, Tunable)]
    if not tunables:
        raise InputError(
            f"{script_path} registers a workflow but makes no Tunable. Define only compose(recipe, model)."
        )
    digest = hashlib.sha256(Path(script_path).read_bytes()).hexdigest()
    return Workflow(tunables[0].compose, tunables[0].original, script_path, digest)


def _capture(script_path: str) -> OptimizerSchema:
    source = Path(script_path).read_bytes()
    if b"register_workflow" in source:
        return _cognifys_capture(script_path)
    workflow = _load_once(script_path, source)
    program = Tunable(workflow.compose, workflow.original, script_path)

    def write_code(prompt: str, entry_point: str | None = None) -> dict[str, str]:
        result = program(prompt, entry_point)
        return {"code": result.code, "completion": result.completion}

    return OptimizerSchema(write_code, [program])


@functools.cache
def _load_once(script_path: str, source: bytes) -> Workflow:
    return load_workflow(script_path)
