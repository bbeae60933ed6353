"""What goes into the sandbox and what comes out."""

from dataclasses import dataclass
from typing import Literal

from codecot.errors import CodeCoTError, InputError

TestForm = Literal["check", "script", "appended"]
"""How a hidden test is run:

- "check": it defines `check(candidate)`, which is called with the entry point.
- "script": it runs as a file of its own, and then its unittest classes and pytest functions do.
- "appended": it runs in the program's module, and then its class `TestCases` does, as in BigCodeBench.
"""


class SandboxError(CodeCoTError):
    """The sandbox itself failed. This is never a verdict on a program."""


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float = 3.0
    """For each case, or for a whole script or check. A program may also sleep for this long."""
    load_seconds: float = 3.0
    """For the program's top level and its imports, before a case."""
    memory_bytes: int = 4 << 30
    file_bytes: int = 16 << 20
    """For each file, and for what a script prints."""
    output_bytes: int = 64 << 10
    """How much of a script's output is returned: its start and its end."""
    threads: int = 128
    lines_after_timeout: int | None = None
    """Once a case has timed out, later ones also time out after so many lines of the program. That makes an endless
    loop cheap, and a count, unlike a shorter time, is the same on every machine."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"The limit {name} must be a number above 0, not {value}.")


@dataclass(frozen=True)
class CaseResult:
    status: Literal["passed", "failed", "error", "timeout"]
    """`failed` is an assertion; `error` is any other exception, or a crash."""
    message: str = ""
    """Bounded, and the same on every run, since it goes into prompts."""
    expected: str | None = None
    actual: str | None = None
    """The two sides of a failed comparison. `actual` is the side that calls the watched function."""
    outputs: tuple[str, ...] = ()
    """What each outermost call of the watched function returned: sets and dicts sorted, floats rounded."""


@dataclass(frozen=True)
class CasesRun:
    load_error: str | None
    """The program did not load, or lacks the watched function. Every result is then an error with this message."""
    results: tuple[CaseResult, ...]


@dataclass(frozen=True)
class ScriptRun:
    status: Literal["passed", "failed", "timeout"]
    output: str
    message: str


@dataclass(frozen=True)
class CheckRun:
    status: Literal["passed", "failed", "timeout"]
    message: str
    seconds: float
    """On a processor or asleep."""
