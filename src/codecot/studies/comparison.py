"""Whether one run really beats another, judged task by task, and which of several did best."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.exchange import Cost
from codecot.recipe import STRATEGIES
from codecot.storage.reading import id_text, read_table
from codecot.studies.runs import Run
from codecot.studies.scoring import Scores
from codecot.studies.statistics import PairedTest
from codecot.studies.summary import pool_seeds
from codecot.wording import counted, first_few

log = logging.getLogger(__name__)

_MOST_NAMES = 12
_VERDICTS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class Comparison(PairedTest):
    """The change in pass@1 on the tasks that two sides share. `before` and `after` are their scores on those.

    With several samples a task, `fixed` and `broken` are the tasks whose share of passing samples rose and fell.
    `headings` says what to call those two.
    """

    def __init__(self, before: Scores, after: Scores, task_ids: Sequence[str]) -> None:
        self.before, self.after, self.tasks = before.only(task_ids), after.only(task_ids), len(task_ids)
        self.left_out = before.tasks - self.tasks, after.tasks - self.tasks
        old, new = self.before.by_task(), self.after.by_task()
        self.fixed = [task_id for task_id in task_ids if new[task_id] > old[task_id]]
        self.broken = [task_id for task_id in task_ids if new[task_id] < old[task_id]]
        self.is_sampled = max(self.before.samples, self.after.samples) > self.tasks
        self.headings = ("Passed more often", "Passed less often") if self.is_sampled else ("Fixed", "Broken")
        super().__init__(new[task_id] - old[task_id] for task_id in task_ids)

    @cached_property
    def cost_change(self) -> Cost | None:
        """After less before. None where a side's cost is unknown."""
        before, after = _cost(self.before), _cost(self.after)
        if before is None or after is None:
            return None
        negated: dict[str, Any] = {name: None if value is None else -value for name, value in before}
        return after + Cost(**negated)

    def cost_text(self) -> str:
        """For example `+2,948 tokens, +$0.0181`. Empty where a side's cost is unknown."""
        if not (change := self.cost_change):
            return ""
        price = "" if change.dollars is None else f", {'-' if change.dollars < 0 else '+'}${abs(change.dollars):,.4f}"
        return f"{change.tokens:+,} tokens{price}"

    def as_json(self) -> dict[str, Any]:
        def side(scores: Scores, left_out: int) -> dict[str, Any]:
            cost = _cost(scores)
            return scores.as_json(is_part=True) | {"left_out": left_out, "cost": cost and cost.model_dump()}

        return {
            "tasks": self.tasks,
            "before": side(self.before, self.left_out[0]),
            "after": side(self.after, self.left_out[1]),
            **{name: getattr(self, name) for name in ("fixed", "broken", "difference", "interval")},
            "test": self.name,
            "p": self.p,
            "within_noise": self.within_noise,
            "cost_change": self.cost_change and self.cost_change.model_dump(),
        }

    def lines(self, *, with_cost: bool = True) -> Iterator[str]:
        yield f"Before: pass@1 {self.before.pass_at()}"
        yield f"After:  pass@1 {self.after.pass_at()}"
        yield f"Change: {self.change()}"
        yield f"{'Within noise' if self.within_noise else f'A {self.verdict}'}: {self.p_text} by the {self.name}."
        for heading, task_ids in zip(self.headings, (self.fixed, self.broken), strict=True):
            yield f"{heading}: {len(task_ids)}" + (f" ({first_few(task_ids, _MOST_NAMES)})" if task_ids else "")
        left_out = " Left out: {:,} answered only before, {:,} only after.".format(*self.left_out)
        yield f"Paired on the {counted(self.tasks, 'task')} that both answered.{left_out * any(self.left_out)}"
        if with_cost and (change := self.cost_change) and (before := _cost(self.before)):
            ratio = f" ({1 + change.tokens / before.tokens:.2f} times the tokens)" if before.tokens else ""
            if before.dollars and change.dollars is not None:
                ratio = f" ({1 + change.dollars / before.dollars:.2f} times the dollars)"
            samples = f", for {self.after.samples:,} samples against {self.before.samples:,}"
            samples *= self.before.samples != self.after.samples
            yield f"Cost: {change.requests:+,} requests, {self.cost_text()}{ratio}{samples}."


def _cost(scores: Scores) -> Cost | None:
    return None if scores.costs is None else Cost.total(scores.costs[task_id] for task_id in scores.verdicts)


