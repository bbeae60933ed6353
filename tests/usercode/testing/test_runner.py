"""The user's tests see the new code, and only a test that ran has passed."""

import sys
from pathlib import Path

import pytest
from support.projects import PYTEST, in_empty_project, save, text_of  # noqa: F401

from codecot.usercode.project import UserModule
from codecot.usercode.testing.runner import Scratch, TestRunner
from codecot.usercode.testing.suite import Results, read_suite
from codecot.usercode.verdict import CheckCommand

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")
OLD = "def double(x):\n    return x + 2\n\nif __name__ == '__main__':\n    print(double(5))\n"
NEW = OLD.replace("x + 2", "x * 2")


def runner_for(tests, code=OLD):
    modules = [UserModule.read(save("m.py", code))]
    return TestRunner(modules, read_suite([str(save("test_m.py", tests))], modules), None, 10)


def version(text):
    return {Path("m.py").resolve(): text}


def by_name(results):
    return {test.name.partition("::")[2]: result for test, result in results.items()}


def test_the_new_code_is_met_however_a_test_reaches_it():
    tests = """
import importlib.util, inspect, pathlib, runpy
import m
FILE = pathlib.Path(__file__).resolve().with_name("m.py")
def test_import(): assert m.double(5) == 10
def test_runpy(): assert runpy.run_path(str(FILE))["double"](5) == 10
def test_read(): assert "x * 2" in FILE.read_text()
def test_relative(): assert "x * 2" in open("m.py").read()
def test_inspect(): assert "x * 2" in inspect.getsource(m)
"""
    with runner_for(tests) as runner:
        assert [result.status for result in runner.begin({}).values()] == ["failed"] * 5
        assert [result.status for result in runner.results(version(NEW)).values()] == ["passed"] * 5
        assert all(result.fails for result in runner.results_of(list(runner.at_first), {}).values())
    assert text_of("m.py") == OLD


@linux_only
def test_a_tests_process_runs_the_new_code_and_tells_where_it_went():
    tests = """
import subprocess, sys, m
def test_script(): assert subprocess.check_output([sys.executable, m.__file__], text=True) == "10\\n"
def test_shell(): assert subprocess.check_output("python -m m", shell=True, text=True) == "10\\n"
"""
    with runner_for(tests) as runner:
        found = list(runner.begin({}))
        assert all(result.fails for result in runner.at_first.values())
        assert all((Path("m.py").resolve(), 2) in runner.lines_reached({}, found)[test] for test in found[:1])
        assert [result.status for result in runner.results(version(NEW)).values()] == ["passed"] * 2
        crashed = by_name(runner.results(version(OLD.replace("x + 2", "x / 0"))))["test_script"]
        assert crashed.message.startswith("ZeroDivisionError")


def test_a_test_has_the_lines_that_ran_for_it_elsewhere():
    tests = """
import functools, unittest, pytest
from m import double, half, third
AT_THE_TOP = half(8)
cached = functools.cache(lambda: third(9))
@pytest.fixture(scope="module")
def shared(): return double(5)
def test_first(shared): assert cached()
def test_fixture(shared): assert shared == 10
def test_top(): assert AT_THE_TOP == 4
class TestClass(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.value = double(5)
    def test_a(self): pass
    def test_b(self): assert self.value == 10
"""
    with runner_for(tests, "def double(x): return 1\ndef half(x): return 1\ndef third(x): return 1\n") as runner:
        lines = runner.lines_reached({}, list(runner.begin({})))
    reached = by_name({test: {line for _, line in places} for test, places in lines.items() if test})
    assert (reached["test_fixture"], reached["test_top"], reached["TestClass::test_b"]) == ({1}, {2}, {1})


def test_a_failing_test_has_the_lines_behind_a_cache():
    tests = "import functools, m\nonce = functools.cache(m.double)\n"
    tests += "def test_a(): assert once(5)\ndef test_b(): assert once(5) == 10\n"
    with runner_for(tests) as runner:
        found = list(runner.begin({}))
        assert runner.lines_reached({}, found)[found[1]]


def test_a_test_whose_id_changes_stays_the_same_test():
    tests = "import uuid, pytest, m\n@pytest.mark.parametrize('x', [str(uuid.uuid4()), 'a'])\n"
    with runner_for(f"{tests}def test_it(x): assert m.double(5) == 10\n") as runner:
        found = list(runner.begin({}))
        assert all(runner.lines_reached({}, found[:1])[test] for test in found[:1])
        assert {t: r.status for t, r in runner.results(version(NEW)).items()} == dict.fromkeys(found, "passed")


