"""Make a language model program as a developer does: reason, draft, write tests, run them, repair.

    import codecot

    program = codecot.load("optimized/best.cog")
    result = program(prompt=source_of_a_stub)

The names in `__all__` are the public interface. They load on first use, so `codecot score` never imports DSPy.
"""

import importlib
import os
from typing import Any

__version__ = "0.2.0"

# Cognify reports to an outside host, and DSPy and LiteLLM fetch a price list, unless these are set before they load.
os.environ.setdefault("COGNIFY_TELEMETRY", "false")
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_HOMES = {
    "CodeCoT": "codecot.pipeline.program",
    "CodeCoTError": "codecot.errors",
    "Draft": "codecot.modules.stock",
    "Editor": "codecot.modules.editor",
    "FULL_SPACE": "codecot.optimize.space",
    "InputError": "codecot.errors",
    "Planner": "codecot.modules.planner",
    "Recipe": "codecot.recipe",
    "Refine": "codecot.modules.stock",
    "TestWriter": "codecot.modules.stock",
    "connect": "codecot.models.connect",
    "evaluate": "codecot.studies.api",
    "grade": "codecot.evaluation.grader",
    "load": "codecot.optimize.cogfile",
    "metric": "codecot.studies.api",
    "metric_with_feedback": "codecot.studies.api",
    "save": "codecot.optimize.cogfile",
    "splits": "codecot.studies.api",
}

__all__ = list(_HOMES)

# These are for Cognify's files. They import Cognify, so `from codecot import *` leaves them out.
_HOMES |= {
    "Plan": "codecot.optimize.cognify_bridge.plan",
    "Tunable": "codecot.optimize.cognify_bridge.cogs",
    "create_search": "codecot.optimize.cognify_bridge.commands",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'codecot' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
