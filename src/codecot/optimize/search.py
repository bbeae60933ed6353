"""A search from start to end: race on train, confirm on val, and only then look at test. Both optimizers run this."""

import contextlib
import datetime
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.grader import Problem
from codecot.exchange import Cost
from codecot.models.model import Model
from codecot.optimize.folder import PLOT, SearchFolder, open_folder, take_up
from codecot.optimize.ladders import DEPTHS, MOST_RUNGS, PROBE, LadderPlan, as_candidate, plan_ladders
from codecot.optimize.policy import Policy
from codecot.optimize.scorer import Scorer
from codecot.optimize.settings import SearchSettings
from codecot.optimize.space import most_requests
from codecot.optimize.trials import Candidate, Trial, finished, knob_effects, pareto_front, pooled
from codecot.pipeline.workflow import ProgramSpec
from codecot.recipe import Recipe, Rung
from codecot.reporting.plots import png, search_plot
from codecot.reporting.searches import BEST, FRONT, VERSION, Count, Row, SearchResult
from codecot.storage.files import write_atomically
from codecot.studies.estimate import Estimate, estimate
from codecot.studies.runner import Progress, Runner
from codecot.studies.statistics import PairedTest

log = logging.getLogger(__name__)

_MUCH_CHEAPER = 0.5
_SAMPLED_TASKS = 8


def _announce(title: str, tasks: int, model: Model) -> contextlib.nullcontext[Callable[[Any], None]]:
    log.info("%s on %d tasks", title, tasks)
    return contextlib.nullcontext(lambda result: None)


def search(
    settings: SearchSettings,
    out: Path,
    storage: str | None = None,
    progress: Progress = _announce,
    on_trial: Callable[[Trial], None] = lambda trial: None,
    to_go_on: str = "the same command",
) -> SearchResult:
    """Does what the search in `out` still lacks.

    `progress` shows how far a test run is. `on_trial` is told of every trial in order, those of an earlier command too.
    `to_go_on` names the command that continues a search that has stopped. `storage` is the Optuna database, if it is
    not in the folder.
    """
    with open_folder(out, settings, storage) as folder:
        steps = _Search(folder)
        try:
            steps.plan()
            steps.race(on_trial)
            return steps.conclude(progress)
        except (CodeCoTError, KeyboardInterrupt) as error:
            if folder.used and not isinstance(error, InputError):
                log.info("The search stopped early. Nothing unanswered is scored. Continue with %s.", to_go_on)
            raise


