"""Choice, early stopping and doubt, on programs that really run."""

import pytest

from codecot.parsing.code import Code
from codecot.parsing.syntax import most_plausible_first, normal_form
from codecot.pipeline.selection import CASE_LIMITS, attempt_of, choose, find_doubts, is_decisive
from codecot.sandbox import shared_sandbox
from codecot.solution import Case

# The task is to double a number.
RIGHT = ["return 2 * x", "return x + x", "return x << 1"]
SQUARES = ["return x * x", "return x ** 2", "return pow(x, 2)"]
SOUND = {1: 2, 2: 4, 3: 6}


def expecting(table, origin="generated"):
    return [Case(source=f"assert f({x}) == {y}", origin=origin) for x, y in table.items()]


def ran(bodies, cases):
    programs = [f"def f(x):\n    {body}\n" for body in bodies]
    runs = shared_sandbox().run_cases(programs, [case.source for case in cases], watch="f", limits=CASE_LIMITS)
    return [attempt_of(Code(program, program, ""), run) for program, run in zip(programs, runs, strict=True)]


def chosen(bodies, cases, doubted=()):
    return choose(cases, ran(bodies, cases), doubted).index


def doubts(bodies, cases):
    return {doubt.case: doubt.reason for doubt in find_doubts(cases, ran(bodies, cases), "f")}


def test_equals_go_to_the_earliest_and_the_reason_gives_the_evidence():
    cases = expecting({0: 0}, "example") + expecting(SOUND | {4: 9, 5: 11})
    choice = choose(cases, ran([SQUARES[0], *RIGHT], cases), doubted=[5])
    assert (choice.index, choice.equals) == (1, 2)
    assert choice.reason == (
        "It passes 1 of 1 example and 3 of 4 generated tests, with 1 more set aside as doubtful."
        " 3 of 4 candidates return the same values on the tests' inputs."
    )


def test_outputs_decide_where_every_expected_value_is_wrong():
    assert chosen(["return x", SQUARES[0], *RIGHT[:2]], expecting({3: -1, 4: -1})) == 2


@pytest.mark.parametrize("table", [SOUND, SOUND | {4: 9}])
def test_a_lone_candidate_that_passes_most_beats_a_crowd_that_fails_most(table):
    assert chosen([SQUARES[0]] * 6 + [RIGHT[0]], expecting(table)) == 6


def test_a_lone_candidate_that_passes_all_beats_a_crowd_that_misses_an_edge():
    bodies = ["return 2 * abs(x)", "return abs(x + x)", "return abs(x) << 1", RIGHT[0]]
    cases = expecting(SOUND | {-1: -2})
    assert doubts(bodies, cases) == {}
    assert chosen(bodies, cases) == 3


@pytest.mark.parametrize("crowd", ["pass", "raise NotImplementedError", "return ("])
def test_agreeing_on_nothing_is_not_agreement(crowd):
    assert chosen([crowd] * 5 + [RIGHT[0]], expecting({3: -1, 4: -1})) == 5


def test_a_function_may_return_nothing():
    cases = [Case(source="xs = [2, 1]\nf(xs)\nassert xs == [1, 2]")]
    assert chosen(["return sorted(x)", "x.sort()"], cases) == 1


def test_user_tests_outrank_examples_which_outrank_generated_tests():
    bodies = ["return x", SQUARES[0], RIGHT[0]]
    cases = expecting({5: 5, 6: 6, 7: 7}) + expecting({3: 9, 4: 16}, "example")
    assert chosen(bodies, cases) == 1
    assert chosen(bodies, cases + expecting({8: 16}, "user")) == 2


def test_without_tests_a_candidate_that_loads_is_chosen():
    choice = choose([], ran(["return (", RIGHT[0]], []))
    assert (choice.index, choice.reason) == (1, "There are no usable tests, and 1 of 2 candidates load.")
    assert choose([], ran(["return ("], [])).reason == "No candidate loads."


