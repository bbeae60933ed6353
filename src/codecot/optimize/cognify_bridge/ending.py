"""Chooses the best recipe of a finished search, and says how to use it."""

import logging
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from cognify.optimizer.core.flow import TrialLog
from cognify.optimizer.evaluator import EvalTask

from codecot.optimize.cognify_bridge.cogs import recipe_of
from codecot.optimize.cognify_bridge.evaluator import Evaluator, summarize
from codecot.optimize.cognify_bridge.search import Search
from codecot.terminal import printable

log = logging.getLogger(__name__)

_FINALISTS = 3


@dataclass
class _Entry:
    path: Path
    trial: TrialLog
    passed: dict[str, float] = field(default_factory=dict)  # by split

    def rank(self) -> tuple[float, float]:
        return -sum(self.passed.values()), self.trial.price


def name_the_best(search: Search, front: list[TrialLog], evaluator: Evaluator, workflow: str) -> None:
    """Cognify looks at the train split alone. The best of its Pareto front also run on val, and both splits count."""
    tasks = {split: len(search.problems(split)) for split in ("train", "val")}
    entries = [
        _Entry(
            search.folder.cogs / f"Optimization_{number}.cog", trial, {"train": round(trial.score * tasks["train"], 6)}
        )
        for number, trial in enumerate(front, start=1)
    ]
    entries.sort(key=_Entry.rank)
    for entry in entries[:_FINALISTS] if tasks["val"] else []:
        log.info("Checking %s on the val split", entry.path.stem)
        # Read afresh, because Cognify empties a trial's task when it writes the .cog file.
        result = evaluator.get_score("eval", EvalTask.from_dict(search.folder.trials()[entry.trial.id]["eval_task"]))
        entry.passed["val"] = sum(result.scores)
        log.info("  %s", summarize(result, evaluator.unit))
    entries.sort(key=_Entry.rank)

    lines = ["", "The Pareto front, best first:"]
    for entry in entries:
        scores = ", ".join(f"{split} {passed:g}/{tasks[split]}" for split, passed in entry.passed.items())
        lines.append(f"  {entry.path.stem}: {scores}, {evaluator.unit.spell(entry.trial.price)} a task")
        lines.append(f"    {recipe_of(entry.trial.params)}")
    best = entries[0]
    lines += [
        f"Best: {best.path}",
        f"Use it:  codecot run --cog {shlex.quote(str(best.path))} --split test --out runs/best",
        f"Or test it with Cognify:  cognify evaluate {shlex.quote(workflow)} --select {best.path.stem}",
        "It was chosen on these tasks, so expect less on others.",
    ]
    if not any(best.passed.values()):
        lines.append("No recipe passed any task, so this is only the cheapest. Try more tasks or a stronger model.")
    if recipe_of(best.trial.params).examples:
        lines.append("It runs the docstrings' examples, which can overlap the hidden tests: say so with its scores.")
    print(printable("\n".join(lines)))
