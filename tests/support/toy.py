"""A small data set of the tests' own, and a scripted model's answers to it."""

import json

from support.scripted import block

HIDDEN_MARK = "hidden_marker_7351"
CANONICAL_MARK = "canonical_marker_9146"


def toy_problem(number):
    """`plus_N(x)` adds N."""
    return {
        "task_id": f"Toy/{number}",
        "prompt": (
            f'def plus_{number}(x):\n    """Add {number} to x.\n    >>> plus_{number}(10)\n    {10 + number}\n    """\n'
        ),
        "entry_point": f"plus_{number}",
        "canonical_solution": f"    {CANONICAL_MARK} = {number}\n    return x + {CANONICAL_MARK}\n",
        "test": (
            f"def check(candidate):\n    {HIDDEN_MARK} = 500\n    assert candidate({HIDDEN_MARK}) == {500 + number}\n"
        ),
    }


def write_toy_dataset(path, tasks=6):
    path.write_text("".join(json.dumps(toy_problem(number)) + "\n" for number in range(tasks)), encoding="utf-8")
    return path


def toy_answer(asked):
    """Tasks 0, 3, 6... are right at once; 1, 4, 7... after one repair; 2, 5, 8... never. The tests are sound."""
    name = asked.function
    number = int(name.removeprefix("plus_"))
    if asked.purpose == "tests":
        return block(f"assert {name}(3) == {3 + number}\nassert {name}(4) == {4 + number}")
    is_right = number % 3 == 0 or (number % 3 == 1 and asked.purpose == "refine")
    return block(f"def {name}(x):\n    return x + {number}" + ("" if is_right else " + 1"))
