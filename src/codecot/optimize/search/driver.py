"""A search from start to end: race on train, confirm on val, and only then look at test."""

import contextlib
import datetime
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.models.model import Model
from codecot.optimize.cogfile import write_cog
from codecot.optimize.search.findings import Findings
from codecot.optimize.search.folder import SearchFolder
from codecot.optimize.search.pools import pooled
from codecot.optimize.search.proposals import propose
from codecot.optimize.search.race import race
from codecot.optimize.search.ranking import eligible, finalists, ranked
from codecot.optimize.search.scorer import Scorer
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.spending import can_pay
from codecot.optimize.search.trial import Scores, Setup, Trial
from codecot.optimize.search.trial_store import TrialStore, open_trial_store
from codecot.optimize.search.used_requests import UsedRequests
from codecot.recipe import STRATEGIES
from codecot.reporting.plots import png
from codecot.storage.files import write_atomically
from codecot.studies.results import TaskResult
from codecot.studies.run_folder import run_into
from codecot.wording import counted

log = logging.getLogger(__name__)

Progress = Callable[[str, int, Model], contextlib.AbstractContextManager[Callable[[TaskResult], None]]]


def search(
    settings: SearchSettings,
    out: Path,
    *,
    workers: Callable[[Model], int],
    progress: Progress,
    storage: str | None = None,
    executor: Executor | None = None,
) -> Findings:
    """Does what `out` still lacks."""
    folder = SearchFolder(out, settings)
    with folder.claimed(), open_trial_store(folder.settings, storage or str(folder.study)) as store:
        used = UsedRequests(key for trial in store.trials for key in trial.replies)
        scorer = Scorer(folder.settings, used, workers, executor)
        try:
            _race_all(scorer, store, folder)
            confirmed = _confirm(scorer, store, folder)
            findings = Findings(folder, store.name, store.trials, confirmed, requests=len(used.keys))
            _write(findings)  # the winner is settled, and is kept even if the test is cut short
            if settings.problems("test"):
                _test(findings, scorer, progress)
                _write(findings)
        except (CodeCoTError, KeyboardInterrupt) as error:
            if store.trials and not isinstance(error, InputError):
                log.info("The search stopped early. Nothing unanswered is scored, and the same command goes on.")
            raise
        write_atomically(folder.plot, png(findings.plot()))
        return findings


def _race_all(scorer: Scorer, store: TrialStore, folder: SearchFolder) -> None:
    settings, trials = scorer.settings, store.trials
    total = min(settings.trials, settings.setups_in_space)
    if len(trials) > settings.trials:
        raise InputError(f"This search has run {len(trials)} trials, and --trials is now {total}. It can only rise.")
    if trials:
        log.info("%d of %d trials are done already.", len(trials), max(total, len(trials)))
    else:
        _check_models(settings)
    if _was_concluded(store, folder) and not can_pay(trials, settings):
        return
    while len(trials) < total and (setups := propose(settings, earlier := pooled(trials))[: total - len(trials)]):
        started = datetime.datetime.now()
        raced = race(setups, earlier, scorer)
        if not trials and not raced[0].finished:
            raise CodeCoTError(f"Not even the smallest recipe can be scored: {_why_not(raced[0], scorer)}")
        folder.note_replies(scorer.used.keys)
        for trial in raced:
            store.add(trial, started)
            log.info("Trial %d of %d: %s", len(trials), total, _outcome(trial, settings))
    if len(trials) < total and not can_pay(trials, settings):
        log.info("No further recipe is free, and the search pays for no more. A larger --allowance goes further.")


def _check_models(settings: SearchSettings) -> None:
    """A mistyped name shows before another model has been paid."""
    models = [*settings.models, *filter(None, [settings.strong_model])]
    for model in models if len(models) > 1 else []:
        model.check()


def _was_concluded(store: TrialStore, folder: SearchFolder) -> bool:
    """Whether a winner was chosen from just these trials."""
    return (folder.found.result or {}).get("recipes_evaluated") == len(store.trials)


