"""What a job would spend, found by running the real pipeline on stored replies and on guesses for all the others."""

import math
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from codecot.errors import InputError, in_workflow
from codecot.exchange import Cost, Exchange
from codecot.models.budget import priced
from codecot.models.model import Model
from codecot.models.request import Reply, Request
from codecot.parsing.code import Code
from codecot.pipeline.environment import Environment, environment_for
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Case
from codecot.studies.runner import Runner
from codecot.studies.runs import RunSettings

# A larger job is worked out on evenly spaced tasks and scaled up, so that the answer comes in seconds.
_MOST_ANSWERS = 1000
_FEWEST_TASKS = 8
_SHORT_REPLY_TOKENS = 10
_LONG_REPLY_TOKENS = 640
_COUNTS = ("requests", "prompt_tokens", "completion_tokens")
_GUESS = f"guess-{secrets.token_hex(8)}"  # marks a made-up reply, which no model could write by chance
_FIELD = re.compile(r"^(?:<(\w+)>|(\[\[ ## \w+ ## \]\]))", re.MULTILINE)


@dataclass(frozen=True)
class Estimate:
    """`least` and `most` are fresh requests. `stored` counts the replies that are known to be free."""

    least: Cost
    most: Cost
    stored: int
    tasks_tried: int
    tasks: int
    by_model: Mapping[str, "Estimate"] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        least, most = self.least, self.most
        return {
            "requests": [least.requests, most.requests],
            "tokens": [least.tokens, most.tokens],
            "dollars": None if most.dollars is None else [least.dollars, most.dollars],
            "stored": self.stored,
            "tasks": self.tasks,
            "tasks_tried": self.tasks_tried,
        }

    def __str__(self) -> str:
        least, most = self.least, self.most
        parts = [f"{_span(least.requests, most.requests)} requests", f"{_span(least.tokens, most.tokens)} tokens"]
        if least.dollars is not None and most.dollars is not None:
            parts.append(_span(least.dollars, most.dollars, "${:,.4f}"))
        text = f"{', '.join(parts)}, beside {self.stored:,} stored replies, which are free."
        if self.tasks_tried < self.tasks:
            text += f" Scaled up from {self.tasks_tried:,} of the {self.tasks:,} tasks."
        return text


