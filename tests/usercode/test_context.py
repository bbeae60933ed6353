"""What a prompt shows of a project."""

import ast
from pathlib import Path

import pytest
from support.projects import in_empty_project, save  # noqa: F401

from codecot.usercode.context import USUAL_CHARACTERS, Project, prompt_characters
from codecot.usercode.project import UserModule
from codecot.usercode.stubs import choose_stubs, stub_request
from codecot.usercode.testing.suite import UserTest

FILLER = "".join(f'def other_{n}(x):\n    """{"Words. " * 20}"""\n    return x + {n}\n' for n in range(100))


def prompt(path, name, tests=(), characters=USUAL_CHARACTERS):
    module = UserModule.read(Path(path))
    shown = [UserTest(f"test_{number}", source) for number, source in enumerate(tests)]
    text = stub_request(Project([module], characters), {}, choose_stubs([module], [name])[0], shown).prompt
    assert ast.parse(text) and len(text) < characters * 1.05
    return text


def test_a_small_module_alone_is_shown_as_it_is():
    text = 'import os\nX = 1\n\ndef g():\n    return 1\n\n\ndef f():\n    """Doc."""\n'
    assert prompt(save("m.py", text), "f") == text


def test_the_base_class_a_caller_a_test_and_what_it_uses_are_shown():
    save("shop/__init__.py", "")
    save("shop/base.py", f"{FILLER}class Priced:\n    def __init__(self):\n        self.cents = 0\n")
    save("shop/money.py", f"{FILLER}def euros(cents):\n    return cents / 100\n")
    save("shop/till.py", f"from .cart import Cart\n{FILLER}def ring():\n    return Cart().total() + 1\n")
    save("shop/test_secret.py", "from shop.cart import Cart\ndef test_not_named(): assert Cart().total() == 42\n")
    save("shop/cart.py", f"from .base import Priced\n{FILLER}class Cart(Priced):\n    def total(self): ...\n")
    text = prompt("shop/cart.py", "total", ["def test_total():\n    assert euros(Cart().total()) == 0"])
    for part in ("self.cents = 0", "return Cart().total() + 1", "def test_total", "# shop/money.py\ndef euros"):
        assert part in text
    assert "42" not in text.replace("other_42", "").replace("x + 42", "") and text.endswith("def total(self): ...\n")


def test_far_helpers_are_named_and_one_that_nothing_uses_is_shown():
    text = prompt(save("m.py", f'def f():\n    """Doc."""\n{FILLER}def _key(x):\n    return -x\n'), "f")
    assert "def other_99(x):" in text and "return -x" in text


@pytest.mark.parametrize("context", [2048, 8192, 32_768])
def test_the_budget_follows_the_context(context):
    characters = prompt_characters(context)
    text = prompt(save("m.py", f'{FILLER * 3}def f():\n    """Doc."""\n'), "f", characters=characters)
    assert context / 2 < len(text) < context * 1.1
