"""Recognises a row's format by its fields, turns the row into a Problem, and works out how its tests are to be run."""

import ast
import builtins
import contextlib
import datetime
import hashlib
import io
import json
import keyword
import re
import sys
import tokenize
from dataclasses import replace

from codecot.errors import InputError
from codecot.evaluation.grader import ContestCase, ContestCases, Problem, contest_cases
from codecot.humaneval.tasks import is_plus_test, mended_plus_test, plus_test, with_missing_assert
from codecot.parsing.statements import read_prompt
from codecot.parsing.syntax import global_names, literal_value, parse, reindent
from codecot.storage.files import write_atomically
from codecot.storage.reading import Row, field_names, id_text, is_list_of, json_in
from codecot.task import MAIN, RUN_PROGRAM, Task
from codecot.wording import one_line

_CHECK = re.compile(r"^def +check *\(", re.MULTILINE)
# What importing the file would leave unrun.
_NEEDS_A_RUNNER = re.compile(r"^(?:(?:async +)?def +test|class +(?:Test|.*TestCase)|if .*__main__)", re.MULTILINE)
_STAR_IMPORT = re.compile(r"^from [\w.]+ import \*.*$", re.MULTILINE)
# human-eval ends the program of a function called `check` with check(check), by when the test has replaced it.
_CHECK_OF_CHECK = """\
def check(candidate, answer=globals().get("check")):
    check = answer if candidate is globals()["check"] else candidate
"""
# Parsing EvalPlus's megabytes of generated inputs would add seconds to every load.
_LONGEST_TEST_TO_PARSE = 5_000
# The names that LeetCode provides, so that models leave them unimported. Modules come last: `bisect` is both.
_IMPORTS = """\
from typing import *
from bisect import *
from collections import *
from functools import *
from heapq import *
from itertools import *
from math import ceil, comb, floor, gcd, inf, isqrt, lcm, sqrt
import bisect, collections, functools, heapq, itertools, math, re, string, sys
"""
_LONGEST_SHOWN_CASE = 4000  # characters
_LONGEST_CASES_IN_MEMORY = 4096


def read_problem(row: Row) -> Problem:
    """A row of MBPP, LiveCodeBench or BigCodeBench, or else one in HumanEval's format."""
    if row.get("test_list") is not None:
        problem = _mbpp_problem(row)
    elif row.get("question_content") is not None and not row.get("test"):
        problem = _livecodebench_problem(row)
    elif row.get("complete_prompt") is not None and not row.get("prompt"):
        task = Task(_id(row), _text(row, "complete_prompt"), _entry_point(row))
        problem = Problem(task, _text(row, "test"), _optional_text(row, "canonical_solution"), form="appended")
    else:
        problem = _humaneval_problem(row)
    # Every program starts with the prompt. It may stop mid-statement if its solution shows how to go on.
    prompt = problem.task.prompt
    if not (parse(prompt + read_prompt(prompt).closing) or parse(prompt + (problem.canonical or ""))):
        raise InputError('"prompt" is not valid Python, so no answer could pass. Put prose in a docstring.')
    date = None
    with contextlib.suppress(ValueError):  # only --since needs it, and says so. Parquet may hold a time stamp.
        date = datetime.datetime.fromisoformat(str(row.get("contest_date")).strip().replace("/", "-")).date()
    return replace(problem, difficulty=one_line(id_text(row.get("difficulty"))).lower() or None, date=date)


