"""What a rewrite came to: the verdict in words, and two results side by side."""

from dataclasses import dataclass

from codecot.columns import in_columns
from codecot.models.prices import describe
from codecot.usercode.changes import Changes
from codecot.usercode.rewrite.final_run import FinalRun
from codecot.usercode.rewrite.rewriter import Rewrite
from codecot.usercode.testing.check import CheckResult


@dataclass(frozen=True)
class RewriteResult:
    rewrite: Rewrite
    changes: Changes
    check: CheckResult | None
    run: FinalRun

    @property
    def fault(self) -> str | None:
        """Why it must not replace the original."""
        if self.check and not self.check.passed:
            return "the check fails at the end"
        return f"`{self.run.what}` ran before, and now fails" if self.run.is_new_failure else None

    @property
    def is_unconfirmed(self) -> bool:
        """The run fails, as it did before. A check outranks the very same failure: a script may need its arguments."""
        before = self.run.before
        return before is not None and not (self.check and before.message == self.run.now.message)

    def in_words(self) -> str:
        lines = [f"Steps: {_tally(self.rewrite)}."]
        lines += [
            f"  {step.label} skipped: {step.reason.splitlines()[0]}" for step in self.rewrite.steps if step.reason
        ]
        lines.append(f"Check: {_verdict(self.check)}.")
        if self.check and not self.check.passed:
            lines += _quoted(self.check.ending(2000))
        run = self.run.now
        what = f" ({self.run.what})" if self.changes.modules[1:] or self.run.what.startswith("import ") else ""
        lines.append(f"Run{what}: {run.status}{'' if run.output.strip() else ', with no output'}.")
        lines += _quoted(run.output) + _quoted(run.message)
        lines.append(f"Cost: {describe(self.rewrite.cost)}, {self.rewrite.cost.seconds:.1f} s of model time.")
        return "\n".join(lines)

    def figures(self) -> dict[str, str]:
        cost = self.rewrite.cost
        figures = {"Edits": _tally(self.rewrite), "Check": _verdict(self.check)}
        if self.check:
            figures["Its last line"] = self.check.output.splitlines()[-1].strip("= ")[:40]
        figures |= {
            "Run": self.run.now.status,
            "Requests": f"{cost.requests:,}",
            "Tokens in": f"{cost.prompt_tokens:,}",
            "Tokens out": f"{cost.completion_tokens:,}",
            "Model time": f"{cost.seconds:.1f} s",
        }
        return figures | {"Dollars": "unknown" if cost.dollars is None else f"{cost.dollars:.4f}"}


def side_by_side(planned: RewriteResult, direct: RewriteResult) -> str:
    left, right = planned.figures(), direct.figures()
    rows = [("", "With the plan", "Direct request"), *((name, left[name], right[name]) for name in left)]
    return "\n".join(in_columns(rows))


def _tally(rewrite: Rewrite) -> str:
    counts = {status: len(rewrite.labels(status)) for status in ("applied", "unchanged", "skipped")}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)


def _verdict(check: CheckResult | None) -> str:
    return "none given" if check is None else "passed" if check.passed else "failed"


def _quoted(text: str) -> list[str]:
    return [f"  | {line}" for line in text.rstrip().splitlines()]
