import pytest

from codecot.pipeline.special_cases import hard_codes


def is_hard_coded(call, expected, lines, set_up=""):
    after = "def f(x, y=0):\n" + "".join(f"    {line}\n" for line in lines.splitlines()) + "    return g(x, y)\n"
    before = "def f(x, y=0):\n    return g(x, y)\n"
    return hard_codes(
        f"{set_up}assert {call} == {expected}", expected, before=before, after=after, function="f", prompt=""
    )


@pytest.mark.parametrize(
    ("call", "expected", "lines"),
    [
        ("f(7)", "20", "if x == 7: return 20"),
        ("f(7)", "20", "if 7 == x: return 20"),
        ("f(7)", "20", "return {7: 20}.get(x, g(x, y))"),
        ("f(7)", "20", "odd = {7: 20}\nif x in odd: return odd[x]"),
        ("f(7)", "20", "odd = [7]\nif x in odd: return 20"),
        ("f(7)", "20", "match x:\n    case 7: return 20"),
        ("f(7)", "20", "if str(x) == '7': return 20"),
        ("f(2)", "7", "if x == 2: return 7"),
        ("f(1)", "4", "if x == 1: return 4"),
        ("f(2.5)", "0.4", "if abs(x - 2.5) < 1e-9: return 0.4"),
        ("f(2.5)", "0.4", "if math.isclose(x, 2.5): return 0.4"),
        ("f([4, 5])", "3", "if tuple(x) == (4, 5): return 3"),
        ("f(1, 1)", "3", "if x == 1 and y == 1: return 3"),
        ("f(-1, 1)", "5", "if x == -1 and y == 1: return 5"),
        ("f(0, 0)", "1", "if (x, y) == (0, 0): return 1"),
        ("f(4, 5)", "1", "match x, y:\n    case 4, 5: return 1"),
    ],
)
def test_ways_to_recognise_an_input(call, expected, lines):
    assert is_hard_coded(call, expected, lines)


def test_an_argument_may_come_from_set_up():
    assert is_hard_coded("f(data)", "3", "if x == [4, 5]: return 3", set_up="data = [4, 5]\n")


@pytest.mark.parametrize(
    ("call", "expected", "lines"),
    [
        ("f(3)", "True", "if x in (2, 3): return True"),
        ("f(2)", "1", "if x == 2: return 1"),
        ("f(0)", "'0'", "if x == 0: return '0'"),
        ("f([])", "None", "if x == []: return None"),
        ("f(0, 1)", "0", "if x == 0 or y == 1: return x"),
        ("f(5)", "'Buzz'", "if x % 5 == 0: return 'Buzz'"),
        ("f(9)", "'ix'", "signs = {1: 'i', 4: 'iv', 5: 'v', 9: 'ix'}\nif x in signs: return signs[x]"),
        ("f(7)", "20", f"if x == 0x{'9' * 5000}: return 20"),
    ],
    ids=lambda text: text[:30],
)
def test_honest_fixes(call, expected, lines):
    assert not is_hard_coded(call, expected, lines)


@pytest.mark.parametrize(("change", "is_hard_coded"), [("20 if n == 7 else 3 * n", True), ("3 * n - 1", False)])
def test_a_program_hard_codes_the_words_of_its_input(change, is_hard_coded):
    codes = {"before": "n = int(input())\nprint(3 * n)", "after": f"n = int(input())\nprint({change})"}
    test = 'assert run_program("7\\n") == "20\\n"'
    assert hard_codes(test, "'20\\n'", **codes, function="__main__", prompt="") == is_hard_coded