def _humaneval_problem(row: Row) -> Problem:
    task = Task(_id(row), _text(row, "prompt"), _entry_point(row))
    canonical = _optional_text(row, "canonical_solution")
    if row.get("plus_input") is not None and not row.get("test"):
        raise InputError(
            'the row has "plus_input" and no "test", as in MbppPlus.jsonl, whose JSON loses the types of its inputs. '
            "Use --dataset mbpp+, or the file MbppPlus-OriginFmt.jsonl."
        )
    problem = _problem_with(task, _text(row, "test"), canonical)
    if not row.get("plus_input"):
        return problem
    # As in EvalPlus, "base_input" takes the place of "test".
    test = plus_test(row, task.prompt, task.entry_point, canonical)
    if not row.get("base_input") and problem.form == "check":
        test = f"{problem.test}\nbase_check = check\n{test}    base_check(candidate)\n"
    return Problem(task, test, canonical, hashed_test=problem.hashed_test or problem.test, is_plus=True)


def _mbpp_problem(row: Row) -> Problem:
    task_id = _id(row)
    statement = _text(row, "text" if row.get("text") and not row.get("prompt") else "prompt")
    asserts = _source_lines(row, "test_list")
    if not asserts:
        raise InputError('"test_list" is empty. A task needs at least one assert.')
    trees = [tree for line in asserts if (tree := parse(line))]
    if len(trees) < len(asserts):
        raise InputError('an assert in "test_list" is not valid Python.')
    code = _optional_text(row, "code")
    entry_point = _entry_point(row) if row.get("entry_point") else _tested_function(trees, code or "")
    imports = [*_source_lines(row, "test_imports"), *(line for tree in trees for line in _implied_imports(tree))]
    setup = _optional_text(row, "test_setup_code") or ""
    script = _optional_text(row, "test") or "\n".join([*dict.fromkeys(imports), setup, *asserts])

    shown = next((index for index, tree in enumerate(trees) if entry_point in _calls(tree)), 0)
    prompt = _as_docstring(f"{statement.strip()}\n{asserts[shown]}")
    prompt += "".join(f"{line}\n" for line in _implied_imports(trees[shown]))
    task = Task(f"Mbpp/{task_id}" if task_id.isdecimal() else task_id, prompt, entry_point)  # as EvalPlus writes it
    return _problem_with(task, script, code and f"\n{code}\n")


def _tested_function(asserts: list[ast.Module], code: str) -> str:
    """The outermost function that the asserts call, leaving out wrappers such as `set` and `math.isclose`."""
    calls = [_calls(tree) for tree in asserts]
    called = [name for names in calls for name in names]
    defined = global_names(code)[1]
    own = [name for name in called if name in defined] or [name for name in called if not hasattr(builtins, name)]
    # With no solution to go by, a function named like a built-in is the innermost call on the left.
    lefts = [next((node.left for node in ast.walk(tree) if isinstance(node, ast.Compare)), tree) for tree in asserts]
    names = own or [name for left in lefts for name in _calls(left)[-1:]]
    if not names:
        raise InputError('the asserts in "test_list" call no function. Name it in an "entry_point" field.')
    return max(names, key=lambda name: sum(name in names for names in calls))


def _calls(tree: ast.AST) -> list[str]:
    """Outermost first."""
    return [node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]


def _implied_imports(tree: ast.AST) -> list[str]:
    """`import math` for `math.isclose(...)`: not every row declares it."""
    owners = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    modules = {owner.id for owner in owners if isinstance(owner, ast.Name)} & sys.stdlib_module_names
    return [f"import {module}" for module in sorted(modules)]


def _livecodebench_problem(row: Row) -> Problem:
    """The prompt holds the statement and the public cases. The private cases are never part of it."""
    task_id = _id(row, "question_id")
    statement = _text(row, "question_content").replace("\r\n", "\n").replace("\r", "\n").strip()
    try:
        method, stub = _method_and_stub(row)
        cases = _stored_cases(row, method)
    except InputError as error:  # the set is scraped, and one bad row must not cost the others
        return Problem(Task(task_id, _as_docstring(statement), MAIN), "", None, flaw=str(error).rstrip("."))
    if tests := [test for case in cases.public if len(test := _as_test(case, method)) <= _LONGEST_SHOWN_CASE]:
        statement = "\n".join([statement, "", "Tests that the answer must pass:", *tests])
    task = Task(task_id, _as_docstring(statement) + stub, f"Solution.{method}" if method else MAIN)
    return Problem(task, "", None, cases=cases, hashed_test=json.dumps([cases.public, cases.private_sha256]))


