"""Checks the rules by which a ladder is chosen, on fresh splits and fresh orders of a pool's drafts.

python benchmarks/ladder_rules.py DATA --cache FOLDER

DATA holds the pools (see ladder_pool.py). Their drafts are graded once in the sandbox, which takes some minutes, and
the verdicts are kept in FOLDER. Of MBPP only the train and val tasks are used, so its test tasks stay unseen.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean, median

from ladder_pool import HUMANEVAL, MBPP, Pool, block
from support.ladders import Draft, best_single, chosen_ladder, five_drafts, outcome

from codecot.datasets import load_dataset
from codecot.evaluation.grader import grade_programs
from codecot.parsing.syntax import normal_form
from codecot.pipeline.environment import environment_for

PROMPT_CHARACTERS = 230  # what the shortest prompt adds to a task


def graded(pool, problem):
    """Returns, by model and draft: whether the examples accept it, whether it is right, and the examples it passes."""
    environment, verdicts = environment_for(problem.task), {}
    cases = environment.given_tests(examples=True)

    def verdict(draft):
        code = environment.read_code(block(draft))
        if (key := normal_form(code.source)) not in verdicts:
            run = environment.run(code, cases)
            passed = sum(result.status == "passed" for result in run.results)
            (grade,) = grade_programs(problem, [problem.task.prompt + code.completion], timeout=1.5)
            accepted = bool(code.source) and run.load_error is None and passed == len(cases)
            verdicts[key] = [accepted if cases else None, grade.passed, passed]
        return verdicts[key]

    return {model: list(map(verdict, drafts)) for model, drafts in pool.drafts[problem.task.task_id].items()}


def table_of(pool, problems, cache):
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_text(json.dumps({p.task.task_id: graded(pool, p) for p in problems}), encoding="utf-8")
    verdicts = json.loads(cache.read_bytes())
    return {
        task.task_id: {
            model: [
                Draft(1000 * pool.dollars(model, PROMPT_CHARACTERS + len(task.prompt), block(draft)), *verdict)
                for draft, verdict in zip(drafts, verdicts[task.task_id][model], strict=True)
            ]
            for model, drafts in pool.drafts[task.task_id].items()
        }
        for task in (problem.task for problem in problems)
    }


def simulate(name, table, seen, caps, repeats):
    """Prints a row for each cap, in dollars for 1,000 tasks. `seen` tasks choose, and the others measure."""
    for cap in caps:
        rows = []
        for seed in range(repeats):
            shuffled = random.Random(seed)
            drawn = {task: {m: shuffled.sample(d, len(d)) for m, d in own.items()} for task, own in table.items()}
            tasks = shuffled.sample(list(table), len(table))
            ladder, spent = chosen_ladder(drawn, tasks[:seen], cap)
            ours, single = (outcome(x, drawn, tasks[seen:]) for x in (ladder, best_single(drawn, tasks[:seen], cap)))
            rows.append((ours, single, sum(spent.values()) / five_drafts(drawn, tasks[:seen])))
        ours, singles, shares = zip(*rows, strict=True)
        sides = (
            f"{fmean(o.passed for o in side):.1f} for ${median(o.cost for o in side):.3f}" for side in (singles, ours)
        )
        behind = fmean(own.passed < single.passed for own, single in zip(ours, singles, strict=True))
        over = f"{fmean(own.cost > 1.15 * cap for own in ours):.0%}" if cap else ""
        rungs = fmean(len(own.ladder) for own in ours)
        cells = f"{name}, {len(table) - seen}", f"${cap:.2f}" if cap else "none", *sides, f"{behind:.0%}", over
        print("|", " | ".join([*cells, f"{rungs:.1f}", f"{fmean(shares):.0%}"]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=100)
    options = parser.parse_args()

    print("| Pool, unseen tasks | Cap | One model retrying | The ladder | Behind | Over by 15% | Rungs | Spent |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    pool = Pool(options.data / HUMANEVAL, load_dataset())
    table = table_of(pool, pool.problems, options.cache / "humaneval.json")
    simulate("HumanEval", table, 53, (0.05, 0.3, 1, None), options.repeats)
    pool = Pool(options.data / MBPP, load_dataset(str(options.data / "datasets/sanitized-mbpp.json")))
    problems = [problem for problem in pool.problems if pool.splits[problem.task.task_id] != "test"]
    table = table_of(pool, problems, options.cache / "mbpp.json")
    simulate("MBPP's train and val", table, 110, (0.05, 0.1, 0.3, None), options.repeats)


if __name__ == "__main__":
    main()
