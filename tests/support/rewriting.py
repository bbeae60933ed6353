"""A small module, and a scripted model's plans and edits for it."""

import json

MODULE = '''\
"""Shapes."""

import math

SIDES = 4


def area(radius):
    return math.pi * radius


class Square:
    def perimeter(self, side):
        return side + SIDES


if __name__ == "__main__":
    print(round(area(2)), Square().perimeter(3))
'''
FIXES = {"Fix area": ("math.pi * radius", "math.pi * radius**2"), "Fix perimeter": ("side + SIDES", "side * SIDES")}
AREA_FIXED = MODULE.replace(*FIXES["Fix area"])
PERIMETER_FIXED = MODULE.replace(*FIXES["Fix perimeter"])
FIXED = AREA_FIXED.replace(*FIXES["Fix perimeter"])


def step(step_id, action, *depends_on):
    return {"step_id": step_id, "title": action, "reasoning": "", "action": action, "depends_on": list(depends_on)}


def plan_of(*steps):
    return json.dumps({"goal": "Fix the formulas", "steps": steps})


PLAN = plan_of(step(1, "Fix area"), step(2, "Fix perimeter", 1))


def is_planning(asked):
    return asked.system.startswith("You plan")


def module_in(asked):
    return asked.question.split("```python\n")[1].split("```")[0]


def well(asked):
    """Plans both fixes, and makes the one that a step names."""
    if is_planning(asked):
        return PLAN
    module = module_in(asked)
    for action, fix in FIXES.items():
        if action in asked.question:
            module = module.replace(*fix)
    return f"Here it is:\n```python\n{module}```\nUse it so:\n```python\nprint(area(1))\n```"


def in_turn(*answers):
    """Gives `answers` to the first requests, None standing for a good one, and good answers after that."""
    remaining = list(answers)
    return lambda asked: (remaining.pop(0) if remaining else None) or well(asked)
