"""From a reply to the mended text, with no model and no sandbox."""

from pathlib import Path

import pytest
from support.scripted import block

from codecot.usercode.fix.reply import read_fix
from codecot.usercode.functions import targets_in
from codecot.usercode.user_module import UserModule
from codecot.usercode.writing.patch import Patch

TEXT = '''\
import functools

LIMIT = 3


@functools.cache
def clip(x, low=1, *, strict=False):
    """Keeps x in range."""
    # The lower end.
    x = max(x, low)  # inclusive

    # The upper end.
    return max(x, LIMIT)


class Up:
    def step(self, n):
        return n + self.size


class Down:
    def step(self, n): return n * self.length - 1
'''


def mended(reply, text=TEXT):
    module = UserModule(Path("mine.py"), text, "utf-8", "mine", ())
    return Patch().including(read_fix(reply, list(targets_in([module])))).texts()[module.file]


CLIP = "def clip(x, low=1, *, strict=False):\n    x = max(x, low)\n    return max(x, LIMIT)"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"), [("max(x, LIMIT)", "min(x, LIMIT)"), ("low=1", "low=0"), ("strict=False", "strict=True")]
)
def test_only_the_changed_line_changes(old, new, ending):
    text = TEXT.replace("\n", ending)
    assert mended(block(CLIP.replace(old, new)), text) == text.replace(old, new)


@pytest.mark.parametrize("reply", ["LIMIT = 4", f"LIMIT = 4\n{CLIP}"])
def test_a_constant_can_be_mended(reply):
    assert mended(block(reply)) == TEXT.replace("LIMIT = 3", "LIMIT = 4")


def test_a_quoted_old_version_is_not_the_answer():
    reply = f"{block(CLIP.replace('max(x, L', 'min(x, L'))}\nThe old one was:\n{block(CLIP)}"
    assert mended(reply) == TEXT.replace("max(x, L", "min(x, L")


def test_a_method_goes_to_its_class_or_else_to_the_one_that_it_is_like():
    method = "def step(self, n):\n    return n * self.length - 2"
    assert mended(block(method)) == TEXT.replace(" return n * self.length - 1", "\n        return n * self.length - 2")
    in_class = "class Up:\n    " + method.replace("\n", "\n    ")
    assert mended(block(in_class)) == TEXT.replace("n + self.size", "n * self.length - 2")


def test_a_whole_module_with_two_changes_and_a_new_import():
    changed = TEXT.replace("max(x, LIMIT)", "math.floor(x)").replace("n + self.size", "n - self.size")
    changed = changed.replace("import functools", "import functools\nimport math")
    assert mended(block(changed)) == changed
