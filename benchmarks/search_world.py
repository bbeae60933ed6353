"""The scripted model of benchmarks/search.py, and its tasks. It says nothing about any real model.

Each answer is a function of the world's seed and the request. Worked examples and reasoning change the chance of a
right draft, by amounts that the seed draws and that interact. Further drafts are further draws. Repairs mend some
wrong code, and spoil some right code that fails a wrong test.
"""

import hashlib
import json
import math
import random
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.scripted import Asked, Raw, ScriptedModel, block
from support.toy import write_toy_dataset

__all__ = ["Asked", "Raw", "ScriptedModel", "World", "write_toy_dataset"]

# As in gpt-3.5's tests for HumanEval: about a quarter of the asserts are wrong, on about half of the tasks.
TASKS_WITH_WRONG_TESTS = 0.5
WRONG_TESTS_THERE = 0.45
UNSEEN_BUGS = 0.2  # wrong only on inputs that no written test tries
SPOILED_BY_REPAIR = 0.3


class World:
    def __init__(self, seed):
        self.seed = seed

    def dice(self, *what):
        return random.Random(hashlib.sha256(json.dumps([self.seed, *what]).encode()).digest())

    def skill(self, shots, cot):
        """Log-odds. More examples and reasoning tend to help, but in some worlds they do not."""
        examples = sum(self.dice("shot", shot).gauss(0.3, 0.4) for shot in range(shots))
        return examples + cot * self.dice("cot").gauss(0.4, 0.4) + self.dice("both", shots, cot).gauss(0, 0.3)

    def __call__(self, asked):
        name = asked.function
        number, dice = int(name.removeprefix("plus_")), self.dice(asked.messages, asked.sample)
        if asked.purpose == "tests":
            share = WRONG_TESTS_THERE if dice.random() < TASKS_WITH_WRONG_TESTS else 0
            return block("\n".join(f"assert {name}({x}) == {x + number - (dice.random() < share)}" for x in range(5)))

        odds = -self.dice("difficulty", number).gauss(0.3, 2)
        if asked.purpose == "draft":
            odds += self.skill(asked.shots, asked.cot) + self.dice("knack", number, asked.shots, asked.cot).gauss(
                0, 0.7
            )
            is_right = dice.random() < 1 / (1 + math.exp(-odds))
        elif re.search(rf"return x \+ {number}$", asked.question, re.MULTILINE):
            is_right = dice.random() > SPOILED_BY_REPAIR
        else:
            is_right = dice.random() < 1 / (1 + math.exp(1 - odds - 0.5 * asked.cot))

        bug = "" if is_right else " + (x > 99)" if dice.random() < UNSEEN_BUGS else f" + {dice.randint(1, 4)}"
        variable = f"v{dice.randrange(1000)}"  # a model seldom spells a function the same way twice
        reasoning = "1. Read the task with care, and think of the edge cases.\n" * 8 if asked.cot else ""
        return reasoning + block(
            f"def {name}(x):\n    {variable} = x\n    x = {variable}\n    return x + {number}{bug}"
        )
