"""`ablate`, `compare` and the audit on rows of LiveCodeBench and BigCodeBench."""

import json
import sys

import pandas
import pytest
from support.scripted import block
from support.toy import toy_problem, write_toy_dataset

from codecot.evaluation.grader import grade_programs


def contest_row(number, difficulty):
    return {
        "question_id": f"abc_{number}",
        "question_title": "Add",
        "question_content": f"Read an integer and print it plus {number}.",
        "contest_date": "2024-01-01T00:00:00",
        "difficulty": difficulty,
        "starter_code": "",
        "public_test_cases": json.dumps([{"input": "1\n", "output": f"{1 + number}\n", "testtype": "stdin"}]),
        "private_test_cases": json.dumps([{"input": "7\n", "output": f"{7 + number}\n", "testtype": "stdin"}]),
        "metadata": "{}",
    }


def library_row(number, library):
    return {
        "task_id": f"BigCodeBench/{number}",
        "complete_prompt": f'import {library}\ndef task_func(x):\n    """Add one to x."""\n',
        "canonical_solution": "    return x + 1\n",
        "entry_point": "task_func",
        "test": "import unittest\nclass TestCases(unittest.TestCase):\n"
        "    def test_one(self):\n        self.assertEqual(task_func(1), 2)\n",
    }


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("codecot.reporting.study_files.cost_plot", lambda runs: None)
    monkeypatch.setattr("codecot.reporting.study_files.knob_plot", lambda runs, knob: None)

    def run(name, rows, *arguments):
        (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        finished = cli(name, "--dataset", path, "--out", tmp_path / name, *arguments)
        assert finished.code == 0, finished.err
        return " ".join(finished.out.split())

    return run


@pytest.mark.slow
def test_contest_problems_are_scored_by_difficulty_and_audited_without_solutions(command, cli, scripted, tmp_path):
    def answer(asked):
        """The easy one is right at once, the medium one after a repair, and the hard one never."""
        number = int(asked.question.split("print it plus ")[1][0])
        if asked.purpose == "tests":
            return block(f'assert run_program("2") == "{2 + number}"')
        is_right = number == 1 or (number == 2 and asked.purpose == "refine")
        return block(f"print(int(input()) + {number if is_right else 0})")

    rows, flags = [contest_row(3, "hard"), contest_row(1, "easy"), contest_row(2, "medium")], scripted(answer).flags
    text = command("ablate", rows, "--grid", "steps=0,1", *flags)
    assert " easy medium hard " in text and " 100.0 100.0 0.0 +33.3 " in text
    study = tmp_path / "ablate"
    before, after = json.loads((study / "grid-steps.json").read_bytes())["cells"]
    audit = after["audit"]
    assert (audit["without_canonical"], audit["wrong_tests"]["total"]) == (3, 0)
    assert (audit["wrong_code_fixed"]["count"], audit["wrong_code_fixed"]["total"]) == (1, 2)
    assert "Fixed: 1 (abc_2)" in cli("compare", study / before["run"], study / after["run"]).out
    passed = pandas.read_csv(study / "results.csv").groupby("difficulty").passed.sum()
    assert passed.to_dict() == {"easy": 2, "medium": 1, "hard": 0}
    assert "Of the medium tasks: 1 of 1, 100.0%" in command("run", rows, *flags)


def test_a_task_whose_library_is_missing_is_named_and_not_scored(command, scripted, tmp_path):
    tests = block("assert task_func(1) == 2\nassert task_func(2) == 9")
    server = scripted(lambda asked: tests if asked.purpose == "tests" else block("def task_func(x):\n    return x + 1"))
    rows = [library_row(0, "math"), library_row(1, "no_such_library")]
    text = command("ablate", rows, "--grid", "steps=0,1", *server.flags)
    assert "passed 1 of 1 task" in text
    for shown in (text, (tmp_path / "ablate" / "grid-steps.md").read_text(), command("run", rows, *server.flags)):
        assert "Left out, and not counted as wrong: BigCodeBench/1. Cause: needs no" in shown
    audit = json.loads((tmp_path / "ablate" / "grid-steps.json").read_bytes())["cells"][1]["audit"]
    assert (audit["wrong_tests"]["count"], audit["wrong_tests"]["total"]) == (1, 2)


def test_the_plus_tests_run_under_the_interpreter_that_was_named(command, scripted, tmp_path, monkeypatch):
    used = []
    monkeypatch.setattr(
        "codecot.studies.run_folder.grade_programs", lambda *call: used.append(call) or grade_programs(*call)
    )
    server, plus = scripted(), write_toy_dataset(tmp_path / "plus.jsonl")
    for name, recipe in (("run", ["--steps", 0]), ("ablate", ["--grid", "steps=0"])):
        command(name, [toy_problem(0)], *recipe, *server.flags, "--plus-dataset", plus, "--python", sys.executable)
    assert [problem.task.python for problem, _ in used] == [sys.executable] * 2
