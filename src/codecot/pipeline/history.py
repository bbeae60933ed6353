"""All that has been asked and tried for one task."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import dspy

from codecot.exchange import Exchange
from codecot.models.model import Model
from codecot.modules.adapter import fenced
from codecot.modules.reading import code_in, tests_in
from codecot.parsing.code import Code
from codecot.pipeline.environment import Environment
from codecot.pipeline.parts import Output, call_part
from codecot.pipeline.version import Version
from codecot.recipe import Recipe
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Case, Doubt, Solution, Verdict

_SAMPLE_STRIDE = 1_000_003
_MOST_UPCOMING = 64  # more than any batch holds


def draw_number(index: int, sample: int, seed: int) -> int:
    """The sample number in the request for draft `index`. Only 0 is greedy.

    The samples of pass@k share no draft with each other, and neither do two seeds, but for the greedy one.
    """
    draw = sample + index * _SAMPLE_STRIDE if sample else index
    if not (seed and draw):
        return draw
    # Further drafts keep consecutive numbers, which a server can write in one batch, and stay within 31 bits.
    return draw + int.from_bytes(hashlib.sha256(str(seed).encode()).digest()) % 2**30


class History:
    """Asks the program's parts for drafts, tests and repairs, runs each version, and keeps the record."""

    def __init__(
        self,
        program: dspy.Module,
        recipe: Recipe,
        model: Model | None,
        environment: Environment,
        sample: int,
        seed: int,
    ) -> None:
        self.environment = environment
        self.cases: list[Case] = environment.given_tests(recipe.examples)
        self.versions: list[Version] = []
        self.doubts: list[Doubt] = []
        self._program, self._model, self._sample, self._seed = program, model, sample, seed
        self._recipe = recipe
        self._task = {"prompt": environment.task.prompt, "function": environment.task.entry_point}
        self._exchanges: dict[str, Exchange] = {}
        self._runs: dict[str, CasesRun] = {}
        self._is_testing = recipe.runs_tests or bool(self.cases)

    @property
    def drafts(self) -> list[Version]:
        return [version for version in self.versions if version.kind == "draft"]

    @property
    def doubted(self) -> set[int]:
        return {doubt.case for doubt in self.doubts}

    def draft(self, strong_model: Model | None = None) -> Version:
        """One more draft. The model's tests come with the first, and all later versions run on the same."""
        recipe, is_strong = self._recipe, strong_model is not None
        index = sum(draft.strong == is_strong for draft in self.drafts)
        most = min(max(index + 1, recipe.escalate if is_strong else recipe.ensemble), index + _MOST_UPCOMING)
        draw, *upcoming = (draw_number(number, self._sample, self._seed) for number in range(index, most))
        self.environment.on_request("draft")
        output = call_part(self._program, "draft", self._task, strong_model or self._model, draw, upcoming)
        self._keep(output)
        if not self.versions and recipe.writes_tests:
            # A user's draft may write no tests, and a search turns `inline_tests` on for it all the same.
            has_tests = recipe.inline_tests and hasattr(output.prediction, "tests")
            self._add_tests(output if has_tests else self._ask_for_tests())
        return self._try("draft", output, self._code(output, "code"), strong=is_strong)

    def repair(self, version: Version, feedback: str) -> Version:
        self.environment.on_request("refine")
        inputs = self._task | {"code": version.code.source, "feedback": feedback}
        output = call_part(self._program, "refine", inputs, self._model)
        return self._try("repair", output, self._code(output, "repair"), parent=version)

    def solution(self, chosen: Version, reason: str) -> Solution:
        return Solution(
            code=self.environment.whole_program(chosen.code),
            verdict=self._verdict(chosen),
            chosen=chosen.number,
            reason=reason,
            attempts=[version.record() for version in self.versions],
            tests=self.cases,
            doubted=self.doubts,
            exchanges=list(self._exchanges.values()),
        )

    def _verdict(self, chosen: Version) -> Verdict:
        if chosen.needs_repair(self.doubted):
            return "failing"
        if not self._is_testing:
            return "untested"
        return "passed" if chosen.passing(self.doubted) else "no usable tests"

    def _ask_for_tests(self) -> Output:
        self.environment.on_request("tests")
        return call_part(self._program, "test_writer", self._task, self._model)

    def _add_tests(self, output: Output) -> None:
        self._keep(output)
        tests, last = output.text("tests"), getattr(output.prediction, "exchange", None)
        if isinstance(last, Exchange) and tests == tests_in(last.reply, self._task["function"]):
            cases = self.environment.read_tests(last.reply, last.cut_off)
        else:
            cases = self.environment.read_tests(_as_reply(tests), cut_off=False)
        given = {case.source for case in self.cases}
        self.cases += [case for case in cases if case.source not in given]

    def _code(self, output: Output, field: str) -> Code:
        code, last = output.text(field), getattr(output.prediction, "exchange", None)
        # Where a part handed on just what was read from its reply, the environment reads that reply itself: a user's
        # module takes methods and imports from it that a lone function has no use for.
        if isinstance(last, Exchange) and code == code_in(last.reply, *self._task.values()).source:
            return self.environment.read_code(last.reply)
        return replace(self.environment.read_code(_as_reply(code)), reasoning=output.reasoning)

    def _keep(self, output: Output) -> list[int]:
        """Where its requests stand in the record. One that comes up twice is paid for once, and so it counts once."""
        for exchange in output.exchanges:
            self._exchanges.setdefault(exchange.key, exchange)
        keys = list(self._exchanges)
        return [keys.index(exchange.key) for exchange in output.exchanges]

    def _try(
        self,
        kind: Literal["draft", "repair"],
        output: Output,
        code: Code,
        parent: Version | None = None,
        strong: bool = False,
    ) -> Version:
        version = Version(len(self.versions), kind, self._keep(output), code, self._run(code), parent, strong)
        self.versions.append(version)
        self.environment.on_attempt(version.record(), self.cases)
        return version

    def _run(self, code: Code) -> CasesRun:
        if not code.source:
            return _not_loaded("The reply held no code.", self.cases)
        if not self._is_testing:
            return CasesRun(load_error=None, results=())
        if code.completion not in self._runs:
            self._runs[code.completion] = self.environment.run(code, self.cases)
        return self._runs[code.completion]


def _as_reply(text: str) -> str:
    """A part may return bare code, or the fenced block that its model wrote."""
    return text if any(line.startswith("```") for line in text.splitlines()) else fenced(text)


def _not_loaded(why: str, cases: Sequence[Case]) -> CasesRun:
    result = CaseResult(status="error", message=why, expected=None, actual=None, outputs=())
    return CasesRun(load_error=why, results=(result,) * len(cases))
