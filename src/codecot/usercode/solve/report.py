"""What `solve` came to, stub by stub."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from codecot.usercode.functions import Target
from codecot.usercode.verdict import JudgedTest, Report, Status, listed, not_counted
from codecot.wording import counted

_KINDS = {"user": "user test", "example": "docstring example", "generated": "generated test"}


@dataclass
class Finding:
    """About one stub."""

    tests: list[JudgedTest] = field(default_factory=list)
    unfilled: str | None = None  # why no code went in

    @property
    def failures(self) -> list[JudgedTest]:
        return [test for test in self.tests if test.counts_against]

    @property
    def status(self) -> Status:
        if self.unfilled or self.failures:
            return "failing"
        return "passed" if any(test.passed for test in self.tests) else "untested"

    def __str__(self) -> str:
        if self.unfilled:
            return f"not filled. {self.unfilled}"
        total = Counter(test.origin for test in self.tests if not test.set_aside)
        passed = Counter(test.origin for test in self.tests if test.passed)
        counts = [
            f"{passed[origin]:,} of {counted(total[origin], kind)}" for origin, kind in _KINDS.items() if total[origin]
        ]
        head = {"passed": "passed", "failing": "still failing; it passed", "untested": "untested"}[self.status]
        details = listed("Fails", self.failures) + listed("Set aside", [test for test in self.tests if test.set_aside])
        return "\n".join([f"{head} {', '.join(counts)}".rstrip(), *(textwrap.indent(d, "  ") for d in details)])


@dataclass(frozen=True, kw_only=True)
class SolveReport(Report):
    findings: dict[Target, Finding]
    others: list[JudgedTest]  # the user's tests that reach none of the filled stubs

    @property
    def tests(self) -> list[JudgedTest]:
        return list(dict.fromkeys(test for finding in self.findings.values() for test in finding.tests)) + self.others

    @property
    def own_status(self) -> Status:
        statuses = {finding.status for finding in self.findings.values()}
        if "failing" in statuses or any(test.counts_against for test in self.others):
            return "failing"
        return "untested" if "untested" in statuses else "passed"

    @property
    def merit(self) -> tuple[int, ...]:
        passed = Counter(test.origin for test in self.tests if test.passed)
        passing = sum(finding.status == "passed" for finding in self.findings.values())
        return self.load_error is None, passed["user"], passed["example"], passing

    def details(self) -> list[str]:
        lines = [f"{stub}: {finding}" for stub, finding in self.findings.items()]
        lines += listed("Fails", [test for test in self.others if test.counts_against]) + not_counted(self.others)
        if unrelated := sum(test.passed for test in self.others):
            lines.append(f"Also passed: {unrelated:,} of your tests that reach none of these.")
        return lines

    def functions(self) -> list[dict[str, Any]]:
        return [
            {
                "path": str(stub.module.path),
                "name": stub.function.name,
                "verdict": found.status,
                "error": found.unfilled,
            }
            for stub, found in self.findings.items()
        ]
