"""The example workflow, and a scripted model that solves the toy tasks only by following a long plan."""

import re
from pathlib import Path

from support.scripted import block
from support.toy import toy_answer

WORKFLOW = Path(__file__).parents[2] / "examples" / "planned.py"


def planned_answer(asked):
    if asked.purpose == "tests":
        return toy_answer(asked)
    number = re.findall(r"plus_(\d+)", asked.question)[0]
    code = f"def plus_{number}(x):\n    return x + {number}"
    if "<length>" in asked.question:
        return f"<plan>A {'long' if 'long' in asked.question else 'short'} plan.</plan>"
    if "<plan>" in asked.question:
        return f"<code>{code}{'' if 'long plan' in asked.question else f' + 1 + {asked.sample}'}</code>"
    return block(f"{code} + 1")
