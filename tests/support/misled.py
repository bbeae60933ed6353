"""A scripted model whose own tests are not all sound, for the six toy tasks."""

from support.scripted import block

# Each task's draft is off by so much, its second test expects a result off by so much, and so is its repair.
OFFSETS = {
    0: (0, 0, 0),  # right, and passes its tests
    1: (1, 0, 0),  # wrong, caught and fixed
    2: (1, 0, 1),  # wrong, caught and not fixed
    3: (0, 7, 7),  # right, failed by a wrong test, and broken
    4: (0, 7, 0),  # right, failed by a wrong test, and left alone
    5: (2, 2, 2),  # wrong, and passes tests that share its mistake
}


def misled_answer(asked):
    name = asked.function
    number = int(name.removeprefix("plus_"))
    draft, test, repair = (number + offset for offset in OFFSETS[number])
    if asked.purpose == "tests":
        return block(f"assert {name}(3) > 2\nassert {name}(4) == {4 + test}")
    added = draft if asked.purpose == "draft" else repair
    return f"Thinking about the {asked.purpose}.\n" + block(f"def {name}(x):\n    return x + {added}")
