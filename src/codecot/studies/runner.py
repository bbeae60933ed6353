"""Solves and grades many tasks at once, for a run or for each cell of a study, and stops without losing any."""

import contextlib
import contextvars
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.dataset import Dataset, local_unless, warn_of_unsound_tests
from codecot.evaluation.grader import GRADING_VERSION, Grade, Problem, grade
from codecot.models.budget import priced
from codecot.models.model import Model
from codecot.models.request import ContextOverflow, MissingReply, ModelChanged, ModelError, RequestFailed, Unavailable
from codecot.pipeline.environment import environment_for
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.workflow import STOCK, ProgramSpec, Workflow
from codecot.storage.files import locked, write_atomically
from codecot.studies.run_folder import earlier_run, write_run
from codecot.studies.runs import Run, RunSettings, TaskResult, Unanswered, WorkflowFile, grouped
from codecot.studies.scoring import difficulties_of, find_broken_tasks
from codecot.studies.study import SHARED_SETTINGS, STUDY_MANIFEST, Experiment, Study, StudyPlan
from codecot.wording import counted, first_few

log = logging.getLogger(__name__)

OnResult = Callable[[TaskResult], None]
Progress = Callable[[str, int, Model], contextlib.AbstractContextManager[OnResult]]

# So many tasks in a row that ran out of tries mean that the server is down, and not that it chokes on one task.
_OUTAGE = 3
# So many refused tasks and not one answer mean that the server refuses them all, as some do for an unknown name.
_REFUSED = 8