class _Search:
    """The steps of a search. Each goes on from what the folder holds."""

    def __init__(self, folder: SearchFolder) -> None:
        self.folder, self.settings, self.trials = folder, folder.settings, folder.trials
        self.scorer = Scorer(self.settings, folder.used)

    def plan(self) -> None:
        """Sets the policy. With several models, that takes a few drafts of each, to find the ladders worth running."""
        folder, peers = self.folder, self.settings.model.peers
        plan = LadderPlan(**note) if (note := folder.note("ladders")) else None
        folder.used.update(plan.replies if plan else ())
        for model in peers if len(peers) > 1 and not folder.used else ():
            model.check()  # a mistyped name shows before another model has been paid
        if self.settings.tries_ladders and not plan:
            plan = plan_ladders(self.scorer)
            folder.keep("ladders", plan.model_dump(mode="json"))
        self.policy = Policy(self.settings, plan)

    def race(self, on_trial: Callable[[Trial], None]) -> None:
        """Runs the trials that are still to come, on the train tasks."""
        policy, trials, total = self.policy, self.trials, min(self.settings.trials, self.policy.size)
        if len(trials) > self.settings.trials:
            raise InputError(f"This search has run {len(trials)} trials, and now may run {total}. That can only rise.")
        if trials:
            log.info("%d of %d trials are done already.", len(trials), max(total, len(trials)))
        for trial in trials:
            on_trial(trial)
        if self.folder.conclusion and not policy.can_pay(trials):
            return
        while len(trials) < total and (candidates := policy.propose(earlier := pooled(trials))[: total - len(trials)]):
            started = datetime.datetime.now()
            raced = policy.race(candidates, earlier, self.scorer)
            if not (trials or policy.plan or raced[0].finished):
                raise self.scorer.nothing_scored()
            for trial in raced:
                # Numbered from 0, as in Optuna's study and in the names of the files.
                log.info("Trial %d: %s: %s", len(trials), self._name(trial), trial)
                self.folder.add(trial, started)
                on_trial(trial)

    def conclude(self, progress: Progress) -> SearchResult:
        """Chooses the winner and writes it down, and only then runs it and its rivals on the test tasks."""
        settings, folder = self.settings, self.folder
        # The result of an earlier format stands, since today's finalists and rivals would cost more requests.
        earlier = folder.conclusion if folder.manifest.version < VERSION else None
        finalists, confirmed = self._choose(earlier)
        contestants = self.policy.contestants(finalists, confirmed, self.trials)
        result = self._result(finalists, confirmed, contestants)
        if earlier:
            roles = earlier.test_runs or ("best", "standard")
            contestants = {role: each for role, each in contestants.items() if role in roles}
        else:
            self._write(result)  # it is kept even if the test is cut short

        problems, places, runs = settings.splits["test"], {}, {}
        for role, candidate in contestants.items():
            if candidate in places or not problems:
                continue
            runner, planned = self.scorer.prepare(candidate, problems)
            place = folder.test_run(role, planned)
            with progress(f"Testing {role}", len(problems), runner.model) as advance:
                run = runner.run_into(folder.path / place, planned, advance)
            if error := run.stopped_by or (role in ("best", "standard") and self.scorer.missing):
                raise error
            if self.scorer.missing:
                log.warning("The replay lacks replies for this rival, which is left out: %s", role)
            else:
                places[candidate], runs[place] = place, run
        result.add_tests({role: places[each] for role, each in contestants.items() if each in places}, runs)
        self._write(result)
        write_atomically(folder.path / PLOT, png(search_plot(result)))
        return result

    def _choose(self, earlier: SearchResult | None) -> tuple[list[Trial], list[Trial]]:
        """Runs the finalists on val. Returns those within the caps, the winner first, and all that ran on val."""
        settings, trials = self.settings, pooled(self.trials)
        on_train = {trial.candidate: trial for trial in self.policy.eligible(trials)}
        if earlier:
            by_recipe = {(trial.candidate.recipe, trial.candidate.model): trial for trial in trials}
            finalists = [by_recipe[row.recipe, row.model] for row in earlier.finalists]
        elif on_train:
            finalists = self.policy.finalists(trials)
        elif done := finished(trials):
            cheapest = min(trial.cost for trial in done)
            fastest = min(max(score.seconds for score in trial.tasks.values()) for trial in done)
            raise InputError(
                f"No recipe keeps to the caps with a margin: for one task, the cheapest takes {cheapest:.3g} "
                f"{settings.unit}, and the fastest up to {fastest:.3g} s. Raise them, and search in another folder; "
                "stored replies cost nothing."
            )
        else:
            raise CodeCoTError("No recipe could run on all the train tasks. The lines above say why.")
        confirmed, problems = [], settings.splits["val"]
        for trial in finalists:
            name = f"val:{trials.index(trial)}"
            if note := self.folder.note(name):
                val = Trial(**note)
            else:
                val = self.scorer.evaluate(trial.candidate, problems, settings.whole_allowance)
                if problems:
                    log.info("On val: %s: %s", self._name(trial), val if val.finished else f"left out: {val.ending}")
            self.folder.used.update(val.replies)
            self.folder.keep(name, val.model_dump(mode="json", exclude={"ending", "still_racing"}))
            if val.tasks or val.unasked or not problems:
                confirmed.append(trial.model_copy().add(val))
        confirmed = pooled(confirmed)
        if earlier:
            return confirmed or finalists, confirmed
        # If val takes every finalist over a cap, those that kept to it on train remain.
        within = list(filter(settings.caps.allow, confirmed)) or [t for t in confirmed if t.candidate in on_train]
        return self.policy.in_order(within or list(on_train.values())), confirmed

    def _result(self, finalists: list[Trial], confirmed: list[Trial], roles: dict[str, Candidate]) -> SearchResult:
        """Returns the result as it stands before the test."""
        settings, trials, plan, (winner, *others) = self.settings, self.trials, self.policy.plan, finalists
        cheap = [each for each in others if each.cost < _MUCH_CHEAPER * winner.cost]
        cheaper = [each for each in cheap if PairedTest(winner.gains_over(each).values() or [0]).within_noise][:1]
        # The winner, the front and whatever else the result recommends get a file. Its number is the trial's.
        front, singles = pareto_front(trials), [roles.get("single"), roles.get("any-single")]
        wanted = {*(each.candidate for each in front + cheaper), *singles}
        files = {t.candidate: f"{FRONT}/trial-{n}.cog" for n, t in enumerate(trials) if t.candidate in wanted}
        files[winner.candidate] = BEST

        def row(trial: Trial) -> Row:
            train, val = (trial.on(each.task.task_id for each in settings.splits[s]) for s in ("train", "val"))
            return Row(
                **dict(trial.candidate),
                train=Count(passed=train.passed, tasks=len(train.tasks)),
                val=Count(passed=val.passed, tasks=len(val.tasks)) if val.tasks else None,
                name=settings.name(trial.candidate.recipe),
                cost=trial.cost,
                expected=trial.expected,
                file=files.get(trial.candidate),
                flags=settings.flags(trial.candidate.recipe, trial.candidate.model),
            )

        effects, dataset = knob_effects(trials), Path(settings.dataset.name)
        varied = {knob for knob, values in settings.space.values.items() if len(values) > 1}
        return SearchResult(
            optimizer=settings.optimizer,
            dataset=dataset.name if dataset.exists() else settings.dataset.name,  # since a `.cog` is passed around
            best=winner.candidate.recipe,
            model=winner.candidate.model,
            models=[model.name for model in settings.models],
            workflow=settings.workflow.name,
            recipes_evaluated=len(trials),
            recipes_in_space=max(self.policy.size, len(trials)),
            ladders_compared=plan.compared if plan else 0,
            endings=Counter(trial.ending for trial in trials),
            requests=len(self.folder.used),
            allowance=settings.whole_allowance,
            cost_unit=settings.unit.value,
            max_cost=settings.caps.cost,
            max_seconds=settings.caps.seconds,
            finalists=list(map(row, finalists)),
            front=list(map(row, front)),
            trials=list(map(row, finished(trials))),
            cheaper=next(map(row, cheaper), None),
            knobs=effects,
            unmeasured_knobs=sorted(varied - {e.knob for e in effects} - ({"ensemble", "escalate"} if plan else set())),
            unasked=dict(sorted(pair for each in trials + confirmed for pair in each.unasked.items())),
            study=self.folder.name,
            strategy={"name": settings.strategies[roles["strategy"]], "test": None} if "strategy" in roles else None,
        )

    def _write(self, result: SearchResult) -> None:
        """Saves the result, with a `.cog` file for each row that names one."""
        settings, cogs = self.settings, {}
        origin: dict[str, Any] = {"optimizer": result.optimizer, "dataset": result.dataset}
        origin |= {"space": str(settings.space), "trials": result.recipes_evaluated, "seed": settings.seed}
        for file, row in {row.file: row for row in [*result.trials, result.winner] if row.file}.items():
            counts = {split: count for split, count in [("train", row.train), ("val", row.val)] if count}
            facts = origin | {split: f"{count.passed:g} of {count.tasks} passed" for split, count in counts.items()}
            facts[f"{settings.unit}_a_task_on_{'_and_'.join(counts)}"] = float(f"{row.cost:.4g}")
            facts["chosen"] = "as the winner" if file == BEST else "as an alternative"
            if file == BEST and result.tested:
                facts["test"] = f"{result.tested.passed} of {result.tested.tasks} passed"
                facts |= {f"against {rival.title}": rival.outcome for rival in result.rivals}
            cogs[file] = settings.cog(row.recipe, row.model, **facts)
        self.folder.write(result, cogs)

    def _name(self, trial: Trial) -> str:
        recipe = trial.candidate.recipe
        has_model = len(self.settings.models) > 1 and not recipe.ladder
        return f"{trial.candidate.model}, {recipe.in_words()}" if has_model else recipe.in_words()


