"""The solved tasks that the model is shown, and how they and the stock prompts are reworded for contest problems.

None resembles a benchmark task. Their answers leave the docstring out, since a small model that sees it copied back
does the same and pays for it. Changing a word here changes the requests, and stored replies no longer match.
"""

import re
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import dspy

from codecot.task import MAIN, RUN_PROGRAM, Kind, kind_of


class WorkedExample(NamedTuple):
    prompt: str
    function: str
    reasoning: str
    code: str
    tests: str

    def demo(self, *without: str) -> dspy.Example:
        return dspy.Example(self._asdict()).without(*without)


PARKING = WorkedExample(
    prompt='''\
def parking_fee(minutes: int) -> int:
    """Return the fee for a stay in a car park. A stay of up to 15 minutes is free.
    A longer one costs 3 for every started hour, but never more than 20.
    >>> parking_fee(10)
    0
    >>> parking_fee(61)
    6
    """
''',
    function="parking_fee",
    reasoning="""\
1. Up to 15 minutes the fee is 0.
2. Otherwise every started hour counts, so round the minutes up to whole hours.
3. Multiply the hours by 3, and cap the result at 20.""",
    code="""\
def parking_fee(minutes: int) -> int:
    if minutes <= 15:
        return 0
    hours = (minutes + 59) // 60
    return min(3 * hours, 20)
""",
    tests="""\
assert parking_fee(10) == 0
assert parking_fee(61) == 6
assert parking_fee(15) == 0
assert parking_fee(60) == 3
assert parking_fee(900) == 20
""",
)

SETTINGS = WorkedExample(
    prompt='''\
def read_settings(text):
    """
    The text has one "name = value" setting a line. Return the settings as a dictionary.
    Skip lines that have no "=". A value may itself contain "=".

    For example:
    read_settings("host = a\\\\nnote\\\\nquery = x=1") => {"host": "a", "query": "x=1"}
    """
''',
    function="read_settings",
    reasoning="""\
1. Go through the text line by line, and skip lines without "=".
2. Split at the first "=" only, because the value may contain more.
3. Strip the spaces from the name and the value. An empty text gives an empty dictionary.""",
    code="""\
def read_settings(text):
    settings = {}
    for line in text.splitlines():
        if "=" in line:
            name, value = line.split("=", 1)
            settings[name.strip()] = value.strip()
    return settings
""",
    tests="""\
assert read_settings("host = a") == {"host": "a"}
assert read_settings("query = x=1") == {"query": "x=1"}
assert read_settings("a=1\\nb=2") == {"a": "1", "b": "2"}
assert read_settings("note") == {}
assert read_settings("") == {}
""",
)

CHAIN_OF_COMMAND = WorkedExample(
    prompt='''\
from typing import Dict, List


def superiors(manager_of: Dict[str, str], role: str) -> List[str]:
    """List the roles above a role, from its own manager up to the top. The top role has no entry.
    >>> superiors({"cook": "chef", "chef": "owner"}, "cook")
    ['chef', 'owner']
    """
''',
    function="superiors",
    reasoning="""\
1. Start at the given role, which is not itself part of the result.
2. While the current role has a manager, move up to that manager and record it.
3. A role without an entry gives an empty list.""",
    code="""\
def superiors(manager_of: Dict[str, str], role: str) -> List[str]:
    above = []
    while role in manager_of:
        role = manager_of[role]
        above.append(role)
    return above
""",
    tests="""\
assert superiors({"cook": "chef", "chef": "owner"}, "cook") == ["chef", "owner"]
assert superiors({"cook": "chef", "chef": "owner"}, "chef") == ["owner"]
assert superiors({"cook": "chef", "waiter": "host"}, "waiter") == ["host"]
assert superiors({"cook": "chef"}, "chef") == []
assert superiors({}, "cook") == []
""",
)

FERRY = WorkedExample(
    prompt='''\
def ferry_trips(weights, limit):
    """Cars board a ferry in the order given. It leaves when the next car would take it over
    the limit. Return how many trips carry all the cars. No car is heavier than the limit.
    Example: ferry_trips([4, 5, 3, 9], 10) should return 3
    """
''',
    function="ferry_trips",
    reasoning="""\
1. Keep the room that is left on the current trip. Before the first car there is no trip.
2. When a car does not fit, start a new trip with the whole limit free.
3. Take the car's weight off the room. No cars means 0 trips.""",
    code="""\
def ferry_trips(weights, limit):
    trips, room = 0, 0
    for weight in weights:
        if trips == 0 or weight > room:
            trips, room = trips + 1, limit
        room -= weight
    return trips
""",
    tests="""\
assert ferry_trips([4, 5, 3, 9], 10) == 3
assert ferry_trips([5, 5], 10) == 1
assert ferry_trips([6, 5], 10) == 2
assert ferry_trips([10], 10) == 1
assert ferry_trips([], 10) == 0
""",
)

WORKED_EXAMPLES = (PARKING, SETTINGS, CHAIN_OF_COMMAND, FERRY)

