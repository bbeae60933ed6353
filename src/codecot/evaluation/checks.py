"""Works out how a task's hidden tests are to be run."""

import ast
import re
import textwrap

from codecot.errors import InputError
from codecot.evaluation.problem import Problem
from codecot.parsing.syntax import parse, reindent
from codecot.task import Task

_CHECK = re.compile(r"^def +check *\(", re.MULTILINE)
_USUAL_CHECK = re.compile(r"^def check\(candidate\):", re.MULTILINE)
# What importing the file would leave unrun.
_NEEDS_A_RUNNER = re.compile(r"^(?:(?:async +)?def +test|class +(?:Test|.*TestCase)|if .*__main__)", re.MULTILINE)
_EXIT = re.compile(r"\bexit\(")
_WITHOUT_ARGUMENTS = re.compile(r"^def \w+\(\)", re.MULTILINE)
_STAR_IMPORT = re.compile(r"^from [\w.]+ import \*.*$", re.MULTILINE)
# Parsing EvalPlus's megabytes of generated inputs would add seconds to every load.
_LONGEST_TEST_TO_PARSE = 5_000
# In three rows of MBPP+ the helper works out whether the answer matches and then ends, so that anything would pass.
_UNASSERTED_MATCH = re.compile(r"^ +exact_match = .*\n(?=\n*+\S)", re.MULTILINE)


def problem_with(task: Task, test: str, canonical: str | None) -> Problem:
    """`test` defines `check(candidate)`, or is a script, a unittest file or a pytest file that calls the function."""
    test, entry_point = test.replace("\r\n", "\n"), task.entry_point
    if len(test) <= _LONGEST_TEST_TO_PARSE and not parse(test):
        raise InputError("the tests are not valid Python, so no answer could pass them.")
    as_check = _as_check(test, entry_point)
    has_check = _CHECK.search(test) is not None
    takes_candidate = has_check and (_USUAL_CHECK.search(test) is not None or _takes_candidate(test, entry_point))
    if _needs_a_runner(test) or (not takes_candidate and "exit(" in test and _EXIT.search(test)):
        script = _with_call_of_check(test, entry_point) if takes_candidate else test
        return Problem(task, script, canonical, form="script", hashed_test=as_check)
    if not takes_candidate and ((calls := _forgotten_calls(test)) or has_check):
        return Problem(task, _wrapped(test + calls, entry_point), canonical, hashed_test=as_check)
    return Problem(task, as_check, canonical)


def _needs_a_runner(test: str) -> bool:
    is_possible = "def test" in test or "class " in test or "__main__" in test  # far quicker on megabytes of inputs
    return is_possible and _NEEDS_A_RUNNER.search(test) is not None


def _forgotten_calls(test: str) -> str:
    """Calls of the functions, such as `run_tests()`, that hold asserts and that the file never uses."""
    tree = parse(test) if _WITHOUT_ARGUMENTS.search(test) else None
    if tree is None:
        return ""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    unused = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name not in used]
    suites = [node for node in unused if any(isinstance(inner, ast.Assert) for inner in ast.walk(node))]
    return "".join(f"\n{node.name}()" for node in suites if not (ast.unparse(node.args) or node.decorator_list))


def _takes_candidate(test: str, entry_point: str) -> bool:
    """Whether the file's `check` wants the function under test, and is not a helper such as `check(got, want)`."""
    tree = parse(test)
    if tree is None:
        return True
    check = [node.args for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "check"]
    if check and len(check[-1].posonlyargs) + len(check[-1].args) - len(check[-1].defaults) > 1:
        return False
    if check and not ast.unparse(check[-1]):  # it takes nothing
        return False
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and ast.unparse(node.func) == "check"]
    return not calls or any(ast.unparse(argument) == entry_point for call in calls for argument in call.args)


def _with_call_of_check(test: str, entry_point: str) -> str:
    """Unless the file makes the call itself. It goes before the main block, since `unittest.main()` ends a file."""
    call = f"check({entry_point})"
    if call in test:
        return test
    main_block = re.search(r"^if .*__main__", test, re.MULTILINE)
    place = main_block.start() if main_block else len(test)
    return f"{test[:place]}\n{call}\n{test[place:]}"


def _as_check(test: str, entry_point: str) -> str:
    """Source that defines `check(candidate)`."""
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
