"""The local engine's speed: the default tuning beside one change at a time, and further drafts in batches.

    uv run python benchmarks/engine.py
    uv run python benchmarks/engine.py --model local --tasks 6 --variants speculation
    uv run python benchmarks/engine.py --model local --tasks 2 --further-drafts 19

A task is a draft, its tests and one repair, with the product's prompts, on HumanEval's train split. Every draft is
repaired, on the same feedback, so that the variants do the same work. A shared machine's speed drifts by more than most
variants differ, so they take turns, task by task. All their engines are in memory at once.

With --further-drafts, each task gets its greedy draft, untimed, and then so many sampled ones: one at a time on an
engine with one slot and speculation, and in the product's batches. Every draft is used, as if none solved the task.
"""

import argparse
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory

from codecot import Draft, Refine, TestWriter
from codecot.evaluation.datasets import load_dataset
from codecot.evaluation.grader import grade
from codecot.models.calls import asking
from codecot.models.client import Client
from codecot.models.endpoint import Endpoint
from codecot.models.local import resolve_local
from codecot.models.local.engine import private_engine
from codecot.models.local.tuning import Tuning, available_cores
from codecot.models.local_server import LocalServer
from codecot.models.model import Model
from codecot.models.request import Source
from codecot.models.routing import LOCAL_SAMPLING
from codecot.models.store import ReplyStore
from codecot.parsing.code import read_code

FEEDBACK = "It returns a wrong result for one of the tests."


@dataclass(frozen=True)
class Variant:
    tuning: Tuning = field(default_factory=Tuning)
    stop_at_fence: bool = False
    limit_share: float = 1.0  # of the product's token limits


