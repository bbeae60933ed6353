"""What the tests say of the finished file."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from codecot.sandbox import CaseResult
from codecot.usercode.solve.find import Stub

Status = Literal["passed", "failing", "untested"]

_KINDS = {"user": "user test", "example": "docstring example", "generated": "generated test"}
_MOST_FAILURES = 3


@dataclass(frozen=True)
class Check:
    """One test, as it went on the finished file."""

    name: str  # the user's name for it, or else its source
    origin: str
    result: CaseResult
    script: str | None  # its source, if that can stand alone
    set_aside: str | None = None  # why it does not count

    @property
    def passed(self) -> bool:
        return self.result.status == "passed"

    @property
    def counts_against(self) -> bool:
        return not self.passed and not self.set_aside

    def __str__(self) -> str:
        result = self.result
        sides = f"expected {result.expected}, got {result.actual}" if result.expected and result.actual else ""
        return f"{self.name}\n{textwrap.indent(self.set_aside or sides or result.message, '  ')}"


@dataclass
class Finding:
    """About one stub."""

    checks: list[Check] = field(default_factory=list)
    unfilled: str | None = None  # why no code went in

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.counts_against]

    @property
    def status(self) -> Status:
        if self.unfilled or self.failures:
            return "failing"
        return "passed" if any(check.passed for check in self.checks) else "untested"

    def __str__(self) -> str:
        if self.unfilled:
            return f"not filled. {self.unfilled}"
        total = Counter(check.origin for check in self.checks if not check.set_aside)
        passed = Counter(check.origin for check in self.checks if check.passed)
        counts = [f"{passed[o]} of {total[o]} {kind}{'s' * (total[o] > 1)}" for o, kind in _KINDS.items() if total[o]]
        head = {"passed": "passed", "failing": "still failing; it passed", "untested": "untested"}[self.status]
        failures = [f"Fails: {check}" for check in self.failures]
        if len(failures) > _MOST_FAILURES:
            failures[_MOST_FAILURES:] = [f"And {len(failures) - _MOST_FAILURES} more."]
        details = failures + [f"Set aside: {check}" for check in self.checks if check.set_aside]
        return "\n".join([f"{head} {', '.join(counts)}".rstrip(), *(textwrap.indent(d, "  ") for d in details)])


@dataclass(frozen=True)
class Outcome:
    text: str
    findings: dict[Stub, Finding]
    others: list[Check]  # the user's tests that reach none of the filled stubs
    load_error: str | None

    @property
    def status(self) -> Status:
        statuses = {finding.status for finding in self.findings.values()}
        if self.load_error or "failing" in statuses or any(check.counts_against for check in self.others):
            return "failing"
        return "untested" if "untested" in statuses else "passed"

    @property
    def checks(self) -> list[Check]:
        return list(dict.fromkeys(check for finding in self.findings.values() for check in finding.checks))

    @property
    def merit(self) -> tuple[int, ...]:
        passed = Counter(check.origin for check in self.checks + self.others if check.passed)
        passing = sum(finding.status == "passed" for finding in self.findings.values())
        return self.load_error is None, passed["user"], passed["example"], passing

    def __str__(self) -> str:
        lines = [f"{stub}: {finding}" for stub, finding in self.findings.items()]
        lines += [f"{'Not used' if c.set_aside else 'Fails'}: {c}" for c in self.others if not c.passed]
        if unrelated := sum(check.passed for check in self.others):
            lines.append(f"Also passed: {unrelated} of your tests that reach none of these.")
        lines += [f"The file cannot be imported: {self.load_error}"] if self.load_error else []
        own = [check for check in self.checks + self.others if check.origin == "user"]
        unused = len({check.name for check in own} - {check.name for check in own if not check.set_aside})
        aside = f", but {unused} of your tests could not be used" if unused else ""
        return "\n".join([*lines, f"Verdict: {'still failing' if self.status == 'failing' else self.status}{aside}."])
