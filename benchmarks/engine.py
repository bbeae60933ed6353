"""Tasks a minute on the local engine: the default tuning, and one change at a time.

    uv run python benchmarks/engine.py
    uv run python benchmarks/engine.py --model local --tasks 6 --variants no-speculation 4-slots

A task is a draft, its tests and one repair, with the product's prompts, on HumanEval's train split. Every draft is
repaired, on the same feedback, so that the variants do the same work. A shared machine's speed drifts by more than most
variants differ, so they take turns, task by task. All their engines are in memory at once.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import openai

from codecot import Draft, Refine, TestWriter
from codecot.evaluation.datasets import load_dataset
from codecot.evaluation.grader import grade
from codecot.models.connect import LOCAL_SAMPLING
from codecot.models.local import resolve_local
from codecot.models.local.engine import private_engine
from codecot.models.local.tuning import Tuning, available_cores
from codecot.models.model import Model
from codecot.models.request import Reply, Source
from codecot.parsing.code import read_code

FEEDBACK = "It returns a wrong result for one of the tests."


@dataclass(frozen=True)
class Variant:
    tuning: Tuning = field(default_factory=Tuning)
    stop_at_fence: bool = False
    limit_share: float = 1.0  # of the product's token limits


VARIANTS = {
    "default": Variant(),
    "4-slots": Variant(Tuning(slots=4)),
    "half-threads": Variant(Tuning(threads=max(1, (available_cores() or 2) // 2))),
    "no-prefix-cache": Variant(Tuning(cache_mib=0)),
    "no-speculation": Variant(Tuning(speculation=False)),
    "stop-at-fence": Variant(stop_at_fence=True),
    "half-token-limit": Variant(limit_share=0.5),
    "flash-attention": Variant(Tuning(flash_attention=True)),
    "no-repacking": Variant(Tuning(repack_weights=False)),
    "long-spin": Variant(Tuning(spin_count=300_000)),
}
USUAL_VARIANTS = list(VARIANTS)[1:7]


class Meter:
    """A backend that sends a variant's settings, and keeps llama.cpp's own timings of each reply."""

    def __init__(self, engine, variant):
        self.client = openai.OpenAI(base_url=engine.base_url, api_key=engine.api_key, timeout=3600)
        self.variant = variant
        self.timings = {}

    def send(self, request):
        answer = self.client.chat.completions.create(
            model="local",
            messages=[message.model_dump() for message in request.messages],
            temperature=request.temperature,
            max_completion_tokens=round(request.max_tokens * self.variant.limit_share),
            # A closing fence looks like a bare opening one, so this can cost an answer: see "Drafts passed".
            stop=["\n```\n"] if self.variant.stop_at_fence else None,
        )
        self.timings[request.messages[-1].content] = answer.timings
        return Reply(
            text=answer.choices[0].message.content or "",
            cut_off=answer.choices[0].finish_reason == "length",
            prompt_tokens=answer.usage.prompt_tokens,
            completion_tokens=answer.usage.completion_tokens,
            seconds=0,
        )


def solve(task, model):
    draft = Draft()(task.prompt, task.entry_point, model=model)
    tests = TestWriter()(task.prompt, task.entry_point, model=model)
    repair = Refine()(task.prompt, draft.code, FEEDBACK, task.entry_point, model=model)
    return draft.exchange, tests.exchange, repair.exchange


class Contender:
    """One variant's engine, and what it has done so far. Loading the model is not timed; filling its cache is."""

    def __init__(self, weights, variant, engine):
        self.slots = engine.slots
        self.meter = Meter(engine, variant)
        self.model = Model(Source(name=weights.name, identity=weights.identity, sampling=LOCAL_SAMPLING), self.meter)
        self.solved = []
        self.seconds = 0.0

    def take_turn(self, problems):
        started = time.perf_counter()
        with ThreadPoolExecutor(self.slots) as pool:
            self.solved += pool.map(lambda problem: solve(problem.task, self.model), problems)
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
        turn = max(contender.slots for contender in order)  # enough tasks to fill every slot
        for start in range(0, len(problems), turn):
            for contender in order:
                contender.take_turn(problems[start : start + turn])
            order.reverse()  # so that a steady drift favours none
    return contenders


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tasks", type=int, default=4, choices=range(1, 41), metavar="1..40")
    parser.add_argument("--variants", nargs="*", default=USUAL_VARIANTS, choices=VARIANTS, help="beside the default")
    options = parser.parse_args()
    weights = resolve_local(options.model)
    problems = load_dataset().split("train")[: options.tasks]

    print(f"{weights.name}, {len(problems)} tasks, {available_cores()} cores\n")
    contenders = race(weights, dict.fromkeys(["default", *options.variants]), problems)
    rows = {name: contender.columns(problems, contenders["default"]) for name, contender in contenders.items()}
    print("| Variant |", " | ".join(rows["default"]), "|")
    print("|---" + "|--:" * len(rows["default"]) + "|")
    for name, row in rows.items():
        print("|", " | ".join([name, *map(str, row.values())]), "|")


if __name__ == "__main__":
    main()
