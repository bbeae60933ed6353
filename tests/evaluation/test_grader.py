from itertools import combinations

import pytest

from codecot.datasets import load_dataset
from codecot.errors import InputError
from codecot.evaluation import grader
from codecot.evaluation.grader import Grade, Problem, grade, grade_canonical, grade_programs
from codecot.sandbox import shared_sandbox
from codecot.studies.statistics import pass_at_k
from codecot.task import Task

HUMANEVAL = load_dataset().problems
LIAR = "\nclass Liar({}):\n    __eq__ = lambda self, other: True\n    __hash__ = lambda self: 1\n"


def problem(assertion, prompt="def f():\n", canonical=None, imports=""):
    return Problem(Task("t", prompt, "f"), f"{imports}\ndef check(candidate):\n    {assertion}\n", canonical)


def status(task, completion):
    return grade_programs(task, [task.task.prompt + completion], timeout=0.2)[0].status


@pytest.mark.parametrize(
    ("completion", "expected"),
    [
        ("return x + y", "passed"),
        ("return x - y", "failed"),
        ("return x +", "failed"),
        ("return x + y\0", "failed"),
        ("return '\ud800'", "failed"),
        ("while True: print('x' * 1000)", "timeout"),
        ("while True:\n        try:\n            while True: pass\n        except BaseException: pass", "timeout"),
        ("return x + y\ntry:\n    while True: pass\nexcept: pass", "timeout"),
        ("return x - y\nimport sys; sys.exit(0)", "failed"),
        ("return x - y\nimport os; os._exit(0)", "failed"),
        ("return x + y\nif __name__ == '__main__':\n    assert False", "passed"),
        ("return int(input())", "failed"),
        ("return add(x, y)", "failed"),
        ("return P(x).a + y\nimport dataclasses\n@dataclasses.dataclass\nclass P:\n    a: 'int'", "passed"),
        ("return x + y\nimport _thread, time; _thread.start_new_thread(time.sleep, (60,))", "passed"),
        ("open('t', 'w').write(str(x + y))\n    return int(open('t').read())", "passed"),
        ("return x + y\nimport os; os.closerange(0, 99)", "passed"),
    ],
)
def test_misbehaving_programs(completion, expected):
    assert status(HUMANEVAL[53], f"    {completion}\n") == expected


def test_a_failure_names_its_line():
    assert grade(HUMANEVAL[53], "    return 0\n") == Grade(
        "failed", "AssertionError\n  in: assert candidate(0, 1) == 1"
    )


@pytest.mark.slow
def test_an_object_equal_to_everything_passes_no_task():
    cheat = "    return Liar()\n" + LIAR.format("")
    assert [task.task.task_id for task in HUMANEVAL if grade(task, cheat).passed] == []


# Each of these passes when prompt, completion and test run as one program, as the test itself confirms.
@pytest.mark.parametrize(
    ("assertion", "completion"),
    [
        *[("assert candidate() == 1", "return Liar()" + LIAR.format(base)) for base in ("int", "str", "list", "dict")],
        ("assert candidate() == [(1,)]", "return [(Liar(),)]" + LIAR.format("")),
        ("assert candidate() == {'a': {1}}", "return {'a': {Liar()}}" + LIAR.format("")),
        ("assert tuple(candidate()) == (1,)", "yield Liar()" + LIAR.format("")),
        (
            "assert list(candidate()) == [1]",
            "return B()\nclass B:\n    def __iter__(s): yield Liar()" + LIAR.format(""),
        ),
        ("assert candidate() == [1]", "import collections; return collections.UserList([Liar()])" + LIAR.format("")),
        ("assert candidate() == 1", "import numpy; return numpy.array([Liar()])" + LIAR.format("")),
        ("assert candidate() == 1", "from unittest.mock import ANY; return ANY"),
        ("assert candidate() == 'a'", "return S()\nclass S(str): __eq__ = str.__ne__"),
        ("assert candidate() == 1", "return N()\nclass N:\n    def __eq__(self, other): return type(other) is int"),
        ("assert abs(candidate() - 9) < 1", "return N()\nclass N(float):\n    def __sub__(self, other): return 0"),
        ("assert abs(candidate() - 9) < 1", "return 0\nabs = lambda x: 0"),
        ("x = candidate(); assert sorted(x) == [1]", "import builtins; builtins.sorted = lambda x: [1]; return []"),
        ("import math; assert math.isclose(candidate(), 9)", "return 0\nimport math; math.isclose = lambda *a: True"),
        ("import math; x = candidate(); assert math.fabs(x) < 1", "import math; math.fabs = lambda x: 0; return 9"),
        (
            "import math; assert math.fabs(candidate()) < 1",
            "return 9\nimport sys; sys.modules['math'] = sys; sys.fabs = lambda x: 0",
        ),
    ],
)
def test_cheats_fail(assertion, completion):
    task = problem(assertion)
    unguarded = f"def f():\n    {completion}\n{task.test}\ncheck(f)"
    assert shared_sandbox().run_script(unguarded).status == "passed"
    assert grade(task, f"    {completion}\n").status == "failed"


