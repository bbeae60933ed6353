"""From a reply to the new text, with no model and no sandbox."""

import ast
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scripted import block

from codecot.usercode.context import USUAL_CHARACTERS, Project
from codecot.usercode.edits import Refused
from codecot.usercode.project import UserModule
from codecot.usercode.stubs import choose_stubs, find_stubs, stub_request


def module_of(text):
    return UserModule(Path("mine.py"), text, "utf-8", "mine", ())


def fill(text, *replies, names=()):
    module, texts = module_of(text), {}
    for stub, reply in zip(choose_stubs([module], names), replies, strict=True):
        texts = stub_request(Project([module]), texts, stub, []).apply(block(reply))
    return texts[module.file]


def lines_of(text):
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def value(text, expression):
    names = {}
    exec(text, names)
    return eval(expression, names)


def test_what_is_empty_on_purpose_is_no_stub():
    text = """
import abc, functools, typing
def a(): "doc"
async def b(x): ...
def c(): raise NotImplementedError("later")
def done(): return 1
def outer():
    def inner(): ...
    return inner
@typing.overload
def d(x: int): ...
def d(x): pass
@functools.singledispatch
def generic(x): raise NotImplementedError
class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...
    def hook(self): pass
    def name(self): raise NotImplementedError
    class Inner:
        def e(self): ...
class Square(Shape):
    def name(self): return "square"
class Sized(typing.Protocol[T]):
    def size(self): ...
if typing.TYPE_CHECKING:
    def declared(): ...
else:
    def f(): ...
"""
    assert [str(stub) for stub in find_stubs([module_of(text)])] == ["a", "b", "c", "d (2)", "Shape.Inner.e", "f"]
    assert list(map(str, choose_stubs([module_of(text)], ["hook", "Inner.e"]))) == ["Shape.hook", "Shape.Inner.e"]


def test_a_stub_comes_after_its_constructor_and_those_it_mentions():
    text = 'def a(): "Uses b."\ndef b(): "Plain."\nclass C:\n def get(self): ...\n def __init__(self): ...\n'
    assert [str(stub) for stub in choose_stubs([module_of(text)], [])] == ["b", "a", "C.__init__", "C.get"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(x): ...  # why\n", "def f(x):\n    # why\n    if x:\n        return 1\n"),
        ('def f(x): "é"; pass', 'def f(x):\n    "é"\n    if x:\n        return 1'),
        ('def f(x):\n\t"d"; pass # c\n', 'def f(x):\n\t"d"\n\t# c\n\tif x:\n\t\treturn 1\n'),
        (
            "def f(x):  # as:\n  # a\n  pass # b\n  # c\n",
            "def f(x):  # as:\n  # a\n  # b\n  if x:\n    return 1\n  # c\n",
        ),
        ('def f(x):\r\n "d"\r\n # note\r\n# out\n', 'def f(x):\r\n "d"\r\n # note\r\n if x:\r\n  return 1\r\n# out\n'),
        ("def f(x): \\\n    ...\n", "def f(x):\n    if x:\n        return 1\n"),
        ("def f(x):\n raise NotImplementedError(\n  '#'\n )\n", "def f(x):\n if x:\n  return 1\n"),
    ],
)
def test_layouts(before, after):
    assert fill(before, 'def f(x):\n    """Other words."""\n    if x:\n        return 1') == after


def test_a_string_of_several_lines_keeps_its_value_and_comments_stay():
    reply = 'def text(self):\n    # first\n    return """a\n    b\nc"""  # last'
    filled = fill("class A:\n\tdef text(self): ...\n", reply)
    assert filled == 'class A:\n\tdef text(self):\n\t\t# first\n\t\treturn """a\n    b\nc"""  # last\n'


