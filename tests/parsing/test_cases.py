import ast
import gc
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codecot.parsing.cases import read_cases

MUST_RAISE = (
    "try:\n    f(-1)\nexcept ValueError:\n    pass\nelse:\n    raise AssertionError('ValueError was not raised')"
)
ONE, TWO = "assert f(1) == 2", "assert f(2) == 3"


def cases(code, entry_point="f"):
    return read_cases(f"Here are the tests:\n```python\n{textwrap.dedent(code)}\n```\nThey cover it.", entry_point)


def passes(case, program):
    try:
        exec(f"{program}\n{case}", {})
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    "code",
    [
        "assert f(1) == 2\nassert f(2) == 3",
        "assert\nf(1) == 2\nf(2) == 3",
        "assert f(1) == 2; assert f(2) == 3",
        "assert f(\n    1,\n) == \\\n  2, 'one'\nassert (f(2) == 3, 'never false as a tuple')",
        "assert f(1) == 2\nassert f( 1 )==2  # again\nassert f(1) == 2, 'and again'\nassert f(2) == 3",
        "assert f(1) == 2\nassert 1 + 1 == 2\nassert g(1) == 2\nassert callable(f)\nassert f(2) == 3",
        "assert f(1) == 2\nassert f(7 == 8\nassert f('a) == 1\nassert f(2) == 3\nassert f([1, 2",
        "assert f(1) == 2\n    assert f(2) == 3",
        "assert f(1) == 2\nx = [1,\nassert f(x) == 0\nassert f(2) == 3",
        "def test_a():\n    assert f(1) == 2\n    assert f(5) = 6\n    assert f(2) == 3",
        "x = 1\nresult = f(x)\nprint(result)\nassert result == 2\nx = 2\nresult = f(x)\nassert result == 3",
        "for x, y in [(1, 2), (2, 3)]:\n    assert f(x) == y, f'{x} failed'",
        "rows = [(1, 2), (2, 3)]\nfor n, (x, y) in enumerate(rows, 1):\n    r = f(x)\n    print(n)\n    assert r == y",
        "if __name__ == '__main__':\n    assert f(1) == 2\n    assert f(2) == 3\n    print('ok')",
        "try:\n    assert f(1) == 2\n    assert f(2) == 3\nexcept AssertionError:\n    print('failed')",
        "def test_one():\n    assert f(1) == 2\ndef test_two():\n    assert f(2) == 3\ntest_one()\ntest_two()",
        "import pytest\n@pytest.mark.parametrize('x, y', [(1, 2), pytest.param(2, 3, id='b')])\n"
        "def test_f(x, y):\n    assert f(x) == y",
        "def check(candidate):\n    assert candidate(1) == 2\n    assert candidate(2) == 3",
        "def check(fn):\n    assert fn(1) == 2\n    assert fn(2) == 3\ncheck(f)",
        "def expect(x, y=3):\n    assert f(x) == y\nexpect(1, 2)\nexpect(x=2)",
        "import unittest\nclass T(unittest.TestCase):\n    def setUp(self):\n        self.one = 1\n"
        "    def test_a(self):\n        self.assertEqual(f(self.one), 2, 'message')\n"
        "    def test_b(self):\n        with self.subTest():\n            self.assertEqual(f(2), 3)\n"
        "if __name__ == '__main__':\n    unittest.main()",
        ">>> f(1)\n2\n>>> x = 2\n>>> f(x)\n3",
        "print(f(1))  # Expected output: 2\nprint(f(2))  # 3 (the next)\nprint(f(3))  # 3 plus one\nprint(f(4))",
        "def f(x):\n    '''\n    >>> f(9)\n    10\n    '''\n    assert x\n    return x + 1\n" + f"{ONE}\n{TWO}",
        f"f = lambda x: 0\n{ONE}\ndef test():\n    from math import floor as f\n    {TWO}",
        f"from solution import *\nfrom solution import f\nfrom mine import f as g\n{ONE}\nassert g(2) == 3",
        "import solution\nimport counting as c\nassert solution.f(1) == 2\nassert c.f(2) == 3",
        f"def test_a(tmp_path):\n    assert f(tmp_path)\n    {ONE}\n@pytest.mark.skip\ndef test_b():\n    assert f(0)\n"
        f"def test_c():\n    {TWO}",
    ],
)
def test_every_style_gives_the_same_plain_cases(code):
    assert cases(code) == [ONE, TWO]


def test_reads_replies_without_fences_and_not_their_thoughts():
    assert read_cases(f"<think>\nassert f(0) == 0\n</think>\nIt's easy (I think:\n{ONE}\nAnd:\n{TWO}", "f") == [
        ONE,
        TWO,
    ]


def test_asserts_in_a_list_of_prose():
    assert read_cases(f"1. `{ONE}` checks one.\n- {TWO}", "f") == [ONE, TWO]


def test_a_file_that_a_test_reads_is_still_written():
    code = "with open('a', 'w') as file:\n    file.write('x')\nassert f('a') == 'x'"
    assert cases(code) == [code]


@pytest.mark.slow
def test_runaway_replies_are_bounded():
    assert len(cases("\n".join(f"assert f({n}) == 0" for n in range(300)))) == 200
    assert cases(f"assert f(0) == 0x{'f' * 5000}\n{ONE}")[1:] == [ONE]


def test_the_last_line_of_a_reply_that_was_cut_off_is_not_believed():
    assert read_cases(f"```python\n{ONE}\nassert f(99) == 10", "f", cut_off=True) == [ONE]


