"""Runs untrusted Python: limited, confined where the system allows, and fast. It knows nothing of models."""

from codecot.sandbox.pool import Sandbox, shared_sandbox, usable_cpus
from codecot.sandbox.values import CaseResult, CasesRun, CheckRun, Limits, SandboxError, ScriptRun

__all__ = [
    "CaseResult",
    "CasesRun",
    "CheckRun",
    "Limits",
    "Sandbox",
    "SandboxError",
    "ScriptRun",
    "shared_sandbox",
    "usable_cpus",
]
