import ast
import copy
import gc

import pytest

from codecot.parsing.cases import read_cases, read_examples
from codecot.parsing.code import read_code, whole_program
from codecot.parsing.syntax import literal_value, names_read, normal_form, parse, syntax_error


@pytest.mark.slow
def test_a_library_that_parses_meanwhile_does_not_break_a_parse():
    """A garbage collection is where another thread can get in while the tree is being built."""
    source, waiting = "x = [1, 2]\n" * 2000, ["y = 1"]

    def parse_meanwhile(phase, details):
        if waiting:
            ast.parse(waiting.pop())

    gc.collect()
    gc.callbacks.append(parse_meanwhile)
    try:
        tree = parse(source)
    finally:
        gc.callbacks.remove(parse_meanwhile)
    assert len(tree.body) == 2000


@pytest.mark.parametrize("term", ['"a" + ', "x.y().", "1 if x else ", "not "])
def test_a_deep_tree_can_be_walked_and_unparsed(term):
    source = f"x = {term * 600}z"
    tree = parse(source)
    assert parse(ast.unparse(copy.deepcopy(tree))) and names_read(tree) and syntax_error(source) is None


def test_an_enormous_number_can_be_unparsed():
    source = "x = 0x" + "f" * 5000
    assert ast.unparse(parse(source)) == source


@pytest.mark.parametrize(
    "source",
    ["1" + "+1" * 2100, "1" + "+1" * 50_000, "-" * 100_000 + "1", "(" * 500, "9" * 5000, "x = 1\0", "'\ud800'"],
    ids=["long sum", "endless sum", "signs", "brackets", "digits", "null byte", "surrogate"],
)
def test_what_python_cannot_take_is_a_syntax_error(source):
    assert parse(source) is None and syntax_error(source).msg
    with pytest.raises(ValueError):
        literal_value(source)


def test_an_error_that_only_the_compiler_finds_has_its_line():
    assert syntax_error("x = 1\nreturn x").lineno == 2


@pytest.mark.parametrize("value", ['"a"' + ' + "b"' * 400, "0x" + "f" * 5000, "9" * 5000, "f\"{'\x01'}\""], ids=len)
def test_no_reader_fails_on_such_a_value(value):
    prompt = f"def f(x):\n    '''\n    >>> f({value})\n    1\n    >>> f(1)\n    {value}\n    '''\n"
    prompt = prompt.replace("'''", '"""') + f"\n\ndef g():\n    return {value}\n"
    reply = f"```python\nfrom __future__ import annotations\ndef f(x):\n    return {value}\nassert f(1) == {value}\n```"
    code = read_code(reply, prompt, "f")
    assert "return" in whole_program(prompt, code, "f") and normal_form(code.source)
    assert all(map(parse, read_cases(reply, "f") + read_examples(prompt, "f")))
