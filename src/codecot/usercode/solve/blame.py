"""A test may reach several stubs. When it fails, those that fail without the others take the blame."""

from collections.abc import Mapping
from dataclasses import replace

from codecot.usercode.solve.examiner import Examiner
from codecot.usercode.solve.find import Stub
from codecot.usercode.solve.sheet import Sheet, tripped
from codecot.usercode.solve.verdict import Check, Finding


def excused(findings: Mapping[Stub, Finding], sheet: Sheet, examiner: Examiner) -> dict[Stub, Finding]:
    """The findings, with a stub's failures set aside if other stubs explain every one of them."""
    failing = {stub: finding.failures for stub, finding in findings.items() if finding.failures}

    def reaches(stub: Stub, check: Check, other: Stub) -> bool:
        if check.origin == "user" or other == stub:
            return check in failing[other]
        run = examiner.run(sheet.testable_text(other), stub, [check.script or ""])
        return tripped(run.results[0].message) == str(other)

    reach = {
        (stub, check): {other for other in failing if reaches(stub, check, other)}
        for stub, checks in failing.items()
        for check in checks
    }

    def culprit(stub: Stub, check: Check) -> Stub | None:
        for (other, evidence), reached in reach.items():
            is_weaker = evidence.origin == "generated" and check.origin != "generated"
            if not is_weaker and reached <= reach[stub, check] - {stub}:
                return other
        return None

    result = dict(findings)
    for stub, failures in failing.items():
        culprits = {check: culprit(stub, check) for check in failures}
        if all(culprits.values()):
            aside = {c: replace(c, set_aside=f"It needs {by}, which is still failing.") for c, by in culprits.items()}
            result[stub] = replace(findings[stub], checks=[aside.get(check, check) for check in findings[stub].checks])
    return result
