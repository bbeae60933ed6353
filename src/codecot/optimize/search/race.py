"""A race: a lap of a few tasks at a time, for each entrant that still has a chance."""

import math
from collections.abc import Sequence

from codecot.optimize.search.examiner import Examiner
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.ranking import leader_of, ranked
from codecot.optimize.search.spending import has_stalled
from codecot.optimize.search.trial import Ending, Entrant, Sheet, Trial, most_requests

_LAPS = 5
_SHORTEST_LAP = 4
_ONE_GOES_ON_IN = 3
# Behind by this many tasks and by one standard error of the sign test. That is bold, but a recipe that is dropped by
# bad luck has near relatives, and they get their first laps free.
_LEAST_DEFICIT = 2
# New requests a task up to which a recipe may run on for a place on the Pareto front, with no hope of the lead.
_NEARLY_FREE = 0.25
_FAR_TOO_DEAR = 1.5
_MOST_UNASKED = 0.5


def race(entrants: Sequence[Entrant], earlier: Sequence[Trial], examiner: Examiner) -> list[Trial]:
    """Each entrant runs against the trials that have finished. Of several, only the best third goes on after a lap."""
    plan = examiner.plan
    course, finishers = plan.course, [trial for trial in earlier if trial.finished]
    sheets = {entrant: Sheet(entrant=entrant) for entrant in entrants}
    allowance = 0 if has_stalled(earlier, plan) else plan.allowance_for("train")
    endings: dict[Entrant, Ending] = {}

    ahead = course
    while ahead and (field := [entrant for entrant in entrants if entrant not in endings]):
        length = _lap_length(field, len(course), allowance - len(examiner.ledger.keys))
        tasks, ahead = ahead[:length], ahead[length:]
        for entrant in field:
            lap, was_covered = examiner.examine(entrant, tasks, allowance)
            # Of a lap that was cut short only the easy tasks have marks, and they would flatter.
            sheet = sheets[entrant] = sheets[entrant].plus(lap if was_covered else lap.model_copy(update={"marks": {}}))
            if not was_covered:
                endings[entrant] = "allowance spent" if allowance else "not worth more requests"
            elif len(sheet.unasked) > _MOST_UNASKED * len(course):
                endings[entrant] = "unaskable"
            elif ahead and (ending := _hopeless(sheet, len(lap.replies) / len(tasks), finishers, plan)):
                endings[entrant] = ending
        if ahead:
            running = [sheets[entrant] for entrant in field if entrant not in endings]
            running.sort(key=lambda sheet: -_prospect(sheet, earlier, len(course)))
            endings |= {sheet.entrant: "outrun" for sheet in running[math.ceil(len(field) / _ONE_GOES_ON_IN) :]}
    return [
        Trial(**dict(sheet), ending=endings.get(entrant, "finished"), still_racing=len(sheets) - place)
        for place, (entrant, sheet) in enumerate(sheets.items(), start=1)
    ]


def is_behind(sheet: Sheet, rival: Sheet) -> bool:
    """Paired: only the tasks on which the two differ say anything."""
    pairs = [(mark.passed, rival.marks[task].passed) for task, mark in sheet.marks.items() if task in rival.marks]
    wins, losses = pairs.count((True, False)), pairs.count((False, True))
    return losses - wins >= max(_LEAST_DEFICIT, math.sqrt(wins + losses))


def _lap_length(field: Sequence[Entrant], tasks: int, requests_left: int) -> int:
    """A crowded lap is dear, so it is half as long. It may take half of what is left, so that its winner can finish."""
    if len(field) == 1:
        return max(_SHORTEST_LAP, math.ceil(tasks / _LAPS))
    affordable = requests_left // 2 // sum(most_requests(entrant.recipe) for entrant in field)
    return max(1, min(affordable, max(_SHORTEST_LAP, math.ceil(tasks / _LAPS / 2))))


def _hopeless(sheet: Sheet, new_requests: float, finishers: Sequence[Trial], plan: Plan) -> Ending | None:
    if not (finishers and sheet.marks):
        return None
    if not plan.affords(sheet.cost / _FAR_TOO_DEAR):
        return "too dear"
    alongside = ((trial, trial.on(sheet.marks)) for trial in finishers)
    cheaper = [trial for trial, part in alongside if part.marks and part.cost <= sheet.on(part.marks).cost]
    # Losing to one that costs no more bars the Pareto front. Losing to the leader matters if running on is dear.
    rivals = ranked(cheaper)[:1]
    if new_requests > _NEARLY_FREE and (leader := leader_of(finishers, plan)):
        rivals.append(leader)
    return "outrun" if any(is_behind(sheet, rival) for rival in rivals) else None


def _prospect(sheet: Sheet, earlier: Sequence[Trial], tasks: int) -> float:
    """Passes so far, and on the tasks to come as many as its family's first trial would get."""
    relative = next((trial for trial in earlier if trial.entrant.family == sheet.entrant.family and trial.marks), None)
    return sheet.passed + (tasks - len(sheet.marks)) * (relative.quality if relative else 0)
