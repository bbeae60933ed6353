"""Rows in LiveCodeBench's format, through `score`, `select` and `run`. The model is scripted."""

import base64
import json
import pickle
import zlib

import pytest
from support.scripted import block

from codecot.storage.reading import read_rows

SECRET = 7654321  # occurs in the private cases alone


def row(question_id, public, private, kind, **fields):
    public, private = (
        json.dumps([{"input": given, "output": shown, "testtype": kind} for given, shown in cases])
        for cases in (public, private)
    )
    return {
        "question_id": question_id,
        "question_content": "Add two numbers.",
        "public_test_cases": public,
        "private_test_cases": base64.b64encode(zlib.compress(pickle.dumps(private))).decode(),
        **fields,
    }


ROWS = [
    row(
        "abc1_a",
        [("2 3\n", "5\n"), ("4 0\n", "4\n")],
        [(f"{SECRET} 1\n", f"{SECRET + 1}\n")],
        "stdin",
        difficulty="easy",
        contest_date="2024-01-06T00:00:00",
    ),
    row(
        "9001",
        [("2\n3", "5"), ("4\n0", "4")],
        [(f"{SECRET}\n1", f"{SECRET + 1}")],
        "functional",
        starter_code="class Solution:\n    def add(self, x: int, y: int) -> int:\n        ",
        metadata='{"func_name": "add"}',
        difficulty="hard",
        contest_date="2024-09-01T00:00:00",
    ),
]
ENTRY_POINTS = {"abc1_a": "__main__", "9001": "Solution.add"}


def answer(entry_point, formula):
    if entry_point == "__main__":
        return block(f"x, y = map(int, input().split())\nprint({formula})")
    return block(f"class Solution:\n    def add(self, x, y):\n        return {formula}")


def a_test(entry_point, x, y, total):
    if entry_point == "__main__":
        return f"assert run_program('{x} {y}\\n') == '{total}\\n'"
    return f"assert Solution().add({x}, {y}) == {total}"


@pytest.fixture
def save(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def dataset(save):
    return ["--dataset", save("problems.jsonl", ROWS)]


def test_score_by_difficulty_and_since(cli, save, dataset, tmp_path):
    formulas = {"abc1_a": "x + y", "9001": "min(x + y, 9)"}  # the second fails only the private case
    samples = save("samples", [{"task_id": n, "reply": answer(ENTRY_POINTS[n], f)} for n, f in formulas.items()])
    levels = json.loads(cli("score", samples, *dataset, "--json").out)["by_difficulty"]
    assert {name: (level["tasks"], level["pass@1"]) for name, level in levels.items()} == {
        "easy": (1, 1),
        "hard": (1, 0),
    }
    newer = cli("score", samples, *dataset, "--since", "2024-08-01", "--out", tmp_path / "out").out
    assert "hard tasks: 0 of 1" in newer and "easy" not in newer and "before --since, not graded: 1" in newer
    assert [row["status"] for _, row in read_rows(tmp_path / "out")] == ["left_out", "failed"]


def test_select_by_public_cases_and_by_generated_tests(cli, save, dataset, tmp_path):
    def chosen(tests, *flags):
        pools = [
            {
                "task_id": name,
                "candidates": [answer(entry, f) for f in ("x - y", "x + y", "x * y")],
                "tests": tests(entry),
            }
            for name, entry in ENTRY_POINTS.items()
        ]
        assert cli("select", save("pool", pools), *dataset, "--out", tmp_path / "out", *flags).code == 0
        return [row["candidate"] for _, row in read_rows(tmp_path / "out")]

    assert chosen(lambda entry: [a_test(entry, 3, 3, 9)]) == [2, 2]
    assert chosen(lambda entry: [], "--examples", "--since", "2024-08") == [1]
    assert chosen(lambda entry: [a_test(entry, 3, 3, 9)], "--examples") == [1, 1]
    assert json.loads(cli("score", tmp_path / "out", *dataset, "--json").out)["passed"] == 2


@pytest.mark.slow
def test_guarded_selects_and_guards_by_the_public_cases(cli, scripted, dataset, tmp_path):
    """One draft of three is right. The model's test is wrong, and every repair obeys it."""

    def misled(asked):
        if asked.purpose == "tests":
            return block(a_test(asked.function, 3, 3, 9))
        formula = ["x - y", "x + y", "x * y"][asked.sample % 3] if asked.purpose == "draft" else "x * y"
        return answer(asked.function, formula)

    model = scripted(misled)
    flags = ["--strategy", "guarded", "--ensemble", 3, "--steps", 1, "--out", tmp_path / "run", "--json"]
    assert json.loads(cli("run", *dataset, *model.flags, *flags).out)["passed"] == 2

    for _, result in read_rows(tmp_path / "run" / "results.jsonl"):
        assert "It breaks a test that passed" in json.dumps(result)
    assert {(asked.function, asked.purpose) for asked in model.asked} == {
        (entry, purpose) for entry in ENTRY_POINTS.values() for purpose in ("draft", "tests", "refine")
    }
    for asked in model.asked:
        assert str(SECRET) not in json.dumps(asked.body)
        assert a_test(asked.function, 2, 3, 5) in asked.question
        assert "function" not in asked.system
        assert ("run_program(" if asked.function == "__main__" else "class Solution") in asked.messages[1]["content"]
