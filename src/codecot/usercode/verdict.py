"""What the tests say of the finished files, and the exit code that follows. `solve` and `fix` share it."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from codecot.sandbox import CaseResult
from codecot.usercode.changes import Changes
from codecot.usercode.testing.check import CheckResult
from codecot.usercode.testing.pytest_run import UserResult
from codecot.usercode.testing.user_tests import UserTest
from codecot.wording import counted

Status = Literal["passed", "failing", "untested"]

EXIT_CODES = {"passed": 0, "failing": 1, "untested": 3}
_MOST_LISTED = 3
_BLOCKED = "It starts a process, or uses the network or a file, in a way that the sandbox forbids."


@dataclass(frozen=True)
class JudgedTest:
    """One test, as it went on the finished files."""

    name: str  # the user's name for it, or else its source
    origin: str
    result: CaseResult
    script: str | None  # its source, if that can stand alone
    set_aside: str | None = None  # why it does not count

    @classmethod
    def of_user(cls, test: UserTest, result: UserResult, set_aside: str | None = None) -> Self:
        excuses = {"": set_aside, "blocked": _BLOCKED}
        return cls(test.name, "user", result, test.script, excuses.get(result.excuse, result.message))

    @property
    def passed(self) -> bool:
        return self.result.status == "passed"

    @property
    def is_skipped(self) -> bool:
        """By pytest itself, which also does not mind a test that fails as its mark expects."""
        return isinstance(self.result, UserResult) and self.result.excuse == "skipped"

    @property
    def counts_against(self) -> bool:
        return not self.passed and not self.set_aside

    @property
    def state(self) -> str:
        return "passed" if self.passed else "skipped" if self.is_skipped else "unused" if self.set_aside else "failed"

    @property
    def explanation(self) -> str:
        result = self.result
        sides = f"expected {result.expected}, got {result.actual}" if result.expected and result.actual else ""
        return self.set_aside or sides or result.message

    def __str__(self) -> str:
        return f"{self.name}\n{textwrap.indent(self.explanation, '  ')}"


@dataclass(frozen=True, kw_only=True)
class Report:
    """A command's result. A subclass says which tests there are, and tells of them."""

    changes: Changes
    load_error: str | None = None
    check: CheckResult | None = None
    check_failed_before: bool = False

    @property
    def tests(self) -> list[JudgedTest]:
        raise NotImplementedError

    @property
    def own_status(self) -> Status:
        """By the tests that could be used."""
        raise NotImplementedError

    def details(self) -> list[str]:
        raise NotImplementedError

    def functions(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    @property
    def unused(self) -> list[JudgedTest]:
        """The user's tests that their own pytest would run, and that have had no say."""
        own = [test for test in self.tests if test.origin == "user"]
        heard = {test.name for test in own if test.state != "unused"}
        return list({test.name: test for test in own if test.name not in heard}.values())

    @property
    def status(self) -> Status:
        if self.load_error or self.own_status == "failing" or (self.check and not self.check.passed):
            return "failing"
        if self.check:  # it has run what the sandbox could not, and if it failed before then it tests the new code
            return "passed" if self.check_failed_before else self.own_status
        return "untested" if self.unused else self.own_status

    def __str__(self) -> str:
        lines = self.details()
        lines += [f"The file cannot be imported: {self.load_error}"] if self.load_error else []
        if self.check:
            lines.append(f"Check: {'passed' if self.check.passed else 'failed'}.")
            lines += [] if self.check.passed else [textwrap.indent(self.check.ending(2000), "  | ")]
        if self.check and self.status == "passed" and self.unused:
            lines.append(f"The check is trusted to have run the {counted(len(self.unused), 'test')} not used here.")
        verdict: str = "still failing" if self.status == "failing" else self.status
        if self.status == "untested" and self.unused:
            lines.append('To run the tests that were not used, outside the sandbox, add --check "pytest".')
            start = "passed, but" if self.own_status == "passed" else "untested, and"
            verdict = f"{start} {len(self.unused)} of your tests could not be used"
        return "\n".join([*lines, f"Verdict: {verdict}."])

    def as_fields(self) -> dict[str, Any]:
        changes = self.changes
        files = [
            {
                "path": str(module.path),
                "text": changes.text(module),
                "diff": changes.diff(module).decode(module.encoding, "replace"),
            }
            for module in changes.changed
        ]
        tests = [
            {"name": test.name, "origin": test.origin, "result": test.state, "message": test.explanation}
            for test in self.tests
        ]
        return {
            "version": 1,
            "verdict": self.status,
            "exit_code": EXIT_CODES[self.status],
            "files": files,
            "functions": self.functions(),
            "tests": tests,
            "load_error": self.load_error,
            "check": self.check and {"passed": self.check.passed, "output": self.check.output},
        }


def listed(label: str, tests: Sequence[JudgedTest]) -> list[str]:
    """The first few, each under the label."""
    more = [f"And {len(tests) - _MOST_LISTED:,} more."] if len(tests) > _MOST_LISTED else []
    return [f"{label}: {test}" for test in tests[:_MOST_LISTED]] + more


def not_counted(tests: Sequence[JudgedTest]) -> list[str]:
    """Tells of the tests that did not pass and do not count."""
    skipped = sum(test.is_skipped for test in tests)
    lines = listed("Not used", [test for test in tests if test.state == "unused"])
    return lines + [f"Skipped by pytest, or expected to fail: {counted(skipped, 'test')}."] * bool(skipped)
