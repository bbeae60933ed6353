"""Runs untrusted Python: limited, confined where the system allows, and fast. It knows nothing of models."""

from codecot.sandbox.inside.printed import same_output
from codecot.sandbox.pool import Sandbox, close_shared_sandboxes, shared_sandbox, usable_cpus
from codecot.sandbox.values import CaseResult, CasesRun, CheckRun, Limits, SandboxError, ScriptRun

__all__ = [
    "CaseResult",
    "CasesRun",
    "CheckRun",
    "Limits",
    "Sandbox",
    "SandboxError",
    "ScriptRun",
    "close_shared_sandboxes",
    "same_output",
    "shared_sandbox",
    "usable_cpus",
]
