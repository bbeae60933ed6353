"""What a rewrite came to: the module's own run, the verdict, and two outcomes side by side."""

import ast
from dataclasses import dataclass

from codecot.models.prices import describe
from codecot.parsing.syntax import parse
from codecot.sandbox import Limits, Sandbox, ScriptRun
from codecot.usercode.rewrite.check import CheckResult
from codecot.usercode.rewrite.rewriter import Rewrite
from codecot.usercode.user_module import UserModule

_RUN_LIMITS = Limits(cpu_seconds=10, output_bytes=8 << 10)


def run_module(sandbox: Sandbox, module: UserModule, version: str) -> ScriptRun:
    """As `python -m` would run it, but confined."""
    package = module.name if module.path.name == "__init__.py" else module.name.rpartition(".")[0]
    if tree := parse(version):
        opening = tree.body[:1] if ast.get_docstring(tree) is not None else []
        opening += [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
        place = f"__package__, __file__ = {package or None!r}, {str(module.path.resolve())!a}"
        lines = version.split("\n")
        lines.insert(max((node.end_lineno or 0 for node in opening), default=0), place)
        version = "\n".join(lines)
    return sandbox.run_script(version, limits=_RUN_LIMITS)


@dataclass(frozen=True)
class Outcome:
    rewrite: Rewrite
    check: CheckResult | None
    run: ScriptRun
    ran_before: bool

    @property
    def fault(self) -> str | None:
        """Why it must not replace the original. The check outranks the run, which has no files or network."""
        if self.check:
            return None if self.check.passed else "the check fails at the end"
        return "the module ran before, and now fails" if self.ran_before and self.run.status != "passed" else None

    def in_words(self) -> str:
        lines = [f"Steps: {_tally(self.rewrite)}."]
        lines += [
            f"  {edit.label} skipped: {edit.reason.splitlines()[0]}" for edit in self.rewrite.edits if edit.reason
        ]
        lines.append(f"Check: {_verdict(self.check)}.")
        if self.check and not self.check.passed:
            lines += _quoted(self.check.ending(2000))
        lines.append(f"Run: {self.run.status}{'' if self.run.output.strip() else ', with no output'}.")
        lines += _quoted(self.run.output) + _quoted(self.run.message)
        lines.append(f"Cost: {describe(self.rewrite.cost)}, {self.rewrite.cost.seconds:.1f} s of model time.")
        return "\n".join(lines)

    def figures(self) -> dict[str, str]:
        cost = self.rewrite.cost
        figures = {"Edits": _tally(self.rewrite), "Check": _verdict(self.check)}
        if self.check:
            figures["Its last line"] = self.check.output.splitlines()[-1].strip("= ")[:40]
        figures |= {
            "Run": self.run.status,
            "Requests": f"{cost.requests:,}",
            "Tokens in": f"{cost.prompt_tokens:,}",
            "Tokens out": f"{cost.completion_tokens:,}",
            "Model time": f"{cost.seconds:.1f} s",
        }
        return figures | {"Dollars": "unknown" if cost.dollars is None else f"{cost.dollars:.4f}"}


def side_by_side(planned: Outcome, direct: Outcome) -> str:
    left, right = planned.figures(), direct.figures()
    rows = [("", "With the plan", "Direct request"), *((name, left[name], right[name]) for name in left)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _tally(rewrite: Rewrite) -> str:
    counts = {status: len(rewrite.labels(status)) for status in ("applied", "unchanged", "skipped")}
    return ", ".join(f"{count} {status}" for status, count in counts.items() if count)


def _verdict(check: CheckResult | None) -> str:
    return "none given" if check is None else "passed" if check.passed else "failed"


def _quoted(text: str) -> list[str]:
    return [f"  | {line}" for line in text.rstrip().splitlines()]
