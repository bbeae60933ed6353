"""A test may reach several stubs. When it fails, those that fail without the others take the blame."""

from collections.abc import Mapping
from dataclasses import replace

from codecot.usercode.functions import Target
from codecot.usercode.solve.report import Finding
from codecot.usercode.testing.runner import TestRunner
from codecot.usercode.verdict import JudgedTest
from codecot.usercode.writing.patch import Patch, tripped


def excused(findings: Mapping[Target, Finding], patch: Patch, runner: TestRunner) -> dict[Target, Finding]:
    """The findings, with a stub's failures set aside if other stubs explain every one of them."""
    failing = {stub: dict.fromkeys(finding.failures) for stub, finding in findings.items() if finding.failures}
    if len(failing) < 2:
        return dict(findings)

    def reaches(stub: Target, test: JudgedTest, other: Target) -> bool:
        if test.origin == "user" or other == stub:
            return test in failing[other]
        run = runner.run_cases(patch.testable(other), stub, [test.script or ""])
        return tripped(run.results[0].message) == str(other)

    reach = {
        (stub, test): frozenset(other for other in failing if reaches(stub, test, other))
        for stub, tests in failing.items()
        for test in tests
    }
    evidence = dict.fromkeys((stub, test.origin == "generated", reached) for (stub, test), reached in reach.items())

    def culprit(stub: Target, test: JudgedTest) -> Target | None:
        for other, is_generated, reached in evidence:
            is_weaker = is_generated and test.origin != "generated"
            if not is_weaker and reached <= reach[stub, test] - {stub}:
                return other
        return None

    result = dict(findings)
    for stub, failures in failing.items():
        culprits = {test: culprit(stub, test) for test in failures}
        if all(culprits.values()):
            aside = {t: replace(t, set_aside=f"It needs {by}, which is still failing.") for t, by in culprits.items()}
            result[stub] = replace(findings[stub], tests=[aside.get(test, test) for test in findings[stub].tests])
    return result
