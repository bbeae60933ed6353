"""A race: a round of a few tasks at a time, for each setup that still has a chance."""

import math
from collections.abc import Sequence

from codecot.optimize.search.ranking import leader_of, ranked
from codecot.optimize.search.scorer import Scorer
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.spending import has_stalled
from codecot.optimize.search.trial import Ending, Scores, Setup, Trial
from codecot.optimize.sharing import has_most_drafts, most_requests

_ROUNDS = 5
_SHORTEST_ROUND = 4
_FEWEST_GO_ON = 2
# Behind by this many tasks and by one standard error of the sign test. That is bold, but a recipe that is dropped by
# bad luck has near relatives, and they get their first rounds free.
_LEAST_DEFICIT = 2
# New requests a task up to which a recipe may run on for a place on the Pareto front, with no hope of the lead.
_NEARLY_FREE = 0.25
_FAR_TOO_DEAR = 1.5
_MOST_UNASKED = 0.5


def race(setups: Sequence[Setup], earlier: Sequence[Trial], scorer: Scorer) -> list[Trial]:
    """Each setup runs against the trials that have finished. Of several, the better half goes on after a round."""
    settings = scorer.settings
    ahead, finishers = settings.train_order, [trial for trial in earlier if trial.finished]
    total, totals = len(ahead), {setup: Scores(setup=setup) for setup in setups}
    allowance = 0 if has_stalled(earlier, settings) else settings.allowance_for("train")
    endings: dict[Setup, Ending] = {}

    while ahead and (running := [setup for setup in setups if setup not in endings]):
        length = _round_length(running, total, allowance - len(scorer.used.keys))
        tasks, ahead = ahead[:length], ahead[length:]
        for setup in running:
            new, cut_short = scorer.score(setup, tasks, allowance)
            scores = totals[setup] = totals[setup].plus(new)
            rate = len(new.replies) / len(tasks)
            if cut_short:
                endings[setup] = cut_short if allowance else "not worth more requests"
            elif len(scores.unasked) > _MOST_UNASKED * total:
                endings[setup] = "unaskable"
            elif ahead and (ending := _hopeless(scores, rate, finishers, settings, is_alone=len(setups) == 1)):
                endings[setup] = ending
        if ahead:
            left = [totals[setup] for setup in running if setup not in endings]
            left.sort(key=lambda scores: -_prospect(scores, finishers))
            endings |= {scores.setup: "outrun" for scores in left[max(_FEWEST_GO_ON, math.ceil(len(running) / 2)) :]}
    return [
        Trial(**dict(scores), ending=endings.get(setup, "finished"), still_racing=len(totals) - place)
        for place, (setup, scores) in enumerate(totals.items(), start=1)
    ]


def is_behind(scores: Scores, rival: Scores) -> bool:
    """Paired: only the tasks on which the two differ say anything."""
    pairs = [(own.passed, rival.tasks[task].passed) for task, own in scores.tasks.items() if task in rival.tasks]
    wins, losses = pairs.count((True, False)), pairs.count((False, True))
    return losses - wins >= max(_LEAST_DEFICIT, math.sqrt(wins + losses))


def _round_length(running: Sequence[Setup], tasks: int, requests_left: int) -> int:
    """A crowded round is dear, so it is half as long. It may take half of what is left, so that one can finish."""
    if len(running) == 1:
        return max(_SHORTEST_ROUND, math.ceil(tasks / _ROUNDS))
    affordable = requests_left // 2 // sum(most_requests(setup.recipe) for setup in running)
    return max(1, min(affordable, max(_SHORTEST_ROUND, math.ceil(tasks / _ROUNDS / 2))))


def _hopeless(
    scores: Scores, new_requests: float, finishers: Sequence[Trial], settings: SearchSettings, *, is_alone: bool
) -> Ending | None:
    if not (finishers and scores.tasks):
        return None
    if not settings.affords(scores.cost / _FAR_TOO_DEAR):
        return "too dear"
    # Other recipes build on these two: a prompt's first drafts, and the largest pool of drafts so far.
    recipe = scores.setup.recipe
    if not recipe.runs_tests or (is_alone and has_most_drafts(recipe, [trial.setup.recipe for trial in finishers])):
        return None
    alongside = ((trial, trial.on(scores.tasks)) for trial in finishers)
    cheaper = [trial for trial, part in alongside if part.tasks and part.cost <= scores.on(part.tasks).cost]
    # Losing to one that costs no more bars the Pareto front. Losing to the leader matters if running on is dear.
    rivals = ranked(cheaper)[:1]
    if new_requests > _NEARLY_FREE and (leader := leader_of(finishers, settings)):
        rivals.append(leader)
    return "outrun" if any(is_behind(scores, rival) for rival in rivals) else None


def _prospect(scores: Scores, finishers: Sequence[Trial]) -> float:
    """Passes so far, and on the tasks to come those of its family's first trial."""
    relative = next((trial for trial in finishers if trial.setup.family == scores.setup.family), None)
    return scores.expected + (relative.on(relative.tasks.keys() - scores.tasks.keys()).passed if relative else 0)
