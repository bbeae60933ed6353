"""Times `codecot run` against a scripted server with a fixed latency, beside DSPy's own loop. Prints Markdown tables.

    python benchmarks/throughput.py                                # 1,640 tasks, 32 workers, 200 ms
    python benchmarks/throughput.py --strategy standard --no-peer

The server is a script that knows the answers, so this measures the harness and says nothing of any model. The tasks
are copies of HumanEval's, numbered so that no request or program repeats. Times are of whole processes, start-up
included. Memory is the peak of the process and its descendants together, shared pages counted once. Needs Linux.
"""

import argparse
import ast
import contextlib
import json
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from human_eval.data import read_problems

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.scripted import NAME, ScriptedModel, block  # noqa: E402


class Measured(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    requests: int
    printed: dict


def numbered_tasks(count: int) -> list[dict]:
    problems = list(read_problems().values())
    copies = [problems[number % len(problems)] for number in range(count)]
    return [row | {"task_id": f"Copy/{n}", "prompt": f"# Copy {n}\n{row['prompt']}"} for n, row in enumerate(copies)]


def sound_tests(task: dict) -> str:
    """Up to five of the task's own asserts that stand on their own."""
    (check,) = [node for node in ast.parse(task["test"]).body if getattr(node, "name", "") == "check"]
    asserts = [node for node in check.body if isinstance(node, ast.Assert)]
    alone = [node for node in asserts if {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} == {"candidate"}]
    return "\n".join(ast.unparse(node).replace("candidate", task["entry_point"]) for node in alone[:5])


def serve(tasks: list[dict], latency: float, requests, address) -> None:
    answers = [(task["prompt"] + task["canonical_solution"], sound_tests(task)) for task in tasks]

    def answer(asked) -> str:
        due = time.monotonic() + latency
        with requests.get_lock():
            requests.value += 1
        code, tests = answers[int(re.search(r"# Copy (\d+)", asked.question)[1])]
        if asked.purpose == "other":  # the peer, in the format of DSPy's default adapter
            field, text = ("tests", tests) if "<tests>" in asked.system else ("code", code)
            reply = f"<{field}>\n{text or 'pass'}\n</{field}>"
        else:
            reply = block(tests if asked.purpose == "tests" else code)
        time.sleep(max(0.0, due - time.monotonic()))
        return reply

    address.put(ScriptedModel(answer).url)
    multiprocessing.parent_process().join()


def measure(command: list[str], requests) -> Measured:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("CODECOT_", "OPENAI_"))}
    environment["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or DSPy fetches a price list
    requests.value, peak, cpu_before = 0, 0, children_cpu()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as out, tempfile.TemporaryFile("w+", encoding="utf-8") as err:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err, env=environment)
        while process.poll() is None:
            peak = max(peak, memory_of_tree(process.pid))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        wall = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{command[1]} failed:\n{err.read()[-3000:]}")
        return Measured(wall, children_cpu() - cpu_before, peak / 1e6, requests.value, json.load(out))


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def memory_of_tree(pid: int) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def print_profiles(profiles: dict[str, Measured]) -> None:
    parts = {strategy: measured.printed for strategy, measured in profiles.items()}
    for strategy, measured in profiles.items():
        parts[strategy]["Sandbox processes, with the tasks' own code"] = measured.cpu - sum(parts[strategy].values())
    print(f"\n| CPU seconds of `codecot run` | {' | '.join(parts)} |\n|---|{'--:|' * len(parts)}")
    for component in next(iter(parts.values())):
        print(f"| {component} | {' | '.join(f'{part[component]:.1f}' for part in parts.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1640)
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--latency", type=float, default=0.2, help="seconds")
    parser.add_argument("--strategy", action="append", choices=["standard", "self-exam"])
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--profile", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()

    tasks = numbered_tasks(options.tasks)
    requests, address = multiprocessing.Value("i"), multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(tasks, options.latency, requests, address), daemon=True).start()
    url, workers, profiles = address.get(timeout=120), str(options.workers), {}
    print(f"{len(tasks):,} tasks, {workers} workers, {1000 * options.latency:g} ms a request, {os.cpu_count()} cores\n")
    print("| Strategy | Harness | Passed | Requests | Wall time | Against latency alone | CPU time | Memory |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        dataset = Path(folder) / "tasks.jsonl"
        dataset.write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")

        def run(strategy: str) -> list[str]:
            fresh = tempfile.mkdtemp(dir=folder)
            places = ["--dataset", str(dataset), "--store", f"{fresh}/store", "--out", f"{fresh}/run"]
            return ["run", "--strategy", strategy, "--model", NAME, "--base-url", url, "--workers", workers, *places]

        for strategy in options.strategy or ["standard", "self-exam"]:
            harnesses = {"`codecot run`": ["-m", "codecot", *run(strategy), "--json"]}
            if options.peer:
                peer = [str(HERE / "throughput_peer.py"), str(dataset), NAME, url, workers, strategy]
                harnesses["`dspy.Evaluate` with human-eval"] = peer
            for name, arguments in harnesses.items():
                wall, cpu, megabytes, asked, printed = measure([sys.executable, *arguments], requests)
                ratio = wall / (asked * options.latency / options.workers)
                figures = f"{printed['passed']:,} | {asked:,} | {wall:.1f} s | {ratio:.2f}x | {cpu:.1f} s"
                print(f"| {strategy} | {name} | {figures} | {megabytes:,.0f} MB |", flush=True)
            if options.profile:
                profiled = [sys.executable, str(HERE / "throughput_profile.py"), *run(strategy)]
                profiles[strategy] = measure(profiled, requests)
    if profiles:
        print_profiles(profiles)


if __name__ == "__main__":
    main()
