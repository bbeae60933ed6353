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
from codecot.optimize.search.examiner import Examiner
from codecot.optimize.search.findings import Findings
from codecot.optimize.search.folder import SearchFolder
from codecot.optimize.search.journal import Journal, open_journal
from codecot.optimize.search.ledger import Ledger
from codecot.optimize.search.plan import Plan, spell_cost
from codecot.optimize.search.plot import plot_front
from codecot.optimize.search.proposals import propose
from codecot.optimize.search.race import race
from codecot.optimize.search.ranking import eligible, finalists, ranked
from codecot.optimize.search.trial import Entrant, Sheet, Trial
from codecot.recipe import STRATEGIES
from codecot.studies.results import Run, TaskResult
from codecot.studies.run_folder import run_into
from codecot.wording import counted

log = logging.getLogger(__name__)

Progress = Callable[[str, int, Model], contextlib.AbstractContextManager[Callable[[TaskResult], None]]]


def search(
    plan: Plan,
    out: Path,
    *,
    workers: Callable[[Model], int],
    progress: Progress,
    storage: str | None = None,
    executor: Executor | None = None,
) -> Findings:
    """Does what `out` still lacks."""
    folder = SearchFolder(out, plan.settings())
    with folder.claimed(), open_journal(plan, storage or str(folder.study)) as journal:
        ledger = Ledger(key for trial in journal.trials for key in trial.replies)
        examiner = Examiner(plan, ledger, workers, executor)
        try:
            _race_all(examiner, journal, folder)
            confirmed = _confirm(examiner, journal, folder)
            findings = Findings(plan, folder, journal.name, journal.trials, confirmed, requests=len(ledger.keys))
            _write(findings)  # the winner is settled, and is kept even if the test is cut short
            if plan.problems("test"):
                best = findings.winner.entrant
                standard = Entrant(model=best.model, recipe=STRATEGIES["standard"])
                findings.best_run = _test("best", best, examiner, folder, progress)
                findings.standard_run = _test("standard", standard, examiner, folder, progress)
                _write(findings)
        except (CodeCoTError, KeyboardInterrupt) as error:
            if journal.trials and not isinstance(error, InputError):
                log.info("The search stopped early. Nothing unanswered is scored, and the same command goes on.")
            raise
        plot_front(findings, folder.plot)
        return findings


def _race_all(examiner: Examiner, journal: Journal, folder: SearchFolder) -> None:
    plan, trials = examiner.plan, journal.trials
    total = min(plan.trials, len(plan.entrants))
    if len(trials) > total:
        raise InputError(f"This search has run {len(trials)} trials, and --trials is now {total}. It can only rise.")
    if trials:
        log.info("%d of %d trials are done already.", len(trials), total)
    elif len(plan.models) > 1:
        for model in plan.models:  # a mistyped name shows before the first model has been paid
            model.check()
    while len(trials) < total and (entrants := propose(plan, trials)[: total - len(trials)]):
        started = datetime.datetime.now()
        raced = race(entrants, trials, examiner)
        if not trials and not raced[0].finished:
            raise CodeCoTError(f"Not even the smallest recipe can be scored: {_why_not(raced[0])}")
        folder.note_replies(examiner.ledger.keys)
        for trial in raced:
            journal.add(trial, started)
            log.info("Trial %d of %d: %s", len(trials), total, _outcome(trial, plan))
    if len(trials) < total:
        log.info("No further recipe is free, and the search pays for no more. A larger --allowance goes further.")


def _confirm(examiner: Examiner, journal: Journal, folder: SearchFolder) -> list[Sheet]:
    """The finalists with their marks on train and val together, the winner first."""
    plan, ledger = examiner.plan, examiner.ledger
    sheets: list[Sheet] = []
    affordable = eligible(journal.trials, plan)
    if not affordable:
        cheapest = spell_cost(min(trial.cost for trial in journal.trials if trial.finished), plan.unit)
        raise InputError(
            f"No recipe keeps to --max-cost {plan.max_cost:g}: the cheapest takes {cheapest} a task. "
            "Raise it, with another --out; stored replies cost nothing."
        )
    for trial in finalists(affordable):
        val = journal.confirmation(trial)
        if val is None:
            log.info("Confirming on val: %s", trial.entrant.recipe)
            val, was_covered = examiner.examine(trial.entrant, plan.problems("val"), plan.allowance_for("train", "val"))
            folder.note_replies(ledger.keys)
            if not was_covered:
                log.info("The allowance does not cover this finalist or those behind it.")
                break
            journal.confirm(trial, val)
        ledger.keys.update(val.replies)
        sheets.append(trial.plus(val))
    folder.note_replies(ledger.keys)
    return ranked([sheet for sheet in sheets if plan.affords(sheet.cost)] or sheets or affordable)


def _test(name: str, entrant: Entrant, examiner: Examiner, folder: SearchFolder, progress: Progress) -> Run:
    runner, problems = examiner.runner(entrant.model), examiner.plan.problems("test")
    settings = runner.settings(entrant.recipe, problems)
    with progress(f"Testing {name}", len(problems), runner.model) as advance:
        run = run_into(folder.test_run(name, settings), runner, settings, advance)
    if run.stopped_by:
        raise run.stopped_by
    return run


def _write(findings: Findings) -> None:
    folder = findings.folder
    write_cog(folder.best, findings.best_cog())
    folder.write_front(findings.other_cogs())
    folder.write_result(findings.as_json())


def _outcome(trial: Trial, plan: Plan) -> str:
    how = f"{spell_cost(trial.cost, plan.unit)} a task" if trial.finished else f"dropped, {trial.ending}"
    name = f"{trial.entrant.model} " if len(plan.models) > 1 else ""
    asked = counted(len(trial.replies), "new request")
    return f"{name}{trial.entrant.recipe}: {trial.passed}/{len(trial.marks)}, {how}; {asked}"


def _why_not(trial: Trial) -> str:
    reasons = list(trial.unasked.values())
    return reasons[0] if trial.ending == "unaskable" else "it needs more requests than --allowance gives. Raise that."