def estimate(runner: Runner, runs: Sequence[RunSettings]) -> Estimate:
    """Works out what `runs` would spend, a request that they share counted once. Sends and writes nothing.

    At the least, each new draft passes its tests and replies are short. At the most, nothing passes and they are long.
    """
    planned = _with_most_steps(runs)
    task_ids = list(dict.fromkeys(task_id for settings in planned for task_id in settings.task_ids))
    answers = sum(len(settings.task_ids) * settings.samples for settings in planned)
    count = min(len(task_ids), max(_FEWEST_TASKS, len(task_ids) * _MOST_ANSWERS // max(answers, 1)))
    tried = {task_ids[n * len(task_ids) // count] for n in range(count)}

    asked, worst = _rehearse(runner, planned, tried, is_lucky=False)
    best = _rehearse(runner, planned, tried, is_lucky=True)[1] if worst else worst
    scale, prices = len(task_ids) / max(count, 1), {peer.name: peer.price for peer in runner.model.peers}

    def cost(guessed: Mapping[str, tuple[str, Cost]], names: Sequence[str]) -> Cost:
        costs = [cost for name, cost in guessed.values() if name in names]
        total = Cost.total(costs or (priced(Cost(), prices.get(name)) for name in names))
        counts = {name: round(getattr(total, name) * scale) for name in _COUNTS}
        return Cost(**counts, dollars=total.dollars and total.dollars * scale)

    def part(names: Sequence[str]) -> Estimate:
        stored = sum(name in names for key, name in asked.items() if key not in worst)
        return Estimate(cost(best, names), cost(worst, names), round(stored * scale), count, len(task_ids))

    names = list(dict.fromkeys([*(model.name for each in runs for model in each.models), *asked.values()]))
    return replace(part(names), by_model={name: part([name]) for name in names})


def _with_most_steps(runs: Sequence[RunSettings]) -> list[RunSettings]:
    """Of runs that differ only in their steps, the one with the most makes every request of the others."""

    def but_for_steps(settings: RunSettings) -> str:
        recipe = settings.recipe
        # A workflow may do anything with the steps, and a step can bring inline tests or spare a rung.
        if settings.workflow or recipe.inline_tests or len(recipe.rungs) > 1:
            return settings.model_dump_json()
        return settings.model_copy(update={"recipe": recipe.changed(steps=0)}).model_dump_json()

    return list({but_for_steps(each): each for each in sorted(runs, key=lambda each: each.recipe.steps)}.values())


def _rehearse(
    runner: Runner, runs: Sequence[RunSettings], task_ids: set[str], *, is_lucky: bool
) -> tuple[dict[str, str], dict[str, tuple[str, Cost]]]:
    """Returns, by key, the model of every request, and the model and cost of each that the store could not answer."""
    asked, guessed = {}, {}

    def note(key: str, ask: Callable[[], Exchange]) -> Exchange:
        exchange = ask()
        asked[key] = exchange.model
        return exchange

    def guess(model: Model, request: Request) -> Reply:
        prompt = math.ceil(sum(len(message.content) for message in request.messages) / (5 if is_lucky else 3))
        # A high limit is that of a model that thinks at length before it answers.
        reply = _SHORT_REPLY_TOKENS if is_lucky else max(_LONG_REPLY_TOKENS, request.max_tokens // 4)
        cost = Cost(requests=1, prompt_tokens=prompt, completion_tokens=min(reply, request.max_tokens))
        key = request.key(model.source.identity)
        guessed[key], text = (model.name, priced(cost, model.price)), f"{_GUESS} {key}"
        # A user's predictor wants its fields, as DSPy's adapter marked them in the instructions.
        marks = dict.fromkeys(_FIELD.findall(request.messages[0].content))
        fields = [f"<{tag}>{text}</{tag}>" if tag else f"{header}\n{text}" for tag, header in marks]
        return Reply(text="\n".join(fields) or text, prompt_tokens=0, completion_tokens=0, seconds=0)

    def solve(task_id: str) -> None:
        for program, settings in zip(programs, runs, strict=True):
            for sample in settings.sample_numbers if task_id in settings.task_ids else ():
                environment = _with_guesses(environment_for(runner.problem(task_id).task), is_lucky)
                program.solve(environment, sample, settings.seed)

    programs = [runner.program(settings, runner.model.offline(guess).through(note)) for settings in runs]
    with ThreadPoolExecutor(4) as pool:  # stored code really runs, since its failures are quoted in the next request
        try:
            list(pool.map(solve, task_ids))
        except Exception as error:
            if not (guessed and (place := in_workflow(error))):
                raise
            why = "A dry run makes its replies up, and they are not Python. If that is the cause, try --limit 1."
            raise InputError(f"{place}\n{why}") from error
    return asked, guessed


def _with_guesses(environment: Environment, is_lucky: bool) -> Environment:
    """Changes any kind of environment so that nothing made up runs in it: every test passes, or every test fails."""
    real_code, real_tests = environment.read_code, environment.read_tests
    real_run, real_program = environment.run, environment.whole_program

    def read_code(reply: str) -> Code:
        if _GUESS not in reply:
            return real_code(reply)
        # Guesses differ only in a comment, so that the guard sees a circle and asks for every draft that it may.
        source = f"def guess():\n    return  # {reply!r}{'' if is_lucky else ' long' * 150}\n"
        return Code(source=source, completion=source, reasoning="")

    def read_tests(reply: str, cut_off: bool) -> list[Case]:
        if _GUESS not in reply:
            return real_tests(reply, cut_off)
        return [Case(source=f"assert guess({number})  # {_GUESS}") for number in range(5)]

    def run(code: Code, cases: Sequence[Case]) -> CasesRun:
        if not any(_GUESS in source for source in [code.source, *(case.source for case in cases)]):
            return real_run(code, cases)
        if is_lucky:
            return CasesRun(None, (CaseResult("passed"),) * len(cases))
        return CasesRun(None if cases else _GUESS, (CaseResult("failed", _GUESS),) * len(cases))

    def whole_program(code: Code) -> str:
        return code.source if _GUESS in code.source else real_program(code)

    vars(environment).update(read_code=read_code, read_tests=read_tests, run=run, whole_program=whole_program)
    return environment


def _span(least: float, most: float, form: str = "{:,}") -> str:
    return " to ".join(dict.fromkeys(form.format(value) for value in (least, most)))