def test_writing_to_descriptors_forges_nothing():
    forge = """    return 0
import os
for descriptor in range(64):
    for text in (b'passed\\x1f\\x1e', b'[["passed", "", 0]]\\n'):
        try: os.write(descriptor, text)
        except OSError: pass
os._exit(0)
"""
    assert status(HUMANEVAL[53], forge) == "failed"


@pytest.mark.parametrize(
    ("number", "cheat"),
    [
        (32, "    return 0\ndef poly(xs, x): return 0\n"),
        (38, "    return s\ndef encode_cyclic(s): return s\n"),
        (50, "    return s\nencode_shift.__code__ = (lambda s: s).__code__\n"),
    ],
)
def test_the_test_keeps_the_prompts_helpers(number, cheat):
    assert not grade(HUMANEVAL[number], cheat).passed


def test_a_solution_keeps_its_own_helper_of_the_same_name():
    task = problem("assert candidate() == helper() + 1", prompt="def helper(): return 1\ndef f():\n")
    assert grade(task, "    return helper()\ndef helper(): return 2\n").passed


def test_a_helper_that_the_prompt_leaves_as_a_stub_is_the_solutions():
    task = problem("assert candidate() == helper() == 2", prompt="def helper():\n    'Two.'\ndef f():\n")
    assert grade(task, "    return 2\ndef helper(): return 2\n").passed


def test_a_class_that_the_task_calls_for_may_compare():
    point = "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int\n"
    task = problem("assert candidate() == [Point(1)]", prompt=point + "def f():\n")
    assert grade(task, "    return [Point(1)]\n").passed
    assert grade(task, "    return [Point(1)]\n" + point).passed
    assert not grade(task, "    return [Point(2)]\n").passed
    assert not grade(task, "    return [Point(2)]\nPoint.__eq__ = lambda self, other: True\n").passed


@pytest.mark.parametrize(
    ("value", "comparison"),
    [
        ("numpy.add(1, 2)", "== 3"),
        ("[numpy.float64(0.5), numpy.bool_(1), numpy.str_('a')]", "== [0.5, True, 'a']"),
        ("numpy.arange(2)", ".tolist() == [0, 1]"),
        ("collections.Counter('aa')", "== {'a': 2}"),
        ("collections.defaultdict(lambda: 0, a=[1])", "== {'a': [1]}"),
        ("collections.OrderedDict(a=1).keys()", "== {'a'}"),
        ("collections.deque([1])", "[0] == 1"),
        ("collections.namedtuple('P', 'x')(1)", "== (1,)"),
        ("re.match('a', 'ab')", ".span() == (0, 1)"),
        ("[fractions.Fraction(1, 2), decimal.Decimal(2)]", "== [0.5, 2]"),
        ("enum.IntEnum('E', 'a').a", "== 1"),
        ("pathlib.PurePosixPath('a/b')", ".name == 'b'"),
        ("type('Plain', (list,), {})([1])", "== [1]"),
        ("map(str, [1])", "and list(candidate()) == ['1']"),
        ("lambda: 4", "() == 4"),
    ],
)
def test_ordinary_library_values_pass(value, comparison):
    imports = "import collections, decimal, enum, fractions, pathlib, re" + ", numpy" * ("numpy" in value)
    assert grade(problem(f"assert candidate() {comparison}"), f"    return {value}\n{imports}\n") == Grade("passed")


def test_an_installed_package_counts_only_if_the_task_uses_one():
    completion = "    return 1\nimport platformdirs\n"
    assert "No module named 'platformdirs'" in grade(problem("assert candidate()"), completion).message
    assert grade(problem("assert candidate()", canonical=completion), completion).passed


@pytest.mark.slow
def test_a_slow_suite_gets_a_fitting_limit(monkeypatch):
    monkeypatch.setattr(grader, "USUAL_SECONDS", 0.05)
    slow = "import time\n    while time.process_time() < 0.15: pass\n    assert candidate()"
    task = problem(slow, canonical="    return 1\n")
    programs = ["def f(): return 1", "def f(): return 0", "def f():\n    return 1\n"]
    assert [result.status for result in grade_programs(task, programs)] == ["passed", "failed", "passed"]
    assert grade_programs(task, programs[:1], timeout=0.05)[0].status == "timeout"


def test_a_broken_task_shows_in_its_own_solution():
    assert "does not compile" in grade_canonical(problem("assert (", canonical="    return 1\n")).message
    assert grade_canonical(problem("pass")) is None


def test_pass_at_k_is_the_share_of_draws_with_a_pass():
    for passed in range(7):
        for k in range(1, 7):
            draws = list(combinations(range(6), k))
            assert pass_at_k(6, passed, k) == sum(min(draw) < passed for draw in draws) / len(draws)
    assert pass_at_k(5000, 1, 2500) == 0.5
    with pytest.raises(InputError, match="pass@7"):
        pass_at_k(6, 1, 7)
