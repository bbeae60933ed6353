"""The examples that the model is shown. None resembles a benchmark task.

Their answers leave the docstring out, since a small model that sees it copied back does the same and pays for it.
Changing a word here changes every request, and stored replies no longer match.
"""

from typing import NamedTuple


class WorkedExample(NamedTuple):
    prompt: str
    function: str
    reasoning: str
    code: str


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
)

WORKED_EXAMPLES = (PARKING, SETTINGS, CHAIN_OF_COMMAND, FERRY)

# The test writer and the repairer each see one example whatever `shots` is, so that recipes share their requests.
PARKING_TESTS = """\
assert parking_fee(10) == 0
assert parking_fee(61) == 6
assert parking_fee(15) == 0
assert parking_fee(60) == 3
assert parking_fee(900) == 20
"""

# What the worked examples end with where Draft writes the tests too.
WORKED_TESTS = {
    PARKING.function: PARKING_TESTS,
    SETTINGS.function: """\
assert read_settings("host = a") == {"host": "a"}
assert read_settings("query = x=1") == {"query": "x=1"}
assert read_settings("a=1\\nb=2") == {"a": "1", "b": "2"}
assert read_settings("note") == {}
assert read_settings("") == {}
""",
    CHAIN_OF_COMMAND.function: """\
assert superiors({"cook": "chef", "chef": "owner"}, "cook") == ["chef", "owner"]
assert superiors({"cook": "chef", "chef": "owner"}, "chef") == ["owner"]
assert superiors({"cook": "chef", "waiter": "host"}, "waiter") == ["host"]
assert superiors({"cook": "chef"}, "chef") == []
assert superiors({}, "cook") == []
""",
    FERRY.function: """\
assert ferry_trips([4, 5, 3, 9], 10) == 3
assert ferry_trips([5, 5], 10) == 1
assert ferry_trips([6, 5], 10) == 2
assert ferry_trips([10], 10) == 1
assert ferry_trips([], 10) == 0
""",
}

PARKING_MISTAKE = PARKING.code.replace("(minutes + 59) // 60", "minutes // 60")

PARKING_FEEDBACK = """\
This test fails:
assert parking_fee(61) == 6
Expected: 6
Actual: 3
AssertionError"""

PARKING_DIAGNOSIS = """\
1. A stay of 61 minutes has two started hours, but minutes // 60 rounds down to one.
2. Round up instead, by adding 59 before dividing."""
