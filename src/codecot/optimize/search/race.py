"""One entrant's race: a few tasks at a time, for as long as it has a chance against those that have finished."""

import math
from collections.abc import Sequence

from codecot.optimize.search.examiner import Examiner
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.ranking import ranked
from codecot.optimize.search.trial import Entrant, Sheet, Trial

_LAPS = 5
_SHORTEST_LAP = 4
# Behind by this many tasks and by one standard error of the sign test. That is bold, but a recipe that is dropped by
# bad luck has near relatives, and they get their first laps free.
_LEAST_DEFICIT = 2
# New requests a task up to which a recipe may run on for a place on the Pareto front, with no hope of the lead.
_NEARLY_FREE = 0.25
_FAR_TOO_DEAR = 1.5
_MOST_UNASKED = 0.5


def race(entrant: Entrant, earlier: Sequence[Trial], examiner: Examiner) -> Trial:
    plan, sheet = examiner.plan, Sheet(entrant=entrant)
    course, finishers = plan.course, [trial for trial in earlier if trial.finished]
    lap_length = max(_SHORTEST_LAP, math.ceil(len(course) / _LAPS))

    for start in range(0, len(course), lap_length):
        tasks = course[start : start + lap_length]
        lap, was_covered = examiner.examine(entrant, tasks, plan.allowance_for("train"))
        sheet = sheet.plus(lap)
        if not was_covered:
            return Trial(**dict(sheet), ending="allowance spent")
        if len(sheet.unasked) > _MOST_UNASKED * len(course):
            return Trial(**dict(sheet), ending="unaskable")
        if not (finishers and sheet.marks) or start + lap_length >= len(course):
            continue
        if not plan.affords(sheet.cost / _FAR_TOO_DEAR):
            return Trial(**dict(sheet), ending="too dear")
        is_nearly_free = len(lap.replies) <= _NEARLY_FREE * len(tasks)
        if any(is_behind(sheet, rival) for rival in _rivals(sheet, finishers, plan, is_nearly_free)):
            return Trial(**dict(sheet), ending="outrun")
    return Trial(**dict(sheet), ending="finished")


def is_behind(sheet: Sheet, rival: Sheet) -> bool:
    """Paired: only the tasks on which the two differ say anything."""
    pairs = [(mark.passed, rival.marks[task].passed) for task, mark in sheet.marks.items() if task in rival.marks]
    wins, losses = pairs.count((True, False)), pairs.count((False, True))
    return losses - wins >= max(_LEAST_DEFICIT, math.sqrt(wins + losses))


def _rivals(sheet: Sheet, finishers: Sequence[Trial], plan: Plan, is_nearly_free: bool) -> list[Trial]:
    """The best that costs no more, since losing to it bars the Pareto front; and the leader, if running on is dear."""
    alongside = ((trial, trial.on(sheet.marks)) for trial in finishers)
    cheaper = [trial for trial, part in alongside if part.marks and part.cost <= sheet.on(part.marks).cost]
    leader = [] if is_nearly_free else ranked([trial for trial in finishers if plan.affords(trial.cost)])[:1]
    return ranked(cheaper)[:1] + leader
