"""Times `codecot score` beside other ways to grade the same samples, and prints a Markdown table.

    python benchmarks/grader.py             # 1,640 distinct passing samples, two workers each
    python benchmarks/grader.py --scaling   # time and memory from 1,640 to 164,000 samples
    python benchmarks/grader.py --livecodebench ROWS SAMPLES   # beside a fresh interpreter for each test case
    python benchmarks/grader.py --bigcodebench ROWS            # beside a fresh interpreter for each task
    python benchmarks/grader.py --large 2   # the memory that grading a generated LiveCodeBench file of 2 GB takes

On HumanEval the peers are human-eval 1.0.3 and a floor with no isolation. Each sample is a canonical solution with a
comment that makes it distinct, so none is skipped as a duplicate. On BigCodeBench the samples are the canonical
solutions that can pass here. Times are of whole processes, start-up included. Needs Linux.
"""

import argparse
import base64
import json
import os
import pickle
import random
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from human_eval.data import read_problems

from codecot.datasets import load_dataset
from codecot.storage.reading import read_rows

# Each prints the share of samples that passed, as its last line or as JSON.
PEER = """
import sys
from human_eval.evaluation import evaluate_functional_correctness
print(evaluate_functional_correctness(sys.argv[1], k=[1], n_workers=int(sys.argv[2]))["pass@1"])
"""
FLOOR = """
import json, multiprocessing, sys
from human_eval.data import read_problems
problems = read_problems()
def run(line):
    row = json.loads(line)
    task = problems[row["task_id"]]
    exec(f"{task['prompt']}{row['completion']}\\n{task['test']}\\ncheck({task['entry_point']})", {})
    return True
with multiprocessing.get_context("fork").Pool(int(sys.argv[2])) as pool:
    results = pool.map(run, open(sys.argv[1], encoding="utf-8").readlines(), chunksize=5)
print(sum(results) / len(results))
"""
# What LiveCodeBench's answers may use without importing it.
MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
)
USUAL_IMPORTS = "".join(f"from {name} import *\n" for name in [*MODULES.split(), "builtins", "typing"])
USUAL_IMPORTS += f"import {MODULES.replace(' ', ', ')}\nsys.setrecursionlimit(50000)\n"
CALL_METHOD = """
import json, sys
result = Solution().{name}(*map(json.loads, sys.stdin))
assert (list(result) if isinstance(result, tuple) else result) == json.loads({expected!r})
"""
RUN_UNITTEST = "\nimport unittest\nunittest.main(defaultTest='TestCases', failfast=True)\n"


class Timing(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    passed: float


def write_samples(path: Path, per_task: int) -> int:
    problems = read_problems()
    with path.open("w", encoding="utf-8") as file:
        for copy in range(per_task):
            for task_id, problem in problems.items():
                completion = f"{problem['canonical_solution']}\n# sample {copy}\n"
                print(json.dumps({"task_id": task_id, "completion": completion}), file=file)
    return per_task * len(problems)


def ours(samples: Path, workers: int, dataset: str = "humaneval") -> list[str]:
    options = ["--dataset", dataset, "--workers", str(workers), "--out", f"{samples}.results", "--json"]
    return [sys.executable, "-m", "codecot", "score", str(samples), *options]


def measure(command: list[str]) -> Timing:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as out, tempfile.TemporaryFile("w+", encoding="utf-8") as err:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        printed, notices = out.read(), err.read()
    if process.returncode or "sandbox is incomplete" in notices:
        sys.exit(f"A grader failed, or ran without its confinement:\n{notices}")
    share = json.loads(printed)["pass@1"] if printed.startswith("{") else float(printed.splitlines()[-1])
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3, share)


def humaneval(samples: Path, workers: int, rounds: int) -> None:
    count = write_samples(samples, 10)
    graders = {
        "human-eval 1.0.3": [sys.executable, "-c", PEER, str(samples), str(workers)],
        "`codecot score`, confined": ours(samples, workers),
        "Floor: `exec`, no isolation": [sys.executable, "-c", FLOOR, str(samples), str(workers)],
    }
    compare(graders, count, workers, rounds)


def livecodebench(samples: Path, workers: int, rounds: int, rows: str, answers: str) -> None:
    dataset, jobs = load_dataset(rows), []
    for _, row in read_rows(Path(answers)):
        problem = dataset.find(row["task_id"])
        program, name = USUAL_IMPORTS + row["solution"], problem.task.entry_point.removeprefix("Solution.")
        jobs.append(
            [
                (program, given, expected)
                if problem.task.kind == "program"
                else (program + CALL_METHOD.format(name=name, expected=expected), given, None)
                for given, expected in problem.cases
            ]
        )
    samples.write_text("".join(json.dumps(row) + "\n" for _, row in read_rows(Path(answers))), encoding="utf-8")
    beside_fresh_interpreters("case", jobs, samples, rows, workers, rounds)