@pytest.mark.parametrize(
    "reply",
    [
        "def f(a, b):\n    return a - b",
        "def f(a, b):\n    total = a\n    part = [b for b in [b]]\n    return total - part[0]",
        "def f(a, b):\n    return int(f'{a}') - (lambda a: a)(b)",
        "def f(a, b):\n    return f(a=a - 1, b=b - 1) if b else a",
        "def f(a, b):\n    def down():\n        nonlocal a\n        a -= b\n    down()\n    return a",
        "def subtract(total, b):\n    return total - b",
        "    return total - part",
    ],
)
def test_the_users_signature_stands(reply):
    filled = fill("def f(total: int, part=0):\n    pass\n", reply)
    assert filled.startswith("def f(total: int, part=0):\n")
    assert value(filled, "f(part=2, total=7)") == 5


def test_an_added_parameter_is_refused():
    with pytest.raises(Refused, match=r"adds the parameter depth.*f\(x\)"):
        fill("def f(x): ...\n", "def f(x, depth=0):\n    return depth")


def test_no_name_of_the_users_changes_its_meaning():
    text = """from datetime import datetime
LIMIT = 1
def clean(x): return "theirs"
def same(x): return x
def theirs(): return clean(0), LIMIT, pow(2, 3, 5), datetime.min.year
def f(): ...
"""
    reply = """import datetime
from math import pow
def clean(text):
    return "".join(["m", "i", "n", "e"])
def same(x): return x
def f():
    return clean(0), LIMIT, same(pow(2, 3)), datetime.MAXYEAR
"""
    filled = fill(text, reply)
    assert value(filled, "theirs(), f()") == (("theirs", 1, 3, 1), ("mine", 1, 8.0, 9999))
    assert filled.count("def same") == 1


def test_imports_come_once_after_the_docstring_and_future():
    text = (
        '#!/bin/py\n"""Doc."""\nfrom __future__ import annotations\nimport os  # mine\n\ndef f(): ...\ndef g(): ...\n'
    )
    first = "import os.path, re, sys\nfrom typing import List\ndef f() -> List:\n    return re.I, os.sep"
    second = "import re\nfrom math import *\ndef g():\n    return re.M, floor(1.5)"
    head = fill(text, first, second).partition("\n\ndef f")[0]
    assert head == text.partition("\n\ndef f")[0] + "\nimport os.path\nimport re\nfrom math import floor"


def test_a_constant_goes_below_what_it_needs():
    filled = fill("def f(): ...\nBASE = 2", "TWICE = BASE * 2\ndef f():\n    return TWICE")
    assert value(filled, "f()") == 4


def test_all_that_a_copy_of_the_class_changes_is_applied():
    text = "class A:\n  class B:\n    def kept(self): return 1\n    def f(self, x): ...\n"
    reply = """import math
class A:
    class B:
        def kept(self):
            return 100
        def unused(self):
            return 0
        def _root(self, x):
            return math.isqrt(x)
        def f(self, x):
            return self._root(x) + self.kept()
"""
    filled = fill(text, reply)
    assert value(filled, "A.B().f(16)") == 104
    assert "unused" in filled


def test_both_halves_of_a_property():
    text = "class A:\n    @property\n    def n(self): ...\n    @n.setter\n    def n(self, new): ...\n"
    reply = "@property\ndef n(self):\n    return self._n\n@n.setter\ndef n(self, v):\n    self._n = v + 1"
    assert value(fill(text, reply, reply), "[a := A(), setattr(a, 'n', 1), a.n][-1]") == 2


def test_a_large_module_is_cut_to_what_the_stub_needs():
    filler = "".join(f'def other_{n}(x):\n    """Number {n}."""\n    return x + {n}\n' for n in range(400))
    text = f'import os\ndef rate():\n    return 17\n{filler}def f():\n    """Twice the rate."""\nX = 1\n'
    module = module_of(text)
    prompt = stub_request(Project([module]), {}, choose_stubs([module], ["f"])[0], []).prompt
    assert len(prompt) < USUAL_CHARACTERS * 1.1 < len(text) / 2
    assert "import os" in prompt and "return 17" in prompt
    assert prompt.endswith('def f():\n    """Twice the rate."""\n')