def compare(before: Scores | None, after: Scores | None) -> Comparison | None:
    """Pairs two sides, unless they share no answered task. Refuses sides that were graded on different data sets."""
    if before is None or after is None:
        return None
    if before.dataset_sha256 and after.dataset_sha256 and before.dataset_sha256 != after.dataset_sha256:
        names = " and ".join(f"{side.dataset} (hash {str(side.dataset_sha256)[:12]})" for side in (before, after))
        raise InputError(f"These were graded on different data sets, {names}. Run or score both on the same one.")
    shared = [task_id for task_id in before.verdicts if task_id in after.verdicts]
    return Comparison(before, after, shared) if shared else None


class Answer:
    """What some named runs on the same tasks come to: which did best, by how much, and at what cost.

    At least one of them must have a result. Those that differ only in their seed count as one.

    Attributes:
        rivals: The other runs that the best was picked from.
        comparison: From the baseline to the best run. None where they are one run, or share no answered task.
        tied: The rivals that the best run does not beat beyond noise, the cheapest first.
        best_without_examples: Only where the best run ran the docstrings' examples.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = pool_seeds(runs)
        answered = [run for run in self.runs if run.results]
        self.best = best = min(answered, key=_rank)
        self.baseline = baseline_of(best, answered)
        self.rivals = [run for run in answered if run is not best]
        self.comparison = None if best is self.baseline else compare(self.baseline.scores, best.scores)
        changes = {rival: compare(rival.scores, best.scores) for rival in self.rivals}
        tied = [rival for rival, change in changes.items() if change is None or change.verdict != "real gain"]
        self.tied = sorted(tied, key=lambda rival: rival.unit_cost.rank)
        self.is_clear = bool(self.rivals) and not tied
        others = [rival for rival in self.rivals if best.used_examples and not rival.used_examples]
        self.best_without_examples = min(others, key=_rank, default=None)
        name = self.baseline.name
        self._baseline_name = f"the plain prompt ({name})" if _is_plain(self.baseline) else name

    @property
    def headline(self) -> str:
        name, score = self.best.name, _score(self.best)
        if not self.rivals:
            return f"{name} passed {score}."
        if self.best is self.baseline:
            return f"Nothing beat {self._baseline_name}, which passed {score}."
        if self.is_clear:
            return f"{name} did best: it passed {score}."
        names = [rival.name for rival in self.tied]
        tied = " and ".join(names) if len(names) <= 2 else first_few(names, 1)
        return f"{name} scored highest, but within noise of {tied}. It passed {score}."

    @property
    def gain(self) -> str:
        """The gain over the baseline, and whether it is beyond noise. Empty where there is nothing to compare."""
        change = self.comparison
        if change is None or (before := change.before.pass_at()) is None:
            return ""
        if not change.difference:
            return f"That is the same score as {self._baseline_name}."
        return (
            f"That is {abs(100 * change.difference):.1f} points {'less' if change.difference < 0 else 'more'} than "
            f"{self._baseline_name} at {before.value:.1%}, and {change.noise()}."
        )

    @property
    def cost(self) -> str:
        """What an answer of the best run cost, beside one of the baseline."""
        own, usual = self.best.unit_cost, self.baseline.unit_cost
        for unit, ours, theirs in zip(("dollars", "tokens"), own.rank, usual.rank, strict=True):
            if ours and theirs and self.best is not self.baseline:
                return f"It cost {own}: {ours / theirs:.1f} times the {unit} of {self.baseline.name}."
        return f"It cost {own}."

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before quoting the answer."""
        best, k, tries, notes = self.best, self.best.scores.ks[-1], len(self.rivals), []
        if best.missing or self.baseline.missing:
            notes.append("The runs are incomplete, so this covers only the tasks that were answered.")
        elif unfinished := [run.name for run in self.runs if run.missing]:
            notes.append(f"An incomplete run cannot win, so finishing {first_few(unfinished)} may change this.")
        if self.comparison and self.comparison.may_be_luck(tries):
            notes.append(f"As the best of {tries + 1} runs it may still be luck, so confirm it on other tasks.")
        at_k = {each.name: mean.value for each in [best, *self.rivals] if k > 1 and (mean := each.scores.pass_at(k))}
        if best.name in at_k and (leader := max(at_k, key=at_k.__getitem__)) != best.name:
            notes.append(f"At pass@{k}, {leader} leads instead, with {at_k[leader]:.1%} against {at_k[best.name]:.1%}.")
        if best.used_examples:
            notes.append(f"{best.name} runs the examples in each task's docstring, and those overlap the hidden tests.")
        if other := self.best_without_examples:
            notes.append(f"Without them the highest score is that of {other.name}, with {_score(other)}.")
        return notes

    def __str__(self) -> str:
        recipe = f"Its recipe is {self.best.settings.recipe.in_words()}."
        return " ".join(filter(None, [self.headline, self.gain, self.cost, recipe, *self.caveats]))

    def as_json(self) -> dict[str, Any]:
        def figures(run: Run) -> dict[str, Any]:
            return {
                "name": run.name,
                "model": run.settings.model_name(),
                "recipe": dict(run.settings.recipe),
                "pass@1": run.pass_at_1,
                **run.unit_cost.as_json(),
                "dollars_a_task": run.unit_cost.dollars and run.unit_cost.dollars.value / 1000,
                "used_examples": run.used_examples,
            }

        return {
            "best": figures(self.best),
            "baseline": figures(self.baseline),
            "comparison": self.comparison and self.comparison.as_json(),
            "runs": len(self.rivals) + 1,
            "within_noise_of": [rival.name for rival in self.tied],
            "best_without_examples": self.best_without_examples and figures(self.best_without_examples),
            "text": str(self),
        }


