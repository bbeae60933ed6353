"""The worked examples for programs that read standard input. None resembles a benchmark task.

Changing a word here changes the requests for such tasks, and stored replies no longer match.
"""

from typing import NamedTuple

from codecot.task import RUN_PROGRAM


class WorkedProgram(NamedTuple):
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

CAR_PARK_MISTAKE = CAR_PARK.code.replace("(minutes + 59) // 60", "minutes // 60")

CAR_PARK_FEEDBACK = r"""This test fails:
assert run_program('2\n61 5\n') == '6\n'
Expected: '6\n'
Actual: '3\n'
AssertionError"""
