"""What `fix` came to."""

from dataclasses import dataclass
from typing import Any

from codecot.usercode.functions import Target
from codecot.usercode.verdict import JudgedTest, Report, Status, listed, not_counted
from codecot.wording import counted


@dataclass(frozen=True, kw_only=True)
class FixReport(Report):
    judged: list[JudgedTest]
    failed_before: frozenset[str]  # by name
    changed: list[Target]
    special_cases: list[Target]  # those whose new code singles out the very values of a test

    @property
    def tests(self) -> list[JudgedTest]:
        return self.judged

    @property
    def own_status(self) -> Status:
        if any(test.counts_against for test in self.judged):
            return "failing"
        return "passed" if any(test.passed for test in self.judged) else "untested"

    def details(self) -> list[str]:
        passed = {test.name for test in self.judged if test.passed}
        if not self.failed_before:
            return [
                f"Nothing to fix: {counted(len(passed), 'test')} passed, and none failed.",
                *not_counted(self.judged),
            ]
        failures = [test for test in self.judged if test.counts_against]
        mended = self.failed_before - {test.name for test in self.judged if not test.passed}
        lines = [f"Changed: {', '.join(map(str, self.changed)) or 'nothing, since no version did better'}."]
        lines.append(f"Now passing: {len(mended):,} of {counted(len(self.failed_before), 'test')} that failed.")
        lines += [f"Also passing: {counted(others, 'other test')}."] if (others := len(passed - mended)) else []
        lines += [
            f"{target} now singles out the very values of a test. Read the diff." for target in self.special_cases
        ]
        return lines + listed("Fails", failures) + not_counted(self.judged)

    def functions(self) -> list[dict[str, Any]]:
        names = dict.fromkeys((str(target.module.path), target.function.name) for target in self.changed)
        return [{"path": path, "name": name, "verdict": self.own_status, "error": None} for path, name in names]
