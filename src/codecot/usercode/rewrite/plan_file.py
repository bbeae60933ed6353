"""The file in which a person reads and edits a plan."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.modules.plan import EditPlan, PlanError
from codecot.modules.planner import find_plan
from codecot.storage.manifests import require_known_version
from codecot.storage.text import read_text

log = logging.getLogger(__name__)

VERSION = 1
_LARGEST = 1 << 20  # bytes
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')


def plan_as_json(plan: EditPlan) -> str:
    steps = [step.model_dump(exclude=set(step.model_extra or ())) for step in plan.in_order()]
    return json.dumps({"version": VERSION, "goal": plan.goal, "steps": steps}, indent=2, ensure_ascii=False) + "\n"


def read_plan(path: Path) -> EditPlan:
    """A file without a version is version 1, so that a plan can be written by hand."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --plan the JSON file that --plan-only saved.")
    if not path.exists():
        raise InputError(f"There is no plan {path}. Make one with --plan-only --out {path}.")
    text = read_text(path, max_bytes=_LARGEST)
    try:
        plan = EditPlan.checked(_current(_parse(text, path), path))
    except PlanError as problem:
        raise InputError(f"The plan {path} cannot be run. {problem}") from None
    for step in plan.steps:
        for key in step.model_extra or ():
            log.warning('%s: step %s has an unknown key "%s", which is ignored.', path, step.step_id, key)
    return plan


def _parse(text: str, path: Path) -> Any:
    try:
        json.loads(text)
    except RecursionError:
        raise PlanError("It is nested too deeply.") from None
    except json.JSONDecodeError as error:
        slip = f"{error.msg} at line {error.lineno}, column {error.colno}"
        bare = _STRING.sub("", text)
        # Closing the brackets would run what is left of a truncated file.
        if bare.count("{") != bare.count("}") or bare.count("[") != bare.count("]"):
            raise PlanError(f"It is not valid JSON ({slip}): a bracket or a quote is missing.") from None
        fields = find_plan(text)
        log.warning("%s is not strict JSON (%s), and was read as if it were.", path, slip)
        return fields
    return find_plan(text)


def _current(fields: Any, path: Path) -> Any:
    require_known_version(path, fields.get("version", VERSION) if isinstance(fields, dict) else VERSION, VERSION)
    return fields
