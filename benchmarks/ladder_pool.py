"""A pool of recorded drafts, served on loopback as if by the models that wrote them.

A pool has a row for each task and model, with `task_id`, `model`, `price` and `samples` (the drafts' code). It kept no
token counts, so a token is taken to be four characters. It has no tests and no repairs: such a request gets an empty
reply. Draft i is the pool's i-th whatever the prompt says, and after the last one the first comes again.
"""

import json
import random
import sys
from pathlib import Path

from codecot.storage.reading import read_rows

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.scripted import ScriptedModel, block

HUMANEVAL, MBPP = "pools/twelve-models.jsonl.gz", "pools/six-models-mbpp.jsonl.gz"


class Pool:
    """Holds the tasks of `dataset` for which every model has drafts. Any `order` but 0 shuffles each task's drafts."""

    def __init__(self, path, dataset, order=0):
        self.prices, self.drafts = {}, {}
        for _, row in read_rows(path):
            if problem := dataset.find(row["task_id"]):
                drafts = list(row["samples"])
                if order:
                    random.Random(f"{order} {row['model']} {row['task_id']}").shuffle(drafts)
                self.prices[row["model"]] = tuple(row["price"])
                self.drafts.setdefault(problem.task.task_id, {})[row["model"]] = drafts
        self.problems = [p for p in dataset.problems if len(self.drafts.get(p.task.task_id, ())) == len(self.prices)]
        self.splits = {p.task.task_id: split for p, split in zip(dataset.problems, dataset.splits, strict=True)}
        self._by_function = {}
        for problem in self.problems:
            self._by_function.setdefault(problem.task.entry_point, []).append(problem.task)

    def task_id(self, asked):
        tasks = self._by_function[asked.function]
        return next(task.task_id for task in tasks if len(tasks) == 1 or task.prompt.strip() in asked.question)

    def answer(self, asked):
        if asked.purpose != "draft":
            return ""
        drafts = self.drafts[self.task_id(asked)][asked.body["model"]]
        return block(drafts[asked.sample % len(drafts)])

    def serve(self):
        return ScriptedModel(self.answer, models=tuple(self.prices))

    def flags(self, url):
        pairs = (("--model", model, "--price", f"{a},{b}") for model, (a, b) in self.prices.items())
        return ["--base-url", url, *(word for pair in pairs for word in pair)]

    def dollars(self, model, prompt_characters, reply):
        prompt_rate, reply_rate = self.prices[model]
        return (prompt_characters // 4 * prompt_rate + len(reply) // 4 * reply_rate) / 1e6

    def write_tasks(self, path):
        """Writes the pool's tasks as a data set, each in the split that it has in the whole set."""
        rows = [
            {"task_id": p.task.task_id, "prompt": p.task.prompt, "entry_point": p.task.entry_point, "test": p.test}
            | {"canonical_solution": p.canonical, "split": self.splits[p.task.task_id]}
            for p in self.problems
        ]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return path
