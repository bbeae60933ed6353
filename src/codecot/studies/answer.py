"""What a set of runs comes to: which did best, by how much, whether that is beyond noise, and what it cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from codecot.exchange import Cost
from codecot.recipe import STRATEGIES
from codecot.studies.comparison import SIGNIFICANCE, Comparison, compare
from codecot.studies.names import NamedRun, pool_seeds
from codecot.studies.results import Run
from codecot.studies.statistics import p_in_words
from codecot.wording import counted


@dataclass(frozen=True)
class Answer:
    """`comparison` goes from `baseline` to `best`. It is None where they are one run, or share no answered task."""

    best: NamedRun
    baseline: NamedRun
    comparison: Comparison | None
    runs: int  # how many the best was picked from
    best_without_examples: NamedRun | None  # only where the best ran the docstrings' examples

    @property
    def headline(self) -> str:
        """The best run and its score, in one sentence."""
        if self.runs == 1:
            return f"{self.best.name} passed {_score(self.best.run)}."
        if self.best is self.baseline:
            return f"Nothing beat {self._baseline_name}, which passed {_score(self.best.run)}."
        return f"{self.best.name} did best: it passed {_score(self.best.run)}."

    @property
    def gain(self) -> str:
        """The gain over the baseline, and whether it is beyond noise. Empty where there is nothing to compare."""
        if self.comparison is None:
            return ""
        change, noise = self.comparison, "within" if self.comparison.within_noise else "beyond"
        if not change.difference:
            return f"That is the same score as {self._baseline_name}."
        return (
            f"That is {abs(100 * change.difference):.1f} points {'less' if change.difference < 0 else 'more'} than "
            f"{self._baseline_name} at {change.before.pass_at_1:.1%}, and {noise} noise ({p_in_words(change.p)})."
        )

    @property
    def cost(self) -> str:
        """What an answer of the best run cost, beside one of the baseline."""
        (tokens, dollars), (base_tokens, base_dollars) = map(answer_cost, (self.best.run, self.baseline.run))
        text = f"It used {tokens:,.0f} tokens a task"
        if dollars:
            text += f", or ${1000 * dollars:,.2f} for 1,000 tasks"
        if self.best is self.baseline or not base_tokens:
            return f"{text}."
        if dollars and base_dollars:
            return f"{text}: {dollars / base_dollars:.1f} times the dollars of {self.baseline.name}."
        return f"{text}: {tokens / base_tokens:.1f} times the tokens of {self.baseline.name}."

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before quoting the answer."""
        return list(self._caveats())

    def in_words(self) -> str:
        return " ".join(filter(None, [self.headline, self.gain, self.cost, *self.caveats]))

    def as_json(self) -> dict[str, Any]:
        return {
            "best": _figures(self.best),
            "baseline": _figures(self.baseline),
            "comparison": self.comparison and self.comparison.as_json(),
            "runs": self.runs,
            "best_without_examples": self.best_without_examples and _figures(self.best_without_examples),
            "text": self.in_words(),
        }

    @property
    def _baseline_name(self) -> str:
        return f"the plain prompt ({self.baseline.name})" if is_plain(self.baseline.run) else self.baseline.name

    def _caveats(self) -> Iterator[str]:
        if not (self.best.run.is_complete and self.baseline.run.is_complete):
            yield "The runs are incomplete, so this covers only the tasks that were answered."
        # Bonferroni's correction: the best of many runs gains something by luck alone.
        if self.comparison and self.comparison.p < SIGNIFICANCE <= self.comparison.p * (self.runs - 1):
            yield f"As the best of {self.runs} runs it may still be luck, so confirm it on other tasks."
        if ran_examples(self.best.run):
            yield f"{self.best.name} runs the examples in each task's docstring, and those overlap the hidden tests."
        if other := self.best_without_examples:
            yield f"Without them the best is {other.name}, with {_score(other.run)}."


def find_answer(runs: Sequence[NamedRun], best: NamedRun | None = None) -> Answer | None:
    """The answer of runs on the same tasks, or None if none has a result.

    The best run has the highest pass@1, and the cheaper wins a tie. A search passes its own winner as `best`.
    """
    answered = [named for named in pool_seeds(runs) if named.run.results]
    if not answered:
        return None
    rivals = [named for named in answered if named.run.is_complete] or answered
    best = best or min(rivals, key=_rank)
    baseline = baseline_of(best, answered)
    is_paired = best is not baseline and best.run.by_task().keys() & baseline.run.by_task().keys()
    without = [named for named in rivals if not ran_examples(named.run)] if ran_examples(best.run) else []
    comparison = compare(baseline.run, best.run) if is_paired else None
    return Answer(best, baseline, comparison, len(answered), min(without, key=_rank, default=None))


def baseline_of(named: NamedRun, runs: Sequence[NamedRun]) -> NamedRun:
    """What a run is set against: the plain prompt on its model if that is among `runs`, and else the first of them."""
    own = named.run.settings

    def unlikeness(other: NamedRun) -> tuple[bool, ...]:
        theirs = other.run.settings
        is_standard = all(getattr(theirs.recipe, knob) == value for knob, value in STRATEGIES["standard"])
        return theirs.model != own.model, not is_plain(other.run), not is_standard, theirs.samples != own.samples

    return min(runs, key=unlikeness)


def is_plain(run: Run) -> bool:
    """Whether the run asked once, for code alone. Tuned prompts or a workflow may make `standard` something else."""
    return run.settings.recipe == STRATEGIES["standard"] and not (run.settings.prompts or run.settings.workflow)


def ran_examples(run: Run) -> bool:
    return any(case.origin == "example" for result in run.results for case in result.solution.tests)


def answer_cost(run: Run) -> tuple[float, float | None]:
    """The mean tokens and dollars of an answer. Each is charged in full, even where samples shared their tests."""
    total, answers = Cost.total(result.solution.cost for result in run.results), len(run.results)
    return total.tokens / answers, None if total.dollars is None else total.dollars / answers


def _rank(named: NamedRun) -> tuple[float, float, float]:
    tokens, dollars = answer_cost(named.run)
    return -round(named.run.pass_at() or 0, 9), dollars or 0, tokens


def _score(run: Run) -> str:
    tasks = len(run.by_task())
    if len(run.results) > tasks:
        return f"{run.pass_at():.1%} of its {len(run.results):,} answers to {counted(tasks, 'task')}"
    return f"{run.passed:,} of {counted(tasks, 'task')} ({run.pass_at():.1%})"


def _figures(named: NamedRun) -> dict[str, Any]:
    tokens, dollars = answer_cost(named.run)
    return {
        "name": named.name,
        "model": named.run.settings.model.name,
        "recipe": dict(named.run.settings.recipe),
        "pass@1": named.run.pass_at(),
        "tokens_a_task": tokens,
        "dollars_a_task": dollars,
        "used_examples": ran_examples(named.run),
    }
