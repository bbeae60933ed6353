"""One version of the code while a task is being solved."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from codecot.parsing.code import Code
from codecot.pipeline.selection import Candidate
from codecot.sandbox import CasesRun
from codecot.solution import Attempt, Failure


@dataclass(eq=False)
class Version:
    number: int
    kind: Literal["draft", "repair"]
    exchanges: list[int]
    code: Code
    run: CasesRun
    parent: "Version | None" = None
    strong: bool = False
    undone: str | None = None

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.code.source, self.run)

    def passing(self, doubted: Collection[int] = ()) -> set[int]:
        return {n for n, result in enumerate(self.run.results) if result.status == "passed" and n not in doubted}

    def failing(self, doubted: Collection[int] = ()) -> list[int]:
        return [n for n, result in enumerate(self.run.results) if result.status != "passed" and n not in doubted]

    def needs_repair(self, doubted: Collection[int] = ()) -> bool:
        return self.run.load_error is not None or bool(self.failing(doubted))

    def record(self) -> Attempt:
        failures = [] if self.run.load_error else [(n, self.run.results[n]) for n in self.failing()]
        return Attempt(
            kind=self.kind,
            exchange=self.exchanges[-1] if self.exchanges else None,
            earlier_exchanges=self.exchanges[:-1],
            strong=self.strong,
            parent=self.parent.number if self.parent else None,
            reasoning=self.code.reasoning,
            code=self.code.source,
            completion=self.code.completion,
            load_error=self.run.load_error,
            passed=sorted(self.passing()),
            failures=[Failure(case=n, message=r.message, expected=r.expected, actual=r.actual) for n, r in failures],
            undone=self.undone,
        )