VARIANTS = {
    "default": Variant(),
    "half-threads": Variant(Tuning(threads=max(1, (available_cores() or 2) // 2))),
    "no-prefix-cache": Variant(Tuning(cache_mib=0)),
    "speculation": Variant(Tuning(speculation=True)),
    "stop-at-fence": Variant(stop_at_fence=True),
    "half-token-limit": Variant(limit_share=0.5),
    "flash-attention": Variant(Tuning(flash_attention=True)),
    "no-repacking": Variant(Tuning(repack_weights=False)),
    "long-spin": Variant(Tuning(spin_count=300_000)),
}
USUAL_VARIANTS = list(VARIANTS)[1:6]


class Meter(LocalServer):
    """A backend that sends a variant's settings, and keeps llama.cpp's own timings of each reply."""

    def __init__(self, weights, engine, variant):
        super().__init__(weights, lambda weights: engine)
        self.variant = variant
        self.timings = {}

    def post(self, body, seconds):
        body = body | {"max_tokens": round(body["max_tokens"] * self.variant.limit_share)}
        if self.variant.stop_at_fence:
            # A closing fence looks like a bare opening one, so this can cost an answer: see "Drafts passed".
            body["stop"] = ["\n```\n"]
        answer = super().post(body, seconds)
        self.timings[body["messages"][-1]["content"]] = answer["timings"]
        return answer


def model_on(backend, weights, store=None):
    source = Source(name=weights.name, identity=weights.identity, sampling=LOCAL_SAMPLING)
    return Model.at(Endpoint(source, Client(weights.name, backend, seconds=3600), store))


def solve(task, model):
    draft = Draft()(task.prompt, task.entry_point, model=model)
    tests = TestWriter()(task.prompt, task.entry_point, model=model)
    repair = Refine()(task.prompt, draft.code, FEEDBACK, task.entry_point, model=model)
    return draft.exchange, tests.exchange, repair.exchange


class Contender:
    """One variant's engine, and what it has done so far. Loading the model is not timed; filling its cache is."""

    def __init__(self, weights, variant, engine):
        self.meter = Meter(weights, engine, variant)
        self.model = model_on(self.meter, weights)
        self.solved = []
        self.seconds = 0.0

    def take_turn(self, problem):
        started = time.perf_counter()
        self.solved.append(solve(problem.task, self.model))
        self.seconds += time.perf_counter() - started

    def columns(self, problems, default):
        def total(name, timings=None):
            return sum(timing[name] for timing in timings or self.meter.timings.values())

        repairs = [self.meter.timings[repair.messages[-1].content] for _, _, repair in self.solved]
        passed = sum(
            grade(problem, read_code(draft.reply, problem.task.prompt, problem.task.entry_point).completion).passed
            for problem, (draft, _, _) in zip(problems, self.solved, strict=True)
        )
        return {
            "Tasks a minute": f"{60 * len(problems) / self.seconds:.2f}",
            "Against default": f"{default.seconds / self.seconds:.2f}",
            "Tokens read": total("prompt_n"),
            "From cache": total("cache_n"),
            "Written": total("predicted_n"),
            "Read/s": f"{1000 * total('prompt_n') / total('prompt_ms'):.1f}",
            "Written/s": f"{1000 * total('predicted_n') / total('predicted_ms'):.1f}",
            "Written/s, repairs": f"{1000 * total('predicted_n', repairs) / total('predicted_ms', repairs):.1f}",
            "Cut off": sum(exchange.cut_off for exchanges in self.solved for exchange in exchanges),
            "Drafts passed": passed,
        }


def race(weights, names, problems):
    with ExitStack() as engines:
        contenders = {}
        for name in names:
            engine = engines.enter_context(private_engine(weights, VARIANTS[name].tuning))
            contenders[name] = Contender(weights, VARIANTS[name], engine)
        order = list(contenders.values())
        for problem in problems:
            for contender in order:
                contender.take_turn(problem)
            order.reverse()  # so that a steady drift favours none
    return contenders


def further_drafts(weights, problems, count):
    """The table's rows for --further-drafts."""
    ways = {"one at a time": Tuning(slots=1, speculation=True), "in batches": Tuning()}
    seconds, tokens, models = dict.fromkeys(ways, 0.0), dict.fromkeys(ways, 0), {}
    with ExitStack() as stack:
        for name, tuning in ways.items():
            backend = Meter(weights, stack.enter_context(private_engine(weights, tuning)), Variant())
            backend.takes_batches = tuning.slots > 1
            models[name] = model_on(backend, weights, ReplyStore(stack.enter_context(TemporaryDirectory())))
        order = list(ways)
        for task in (problem.task for problem in problems):
            for name in order:
                Draft()(task.prompt, task.entry_point, model=models[name])
                started = time.perf_counter()
                for sample in range(1, count + 1):
                    with asking(models[name], "draft", sample, upcoming=range(sample + 1, count + 1)) as exchanges:
                        Draft()(task.prompt, task.entry_point)
                    tokens[name] += exchanges[0].cost.completion_tokens
                seconds[name] += time.perf_counter() - started
            order.reverse()
    return {
        name: {
            "Further drafts a minute": f"{60 * count * len(problems) / seconds[name]:.2f}",
            "Against one at a time": f"{seconds['one at a time'] / seconds[name]:.2f}",
            "Written": tokens[name],
            "Written/s": f"{tokens[name] / seconds[name]:.1f}",
        }
        for name in ways
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tasks", type=int, default=4, choices=range(1, 41), metavar="1..40")
    parser.add_argument("--variants", nargs="*", default=USUAL_VARIANTS, choices=VARIANTS, help="beside the default")
    parser.add_argument("--further-drafts", type=int, metavar="N", help="time so many sampled drafts of each task")
    options = parser.parse_args()
    weights = resolve_local(options.model)
    problems = load_dataset().split("train")[: options.tasks]

    print(f"{weights.name}, {len(problems)} tasks, {available_cores()} cores\n")
    if options.further_drafts:
        rows = further_drafts(weights, problems, options.further_drafts)
    else:
        contenders = race(weights, dict.fromkeys(["default", *options.variants]), problems)
        rows = {name: contender.columns(problems, contenders["default"]) for name, contender in contenders.items()}
    columns = next(iter(rows.values()))
    print("| Variant |", " | ".join(columns), "|")
    print("|---" + "|--:" * len(columns) + "|")
    for name, row in rows.items():
        print("|", " | ".join([name, *map(str, row.values())]), "|")


if __name__ == "__main__":
    main()
