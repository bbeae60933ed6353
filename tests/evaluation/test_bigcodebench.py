import json
import venv

import pytest

from codecot.datasets import load_dataset
from codecot.errors import InputError
from codecot.evaluation import grader
from codecot.evaluation.grader import grade, grade_programs, passes_empty
from codecot.sandbox import shared_sandbox

TEST = """\
import unittest
from unittest.mock import patch
class TestCases(unittest.TestCase):
    @patch("os.getcwd", return_value="/here")
    def test_twice(self, getcwd):
        global NAME
        NAME = "b"
        self.assertEqual([task_func(), task_func()], ["/here/b"] * 2)
"""
RIGHT = "    return os.getcwd() + '/' + NAME\n"


def row(number, imports="os", solution=RIGHT):
    prompt = f'import {imports}\nNAME = "a"\ndef task_func():\n    """The path of NAME."""\n'
    fields = {"complete_prompt": prompt, "canonical_solution": solution, "test": TEST, "entry_point": "task_func"}
    return {"task_id": f"BigCodeBench/{number}", **fields}


ROWS = [row(0, "os, rare_library"), row(1), row(2, solution="    os.fork()\n"), row(3), row(4, "os, rare_library")]


@pytest.fixture
def rows_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS), encoding="utf-8")
    return str(path)


def ids(problems):
    return [int(problem.task.task_id[-1]) for problem in problems]


def test_tests_share_the_answers_module_and_keep_their_mocks(rows_file):
    problem = load_dataset(rows_file).find(1)
    assert grade(problem, RIGHT).passed
    assert grade(problem, "    return '/here/a'\n").message.startswith("AssertionError: Lists differ")
    assert not passes_empty(problem)
    assert not grade(problem, "    import unittest; raise unittest.SkipTest\n").passed
    assert not grade(problem, "    pass\nimport unittest; unittest.TestCase.assertEqual = print\n").passed


def test_a_whole_solution_may_rely_on_the_prompts_imports_and_constants(rows_file):
    solutions = ["from __future__ import annotations\ndef task_func():\n" + RIGHT, "x = 1"]
    assert [result.passed for result in grade_programs(load_dataset(rows_file).find(1), solutions)] == [True, False]


@pytest.mark.slow
def test_a_solution_has_the_official_harnesss_time(rows_file):
    assert grade(load_dataset(rows_file).find(1), "    import time; time.sleep(11)\n" + RIGHT).passed


def test_tasks_that_cannot_pass_are_named_and_left_out(rows_file, caplog, monkeypatch):
    dataset = load_dataset(rows_file)
    assert ids(dataset.split("all", limit=2)) == [1, 3]
    assert "BigCodeBench/0: needs rare_library, which is not installed" in caplog.text
    assert "BigCodeBench/2: its own solution fails in the sandbox" in caplog.text
    monkeypatch.delattr(grader, "grade_canonical")  # the outcomes are cached, and task 4 was not needed
    assert list(dataset.left_out_of("all", limit=2)) == ["BigCodeBench/0", "BigCodeBench/2"]


@pytest.mark.slow
def test_python_names_the_environment_with_the_libraries(rows_file, tmp_path):
    venv.create(folder := tmp_path / "environment", symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "rare_library.py").touch()
    dataset = load_dataset(rows_file, python=str(folder))
    assert ids(dataset.split("all")) == [0, 1, 3, 4]
    assert dataset.sha256 == load_dataset(rows_file).sha256
    task = dataset.find(0).task
    (run,) = shared_sandbox(task.python).run_cases([task.prompt + RIGHT], ["assert task_func()"], watch="task_func")
    assert run.results[0].status == "passed"
    with pytest.raises(InputError, match="no interpreter"):
        load_dataset(rows_file, python=str(tmp_path))


@pytest.mark.slow
def test_a_preloaded_library_stays_hidden_from_tasks_that_do_not_use_one():
    assert shared_sandbox().run_script("import pytest").status == "passed"
    assert "No module named 'pytest'" in grade(load_dataset().find(53), "    return x + y\nimport pytest\n").message


@pytest.mark.slow
def test_only_the_current_version_is_taken_from_the_hub(tmp_path, monkeypatch):
    import datasets

    (folder := tmp_path / "bigcode" / "bigcodebench-hard" / "data").mkdir(parents=True)
    for version, number in (("v0.1.3", 1), ("v0.1.4", 3)):  # laid out as on the hub
        datasets.Dataset.from_list([row(number)]).to_parquet(folder / f"{version}-00000-of-00001.parquet")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)  # a local folder of the same name is read in the hub's place
    assert ids(load_dataset("BigCodeBench:hard").problems) == [3]