def forecast(settings: SearchSettings, out: Path, unstored: Model) -> tuple[dict[str, Any], str]:
    """Bounds what a search can spend, as JSON and in words. Its course depends on replies that nobody has seen.

    At the least it runs its first trial. At the most it uses the whole allowance, and every test task goes badly.
    `unstored` is the search's model on an empty store.
    """
    settings, _ = take_up(out, settings)
    policy, allowance, tasks = Policy(settings), settings.whole_allowance, settings.shuffled("train")

    def estimated(model: Model, recipe: Recipe, problems: Sequence[Problem]) -> Estimate:
        runner = Runner(model, settings.dataset, workflow=settings.workflow)
        return estimate(runner, [runner.settings(ProgramSpec(recipe, settings.workflow), problems)])

    # The requests of one test task: the winner, standard, a named strategy and two single models.
    largest, first, probed = settings.largest, policy.opening[0][0].recipe, tasks
    drafts, higher_rungs = largest.ensemble, 0
    if settings.tries_ladders:
        drafts, higher_rungs = min(drafts, max(DEPTHS)), min(MOST_RUNGS, len(unstored.peers)) - 1
        first = as_candidate(settings, (Rung(settings.model.label, 1),)).recipe.changed(steps=0)
        probed = settings.shuffled("train", "val")[:PROBE]
    named = max((most_requests(each.recipe) for each in settings.strategies), default=0)
    one_test = most_requests(largest) + higher_rungs * drafts + 1 + named + 2 * (drafts + 1)
    requests = allowance + len(settings.splits["test"]) * one_test

    least, most, usual = estimated(settings.model, first, probed), Cost(), 0.0
    if not settings.model.is_replay:
        costs = [estimated(model, largest.changed(escalate=0), tasks[:_SAMPLED_TASKS]).most for model in unstored.peers]
        most = max((_scaled(cost, requests) for cost in costs), key=lambda cost: (cost.dollars or 0, cost.tokens))
        if any(model.price is None and not model.is_local for model in unstored.peers):
            most = most.model_copy(update={"dollars": None})
        elif settings.tries_ladders:
            usual = fmean(_scaled(cost, allowance).dollars or 0 for cost in costs)
    bounds = Estimate(Cost() if settings.model.is_replay else least.least, most, least.stored, least.tasks, least.tasks)
    sooner = f"A search of ladders stops sooner: before the test, at about ${usual:,.2f} even if replies are long.\n"
    words = (
        f"Would try up to {min(settings.trials, policy.size)} of {policy.size:,} distinct recipes, and spend {bounds}\n"
        f"The upper bound is the whole allowance ({allowance:,} requests) on the dearest model, and a test in which "
        f"every task goes badly.\n{sooner if usual else ''}This was a dry run: nothing was sent or written."
    )
    return {"dry_run": True, **bounds.as_json(), "recipes_in_space": policy.size, "allowance": allowance}, words


def _scaled(cost: Cost, requests: int) -> Cost:
    tokens = {name: getattr(cost, name) * requests // cost.requests for name in ("prompt_tokens", "completion_tokens")}
    return Cost(requests=requests, dollars=cost.dollars and cost.dollars * requests / cost.requests, **tokens)