# The test writer and the repairer each see one example whatever `shots` is, so that recipes share their requests.
_MISTAKE = ("(minutes + 59) // 60", "minutes // 60")
WORKED_REPAIR = {
    "prompt": PARKING.prompt,
    "code": PARKING.code.replace(*_MISTAKE),
    "feedback": "This test fails:\nassert parking_fee(61) == 6\nExpected: 6\nActual: 3\nAssertionError",
    "function": PARKING.function,
    "reasoning": """\
1. A stay of 61 minutes has two started hours, but minutes // 60 rounds down to one.
2. Round up instead, by adding 59 before dividing.""",
    "repair": PARKING.code,
}


class WorkedProgram(NamedTuple):
    """A worked example for a program that reads standard input."""

    statement: str
    cases: dict[str, str]  # input and output; the prompt shows the first two
    reasoning: str
    code: str

    @property
    def tests(self) -> str:
        return "".join(f"assert {RUN_PROGRAM}({given!r}) == {printed!r}\n" for given, printed in self.cases.items())

    @property
    def prompt(self) -> str:
        public = "".join(self.tests.splitlines(keepends=True)[:2])
        return f'r"""\n{self.statement}\n\nTests that the answer must pass:\n{public}"""\n'


CAR_PARK = WorkedProgram(
    statement="""\
A stay of up to 15 minutes in a car park is free. A longer one costs 3 for every started hour, but never more than 20.

Input
The first line has the number of cars, N. The second has their N stays, in minutes.

Output
Print the sum of their fees.""",
    cases={"1\n10\n": "0\n", "2\n61 5\n": "6\n", "1\n15\n": "0\n", "2\n60 16\n": "6\n", "3\n900 1 120\n": "26\n"},
    reasoning="""\
1. Read N from the first line and the stays from the second.
2. A stay of more than 15 minutes is rounded up to whole hours, at 3 each and capped at 20.
3. Add the fees up, and print only the sum.""",
    code="""\
n = int(input())
stays = list(map(int, input().split()))
total = 0
for minutes in stays:
    if minutes > 15:
        hours = (minutes + 59) // 60
        total += min(3 * hours, 20)
print(total)
""",
)

LOCKERS = WorkedProgram(
    statement="""\
All the lockers of a gym start empty. "put K NAME" fills locker K with NAME's bag, replacing any other.
"ask K" asks whose bag is in locker K.

Input
The first line has the number of commands, Q. Each of the next Q lines has one command.

Output
For each "ask", print the name on a line of its own, or "empty".""",
    cases={
        "2\nput 4 ana\nask 4\n": "ana\n",
        "3\nask 1\nput 1 bo\nask 1\n": "empty\nbo\n",
        "1\nask 9\n": "empty\n",
        "3\nput 2 cy\nput 2 di\nask 2\n": "di\n",
        "2\nput 1 ed\nask 2\n": "empty\n",
    },
    reasoning="""\
1. Keep a dictionary from locker to name, so that each command takes constant time.
2. Split each line: "put" stores the name, and "ask" prints it.
3. A locker that is not in the dictionary is empty.""",
    code="""\
owners = {}
for _ in range(int(input())):
    command, locker, *name = input().split()
    if command == "put":
        owners[locker] = name[0]
    else:
        print(owners.get(locker, "empty"))
""",
)

THEATRE = WorkedProgram(
    statement="""\
A theatre has H rows of W seats. "." is a free seat and "x" a taken one. A party of K wants adjacent seats in one row.

Input
The first line has H, W and K. Each of the next H lines shows a row.

Output
Print the number of the first row that can seat the party, counting from 1, or -1 if none can.""",
    cases={
        "2 4 2\n.x.x\nx..x\n": "2\n",
        "1 3 3\n..x\n": "-1\n",
        "1 1 1\n.\n": "1\n",
        "2 2 2\n..\n..\n": "1\n",
        "2 2 2\nx.\n.x\n": "-1\n",
    },
    reasoning="""\
1. Read H, W and K, and then each row as a string.
2. A row can seat the party if it contains K dots in a row.
3. Print the first such row's number, or -1 if there is none.""",
    code="""\
height, width, party = map(int, input().split())
rows = [input() for _ in range(height)]
fitting = [number for number, row in enumerate(rows, start=1) if "." * party in row]
print(fitting[0] if fitting else -1)
""",
)

CROSSINGS = WorkedProgram(
    statement="""\
Cars board a ferry in the order given. It leaves when the next car would take it over its limit.
No car is heavier than the limit.

Input
The first line has the number of days, T. Each day has a line with N and the limit, and a line with N weights.

Output
For each day, print on a line of its own how many trips carry all the cars.""",
    cases={
        "1\n4 10\n4 5 3 9\n": "3\n",
        "2\n1 5\n5\n2 5\n2 3\n": "1\n1\n",
        "1\n1 1\n1\n": "1\n",
        "1\n3 4\n4 4 4\n": "3\n",
        "1\n3 6\n3 3 1\n": "2\n",
    },
    reasoning="""\
1. Read T, and then two lines for each day.
2. Keep the room that is left on the current trip. When a car does not fit, start a new trip.
3. Print each day's count. One pass over the cars is fast enough.""",
    code="""\
for _ in range(int(input())):
    n, limit = map(int, input().split())
    trips, room = 1, limit
    for weight in map(int, input().split()):
        if weight > room:
            trips, room = trips + 1, limit
        room -= weight
    print(trips)
""",
)