def baseline_of(run: Run, runs: Sequence[Run]) -> Run:
    """Picks what a run is set against: the plain prompt on its (first) model if that was run, and else the first."""

    def unlikeness(other: Run) -> tuple[bool, ...]:
        own, theirs = run.settings, other.settings
        is_standard = all(getattr(theirs.recipe, knob) == value for knob, value in STRATEGIES["standard"])
        is_alike = theirs.model.identity == own.model.identity and not theirs.ladder_models
        return not is_alike, not _is_plain(other), not is_standard, theirs.samples != own.samples

    return min(runs, key=unlikeness)


def _is_plain(run: Run) -> bool:
    """Says whether the run asked once, for code alone. Tuned prompts or a workflow make `standard` something else."""
    return run.settings.recipe == STRATEGIES["standard"] and not (run.settings.prompts or run.settings.workflow)


def _rank(run: Run) -> tuple[float, ...]:
    """Sorts first the complete run with the highest pass@1, and the cheaper of equals."""
    return not run.is_complete, -round(run.pass_at_1, 9), *run.unit_cost.rank


def _score(run: Run) -> str:
    scores = run.scores
    if scores.samples > scores.tasks:
        return f"{run.pass_at_1:.1%} of its {scores.samples:,} answers to {counted(scores.tasks, 'task')}"
    return f"{scores.passed:,} of {counted(scores.tasks, 'task')} ({run.pass_at_1:.1%})"


def read_scores(path: Path) -> Scores:
    """Reads the rows that `codecot score --out` wrote, or another grader's with `task_id` and `passed`."""
    verdicts: dict[str, list[bool]] = {}
    datasets: dict[str, str] = {}  # names, by hash
    for place, row in read_table(path):
        if row.get("status") == "left_out":
            continue
        # `score` notes the data set, and its spelling of the id. Other graders' files have only the row's own id.
        graded_as = row["graded_as"] if isinstance(row.get("graded_as"), dict) else {}
        task_id, where = id_text(graded_as.get("task_id", row.get("task_id"))), f"{path}, {place}"
        if not task_id:
            raise InputError(f'{where}: "task_id" is missing. Give the file that `score --out` wrote.')
        if "passed" not in row:
            raise InputError(f'{where}: the row has no "passed". Grade it first: codecot score SAMPLES --out RESULTS')
        if (verdict := _VERDICTS.get(str(row["passed"]).strip().lower())) is None:
            raise InputError(f'{where}: "passed" must be true or false, not {repr(row["passed"])[:60]}.')
        verdicts.setdefault(task_id, []).append(verdict)
        if "sha256" in graded_as:
            datasets[str(graded_as["sha256"])] = str(graded_as.get("dataset"))
    if not verdicts:
        raise InputError(f"{path} holds no results. `codecot score SAMPLES --out FILE` writes them.")
    if len(datasets) > 1:
        raise InputError(f"{path} mixes results on {' and '.join(datasets.values())}. Keep one data set in a file.")
    if not datasets:
        log.warning("%s does not say which data set it was graded on, so that is not checked.", path)
        return Scores(verdicts)
    ((sha256, name),) = datasets.items()
    return Scores(verdicts, name, sha256)
