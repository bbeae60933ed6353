import gzip
import json

import pytest

STRLEN = "HumanEval/23"  # its docstring shows strlen('') == 0 and strlen('abc') == 3
RIGHT, OFF_BY_ONE = "    return len(string)\n", "    return len(string) + 1\n"


@pytest.fixture
def select(cli, tmp_path):
    def run(rows, *flags, out="samples.jsonl"):
        pool = tmp_path / "pool.jsonl"
        pool.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        finished = cli("select", pool, "--out", tmp_path / out, *flags)
        if finished.code == 0:
            with (gzip.open if out.endswith(".gz") else open)(tmp_path / out, "rt", encoding="utf-8") as lines:
                finished.rows = [json.loads(line) for line in lines]
        return finished

    return run


def test_picks_among_completions_functions_and_replies_and_the_grader_reads_the_result(select, cli, tmp_path):
    candidates = [
        "    while True: pass\n",
        OFF_BY_ONE,
        "Count them:\n```python\ndef strlen(string):\n    return sum(1 for _ in string)\n```",
        "def strlen(s):\n    return len(list(s))\n",
        "    return len([*string])\n",
        None,
    ]
    tests = ["assert strlen('a') == 1\nassert strlen('ab') == 5\nassert strlen('abc", "assert strlen('wxyz') == 4"]
    finished = select([{"task_id": STRLEN, "candidates": candidates, "tests": tests}], "--json")
    (row,) = finished.rows
    assert row["candidate"] in (2, 3, 4)
    assert row["doubted"] == [
        {"test": "assert strlen('ab') == 5", "reason": "3 differently written candidates agree on 2 instead."}
    ]
    assert row["reason"].startswith("It passes 2 of 2 generated tests, with 1 more set aside as doubtful. 3 of 6")
    assert json.loads(finished.out) == {
        "tasks": 1,
        "candidates": 6,
        "usable_tests": 3,
        "doubted_tests": 1,
        "tasks_without_tests": 0,
        "used_examples": False,
    }
    assert json.loads(cli("score", tmp_path / "samples.jsonl", "--json").out)["passed"] == 1


def test_examples_run_only_when_asked_for_and_are_labelled(select):
    rows = [{"task_id": STRLEN, "candidates": [OFF_BY_ONE, RIGHT], "tests": ["assert strlen('abc') == 4"]}]
    without, with_examples = select(rows), select(rows, "--examples", out="samples.jsonl.gz")
    assert (without.rows[0]["completion"], without.rows[0]["used_examples"]) == (OFF_BY_ONE, False)
    assert (with_examples.rows[0]["completion"], with_examples.rows[0]["used_examples"]) == (RIGHT, True)
    assert "contradicts the task's example" in with_examples.rows[0]["doubted"][0]["reason"]
    assert "docstrings" in with_examples.out and "docstrings" not in without.out


def test_hidden_tests_play_no_part(select, tmp_path):
    prompt = 'def f(x):\n    """Some number."""\n'
    for wanted in (1, 2):
        test = f"def check(candidate):\n    assert candidate(0) == {wanted}\n"
        problem = {"task_id": "own/0", "prompt": prompt, "entry_point": "f", "test": test}
        (tmp_path / "tasks.jsonl").write_text(json.dumps(problem), encoding="utf-8")
        rows = [{"task_id": "own/0", "candidates": ["    return (\n", "    return 1\n", "    return 2\n"]}]
        finished = select(rows, "--dataset", tmp_path / "tasks.jsonl")
        assert finished.rows[0]["candidate"] == 1
        assert "No usable tests for 1 of 1 tasks." in finished.err


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([], "has no rows"),
        ([{"candidates": [RIGHT]}], 'line 1: "task_id" is missing'),
        ([{"task_id": "Mbpp/2", "candidates": [RIGHT]}], "--dataset"),
        ([{"task_id": STRLEN, "completion": RIGHT}], "no candidates"),
        ([{"task_id": STRLEN, "candidates": [RIGHT], "tests": [1]}], "tests must be a list of strings"),
        ([{"task_id": STRLEN, "candidates": [RIGHT]}] * 2, "line 2: HumanEval/23 has a row already"),
    ],
)
def test_bad_pools(select, tmp_path, rows, complaint):
    finished = select(rows)
    assert (finished.code, finished.out) == (2, "")
    assert complaint in finished.err
    assert not (tmp_path / "samples.jsonl").exists()


def test_the_pool_is_never_overwritten(select, tmp_path):
    assert select([{"task_id": STRLEN, "candidates": [RIGHT]}], out="pool.jsonl").code == 2
    assert "candidates" in (tmp_path / "pool.jsonl").read_text(encoding="utf-8")