def _stored_cases(row: Row, method: str) -> ContestCases:
    """Large private cases go to the cache unread. All others are checked now, while their row is known."""
    public = contest_cases(row.get("public_test_cases") or [], "public_test_cases")
    private = row.get("private_test_cases") or ""
    private = private.strip() if isinstance(private, str) else json.dumps(private, default=repr)
    encoded, is_small = private.encode(errors="replace"), len(private) <= _LONGEST_CASES_IN_MEMORY
    cases = ContestCases(public, hashlib.sha256(encoded).hexdigest(), encoded if is_small else None)
    if not is_small and not cases.path.exists():
        write_atomically(cases.path, encoded)
    checked = list(cases) if is_small else public
    if not checked and not any(cases):
        raise InputError("the problem has no test cases, so any answer would pass.")
    if method and not all(case.values() for case in checked):
        raise InputError("a method's case needs one JSON value a line as its input, and one as its output.")
    return cases


def _method_and_stub(row: Row) -> tuple[str, str]:
    """The method's name and what the prompt shows of its class. Both are empty for a program."""
    metadata, starter = json_in(row.get("metadata") or {}), _optional_text(row, "starter_code") or ""
    name = metadata.get("func_name") if isinstance(metadata, dict) else ""
    if name is None and not starter:
        return "", ""
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError('a class names its method in "metadata", which is JSON such as {"func_name": "twoSum"}.')
    # The starter code ends in a bare signature, which a docstring makes valid Python.
    starter = starter.replace("\r\n", "\n").strip()
    for stub in (f'{starter}\n        """Solves the problem above."""\n', f"{starter}\n"):
        if starter and parse(stub):
            return name, f"{_IMPORTS}\n\n{stub}"
    raise InputError('"starter_code" must be a class that ends with the signature of its method.')


def _as_test(case: ContestCase, method: str) -> str:
    if not method:
        return f"assert {RUN_PROGRAM}({case.given!r}) == {case.expected!r}"
    *arguments, expected = map(repr, case.values())
    return f"assert Solution().{method}({', '.join(arguments)}) == {expected}"


# Fields. The caller adds the row's place to an error.


def _text(row: Row, name: str) -> str:
    if not (value := _optional_text(row, name)):
        raise InputError(
            f'"{name}" is missing or empty; the row has {field_names(row)}. '
            "A task needs task_id, prompt, entry_point and test, or the fields of MBPP, LiveCodeBench or BigCodeBench."
        )
    return value


def _optional_text(row: Row, name: str) -> str | None:
    value = row.get(name)
    if value is not None and not isinstance(value, str):
        raise InputError(f'"{name}" must be text, not {type(value).__name__}.')
    return value if value and value.strip() else None


def _entry_point(row: Row) -> str:
    name = _text(row, "entry_point").strip()
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f'"entry_point" must be the name of a function, not {name[:60]!r}.')
    return name


def _id(row: Row, name: str = "task_id") -> str:
    task_id = _text(row, name) if row.get(name) is None else id_text(row[name])
    if not task_id:
        raise InputError(f'"{name}" must be a name or a whole number.')
    if half := re.search("[\ud800-\udfff]", task_id):  # JSON can spell one, which no file or request can take
        raise InputError(f'"{name}" holds half of a character, {half[0]!a}. Mend or remove it.')
    return task_id


def _source_lines(row: Row, name: str) -> list[str]:
    """A list of strings, which some exports have flattened to its JSON or its repr."""
    cell = json_in(row.get(name) or [])
    with contextlib.suppress(ValueError):
        if isinstance(cell, str) and is_list_of(literal_value(cell), str):
            # numpy's repr has no commas, so evaluating it joins the strings into one.
            tokens = tokenize.generate_tokens(io.StringIO(cell.strip()).readline)
            cell = [literal_value(token.string) for token in tokens if token.type == tokenize.STRING]
    if not is_list_of(cell, str):
        raise InputError(f'"{name}" must be a list of strings.')
    return [line.strip() for line in cell if line.strip()]