def bigcodebench(samples: Path, workers: int, rounds: int, rows: str, every: int) -> None:
    dataset = load_dataset(rows)
    left_out = dataset.left_out(chosen := dataset.problems[::every])
    problems = [problem for problem in chosen if problem.task.task_id not in left_out]
    lines = [json.dumps({"task_id": each.task.task_id, "completion": each.canonical}) + "\n" for each in problems]
    samples.write_text("".join(lines), encoding="utf-8")
    jobs = [[(f"{each.task.prompt}{each.canonical}\n{each.test}{RUN_UNITTEST}", "", None)] for each in problems]
    beside_fresh_interpreters("task", jobs, samples, rows, workers, rounds)


def beside_fresh_interpreters(unit: str, jobs: list, samples: Path, rows: str, workers: int, rounds: int) -> None:
    jobs_file = samples.with_name("jobs.json")
    jobs_file.write_text(json.dumps(jobs), encoding="utf-8")
    baseline = [sys.executable, str(Path(__file__).with_name("grader_baseline.py")), str(jobs_file), str(workers)]
    graders = {f"A fresh interpreter for each {unit}": baseline, "`codecot score`": ours(samples, workers, rows)}
    compare(graders, len(jobs), workers, rounds)


def compare(graders: dict[str, list[str]], count: int, workers: int, rounds: int) -> None:
    """Speed is relative to the first grader."""
    timings: dict[str, list[Timing]] = {name: [] for name in graders}
    for _ in range(rounds):  # in turn, so that a change in the machine's load falls on all alike
        for name, command in graders.items():
            timings[name].append(measure(command))
    walls = {name: statistics.median(timing.wall for timing in runs) for name, runs in timings.items()}
    print(f"{count:,} samples, {workers} workers, median of {rounds}\n")
    print("| Grader | Passed | Wall time | CPU time | Speed |\n|---|--:|--:|--:|--:|")
    for name, runs in timings.items():
        cpu = statistics.median(timing.cpu for timing in runs)
        speed = next(iter(walls.values())) / walls[name]
        print(f"| {name} | {runs[-1].passed:.1%} | {walls[name]:.2f} s | {cpu:.1f} s | {speed:.1f}x |")


def scale(samples: Path, workers: int) -> None:
    print("| Samples | Wall time | A sample | Largest process |\n|--:|--:|--:|--:|")
    for per_task in (10, 100, 1000):
        count = write_samples(samples, per_task)
        wall, _, megabytes, _ = measure(ours(samples, workers))
        print(f"| {count:,} | {wall:.1f} s | {1000 * wall / count:.2f} ms | {megabytes:.0f} MB |", flush=True)


def write_large_rows(rows: Path, samples: Path, gigabytes: float) -> None:
    """Most rows take 5 MB, and one in fifty takes 50 MB. Every answer is right, so every case is run."""
    numbers, count = random.Random(0), 0
    with rows.open("w", encoding="utf-8") as file, samples.open("w", encoding="utf-8") as answers:
        while file.tell() < gigabytes * 1e9:
            count += 1
            inputs = [numbers.randbytes(3_300_000 if count % 50 == 0 else 330_000).hex() for _ in range(10)]
            cases = json.dumps([{"input": f"{text}\n", "output": f"{text.count('a')}\n"} for text in inputs])
            row = {"question_id": f"big{count}", "question_content": "Count the letter a.", "public_test_cases": "[]"}
            row["private_test_cases"] = base64.b64encode(zlib.compress(pickle.dumps(cases), 1)).decode()
            print(json.dumps(row), file=file)
            print(json.dumps({"task_id": f"big{count}", "solution": "print(input().count('a'))"}), file=answers)


def large(samples: Path, workers: int, gigabytes: float) -> None:
    rows = samples.with_name("rows.jsonl")
    os.environ["XDG_CACHE_HOME"] = str(samples.with_name("cache"))
    with ProcessPoolExecutor(1) as other:  # a process's peak memory counts that of the one which started it
        other.submit(write_large_rows, rows, samples, gigabytes).result()
    timing = measure(ours(samples, workers, str(rows)))
    print(f"{rows.stat().st_size / 1e9:.2f} GB, {timing.passed:.0%} passed, {timing.cpu:.0f} s of CPU time")
    print(f"Largest process: {timing.megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--livecodebench", nargs=2, metavar=("ROWS", "SAMPLES"))
    parser.add_argument("--bigcodebench", metavar="ROWS")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth task of BigCodeBench")
    parser.add_argument("--large", type=float, metavar="GB")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder) / "samples.jsonl"
        if options.scaling:
            scale(samples, options.workers)
        elif options.livecodebench:
            livecodebench(samples, options.workers, options.rounds, *options.livecodebench)
        elif options.bigcodebench:
            bigcodebench(samples, options.workers, options.rounds, options.bigcodebench, options.every)
        elif options.large:
            large(samples, options.workers, options.large)
        else:
            humaneval(samples, options.workers, options.rounds)


if __name__ == "__main__":
    main()