HEADS = ["", "#!/usr/bin/env python\n# coding: utf-8\n", '"""Doc é."""\n', "from __future__ import annotations\n"]
BETWEEN = [
    "",
    "\n\n",
    "# é \u2028 \t\n",
    "\x0c\n",
    "x = ( 1,\n  2 ) ; y=3  \n",
    's = """\n pass\n"""\n',
    "z = 1 + \\\n 2\n",
]
PLACEHOLDERS = ["pass", "...", "raise NotImplementedError", "raise NotImplementedError('é')"]


@st.composite
def modules(draw):
    """A module's text, and the same cut into the pieces that must survive."""
    step = draw(st.sampled_from(["\t", "  ", "    "]))
    pieces = [(draw(st.sampled_from(HEADS)), "")]
    for number in range(draw(st.integers(1, 3))):
        outer = draw(st.sampled_from(["", step]))
        head = f"class C{number}:\n{outer}@staticmethod\n" if outer else ""
        head += f"{outer}{draw(st.sampled_from(['def', 'async def']))} f{number}( x ,):"
        placeholder = draw(st.sampled_from(PLACEHOLDERS))
        inner = outer + step
        documented = f'{head}  # c\n{inner}"""é\n  doc """\n'
        forms = [(head, f" {placeholder}\n"), (documented, ""), (documented, f"{inner}{placeholder}\n")]
        pieces += [(draw(st.sampled_from(BETWEEN)), ""), draw(st.sampled_from(forms))]
    pieces.append((draw(st.sampled_from([*BETWEEN, "# no final newline"])), ""))
    endings = draw(st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]]))
    ended = [[part.replace("\n", draw(st.sampled_from(endings))) for part in piece] for piece in pieces]
    return "".join(kept + removed for kept, removed in ended), [kept for kept, _ in ended], endings


@given(modules(), st.booleans())
def test_every_byte_outside_the_stubs_is_left_alone(module, has_support):
    text, kept, endings = module
    count = text.count("def f")
    support = "import math\ndef NEW(x):\n    return math.floor(x)\n" if has_support else ""
    call = "NEW" if has_support else "abs"
    names = [f"f{number}" for number in range(count)]
    filled = fill(text, *(f"{support}def {name}(x):\n    return {call}(x)  # NEW" for name in names), names=names)

    # Take out exactly the lines that were written. The rest must be the pieces, in order and with nothing between.
    rest = "".join(line for line in lines_of(filled) if "NEW" not in line and "math" not in line)
    for piece in kept:
        added_breaks, found, rest = rest.partition(piece) if piece else ("", piece, rest)
        assert found == piece
        assert not added_breaks.strip("\r\n")
    assert not rest.strip("\r\n")
    assert filled.count("(x)  # NEW") == count and filled.count("import math") == has_support
    assert ast.get_docstring(ast.parse(filled)) == ast.get_docstring(ast.parse(text))
    if not has_support:
        assert len(lines_of(filled)) <= len(lines_of(text)) + count
    if len(endings) == 1:
        assert not {"\r", "\n"} & set(filled.replace(endings[0], ""))


def test_new_code_has_no_trailing_space_except_in_a_string():
    reply = 'def f(self):\n    a = [  \n\n        1]\n    \n    # note \n    return """x  \n  """, a'
    filled = fill("class A:\n    def f(self): ...\n", reply)
    assert [line for line in filled.split("\n") if line != line.rstrip()] == [
        '        return """x  ',
    ]
    assert value(filled, "A().f()") == ("x  \n  ", [1])


def test_a_logger_is_kept_and_an_echo_of_the_modules_own_call_is_not():
    text = "import logging\nlogging.basicConfig()\ndef f(): ...\n"
    reply = (
        "import logging\nlogging.basicConfig()\nlogger = logging.getLogger(__name__)\ndef f():\n    logger.info('f')"
    )
    filled = fill(text, reply)
    assert "logger = logging.getLogger(__name__)" in filled and filled.count("basicConfig") == 1
