"""What the model is shown of a bug: the code that the failing tests reach, and then those tests with their errors."""

import textwrap
from collections.abc import Sequence

from codecot.parsing.syntax import Definition, parse
from codecot.usercode.context import Detail, Excerpt, words_of
from codecot.usercode.functions import Target
from codecot.usercode.surroundings import show_surroundings
from codecot.usercode.testing.runner import Results
from codecot.usercode.testing.user_tests import UserTest

_MOST_FAILURES = 3
_MOST_NAMED = 5
_SHARE_FOR_SUSPECTS = 0.8


def prompt_for(
    excerpt: Excerpt, suspects: Sequence[Target], failing: Sequence[UserTest], results: Results
) -> tuple[str, str]:
    """The prompt, and the same without the tests. The model is asked for the first of the suspects."""
    parts = {target: excerpt.files[target.module.file].part_of(target) for target in suspects}
    first = parts[suspects[0]]
    failures = _failures(failing, results, excerpt.room // 5)
    excerpt.room -= len(failures) + 300  # the closing words
    excerpt.show(first, Detail.WHOLE if len(first.text) < excerpt.room // 4 else Detail.CODE, must=True)
    with excerpt.within(_SHARE_FOR_SUSPECTS):
        others = [target for target in suspects[1:] if excerpt.show(parts[target], Detail.CODE)]
    show_surroundings(excerpt, first, words_of(failures), fills_up=False)
    for part in (parts[target] for target in others):
        used = [each for each in part.file.parts if each.names & part.uses and not isinstance(each.node, Definition)]
        excerpt.show_all(used, Detail.WHOLE)  # its imports and constants
    excerpt.show_all([parts[target] for target in others], Detail.WHOLE)

    request = f"The bug is probably in `{suspects[0].function.name}`. Correct it, and change nothing else."
    if others:
        names = ", ".join(f"`{target.function.name}`" for target in others[:_MOST_NAMED])
        more = " or another function above" * (len(others) > _MOST_NAMED)
        request += f"\nIf it is in {names}{more}, write that function instead."
    code = excerpt.text(first)
    return f"{code}\n\n{failures}\n\n{_comment(request)}\n", code


def _failures(failing: Sequence[UserTest], results: Results, room: int) -> str:
    """The shortest tests, each with another error. The first is shown however long it is, by its start."""
    shown: dict[str, str] = {}
    for test in sorted(
        failing, key=lambda test: (test.shown.startswith("#") and "\n" not in test.shown, len(test.shown))
    ):
        result = results[test]
        sides = f"Expected {result.expected}, got {result.actual}.\n" if result.expected and result.actual else ""
        source = test.shown if len(test.shown) <= room else test.shown[:room].rpartition("\n")[0] + "\n..."
        text = (
            f"# This test fails:\n{source if parse(source) else _comment(source)}\n{_comment(sides + result.message)}"
        )
        if result.message not in shown and (not shown or len(text) <= room):
            shown[result.message], room = text, max(room - len(text), 0)
        if len(shown) == _MOST_FAILURES or not room:
            break
    return "\n\n".join(shown.values())


def _comment(text: str) -> str:
    return textwrap.indent(text, "# ", lambda _: True)