@pytest.mark.parametrize("reply", ["", "I cannot help.", "```python\nassert True\n```", "assert \nassert \n"])
def test_no_usable_tests(reply):
    assert read_cases(reply, "f") == []


def test_a_case_carries_the_set_up_it_needs_and_no_other():
    assert cases("""
        import math, os
        from fractions import Fraction
        unused = math.sqrt(2)
        xs = [1]
        ys = {}
        xs.append(2)
        ys['a'] = Fraction(1, 2)
        assert f(xs, 0) == 3
        xs += [4]
        assert f(ys) == 0
        assert f(xs) == 7
    """) == [
        "xs = [1]\nxs.append(2)\nassert f(xs, 0) == 3",
        "from fractions import Fraction\nys = {}\nys['a'] = Fraction(1, 2)\nassert f(ys) == 0",
        "xs = [1]\nxs.append(2)\nxs += [4]\nassert f(xs) == 7",
    ]


def test_calls_that_change_their_argument_are_kept():
    assert cases("xs = [2, 1]\nf(xs)\nassert xs == [1, 2]") == ["xs = [2, 1]\nf(xs)\nassert xs == [1, 2]"]
    assert cases("xs = [2, 1]\nassert f(xs) == 1\nassert f(xs) == 2")[1] == "xs = [2, 1]\nf(xs)\nassert f(xs) == 2"
    assert cases("xs = [2, 1]\nassert f(xs, 0) == 2\nassert f(xs, 1) == 1")[1] == "assert f([2, 1], 1) == 1"


def test_a_method_is_tested_on_the_candidates_class():
    assert cases(
        """
        from stacks import Stack
        @pytest.fixture
        def stack():
            made = Stack()
            made.push(1)
            return made
        def test_pop(stack):
            stack.push(2)
            assert stack.pop() == 2
            assert stack.pop() == 1
        def test_push(stack):
            assert stack.push(1) is None
        """,
        "Stack.pop",
    )[1:] == ["made = Stack()\nmade.push(1)\nstack = made\nstack.push(2)\nstack.pop()\nassert stack.pop() == 1"]


@pytest.mark.parametrize(
    "code",
    [
        "def test():\n    with pytest.raises(ValueError):\n        f(-1)",
        "class T(TestCase):\n    def test(self):\n        self.assertRaises(ValueError, f, -1)",
        ">>> f(-1)\nTraceback (most recent call last):\n  ...\nValueError: negative",
    ],
)
def test_expected_errors_need_no_framework(code):
    assert cases(code) == [MUST_RAISE]


@pytest.mark.parametrize(
    ("code", "right", "wrong"),
    [
        ("import pytest\nassert f(1) == pytest.approx(0.3)", "return 0.1 + 0.2", "return 0.31"),
        ("from pytest import approx\nassert f(1) == approx([0.3], abs=0.1)", "return [0.35]", "return [0.5]"),
        ("self.assertAlmostEqual(f(1), 0.33, places=2)", "return 1 / 3", "return 0.4"),
        ("self.assertCountEqual(f(1), [1, 2])", "return [2, 1]", "return [1, 1]"),
        ("with pytest.raises(KeyError, match='no'):\n    f(1)", "raise KeyError('no')", "raise KeyError('x')"),
        ("try:\n    f(1)\n    assert False\nexcept KeyError:\n    pass", "raise KeyError", "return 1"),
        ("for n in range(3):\n    assert f(n) == n", "return x", "return 0"),
        ("def twice(n):\n    return 2 * n\nassert f(2) == twice(2)", "return 4", "return 2"),
        ("assert math.isclose(f(1), 1)", "return 1.0", "return 2"),
    ],
)
def test_a_case_runs_alone_and_tells_right_from_wrong(code, right, wrong):
    (case,) = cases(code)
    assert "pytest" not in case
    assert passes(case, f"def f(x): {right}")
    assert not passes(case, f"def f(x): {wrong}")


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio\nassert asyncio.run(f(1)) == 2",
        "assert await f(1) == 2",
        "@pytest.mark.asyncio\nasync def test():\n    result = await f(1)\n    assert result == 2",
        "async def main():\n    assert await f(await f(0)) == 2\nasyncio.run(main())",
    ],
)
def test_coroutines_get_an_event_loop(code):
    (case,) = cases(code)
    assert passes(case, "async def f(x): return x + 1")
    assert not passes(case, "async def f(x): return x")


PIECES = [ONE, "assert f(x", "x = [", "]", "def test(x):", "class T:", "for x in [1, 2]:", "try:", "except:", "else:"]
PIECES += ["return", "test(f)", "'''", "```", ">>> f(1)", "2", "@fixture", "await f(x)", "x.a = f", "break", "\0"]


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from(["", "    ", "\t"]), st.sampled_from(PIECES)), max_size=20))
def test_any_jumble_gives_cases_that_compile(lines):
    for case in read_cases("\n".join(indent + text for indent, text in lines), "f"):
        compile(case, "<case>", "exec")


def test_reading_keeps_no_tree_of_a_reply():
    def trees():
        gc.collect()
        return sum(isinstance(each, ast.Assign) for each in gc.get_objects())

    before = trees()
    for number in range(20):
        assert len(read_cases(f"x = [{number}]\nassert f(x) == 1\nassert f(x) == 2", "f")) == 2
    assert trees() <= before
