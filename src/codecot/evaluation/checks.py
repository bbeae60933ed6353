"""Gives every data set's hidden tests one form: source that defines `check(candidate)`."""

import re
import textwrap

from codecot.errors import InputError
from codecot.parsing.syntax import parse, reindent

_CHECK = re.compile(r"^def +check *\(", re.MULTILINE)
_STAR_IMPORT = re.compile(r"^from [\w.]+ import \*.*$", re.MULTILINE)
# Parsing EvalPlus's megabytes of generated inputs would add seconds to every load.
_LONGEST_TEST_TO_PARSE = 5_000
# In three rows of MBPP+ the helper works out whether the answer matches and then ends, so that anything would pass.
_UNASSERTED_MATCH = re.compile(r"^ +exact_match = .*\n(?=\n*+\S)", re.MULTILINE)


def as_check(test: str, entry_point: str) -> str:
    """`test` either defines `check` already, or is a script that calls `entry_point` by name."""
    test = test.replace("\r\n", "\n")
    if len(test) <= _LONGEST_TEST_TO_PARSE and not parse(test):
        raise InputError("the tests are not valid Python, so no answer could pass them.")
    if _CHECK.search(test):
        # The grader makes the call; some sets include it.
        before, _, last_line = test.rstrip().rpartition("\n")
        return before + "\n" if last_line == f"check({entry_point})" else test
    if not re.search(rf"\b{entry_point}\b", test):
        raise InputError(f"the tests neither define check(candidate) nor call {entry_point}.")
    if "def assertion(" in test and "assert " not in test:
        test = _UNASSERTED_MATCH.sub(lambda line: f"{line[0]}    assert exact_match\n", test, count=1)
    return _wrapped(test, entry_point)


def _wrapped(script: str, entry_point: str) -> str:
    """Inside `check`, the script's names cannot collide with the answer's, and the entry point is the candidate."""
    star_imports = "".join(f"{line}\n" for line in _STAR_IMPORT.findall(script))  # illegal in a function
    script = _STAR_IMPORT.sub("", script).strip("\n")
    if any(mark in script for mark in ('"""', "'''", "\\\n")):
        body = reindent(script, lambda line: "    " + line)
    else:
        body = "    " + script.replace("\n", "\n    ")
    if entry_point == "check":
        # human-eval ends its program with check(check), by when this definition has replaced the answer's.
        head = """\
            def check(candidate, answer=globals().get("check")):
                check = answer if candidate is globals()["check"] else candidate
            """
        return f"{star_imports}{textwrap.dedent(head)}{body}\n"
    return f"{star_imports}def check(candidate):\n    {entry_point} = candidate\n{body}\n"
