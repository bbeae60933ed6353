"""All that has been asked and tried for one task."""

from collections.abc import Sequence
from typing import Literal

import dspy

from codecot.exchange import Exchange
from codecot.models.model import Model
from codecot.parsing.code import Code
from codecot.pipeline.environment import Environment
from codecot.pipeline.version import Version
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Case, Doubt, Solution, Verdict

# Draft i of sample s is draw s + i * stride. So the samples of pass@k never share a draft with each other, and a
# single greedy run's ensemble (s = 0) is draws 0, 1, 2...
_SAMPLE_STRIDE = 1_000_003


class Trail:
    """Asks the program's modules for drafts, tests and repairs, runs each version, and keeps the record."""

    def __init__(self, program: dspy.Module, model: Model | None, bench: Environment, sample: int) -> None:
        self.bench = bench
        self.cases: list[Case] = []
        self.versions: list[Version] = []
        self.doubts: list[Doubt] = []
        self._program = program
        self._sample = sample
        self._asked = {"prompt": bench.task.prompt, "function": bench.task.entry_point, "model": model}
        self._exchanges: list[Exchange] = []
        self._runs: dict[str, CasesRun] = {}
        self._is_testing = False

    @property
    def drafts(self) -> list[Version]:
        return [version for version in self.versions if version.kind == "draft"]

    def first_draft(self, *, examples: bool, needs_tests: bool, writes_tests: bool) -> Version:
        """Drafts, then gathers the tests that it and all later versions run on."""
        exchange = self._ask_for_draft()
        self.cases = self.bench.given_tests(examples)
        self._is_testing = needs_tests or bool(self.cases)
        if needs_tests and writes_tests:
            self.bench.on_request("tests")
            tests = self._exchanges[self._keep(self._program.test_writer(**self._asked).exchange)]
            given = {case.source for case in self.cases}
            self.cases += [
                case for case in self.bench.read_tests(tests.reply, tests.cut_off) if case.source not in given
            ]
        return self._try("draft", exchange)

    def draft(self) -> Version:
        return self._try("draft", self._ask_for_draft())

    def repair(self, version: Version, feedback: str) -> Version:
        self.bench.on_request("refine")
        answer = self._program.refine(code=version.code.source, feedback=feedback, **self._asked)
        return self._try("repair", self._keep(answer.exchange), parent=version)

    def solution(self, chosen: Version, reason: str) -> Solution:
        return Solution(
            code=self.bench.whole_program(chosen.code),
            verdict=self._verdict(chosen),
            chosen=chosen.number,
            reason=reason,
            attempts=[version.record() for version in self.versions],
            tests=self.cases,
            doubted=self.doubts,
            exchanges=self._exchanges,
        )

    def _verdict(self, chosen: Version) -> Verdict:
        doubted = {doubt.case for doubt in self.doubts}
        if chosen.needs_repair(doubted):
            return "failing"
        if not self._is_testing:
            return "untested"
        return "passed" if chosen.passing(doubted) else "no usable tests"

    def _ask_for_draft(self) -> int:
        self.bench.on_request("draft")
        index = len(self.drafts)
        draw = self._sample + index * _SAMPLE_STRIDE if self._sample else index
        return self._keep(self._program.draft(sample=draw, **self._asked).exchange)

    def _keep(self, exchange: Exchange) -> int:
        """A request that comes up twice is answered from the store, and so it counts once."""
        keys = [known.key for known in self._exchanges]
        if exchange.key in keys:
            return keys.index(exchange.key)
        self._exchanges.append(exchange)
        return len(keys)

    def _try(self, kind: Literal["draft", "repair"], exchange: int, parent: Version | None = None) -> Version:
        code = self.bench.read_code(self._exchanges[exchange].reply)
        version = Version(len(self.versions), kind, exchange, code, self._run(code), parent)
        self.versions.append(version)
        self.bench.on_attempt(version.record(), self.cases)
        return version

    def _run(self, code: Code) -> CasesRun:
        if not code.source:
            return _not_loaded("The reply held no code.", self.cases)
        if not self._is_testing:
            return CasesRun(load_error=None, results=())
        if code.completion not in self._runs:
            self._runs[code.completion] = self.bench.run(code, self.cases)
        return self._runs[code.completion]


def _not_loaded(why: str, cases: Sequence[Case]) -> CasesRun:
    result = CaseResult(status="error", message=why, expected=None, actual=None, outputs=())
    return CasesRun(load_error=why, results=(result,) * len(cases))