WORKED_PROGRAMS = (CAR_PARK, LOCKERS, THEATRE, CROSSINGS)

CAR_PARK_FEEDBACK = r"""This test fails:
assert run_program('2\n61 5\n') == '6\n'
Expected: '6\n'
Actual: '3\n'
AssertionError"""


_WORDING: dict[Kind, dict[str, str]] = {
    "program": {
        "You implement functions exactly as their docstrings specify.": (
            "You write programs that read standard input and print exactly the output that a problem specifies."
        ),
        "You write tests from a function's docstring, and do not implement it.": (
            "You write tests from a problem's statement, and do not solve it."
        ),
        "You fix functions so that they do what their docstrings specify.": (
            "You fix programs so that they read standard input and print exactly the output that a problem specifies."
        ),
        "Write the complete function in one Python code block, without its docstring.": (
            "Write the complete program in one Python code block."
        ),
        "Cover ordinary inputs and edge cases.": (
            "`run_program(input)` runs the program on that input and returns its output. "
            "Cover ordinary inputs and edge cases, and keep them small."
        ),
        "Implement `{}`.": "Implement `{}`: a whole program that reads standard input and prints its output.",
        "Write tests for `{}`: five plain assert statements.": (
            "Write tests for `{}`, the program: five plain statements like `assert run_program(input) == output`."
        ),
        "Fix `{}`.": "Fix `{}`: a whole program that reads standard input and prints its output.",
    },
    "method": {
        "You implement functions exactly as their docstrings specify.": (
            "You implement methods that return exactly the output that a problem specifies."
        ),
        "You write tests from a function's docstring, and do not implement it.": (
            "You write tests from a problem's statement, and do not solve it."
        ),
        "You fix functions so that they do what their docstrings specify.": (
            "You fix methods so that they return exactly the output that a problem specifies."
        ),
        "Write the complete function in one Python code block, without its docstring.": (
            "Write the complete class in one Python code block, without docstrings."
        ),
    },
}


def worded_for(predictor: dspy.Predict, prompt: str, entry_point: str) -> dict[str, Any]:
    """Returns the `signature` and `demos` for one call of `predictor` on a contest problem, and else nothing.

    The predictor stays as it is, so that one saved program serves every kind of task. Only the stock sentences and
    worked examples are exchanged: whatever an optimizer wrote is sent unchanged.
    """
    kind = kind_of(entry_point)
    # A user's method is no contest problem, whose prompt starts with its statement.
    if kind != "program" and not (entry_point.startswith("Solution.") and re.match("r?(\"\"\"|''')", prompt)):
        return {}
    signature = predictor.signature.with_instructions(_reworded(predictor.signature.instructions, kind))
    for name, field in signature.fields.items():
        signature = signature.with_updated_fields(name, desc=_reworded(field.json_schema_extra["desc"], kind))
    return {"signature": signature, "demos": [_demo_for(demo, kind) for demo in predictor.demos]}


def _reworded(text: str, kind: Kind) -> str:
    for stock, reworded in _WORDING[kind].items():
        text = text.replace(stock, reworded)
    return text


def _demo_for(demo: Mapping[str, Any], kind: Kind) -> Mapping[str, Any]:
    for example, program in zip(WORKED_EXAMPLES, WORKED_PROGRAMS, strict=True):
        if demo.get("prompt") == example.prompt:
            fields = dict(demo.items())
            return _as_program(fields, program) if kind == "program" else _as_method(fields, example)
    return demo


def _as_program(demo: dict[str, str], program: WorkedProgram) -> dict[str, str]:
    demo |= {"prompt": program.prompt, "function": MAIN, "tests": program.tests}
    if "repair" in demo:  # the stock diagnosis holds for this mistake too
        return demo | {"code": program.code.replace(*_MISTAKE), "feedback": CAR_PARK_FEEDBACK, "repair": program.code}
    return demo | {"reasoning": program.reasoning, "code": program.code}


def _as_method(demo: dict[str, str], example: WorkedExample) -> dict[str, str]:
    """The same example, with its function moved into `class Solution`."""
    name = example.function
    fields = {key: re.sub(rf"(?<!def )\b{name}\(", f"Solution().{name}(", str(text)) for key, text in demo.items()}
    for key in fields.keys() & {"prompt", "code", "repair"}:
        imports, signature, rest = fields[key].partition(f"def {name}(")
        fields[key] = f"{imports}class Solution:\n" + textwrap.indent(f"{signature}self, {rest}", "    ")
    return fields | {"function": f"Solution.{name}"}
