"""Runs untrusted Python: limited, confined where the system allows, and fast. It knows nothing of models."""

from codecot.sandbox.connection import interpreter_path
from codecot.sandbox.inside.printed import same_output
from codecot.sandbox.pool import Sandbox, close_shared_sandboxes, shared_sandbox, usable_cpus
from codecot.sandbox.values import CaseResult, CasesRun, CheckRun, Limits, SandboxError, ScriptRun, TestForm

__all__ = [
    "CaseResult",
    "CasesRun",
    "CheckRun",
    "Limits",
    "Sandbox",
    "SandboxError",
    "ScriptRun",
    "TestForm",
    "close_shared_sandboxes",
    "interpreter_path",
    "same_output",
    "shared_sandbox",
    "usable_cpus",
]
