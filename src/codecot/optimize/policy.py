"""The search's policy: which candidates run next, when one is dropped, when to stop paying, and which one wins.

Every answer depends only on the settings and the trials so far, so a search that is resumed takes the same path.

With one model, the opening tries the named strategies and every prompt, and then the best prompt with ever more drafts.
With several, it is the shortlist of `ladders.py`. Next comes the leader with one knob changed, and when it has no such
neighbour left, what Optuna's TPE sampler suggests. Of either, the cheapest goes first.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import optuna

from codecot.optimize.folder import as_optuna_trial, distributions, new_study
from codecot.optimize.ladders import LadderPlan
from codecot.optimize.scorer import Scorer
from codecot.optimize.settings import SearchSettings
from codecot.optimize.space import extra_requests, has_most_drafts, is_new_ground, most_requests
from codecot.optimize.trials import Candidate, Ending, Trial, finished, ranked
from codecot.recipe import STRATEGIES, Recipe, spell_ladder
from codecot.studies.statistics import PairedTest

_SUGGESTIONS = 3
_FINALISTS = 3
# A search pays this share of the allowance, and at least so many requests, in the hope of a higher score.
_PATIENCE = 0.05
_LEAST_PATIENCE = 50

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


class Policy:
    """`plan` is what the drafts of several models showed. A search of one model has none."""

    def __init__(self, settings: SearchSettings, plan: LadderPlan | None = None) -> None:
        self.settings, self.space, self.plan = settings, settings.space, plan
        self.shortlist, self.singles = (plan.ladders, plan.singles) if plan else ([], [])
        # As many drafts as `retry` has, or the nearest that the space allows.
        sizes = self.space.ensembles
        several = max((size for size in sizes if size <= STRATEGIES["retry"].ensemble), default=sizes[0])
        self._resampling = [] if plan else self._every_prompt(self.space.resampling(ensemble=several))
        # These run on every train and val task, whatever they score: the shortlist, or the strong model alone.
        self.required = list(dict.fromkeys([*self.shortlist[:1], *self.singles, *self.shortlist]))
        strong = settings.model.strong
        if strong and settings.escalates and settings.may_add_ladders and not settings.tries_ladders:
            alone = [self.space.resampling(ladder=spell_ladder([(strong.label, n)])) for n in sorted({1, several})]
            self.required = [settings.candidate(recipe, strong.name) for recipe in alone if recipe]
        # How many candidates can behave differently.
        self.size = len(settings.models) * self.space.count_distinct() + (plan.compared if plan else len(self.required))

    # What runs next

    @cached_property
    def opening(self) -> list[list[Candidate]]:
        """The first races: the space's first recipes, every prompt with one draft, and every prompt with several.

        Only the last race has more than one candidate. With few trials, the last two parts keep to a third each.
        """
        given = [recipe for recipe in self.settings.first if recipe in self.space]
        if self.plan:
            return [[each] for each in [*self.required, *self._on_every_model(given)]]
        first = self._on_every_model([*map(self.space.recipe, given), *self.space.first_recipes()])
        first[1:1] = self.required
        count = max(1, self.settings.trials // 3)
        single = [each for each in self._every_prompt(self.space.first_recipes()[0]) if each not in first][:count]
        together = [each for each in self._resampling if each not in first + single][:count]
        return [*([each] for each in first + single), together]

    def propose(self, trials: Sequence[Trial]) -> list[Candidate]:
        """Returns the next race, which is empty once all have been tried that can be paid for."""
        tried, is_paying = {trial.candidate for trial in trials}, self.can_pay(trials)
        races = [*self.opening, *self._more_drafts(trials)] if is_paying else [[each] for each in self.required]
        for race in races:
            if candidates := [each for each in race if each not in tried]:
                return candidates
        leader = self._leader(trials)
        choices = [each for each in self._around(leader.candidate.knobs, 1) if each not in tried] if leader else []
        free = [each for each in choices if not self._expected_requests(each, trials)]
        if is_paying and (leader or not self.plan):
            recipes = [each.recipe for each in tried]
            new_ground = [each for each in choices if is_new_ground(each.recipe, recipes)]
            choices = free or new_ground or choices or self._suggestions(trials, leader)
        else:
            choices = free
        return sorted(choices, key=lambda each: (self._expected_requests(each, trials), each.size))[:1]

    def _every_prompt(self, like: Recipe | None) -> list[Candidate]:
        prompts = itertools.product(self.space.values_of("shots"), self.space.values_of("cot")) if like else []
        return self._on_every_model([self.space.recipe(dict(like or ()) | {"shots": s, "cot": c}) for s, c in prompts])

    def _on_every_model(self, recipes: Sequence[Recipe | None]) -> list[Candidate]:
        pairs = itertools.product(filter(None, recipes), self.settings.models)
        return list(dict.fromkeys(self.settings.candidate(recipe, model.name) for recipe, model in pairs))

    def _more_drafts(self, trials: Sequence[Trial]) -> list[list[Candidate]]:
        if not (best := self._leader([trial for trial in trials if trial.candidate in self._resampling])):
            return []
        own = best.candidate
        sizes = [size for size in self.space.ensembles if size > own.recipe.ensemble]
        larger = [self.space.recipe(own.knobs | {"ensemble": size}) for size in sizes]
        return [[self.settings.candidate(recipe, own.model)] for recipe in larger if recipe]

    def _around(self, knobs: Mapping[str, Any], most_changes: int | None = None) -> Iterator[Candidate]:
        """Yields by rising number of changed knobs. Another model is one change."""
        names = [model.name for model in self.settings.models]
        own = knobs["model"] if knobs.get("model") in names else names[0]
        if recipe := self.space.recipe(knobs):
            yield from (self.settings.candidate(recipe, name) for name in sorted(names, key=lambda name: name != own))
        for recipe in self.space.around(knobs, most_changes):
            yield from (self.settings.candidate(recipe, name) for name in (names if most_changes is None else [own]))

    def _expected_requests(self, candidate: Candidate, trials: Sequence[Trial]) -> float:
        """Counts, roughly, the new requests a task, by the relative that has paid for most."""
        alone, tasks = most_requests(candidate.recipe), len(self.settings.splits["train"])
        shared = (
            len(trial.tasks) * (alone - extra_requests(candidate.recipe, trial.candidate.recipe))
            for trial in trials
            if trial.tasks and trial.candidate.family == candidate.family
        )
        return (tasks * alone - max(shared, default=0)) / tasks

    def _suggestions(self, trials: Sequence[Trial], leader: Trial | None) -> list[Candidate]:
        """Asks a copy of the study, so that the real one holds only what was run. Ladders keep the leader's rungs."""
        seed = (self.settings.seed * 1_000_003 + len(trials)) % 2**32
        study = new_study(sampler=optuna.samplers.TPESampler(n_startup_trials=0, seed=seed))
        space, tried = distributions(self.settings), {trial.candidate for trial in trials}
        study.add_trials(as_optuna_trial(trial, space) for trial in trials)
        rungs = {"ladder": leader.candidate.recipe.ladder} if self.plan and leader else {}
        wishes = [study.ask(space).params | rungs for _ in range(_SUGGESTIONS)]
        # A suggestion that has been tried stands for the nearest candidate that has not.
        nearest = [next((each for each in self._around(wish) if each not in tried), None) for wish in wishes]
        return [each for each in nearest if each]

    def _leader(self, trials: Sequence[Trial]) -> Trial | None:
        return next(iter(self.in_order(self.eligible(trials))), None)

    # When to stop paying

    def can_pay(self, trials: Sequence[Trial]) -> bool:
        return not self.has_stalled(trials) and all(trial.ending != "allowance spent" for trial in trials)

    def has_stalled(self, trials: Sequence[Trial]) -> bool:
        """The opening and new ground are not held against a search, and a space that `trials` covers never stalls."""
        if self.size <= self.settings.trials:
            return False
        opening = {each for race in self.opening for each in race}
        best, paid_in_vain = -1.0, 0
        for number, trial in enumerate(trials):
            earlier = [each.candidate.recipe for each in trials[:number]]
            if trial.replies and not (trial.candidate in opening or is_new_ground(trial.candidate.recipe, earlier)):
                paid_in_vain += len(trial.replies)
            if trial.finished and trial.quality > best and self.settings.caps.allow(trial):
                best, paid_in_vain = trial.quality, 0
        return paid_in_vain > max(_LEAST_PATIENCE, _PATIENCE * self.settings.train_allowance)

    # When a candidate is dropped

    def race(self, candidates: Sequence[Candidate], earlier: Sequence[Trial], scorer: Scorer) -> list[Trial]:
        """Runs each against the finished trials, in rounds. Of several, the better half goes on after a round."""
        ahead, is_required = self.settings.shuffled("train"), candidates[0] in self.required
        finishers = [] if is_required else finished(earlier)
        allowance = self.plan.train_allowance if self.plan else self.settings.train_allowance
        if is_required:
            allowance = self.settings.whole_allowance
        elif self.has_stalled(earlier):
            allowance = 0
        total, is_alone = len(ahead), len(candidates) == 1
        trials = [Trial(candidate=each, still_racing=len(candidates) - n) for n, each in enumerate(candidates, start=1)]

        while ahead and (running := finished(trials)):
            length = _round_length(running, total, allowance - len(scorer.used))
            tasks, ahead = ahead[:length], ahead[length:]
            for trial in running:
                trial.add(new := scorer.evaluate(trial.candidate, tasks, allowance))
                if not new.finished:
                    trial.ending = new.ending if allowance else "not worth more requests"
                elif len(trial.unasked) > _MOST_UNASKED * total:
                    trial.ending = "unaskable"
                elif ahead and (ending := self._hopeless(trial, len(new.replies) / len(tasks), finishers, is_alone)):
                    trial.ending = ending
            left = sorted(finished(running), key=lambda trial: -_prospect(trial, finishers)) if ahead else []
            for trial in left[max(_FEWEST_GO_ON, math.ceil(len(running) / 2)) :]:
                trial.ending = "outrun"
        return trials

    def _hopeless(self, own: Trial, new_requests: float, finishers: Sequence[Trial], is_alone: bool) -> Ending | None:
        if not (finishers and own.tasks):
            return None
        if own.cost > _FAR_TOO_DEAR * (self.settings.caps.cost or math.inf):
            return "too dear"
        leader = self._leader(finishers)
        if self.plan and leader:
            # It has to beat the chosen ladder clearly, so it must be ahead after a third of the tasks.
            is_level = 3 * len(own.tasks) >= len(leader.tasks) and sum(own.gains_over(leader).values()) <= 0
            return "outrun" if is_level or is_behind(own, leader) else None
        # Other recipes build on these two: a prompt's first drafts, and the largest pool of drafts so far.
        recipe = own.candidate.recipe
        if not recipe.runs_tests or (is_alone and has_most_drafts(recipe, [t.candidate.recipe for t in finishers])):
            return None
        alongside = ((trial, trial.on(own.tasks)) for trial in finishers)
        cheaper = [trial for trial, part in alongside if part.tasks and part.cost <= own.on(part.tasks).cost]
        # Losing to one that costs no more bars the Pareto front. Losing to the leader matters if running on is dear.
        rivals = [*ranked(cheaper)[:1], *([leader] if leader and new_requests > _NEARLY_FREE else [])]
        return "outrun" if any(is_behind(own, rival) for rival in rivals) else None

    # Which one wins

    def eligible(self, trials: Sequence[Trial]) -> list[Trial]:
        """Returns the finished trials within the caps. The shortlist was held to them on train and val together."""
        return [each for each in finished(trials) if each.candidate in self.shortlist or self.settings.caps.allow(each)]

    def finalists(self, trials: Sequence[Trial]) -> list[Trial]:
        """Returns the trials that run on val, in the order in which the allowance goes to them.

        With one model they are the best few that differ in which tasks they pass, the best named strategy, the best of
        another family than the leader's, and for each of the best few the largest relative that passes the same tasks.
        Train cannot tell those two apart, but val may need the further drafts and steps. The rivals come last.
        """
        in_order = ranked(self.eligible(trials))
        chosen = [trial for trial in finished(trials) if trial.candidate in self.required]
        if self.plan:
            return list({trial.candidate: trial for trial in chosen + in_order[:1]}.values())
        alike: dict[frozenset[str], list[Trial]] = {}
        for trial in in_order:
            alike.setdefault(frozenset(task for task, score in trial.tasks.items() if score.passed), []).append(trial)
        groups = list(alike.values())[:_FINALISTS]
        chosen = [
            *in_order[:1],
            *[trial for trial in in_order if trial.candidate in self.settings.strategies][:1],
            *(group[0] for group in groups),
            *[trial for trial in in_order if trial.candidate.family != in_order[0].candidate.family][:1],
            *map(_largest_relative, groups),
            *chosen,
            *self.retrying(finished(trials))[:1],
            *self.retrying([trial for trial in in_order if trial.cost <= in_order[0].cost])[:1],
        ]
        return list({trial.candidate: trial for trial in chosen}.values())

    def in_order(self, trials: Sequence[Trial]) -> list[Trial]:
        """Ranks them, the winner first.

        A ladder was chosen on smoothed scores, which luck moves less than these. So it gives way only to a candidate
        that is ahead beyond noise, or to one model alone that passes more for less.
        """
        in_order = ranked(trials)
        listed = (each for ladder in self.shortlist for each in in_order if each.candidate == ladder)
        if not (chosen := next(listed, None)):
            return in_order

        def is_better(each: Trial) -> bool:
            gains = each.gains_over(chosen).values()
            is_simpler = len(each.candidate.recipe.rungs) == 1 and each.cost <= chosen.cost
            return sum(gains) > 0 and (is_simpler or not PairedTest(gains).within_noise)

        winner = next(filter(is_better, in_order), chosen)
        return [winner, *(each for each in in_order if each is not winner)]

    def retrying(self, trials: Sequence[Trial]) -> list[Trial]:
        """Ranks those that only draw again from one model, which is what any search has to beat."""
        usual = self.space.resampling(ensemble=self.space.ensembles[-1])

        def is_plain(recipe: Recipe) -> bool:
            adds_tests = recipe.writes_tests and not (usual and usual.tests)
            return len(recipe.rungs) == 1 and not (recipe.steps or recipe.guard or adds_tests)

        return ranked([each for each in trials if is_plain(each.candidate.recipe) or each.candidate in self.singles])

    def contestants(self, finalists: list[Trial], confirmed: list[Trial], trials: list[Trial]) -> dict[str, Candidate]:
        """Returns the winner and its rivals, by their role in the test. All are chosen on train and val."""
        best, settings = finalists[0].candidate, self.settings
        standard = Candidate(model=best.model, recipe=settings.workflow.recipe(STRATEGIES["standard"]))
        # One that ran on train alone stands in only if none that ran on val will do.
        singles = [*self.retrying(confirmed), *self.retrying(finished(trials))]
        rivals = {
            "strategy": [each for each in finalists if each.candidate in settings.strategies],
            "single": [each for each in singles if each.cost <= finalists[0].cost],
            "any-single": singles,
        }
        return {"best": best, "standard": standard} | {role: own[0].candidate for role, own in rivals.items() if own}


