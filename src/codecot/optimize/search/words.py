"""A search's findings in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from codecot.columns import in_columns
from codecot.optimize.common import command_to_use
from codecot.optimize.search.effects import Effect, knob_effects
from codecot.optimize.search.findings import Findings
from codecot.optimize.units import Unit
from codecot.recipe import spell
from codecot.studies.comparison import Comparison, Side
from codecot.studies.statistics import with_interval


def in_words(findings: Findings) -> str:
    facts = findings.as_json()
    parts = [
        _overview(facts),
        _table("The Pareto front on train, cheapest first:", facts["front"], facts),
        _table("The finalists, ranked by the passes to expect on train and val together:", facts["finalists"], facts),
        _knobs(knob_effects(findings.trials), findings),
        _verdict(findings, facts),
        _caveats(facts),
    ]
    return "\n\n".join(filter(None, ("\n".join(part) for part in parts)))


def _overview(facts: dict[str, Any]) -> Iterator[str]:
    endings = ", ".join(f"{count} {ending}" for ending, count in facts["endings"].items())
    yield f"Tried {facts['recipes_evaluated']} of {facts['recipes_in_space']:,} distinct recipes ({endings})."
    yield "They used {requests:,} requests, stored or fresh, of an allowance of {allowance:,}.".format_map(facts)


def _table(title: str, rows: Sequence[dict[str, Any]], facts: dict[str, Any]) -> Iterator[str]:
    splits = [split for split in ("train", "val") if all(split in row for row in rows)]
    lines = [
        [
            row["name"],
            *([row["model"]] if len(facts["models"]) > 1 else []),
            *("{} {passed}/{tasks}".format(split, **row[split]) for split in splits),
            f"{Unit(facts['cost_unit']).spell(row['cost'])} a task",
            row.get("file") or f"expected {row['expected']:.1f}",
        ]
        for row in rows
    ]
    yield title
    yield from (f"  {line}" for line in in_columns(lines))


def _knobs(effects: Sequence[Effect], findings: Findings) -> Iterator[str]:
    varied = {knob for knob, values in findings.settings.space.values.items() if len(values) > 1}
    if not effects:
        return
    yield "Which knobs mattered on train, by pairs of recipes that differ in one (a hint, not a test):"
    yield from (f"  {line}" for line in in_columns([_effect(effect) for effect in effects]))
    if unpaired := sorted(varied - {effect.knob for effect in effects}):
        yield f"  Not measured, for want of such a pair: {', '.join(unpaired)}"


def _effect(effect: Effect) -> list[str]:
    low, high = (f"{100 * bound:+.0f}" for bound in effect.interval)
    noise = ", within noise" if effect.certain_part <= 0 else ""
    return [
        f"{effect.knob} {spell(effect.before)} to {spell(effect.after)}",
        f"{100 * effect.difference:+4.0f} points ({low} to {high}{noise})",
    ]


def _verdict(findings: Findings, facts: dict[str, Any]) -> Iterator[str]:
    best, folder, test = findings.winner.setup, findings.folder, findings.against("standard")
    yield f"Best: {best.recipe} on {best.model}"
    yield f"Written to {folder.best}, and plotted in {folder.plot}"
    yield "Use it, with the flags that chose this search's models and data:"
    yield f"  {command_to_use(folder.best, findings.needed_workflow(best))}"
    if test is None:
        yield "No test task was scored, and the scores above flatter the winner."
        return
    yield f"On {test.tasks} test tasks, which had no part in the choice:"
    if findings.name(best) == "standard":
        yield f"  standard  {_score(test, test.before)}"
        yield "  The winner is standard itself, so there is no gain to measure."
        return
    yield f"  best      {_score(test, test.after)}"
    yield from _beside("standard", test)
    if (beside := findings.against("strategy")) and findings.strategy:
        name = facts["strategy"]["name"]
        if findings.strategy.setup == best:
            yield f"  The winner is the named strategy {name}."
        elif findings.test_runs["strategy"] == findings.test_runs["standard"]:
            yield "  No other named strategy did better than standard before the test."
        else:
            yield from _beside(name, beside, ", the best named strategy on train and val")


def _beside(name: str, test: Comparison, note: str = "") -> Iterator[str]:
    yield f"  {name:<9} {_score(test, test.before)}{note}"
    yield f"    best against it: {test.change_in_words()}: {len(test.fixed)} fixed, {len(test.broken)} broken"
    yield f"    {test.verdict_in_words()}"
    yield f"    {test.cost_in_words()}"


def _score(test: Comparison, side: Side) -> str:
    return f"{round(side.pass_at_1 * test.tasks)} passed, {with_interval(side.pass_at_1, side.interval)}"


def _caveats(facts: dict[str, Any]) -> Iterator[str]:
    if facts["used_examples"]:
        yield "The winner executed the docstrings' examples. They overlap the hidden tests, so say so beside its score."
    if facts["winners_tested"] > 1:
        yield f"The test split has now seen {facts['winners_tested']} winners. Choosing among them by it would flatter."
    if spent := facts["endings"].get("allowance spent"):
        yield f"The allowance ran out for {spent} recipes. A larger --allowance, in another --out, would finish them."
    if missing := facts["endings"].get("not recorded"):
        yield f"The replay lacks replies for {missing} recipes, which were left out. A live search might choose one."
    if unasked := facts["unasked"]:
        task, why = next(iter(unasked.items()))
        yield f"Tasks that some recipe could not ask, left out of its scores: {len(unasked)}. {task}: {why}"