@pytest.mark.parametrize(
    ("bodies", "cases", "decisive"),
    [
        ([], expecting(SOUND), False),
        (["return ("], [], False),
        (RIGHT[:1], [], True),
        (SQUARES, expecting(SOUND, "example"), False),
        ([SQUARES[0], RIGHT[0]], expecting(SOUND, "example"), True),
        (RIGHT[:1], expecting(SOUND), True),
        (RIGHT[:2], expecting(SOUND | {4: 9}), False),
        (RIGHT[:1] * 3, expecting(SOUND | {4: 9}), False),
        (RIGHT, expecting(SOUND | {4: 9}), True),
        (RIGHT, expecting(SOUND) + expecting({4: 9}, "user"), False),
        (SQUARES, expecting(SOUND), False),
    ],
)
def test_when_drafting_may_stop(bodies, cases, decisive):
    assert is_decisive(cases, ran(bodies, cases)) is decisive


def test_three_differently_written_candidates_outvote_a_test():
    cases = expecting(SOUND | {4: 9})
    assert doubts(RIGHT, cases) == {3: "3 differently written candidates agree on 8 instead."}
    assert doubts([*RIGHT, "return 9"], cases).keys() == {3}
    assert doubts([*RIGHT, "return 9", "return x + 5"], cases) == {}
    assert doubts([*RIGHT[:2], "return x * x"], cases) == {}
    assert doubts([*RIGHT[:2], "'Doubles.'\n    return (2*x)  # twice"], cases) == {}


@pytest.mark.parametrize("bodies", [["pass", "x + 1", "print(x)"], ["return 1 / 0", "return x / 0", "return x // 0"]])
def test_stubs_and_crashes_are_no_witnesses(bodies):
    assert doubts(bodies, expecting(SOUND)) == {}


def test_generators_agree_by_what_they_yield():
    cases = [Case(source="assert list(f(1)) == [9]")]
    assert doubts(["yield 1", "yield 2", "yield 3"], cases) == {}
    found = doubts(["yield 2 * x", "yield x + x", "yield x << 1"], cases)
    assert found == {0: "3 differently written candidates agree on [2] instead."}


def test_code_that_fails_an_example_is_no_witness():
    assert doubts(SQUARES, expecting({5: 10}, "example") + expecting(SOUND)) == {}


@pytest.mark.parametrize(
    ("test", "doubted"),
    [
        ("assert f(1) == 3", True),
        ("assert 3 == f(1)", True),
        ("assert not f(1)", True),
        ("assert f(1) == 2.0", False),
        ("assert f(1)", False),
        ("assert f(2) == 3", False),
        ("assert f(1) > 0", False),
    ],
)
def test_contradicting_an_example_needs_no_witness(test, doubted):
    found = doubts([], [*expecting({1: 2}, "example"), Case(source=test)])
    assert found == ({1: "It contradicts the task's example: assert f(1) == 2"} if doubted else {})


def test_a_test_that_uses_an_undefined_name_is_doubted_but_not_code_that_does():
    assert doubts(RIGHT[:1], [Case(source="assert f(1) == two")]) == {0: "It uses two, which nothing defines."}
    assert doubts(["return two"], [Case(source="assert f(1) == two")]) == {}


def test_a_wrong_example_does_not_sink_right_code():
    bodies = ["return x + 5", *RIGHT]
    cases = expecting({4: 9}, "example") + expecting(SOUND | {4: 8})
    assert doubts(bodies, cases).keys() == {0}
    assert chosen(bodies, cases, doubted=[0]) == 1


def test_an_example_takes_more_to_doubt_and_a_user_test_cannot_be():
    assert doubts(RIGHT, expecting({4: 9}, "example") + expecting({1: 2})) == {}
    assert doubts(RIGHT, expecting({4: 9}, "user") + expecting(SOUND)) == {}


def test_normal_form_ignores_names_comments_docstrings_and_annotations():
    plain = normal_form("def f(x):\n    y = x + 1\n    return abs(y)")
    assert plain == normal_form('def f(n: int) -> int:\n  """Doc."""\n  m: int = n+1  # one\n  return abs(m)')
    assert plain != normal_form("def f(x):\n    y = x + 1\n    return abs(x)")
    assert plain != normal_form("def f(x):\n    y = x + 1\n    return int(y)")


def test_reading_prefers_flawless_and_then_typical_code():
    bodies = ["x + x", "return np.abs(x)", "return [x]", "return math.floor(x) + 1", "return math.floor(x) + 2"]
    order = most_plausible_first("import math\ndef f(x):\n", [f"    {body}\n" for body in bodies])
    assert order == [3, 4, 2, 1, 0]
