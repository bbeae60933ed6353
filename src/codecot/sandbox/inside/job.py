"""What the kinds of job have in common."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from .clock import Clock
from .describe import out_of_time
from .report import Report


class Outcome(NamedTuple):
    records: list[list[str]]
    timed_out: bool
    ending: str  # how the process ended, in words
    seconds: float  # on a processor or asleep
    output: str

    def unreported(self, seconds: float, crash_status: str = "failed") -> list[str]:
        """The status and message of a stage that ended its process without a record."""
        return ["timeout", out_of_time(seconds)] if self.timed_out else [crash_status, self.ending]

    def verdict(self, seconds: float) -> list[str]:
        """The status and message of a run that makes one record."""
        for record in self.records:
            if len(record) == 2 and record[0] in ("passed", "failed", "timeout"):
                return record
        return self.unreported(seconds)


Launch = Callable[["Job", str, int], Outcome]


class Job:
    """One request. It is prepared once in the server; `perform` is the only part that runs untrusted code."""

    keeps_output = False
    needs_packages = True  # installed ones other than numpy
    stages = 1
    imports: list[str]  # what the tests import

    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.limits = request["limits"]
        self.seconds: float = self.limits["cpu_seconds"]
        self.imports = []

    def supervise(self, program: str, launch: Launch) -> list[Any]:
        """In the server: launch as many runs as it takes, and return the answer for one program."""
        raise NotImplementedError

    def perform(self, program: str, first_case: int, report: Report, clock: Clock) -> None:
        """In the confined child."""
        raise NotImplementedError