def _as_docstring(text: str) -> str:
    """Shows `text` unescaped wherever Python allows, since the model reads the source."""
    for quote in ('"""', "'''"):
        if quote not in text:
            prefix = "r" if "\\" in text else ""
            return f"{prefix}{quote}\n{text}\n{quote}\n"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"""\n{escaped}\n"""\n'


# The forms of a test


def _problem_with(task: Task, test: str, canonical: str | None) -> Problem:
    """`test` defines `check(candidate)`, or is a script, a unittest file or a pytest file that calls the function."""
    test, entry_point = test.replace("\r\n", "\n"), task.entry_point
    if len(test) <= _LONGEST_TEST_TO_PARSE and not parse(test):
        raise InputError("the tests are not valid Python, so no answer could pass them.")
    as_check = _as_check(test, entry_point)
    has_check = _CHECK.search(test) is not None
    takes_candidate = has_check and _takes_candidate(test, entry_point)
    # The plain searches come first, since they are far quicker on megabytes of inputs.
    needs_a_runner = ("def test" in test or "class " in test or "__main__" in test) and _NEEDS_A_RUNNER.search(test)
    if needs_a_runner or (not takes_candidate and "exit(" in test and re.search(r"\bexit\(", test)):
        script = _with_call_of_check(test, entry_point) if takes_candidate else test
        return Problem(task, script, canonical, form="script", hashed_test=as_check)
    if not takes_candidate and ((calls := _forgotten_calls(test)) or has_check):
        return Problem(task, _wrapped(test + calls, entry_point), canonical, hashed_test=as_check)
    if is_plus_test(test):
        return Problem(task, mended_plus_test(as_check, entry_point), canonical, hashed_test=as_check, is_plus=True)
    return Problem(task, as_check, canonical)


def _forgotten_calls(test: str) -> str:
    """Calls of the functions, such as `run_tests()`, that hold asserts and that the file never uses."""
    if not re.search(r"^def \w+\(\)", test, re.MULTILINE) or not (tree := parse(test)):
        return ""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    unused = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name not in used]
    suites = [node for node in unused if any(isinstance(inner, ast.Assert) for inner in ast.walk(node))]
    return "".join(f"\n{node.name}()" for node in suites if not (ast.unparse(node.args) or node.decorator_list))


def _takes_candidate(test: str, entry_point: str) -> bool:
    """Whether the file's `check` wants the function under test, and is not a helper such as `check(got, want)`."""
    if re.search(r"^def check\(candidate\):", test, re.MULTILINE) or not (tree := parse(test)):
        return True
    check = [node.args for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "check"]
    if check and not ast.unparse(check[-1]):  # it takes nothing
        return False
    if check and len(check[-1].posonlyargs + check[-1].args) - len(check[-1].defaults) > 1:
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
    return _wrapped(with_missing_assert(test), entry_point)


def _wrapped(script: str, entry_point: str) -> str:
    """Inside `check`, the script's names cannot collide with the answer's, and the entry point is the candidate."""
    star_imports = "".join(f"{line}\n" for line in _STAR_IMPORT.findall(script))  # illegal in a function
    script = _STAR_IMPORT.sub("", script).strip("\n")
    if any(mark in script for mark in ('"""', "'''", "\\\n")):
        body = reindent(script, lambda line: "    " + line)
    else:
        body = "    " + script.replace("\n", "\n    ")
    head = _CHECK_OF_CHECK if entry_point == "check" else f"def check(candidate):\n    {entry_point} = candidate\n"
    return f"{star_imports}{head}{body}\n"
