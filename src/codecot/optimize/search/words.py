"""A search's findings in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from codecot.optimize.search.effects import Effect, Setting, knob_effects
from codecot.optimize.search.findings import Findings
from codecot.optimize.search.plan import spell_cost
from codecot.optimize.space import spell
from codecot.recipe import STRATEGIES, Recipe
from codecot.studies.statistics import with_interval


def in_words(findings: Findings) -> str:
    facts = findings.as_json()
    parts = [
        _overview(facts),
        _table("The Pareto front on train, cheapest first:", facts["front"], facts),
        _table("The finalists, ranked on train and val together:", facts["finalists"], facts),
        _knobs(knob_effects(findings.trials), findings),
        _verdict(findings),
        _caveats(facts),
    ]
    return "\n\n".join(filter(None, ("\n".join(part) for part in parts)))


def _overview(facts: dict[str, Any]) -> Iterator[str]:
    endings = ", ".join(f"{count} {ending}" for ending, count in facts["endings"].items())
    yield f"Tried {facts['recipes_evaluated']} of {facts['recipes_in_space']} distinct recipes ({endings})."
    yield "They used {requests:,} requests, stored or fresh, of an allowance of {allowance:,}.".format_map(facts)


def _table(title: str, rows: Sequence[dict[str, Any]], facts: dict[str, Any]) -> Iterator[str]:
    lines = [
        [
            *("{} {passed}/{tasks}".format(split, **row[split]) for split in ("train", "val") if split in row),
            spell_cost(row["cost"], facts["cost_unit"]),
            *([row["model"]] if len(facts["models"]) > 1 else []),
            str(Recipe(**row["recipe"])).removesuffix(" tests=on"),
            row.get("file", ""),
        ]
        for row in rows
    ]
    widths = [max(len(line[column]) for line in lines) for column in range(min(map(len, lines)))]
    yield title
    for line in lines:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(line, [*widths, 0], strict=False)).rstrip()


def _knobs(effects: Sequence[Effect], findings: Findings) -> Iterator[str]:
    varied = {knob for entrant in findings.plan.entrants for knob in entrant.differs_in(findings.plan.entrants[0])}
    if varied:
        yield "Which knobs mattered on train, by pairs of recipes that differ in one (a hint, not a test):"
    for effect in effects:
        change = f"{effect.knob} {_spelled(effect.before)} to {_spelled(effect.after)}"
        low, high = (f"{100 * bound:+.0f}" for bound in effect.interval)
        noise = ", within noise" if effect.certain_part <= 0 else ""
        yield f"  {change:<20}{100 * effect.difference:+4.0f} points ({low} to {high}{noise})"
    if unpaired := sorted(varied - {effect.knob for effect in effects}):
        yield f"  Not measured, for want of such a pair: {', '.join(unpaired)}"


def _spelled(setting: Setting) -> str:
    return setting if isinstance(setting, str) else spell(setting)


def _verdict(findings: Findings) -> Iterator[str]:
    best, test = findings.winner.entrant, findings.test
    yield f"Best: {best.recipe} on {best.model}"
    yield f"Written to {findings.folder.best}, and plotted in {findings.folder.plot}"
    if test is None:
        yield "No test task was scored, and the scores above flatter the winner."
        return
    yield f"On {test.tasks} test tasks, which had no part in the choice:"
    yield f"  standard  {with_interval(test.before.pass_at_1, test.before.interval)}"
    if best.recipe == STRATEGIES["standard"]:
        yield "  The winner is standard itself, so there is no gain to measure."
        return
    yield f"  best      {with_interval(test.after.pass_at_1, test.after.interval)}"
    yield f"  change    {test.change_in_words()}: {len(test.fixed)} fixed, {len(test.broken)} broken"
    yield f"  {test.verdict_in_words()}"
    yield f"  {test.cost_in_words()}"


def _caveats(facts: dict[str, Any]) -> Iterator[str]:
    if facts["used_examples"]:
        yield "The winner executed the docstrings' examples. They overlap the hidden tests, so say so beside its score."
    if facts["winners_tested"] > 1:
        yield f"The test split has now seen {facts['winners_tested']} winners. Choosing among them by it would flatter."
    if spent := facts["endings"].get("allowance spent"):
        yield f"The allowance ran out for {spent} recipes. A larger --allowance, in another --out, would finish them."
    if unasked := facts["unasked"]:
        task, why = next(iter(unasked.items()))
        yield f"Tasks that some recipe could not ask, left out of its scores: {len(unasked)}. {task}: {why}"