def _confirm(scorer: Scorer, store: TrialStore, folder: SearchFolder) -> list[Scores]:
    """The finalists with their scores on train and val together, the winner first."""
    settings, confirmed = scorer.settings, []
    affordable = eligible(pooled(store.trials), settings)
    if not affordable:
        cheapest = settings.unit.spell(min(trial.cost for trial in store.trials if trial.finished))
        raise InputError(
            f"No recipe keeps to --max-cost {settings.max_cost:g}: the cheapest takes {cheapest} a task. "
            "Raise it, with another --out; stored replies cost nothing."
        )
    for trial in _earlier_finalists(affordable, store, folder) or finalists(affordable, settings):
        val = store.confirmation(trial)
        if val is None:
            log.info("Confirming on val: %s", trial.setup.recipe)
            val, cut_short = scorer.score(trial.setup, settings.problems("val"), settings.allowance_for("train", "val"))
            folder.note_replies(scorer.used.keys)
            if cut_short:
                log.info("  left out: %s", cut_short)
            store.confirm(trial, val)
        scorer.used.keys.update(val.replies)
        if val.tasks or val.unasked or not settings.problems("val"):
            confirmed.append(trial.plus(val))
    folder.note_replies(scorer.used.keys)
    confirmed = pooled(confirmed)
    return ranked([scores for scores in confirmed if settings.affords(scores.cost)] or confirmed or [*affordable])


def _earlier_finalists(trials: list[Trial], store: TrialStore, folder: SearchFolder) -> list[Trial]:
    """Format 1 picked them by other rules, and new ones would cost a finished search more requests."""
    if folder.found.version > 1 or not _was_concluded(store, folder):
        return []
    rows = (folder.found.result or {}).get("finalists", [])
    setups = {Setup(model=row["model"], recipe=row["recipe"]) for row in rows}
    return [trial for trial in trials if trial.setup in setups]


def _test(findings: Findings, scorer: Scorer, progress: Progress) -> None:
    """Runs the winner, `standard` and the best named strategy on the test tasks."""
    best, problems, folder = findings.winner.setup, scorer.settings.problems("test"), findings.folder
    standard = Setup(model=best.model, recipe=scorer.settings.workflow.recipe(STRATEGIES["standard"]))
    wanted = {"best": best, "standard": standard}
    if findings.strategy and folder.found.version > 1:  # a finished search of format 1 is not to pay for more
        wanted["strategy"] = findings.strategy.setup
    for name, setup in wanted.items():
        if name == "strategy" and setup in (best, standard):
            findings.test_runs[name] = findings.test_runs["best" if setup == best else "standard"]
            continue
        runner = scorer.runner(setup.model)
        settings = runner.settings(setup.recipe, problems)
        place, scorer.used.unrecorded = folder.test_run(name, settings), None
        with progress(f"Testing {name}", len(problems), runner.model) as advance:
            run = run_into(place, runner, settings, advance)
        if error := run.stopped_by or scorer.used.unrecorded:
            raise error
        findings.test_runs[name] = place, run


def _write(findings: Findings) -> None:
    folder = findings.folder
    write_cog(folder.best, findings.best_cog())
    folder.write_front(findings.other_cogs())
    folder.write_result(findings.as_json())


def _outcome(trial: Trial, settings: SearchSettings) -> str:
    how = f"{settings.unit.spell(trial.cost)} a task" if trial.finished else f"dropped, {trial.ending}"
    name = f"{trial.setup.model} " if len(settings.models) > 1 else ""
    asked = counted(len(trial.replies), "new request")
    return f"{name}{trial.setup.recipe}: {trial.passed}/{len(trial.tasks)}, {how}; {asked}"


def _why_not(trial: Trial, scorer: Scorer) -> str:
    if trial.ending == "unaskable":
        return next(iter(trial.unasked.values()))
    return str(scorer.used.unrecorded or "it needs more requests than --allowance gives. Raise that.")
