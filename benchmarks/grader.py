"""Times `codecot score` beside human-eval 1.0.3 and a floor with no isolation, and prints a Markdown table.

    python benchmarks/grader.py             # 1,640 distinct passing samples, two workers each
    python benchmarks/grader.py --scaling   # time and memory from 1,640 to 164,000 samples

Each sample is a canonical solution with a comment that makes it distinct, so none is skipped as a duplicate.
Times are of whole processes, start-up included. Needs Linux or macOS.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from human_eval.data import read_problems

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


class Timing(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def write_samples(path: Path, per_task: int) -> int:
    problems = read_problems()
    with path.open("w", encoding="utf-8") as file:
        for copy in range(per_task):
            for task_id, problem in problems.items():
                completion = f"{problem['canonical_solution']}\n# sample {copy}\n"
                print(json.dumps({"task_id": task_id, "completion": completion}), file=file)
    return per_task * len(problems)


def ours(samples: Path, workers: int) -> list[str]:
    options = ["--dataset", "humaneval", "--workers", str(workers), "--out", f"{samples}.results", "--json"]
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
    if share != 1:
        sys.exit(f"Only {share:.2%} of the samples passed, so the times are not comparable.")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def compare(samples: Path, workers: int, rounds: int) -> None:
    count = write_samples(samples, 10)
    graders = {
        "human-eval 1.0.3": [sys.executable, "-c", PEER, str(samples), str(workers)],
        "`codecot score`, confined": ours(samples, workers),
        "Floor: `exec`, no isolation": [sys.executable, "-c", FLOOR, str(samples), str(workers)],
    }
    timings: dict[str, list[Timing]] = {name: [] for name in graders}
    for _ in range(rounds):  # in turn, so that a change in the machine's load falls on all alike
        for name, command in graders.items():
            timings[name].append(measure(command))
    walls = {name: statistics.median(timing.wall for timing in runs) for name, runs in timings.items()}
    print(f"{count:,} samples, {workers} workers, median of {rounds}\n")
    print("| Grader | Wall time | CPU time | Speed |\n|---|--:|--:|--:|")
    for name, runs in timings.items():
        cpu = statistics.median(timing.cpu for timing in runs)
        print(f"| {name} | {walls[name]:.2f} s | {cpu:.1f} s | {walls['human-eval 1.0.3'] / walls[name]:.1f}x |")


def scale(samples: Path, workers: int) -> None:
    print("| Samples | Wall time | A sample | Largest process |\n|--:|--:|--:|--:|")
    for per_task in (10, 100, 1000):
        count = write_samples(samples, per_task)
        wall, _, megabytes = measure(ours(samples, workers))
        print(f"| {count:,} | {wall:.1f} s | {1000 * wall / count:.2f} ms | {megabytes:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        samples = Path(folder) / "samples.jsonl"
        if options.scaling:
            scale(samples, options.workers)
        else:
            compare(samples, options.workers, options.rounds)


if __name__ == "__main__":
    main()