def is_behind(own: Trial, rival: Trial) -> bool:
    """Compares task by task: only those on which the two differ say anything."""
    gains = own.gains_over(rival).values()
    return -sum(gains) >= max(_LEAST_DEFICIT, math.hypot(*gains))


def _round_length(running: Sequence[Trial], tasks: int, requests_left: int) -> int:
    """A crowded round is dear, so it is half as long. It may take half of what is left, so that one can finish."""
    if len(running) == 1:
        return max(_SHORTEST_ROUND, math.ceil(tasks / _ROUNDS))
    affordable = requests_left // 2 // sum(most_requests(each.candidate.recipe) for each in running)
    return max(1, min(affordable, max(_SHORTEST_ROUND, math.ceil(tasks / _ROUNDS / 2))))


def _prospect(own: Trial, finishers: Sequence[Trial]) -> float:
    """Adds to the passes so far those of its family's first trial on the tasks to come."""
    relative = next((trial for trial in finishers if trial.candidate.family == own.candidate.family), None)
    return own.expected + (relative.on(relative.tasks.keys() - own.tasks.keys()).passed if relative else 0)


def _largest_relative(alike: Sequence[Trial]) -> Trial:
    relatives = (trial for trial in alike if trial.candidate.family == alike[0].candidate.family)
    return max(relatives, key=lambda trial: trial.candidate.size)