@dataclass(frozen=True)
class Runner:
    """Runs recipes on `model` and its peers. Requests are always made here; `executor` takes the running of code."""

    model: Model
    dataset: Dataset
    workers: int | None = None  # requests in flight at once; by default as suits the model and the executor
    executor: Executor | None = None
    workflow: Workflow = STOCK
    grader: Callable[[Problem, str], Grade] | None = None  # grades a completion in place of the hidden tests

    def settings(
        self,
        spec: ProgramSpec,
        problems: Sequence[Problem],
        samples: int = 1,
        seed: int = 0,
        left_out: Mapping[str, str] | None = None,
    ) -> RunSettings:
        """Describes a run of `spec`, which must be of this runner's workflow. Refuses one that could not run."""
        workflow, recipe, task_ids = self.workflow, spec.recipe, [problem.task.task_id for problem in problems]
        program = spec.build(self.model)
        first, *later = models = [(model or self.model).source for model in program.rung_models()]
        if samples > 1 and (recipe.temperature or first.sampling.temperature) == 0:
            raise InputError("At --temperature 0 all samples of a task are the same. Raise it, or use --samples 1.")
        if program.recipe.ladder != recipe.ladder:
            raise InputError(f"compose in {workflow.name} changes the ladder. Set it with --ladder or in ORIGINAL.")
        return RunSettings(
            recipe=workflow.recipe(recipe),
            model=first if recipe.ladder else self.model.source,
            dataset=self.dataset.name,
            dataset_sha256=self.dataset.sha256,
            task_ids=task_ids,
            samples=samples,
            seed=seed,
            workflow=WorkflowFile(name=workflow.name, sha256=workflow.sha256) if workflow.name else None,
            prompts=dict(spec.prompts),
            strong_model=later[-1] if later and not recipe.ladder else None,
            ladder_models=models if recipe.ladder else [],
            dataset_options=dict(self.dataset.options),
            left_out=dict(left_out or {}),
            difficulties=difficulties_of(self.dataset, task_ids),
            cog=spec.cog,
        )

    def program(self, settings: RunSettings, view: Model) -> CodeCoT:
        """Builds the run's program on `view`, which is this runner's model or a view of it."""
        return ProgramSpec(settings.recipe, self.workflow, settings.prompts).build(view.named(settings.model.name))

    def grade(self, problem: Problem, completion: str) -> Grade:
        if self.grader:
            return self.grader(problem, completion)
        if self.executor:
            return self.executor.submit(grade, problem, completion).result()
        return grade(problem, completion)

    def run(
        self, settings: RunSettings, *, earlier: Sequence[TaskResult] = (), on_result: OnResult = lambda result: None
    ) -> Run:
        """Works on all that `earlier` lacks. A failure or Ctrl-C is returned as the run's `stopped_by`, not raised."""
        earlier = [self._repriced(result, settings) for result in earlier]
        self.model.continue_from(Run(settings, earlier).exchanges)  # it must know which of its versions gave them
        for result in earlier:
            on_result(result)
        try:
            run = self._work_through(Run(settings, earlier), on_result)
            self.model.confirm()  # after Ctrl-C too, or the folder and the store could keep other weights' replies
        except (ModelChanged, KeyboardInterrupt) as unconfirmed:
            # Nothing says which weights gave this call's results. The sound ones come back from the store.
            return Run(settings, earlier, stopped_by=unconfirmed)
        return run

    def _work_through(self, run: Run, on_result: OnResult) -> Run:
        settings, stop, interrupted = run.settings, threading.Event(), threading.Event()
        workers = self.workers or default_workers(self.model.named(settings.model.name), self.executor)
        is_public = self.dataset.is_public and not (settings.prompts or settings.workflow)  # free of the user's text
        view = (self.model.public() if is_public else self.model).at_most(workers).until(interrupted.is_set)
        program = self.program(settings, view)
        wanted = [(task_id, sample) for task_id in settings.task_ids for sample in settings.sample_numbers]
        done = {(result.task_id, result.sample): result for result in run.results}
        unanswered: list[Unanswered] = []
        stopped_by: BaseException | None = None
        unavailable: set[str] = set()  # the tasks since the last answer
        refused: set[str] = set()
        context = contextvars.copy_context()  # the caller's `dspy.context`, with its adapter and callbacks

        def work(job: tuple[str, int]) -> tuple[tuple[str, int], TaskResult | Exception | None]:
            try:
                return job, None if stop.is_set() else context.copy().run(self._solve, program, *job, settings.seed)
            except Exception as error:  # a user's module may raise anything, and the results so far must be kept
                if not isinstance(error, RequestFailed | MissingReply):
                    stop.set()
                return job, error

        # Unlike an executor's, this pool's threads do not hold the process back after Ctrl-C.
        # The threads beyond `workers` keep the model busy while the others read replies and run code.
        with ThreadPool(workers + workers // 2) as pool:
            try:
                for job, outcome in pool.imap_unordered(work, [job for job in wanted if job not in done]):
                    if isinstance(outcome, TaskResult):
                        done[job] = outcome
                        unavailable.clear()
                        on_result(outcome)
                    elif isinstance(outcome, RequestFailed | MissingReply):
                        unanswered.append(Unanswered(task_id=job[0], sample=job[1], why=str(outcome)))
                        if not isinstance(outcome, MissingReply | ContextOverflow):
                            (unavailable if isinstance(outcome, Unavailable) else refused).add(job[0])
                        if len(unavailable) >= _OUTAGE or (len(refused) >= _REFUSED and not done):
                            stop.set()
                            stopped_by = stopped_by or ModelError(str(outcome))
                    elif isinstance(outcome, ModelChanged):
                        raise outcome
                    else:
                        stopped_by = stopped_by or outcome
            except KeyboardInterrupt as interrupt:
                stopped_by = interrupt
                interrupted.set()  # the tasks under way ask nothing more
            finally:
                stop.set()
        results = [done[job] for job in wanted if job in done]
        return replace(run, results=results, unanswered=unanswered, stopped_by=stopped_by)

    def problem(self, task_id: str) -> Problem:
        problem = self.dataset.find(task_id)
        assert problem  # a run's tasks come from the data set
        return problem

    def _solve(self, program: CodeCoT, task_id: str, sample: int, seed: int) -> TaskResult:
        """The program gets the task alone. The hidden tests come in only once its answer is final."""
        task = self.problem(task_id).task
        solution = program.solve(environment_for(task, self.executor), sample, seed)
        verdict = asdict(self.grade(self.problem(task_id), solution.answer.completion))
        asked = {"task_id": task_id, "prompt": task.prompt, "entry_point": task.entry_point}
        return TaskResult(sample=sample, solution=solution, **asked, **verdict)

    def _regraded(self, result: TaskResult) -> TaskResult:
        verdict = self.grade(self.problem(result.task_id), result.solution.answer.completion)
        return result.model_copy(update=asdict(verdict))

    def _repriced(self, result: TaskResult, settings: RunSettings) -> TaskResult:
        """A price that is given only when a run is continued holds for the whole of it."""
        prices = {peer.name: peer.price for peer in self.model.peers}
        pairs = ((each.cost, prices.get(each.model or settings.model.name)) for each in result.solution.exchanges)
        return result.with_costs(priced(cost, price) if price else cost for cost, price in pairs)

    def run_into(self, folder: Path, settings: RunSettings, on_result: OnResult = lambda result: None) -> Run:
        """Runs what `folder` still lacks and saves it, complete or not."""
        with locked(folder):
            earlier = earlier_run(folder, settings)
            is_claimed = bool(earlier.results)
            if not is_claimed:
                write_run(folder, earlier)  # a folder that cannot be written fails before anything is spent

            def note(result: TaskResult) -> None:
                nonlocal is_claimed
                if not is_claimed:  # with one result in it, a running or killed run's folder refuses other settings
                    is_claimed = True
                    write_run(folder, Run(settings, [result]))
                on_result(result)

            # A replay is there to derive everything again, and a workflow may import code that has changed since.
            kept = [] if self.model.is_replay or settings.workflow else earlier.results
            if earlier.grading < GRADING_VERSION:
                with local_unless(None) as threads:
                    kept = list(threads.map(self._regraded, kept))
            run = self.run(settings, earlier=kept, on_result=note)
            date = earlier.date if len(run.results) == len(kept) else run.date
            run = replace(run, plus=earlier.plus, date=date, folder=folder)
            if len(run.results) >= len(earlier.results):
                write_run(folder, run)
            return run

    def checked(self, run: Run) -> Run:
        """Checks the tasks that the run's score rests on, and returns it with the broken ones."""
        self.warn_of_unsound_tasks([run])
        broken_tasks = {} if run.stopped_by else find_broken_tasks(run.scores, self.dataset, self.executor)
        return replace(run, broken_tasks=broken_tasks)

    def warn_of_unsound_tasks(self, runs: Sequence[Run]) -> None:
        if not any(isinstance(run.stopped_by, KeyboardInterrupt) for run in runs):  # Ctrl-C is not kept waiting
            grades = ((each.task_id, Grade(each.status, each.message)) for run in runs for each in run.results)  # type: ignore[arg-type]
            warn_of_unsound_tests(self.dataset, grades, self.executor)

    def plan_study(
        self,
        experiments: Sequence[Experiment],
        specs: Sequence[ProgramSpec],
        problems: Sequence[Problem],
        left_out: Mapping[str, str],
    ) -> StudyPlan:
        """Builds each of the cells' `specs` first, so that one which cannot run is refused before anything is spent."""
        samples = max(experiment.samples for experiment in experiments)
        checked = [
            replace(self, model=model).settings(spec, problems, samples, left_out=left_out)
            for spec in specs
            for model in ([self.model] if spec.recipe.ladder else self.model.candidates)
        ]
        ladders = [zip(each.recipe.rungs, each.ladder_models, strict=True) for each in checked if each.ladder_models]
        return StudyPlan(
            **{name: value for name, value in checked[0] if name in SHARED_SETTINGS},
            experiments=list(experiments),
            models=[model.source for model in self.model.candidates] if len(ladders) < len(checked) else [],
            strong_model=next((each.strong_model for each in checked if each.strong_model), None),
            ladder_models={rung.model: model for ladder in ladders for rung, model in ladder},
        )

    def planned_runs(self, study: Study) -> dict[Path, RunSettings]:
        """Returns the distinct runs. Refuses, before anything is spent, a run folder that holds something else."""
        runs = {cell.folder: cell.settings for cell in study.cells()}
        for folder, settings in runs.items():
            earlier_run(folder, settings)
        # The longest run tries every version of the shorter ones, so a replay waits out their endless loops together.
        return dict(sorted(runs.items(), key=lambda item: -item[1].recipe.steps * self.model.is_replay))

    def run_study(self, study: Study, progress: Progress) -> list[Run]:
        """Fills in `study.runs`, and returns the runs that were worked on. What stops one run stops the study."""
        planned, runs = self.planned_runs(study), []
        write_atomically(study.folder / STUDY_MANIFEST, study.plan.model_dump_json(indent=2) + "\n")
        self.model.continue_from(exchange for run in study.runs.values() for exchange in run.exchanges)
        total = sum(len(settings.task_ids) * settings.samples for settings in planned.values())
        with progress(counted(len(planned), "run"), total, self.model) as advance:
            for folder, settings in planned.items():
                run = study.runs[folder] = self.run_into(folder, settings, advance)
                runs.append(run)
                if run.stopped_by:
                    break
        return runs


def default_workers(model: Model, executor: Executor | None) -> int:
    """Returns the default of --workers: enough to fill a cluster while half of the tasks wait for the model."""
    alone = model.default_workers
    return alone if alone == 1 else max(alone, 2 * getattr(executor, "slots", 0))


def require_complete(*runs: Run) -> None:
    """Raises what stopped a run or the cells of a study, or says which tasks could not be asked."""
    cause = next((run.stopped_by for run in runs if run.stopped_by), None)
    missing, answered = sum(run.missing for run in runs), sum(len(run.results) for run in runs)
    state = f"The run is incomplete: {missing} of {missing + answered} were not answered, and are not scored."
    if len(runs) > 1:
        state = f"The study is incomplete: {sum(run.is_complete for run in runs)} of its {len(runs)} cells are done."
    if missing and isinstance(cause, CodeCoTError):
        error = CodeCoTError(f"{cause}\n{state} The same command continues it.")
        # Wrong settings are bad input where nothing worked; later on they have only cut the job short.
        error.exit_code = 1 if answered else cause.exit_code
        raise error
    if cause:
        if missing:
            log.warning("%s The same command continues it; the replies so far are kept.", state)
        raise cause
    if missing:
        causes = grouped((each.why, each.task_id) for run in runs for each in run.unanswered).items()
        lines = [f"{first_few(sorted({*ids}, key=lambda name: (len(name), name)), 3)}: {why}" for why, ids in causes]
        raise CodeCoTError("\n".join([*lines[:5], f"{state} The same command asks only for what is missing."]))