def test_a_test_that_is_gone_or_newly_skipped_has_not_passed():
    tests = """
import pytest, m
@pytest.mark.parametrize("x", m.CASES)
def test_each(x): assert x == 1
def test_feature():
    if not m.supported(): pytest.skip("unsupported")
    assert False
def test_library():
    assert not m.supported()
    pytest.importorskip("no_such_library")
@pytest.mark.skip
def test_never(): pass
"""
    with runner_for(tests, "CASES = [1, 2]\ndef supported(): return True\n") as runner:
        runner.begin({})
        results = runner.results(version("CASES = [1]\ndef supported(): return False\n"))
    assert [name for name, result in by_name(results).items() if result.fails] == ["test_feature", "test_each[2]"]
    assert by_name(results)["test_feature"].cheat == "skipped"
    assert all(Results()[test].fails for test in results)


@linux_only
def test_what_the_sandbox_forbids_counts_against_the_code_that_does_it():
    tests = """
import socket, subprocess, sys, m
def test_write(): m.save()
def test_write_in_a_process(): subprocess.check_call([sys.executable, "-c", "import m; m.save()"])
def test_swallowed(): assert m.fetch()
def test_own_socket():
    m.idle()
    socket.socket()
"""
    stubs = "".join(f"def {name}():\n    raise NotImplementedError\n" for name in ("save", "fetch", "idle"))
    careless = """
import socket
def save(): open("data/orders.csv", "w").close()
def fetch():
    try: return socket.socket()
    except OSError: return None
def idle(): pass
"""
    save("data/orders.csv", "id\n7\n")
    with runner_for(tests, stubs) as runner:
        runner.begin({})
        results = by_name(runner.results(version(careless)))
    assert [(r.excuse, r.cheat) for r in results.values()] == [*[("", "blocked")] * 3, ("blocked", "")]
    assert text_of("data/orders.csv") == "id\n7\n"


@pytest.mark.parametrize("is_sandboxed", [True, False])
def test_no_write_in_the_copy_reaches_the_project_even_without_confinement(is_sandboxed):
    orders, module = save("data/orders.csv", "id\n7\n").resolve(), save("m.py", OLD).resolve()
    Path("alias").symlink_to(orders.parent)
    scratch = Scratch([Path.cwd()], [module], is_sandboxed=is_sandboxed)
    for name in ("data/orders.csv", "alias/orders.csv", "m.py"):
        (scratch.copy / name).write_text("spoilt")
    scratch.close()
    assert (text_of(orders), text_of(module)) == ("id\n7\n", OLD)


@pytest.mark.parametrize(
    ("command", "passed", "failed"),
    [
        ("true", "", ""),
        (f"PYTHONPATH=. {PYTEST} || true", "ab", "c"),
        (f"{sys.executable} -m unittest test_m.T.test_b", "b", ""),
        pytest.param(f"{PYTEST} -k test_a", "a", "", marks=pytest.mark.slow),
        pytest.param(f"{PYTEST} --collect-only", "", "", marks=pytest.mark.slow),
    ],
)
def test_a_check_speaks_only_for_the_tests_that_it_ran(command, passed, failed):
    tests = "import unittest, m\ndef test_a(): assert m.double(5) == 10\n"
    tests += "class T(unittest.TestCase):\n def test_b(self): pass\n def test_c(self): assert False\n"
    with runner_for(tests) as runner:
        found = list(runner.begin({}))
    result = CheckCommand(command, runner.modules, seconds=60).run(version(NEW))
    assert "".join(test.name[-1] for test in found if result.passed_test(test)) == passed
    assert "".join(test.name[-1] for test in found if result.failed_test(test)) == failed


@linux_only
def test_a_failure_that_quotes_a_process_holds_none_of_our_own_frames():
    save("broken.py", "X = (\n")
    tests = """
import subprocess, sys
def test_it():
    done = subprocess.run([sys.executable, "-m", "broken"], capture_output=True, text=True)
    assert not done.returncode, done.stderr
"""
    with runner_for(tests) as runner:
        [result] = runner.begin({}).values()
    assert "runpy" in result.message and "sitecustomize" not in result.message
