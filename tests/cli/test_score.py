import gzip
import json
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from codecot.datasets import load_dataset
from codecot.evaluation.samples import Samples
from codecot.storage.reading import read_rows
from codecot.studies import scoring

RIGHT = {"task_id": "HumanEval/53", "completion": "    return x + y\n"}
WRONG = {"task_id": "HumanEval/53", "completion": "    return x - y\n"}
LENGTH = {"task_id": "HumanEval/23", "completion": "    return len(string)\n"}


@pytest.fixture
def save(tmp_path):
    def write(*rows, name="samples.jsonl"):
        lines = [row if isinstance(row, str) else json.dumps(row) for row in rows]
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


def rows_of(path):
    return [row for _, row in read_rows(path)]


@pytest.mark.slow
def test_all_canonical_solutions_pass(cli):
    summary = json.loads(cli("score", "--canonical", "--json").out)
    assert (summary["samples"], summary["passed"], summary["pass@1"], summary["broken_tasks"]) == (164, 164, 1, {})


def test_pass_at_k_is_a_mean_over_tasks(cli, save):
    result = cli("score", save(RIGHT, LENGTH, WRONG, LENGTH, WRONG, WRONG), "--k", "1,2")
    assert result.out.splitlines() == [
        "pass@1   62.5% (95% interval 15.6 to 93.8)",
        "pass@2   75.0% (95% interval 22.7 to 96.8)",
        "Samples: 6 (3 passed, 3 failed, 0 timed out)",
        "Tasks: 2 of 164 in humaneval; pass@k covers only these",
    ]


def test_results_keep_the_order_and_the_fields(cli, save, tmp_path):
    loop = {**RIGHT, "completion": "    while True: pass\n"}
    rows = [{**WRONG, "note": ["é", "\ud800"]}, LENGTH, loop, {"task_id": 53, "solution": "add = int.__add__"}]
    out = tmp_path / "new" / "results.jsonl.gz"
    assert cli("score", save(*rows), "--out", out, "--timeout", 0.1, "--workers", 3).code == 0
    results = [json.loads(line) for line in gzip.decompress(out.read_bytes()).splitlines()]
    assert [{name: result[name] for name in row} for row, result in zip(rows, results, strict=True)] == rows
    assert [result["status"] for result in results] == ["failed", "passed", "timeout", "passed"]
    assert [result["passed"] for result in results] == [False, True, False, True]


def test_cut_off_replies_are_counted(cli, save):
    whole = {"task_id": "HumanEval/53", "reply": "```python\ndef add(x, y):\n    return x + y\n```"}
    cut = {**whole, "reply": "```python\ndef add(x, y):\n    return (x +"}
    path = save(whole, cut, {**RIGHT, "finish_reason": "length"}, {**WRONG, "cut_off": True}, {**whole, "reply": "No."})
    summary = json.loads(cli("score", path, "--json").out)
    assert (summary["passed"], summary["cut_off"], summary["without_code"]) == (2, 3, 1)
    assert "Replies cut off, as by a token limit: 3" in cli("score", path).out


def test_identical_programs_run_once(cli, save, monkeypatch):
    seen, real = [], scoring.grade_programs
    monkeypatch.setattr(scoring, "grade_programs", lambda *call: seen.extend(call[1]) or real(*call))
    summary = json.loads(cli("score", save(*[RIGHT, WRONG] * 50), "--json").out)
    assert (len(seen), summary["passed"], summary["pass@100"]) == (2, 50, 1)


def test_a_task_whose_own_solution_fails_is_named(cli, save, monkeypatch):
    task = {"prompt": "def f():\n", "entry_point": "f", "test": "def check(c):\n    assert c() == 1"}
    tasks = [{**task, "task_id": name, "canonical_solution": f"    return {n}"} for name, n in (("ok", 1), ("odd", 2))]
    monkeypatch.setenv("CODECOT_DATASET", str(save(*tasks, name="tasks.jsonl")))
    samples = save(*({"task_id": name, "completion": "    return 0"} for name in ("ok", "odd")))
    assert json.loads(cli("score", samples, "--json").out)["broken_tasks"].keys() == {"odd"}
    assert "Broken task, still counted: odd fails its own solution (AssertionError)" in cli("score", "--canonical").out


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({**RIGHT, "task_id": "HumanEval/999"}, "has no task 'HumanEval/999'"),
        ({"completion": ""}, '"task_id" is missing'),
        ({"task_id": "HumanEval/0", "code": ""}, 'needs "completion", "solution" or "reply"'),
        ({**RIGHT, "completion": None}, "null"),
        ({**RIGHT, "completion": ["a"]}, "must be text"),
        ('{"task_id": oops}', "not valid JSON"),
        pytest.param({**RIGHT, "completion": "#" * 2_000_000}, "larger than the limit", id="huge"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(cli, save, row, complaint):
    earlier = save("earlier", name="results.jsonl")
    result = cli("score", save(RIGHT, "", row), "--out", earlier)
    assert (result.code, result.out) == (2, "")
    assert "line 3: " in result.err and complaint in result.err
    assert earlier.read_text(encoding="utf-8") == "earlier\n"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--k", "2"], "HumanEval/23 has 1"),
        (["--k", "0"], "whole numbers"),
        (["--timeout", "nan"], "--timeout"),
        (["--canonical"], "either"),
        (["--out", "."], "directory"),
    ],
)
def test_bad_options_are_refused(cli, save, options, complaint):
    result = cli("score", save(RIGHT, WRONG, LENGTH), *options)
    assert result.code == 2 and complaint in result.err


def test_an_empty_file_is_refused(cli, save):
    assert "holds no samples" in cli("score", save()).err


@pytest.mark.slow
def test_batches_can_go_to_other_processes(save):
    with Samples(load_dataset()) as samples:
        samples.read(save(WRONG, LENGTH))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            graded = scoring.GradedSamples(samples, samples.dataset, executor, workers=1, ks=[], timeout=None)
            assert graded.scores.pass_at().value == 0.5


def test_scoring_loads_no_heavy_library(save):
    command = [sys.executable, "-X", "importtime", "-m", "codecot", "score", save(RIGHT)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"dspy", "optuna", "datasets", "numpy", "rich"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reflexion-gpt4", "ldb-gpt35", "ldb-gpt4o", "qwen-480b-cot", "codegen16b-n10"])
def test_verdicts_equal_human_evals(cli, save, outside_data, name):
    rows = [
        row for row in rows_of(outside_data / "samples" / f"{name}.jsonl.gz") if row["official"] in ("pass", "fail")
    ]
    path = save(*rows)
    assert cli("score", path, "--out", path).code == 0
    assert [row["passed"] for row in rows_of(path)] == [row["official"] == "pass" for row in rows]


def test_samples_with_damaged_indents_are_counted(cli, save):
    path = save(RIGHT, *({**RIGHT, "completion": f"{indent}return x + y\n"} for indent in ("", "     ", "\xa0" * 4)))
    assert json.loads(cli("score", path, "--json").out)["not_python"] == 3


def test_chat_in_a_field_for_code_gets_a_hint(cli, save):
    chat = "Sure:\n```python\ndef add(x, y):\n    return x + y\n```"
    in_a_string = {**RIGHT, "completion": '    "```"\n    return x + y\n'}
    result = cli("score", save({**RIGHT, "completion": chat}, {"task_id": 53, "solution": chat}, in_a_string), "--json")
    assert (json.loads(result.out)["passed"], json.loads(result.out)["fenced"]) == (1, 2)
    assert result.err.count('Call the field "reply"') == 2


@pytest.mark.parametrize(("completion", "graded"), [("", "solution"), (WRONG["completion"], "completion")])
def test_of_two_fields_the_graded_one_is_named(cli, save, completion, graded):
    path = save({**RIGHT, "completion": completion, "solution": "add = int.__add__"})
    assert f'Graded "{graded}" in 1 row' in cli("score", path, "--out", path).err
    assert [(row["graded_field"], row["passed"]) for row in rows_of(path)] == [(graded, graded == "solution")]


def test_a_task_that_an_empty_answer_passes_is_named(cli, save):
    task = {"prompt": "def f():\n", "entry_point": "f", "canonical_solution": "    return 1"}
    tests = {"strict": "assert f() == 1", "lax": "assert f() != 2"}
    tasks = save(*({**task, "task_id": name, "test": test} for name, test in tests.items()))
    assert json.loads(cli("score", "--canonical", "--dataset", tasks, "--json").out)["weak_tasks"] == ["lax"]
    assert "Weak task: an empty answer passes lax" in cli("score", "--canonical", "--dataset", tasks).out


def test_the_plus_object_does_not_count_the_files_rows_again(cli, save):
    task = {"task_id": "HumanEval/53", "prompt": "def add(x, y):\n", "entry_point": "add", "test": "assert add(1, 1)"}
    fenced = {"completion": "```python\nreturn 0\n```"}
    path = save(RIGHT | {"cut_off": True}, {"task_id": 53, "reply": "No."}, RIGHT | fenced, LENGTH | fenced)
    fields = json.loads(cli("score", path, "--plus-dataset", save(task, name="plus.jsonl"), "--json").out)
    names = ("samples", "cut_off", "without_code", "fenced")
    assert [fields[name] for name in names] == [4, 1, 1, 2]
    assert [fields["plus"][name] for name in names] == [3, 0, 0, 1]


def test_base_and_plus_stand_side_by_side(cli, save):
    harder = {"task_id": 53, "prompt": "def add(x, y):\n", "entry_point": "add", "test": "assert add(-1, 0) == -1"}
    plus = save({**harder, "task_id": "HumanEval/53"}, name="plus.jsonl")
    path = save(RIGHT, LENGTH, {**RIGHT, "completion": "    return abs(x + y)\n"})
    result = cli("score", path, "--plus-dataset", plus, "--out", path)
    assert result.out.startswith("pass@1   100.0%") and "plus 50.0%" in result.out.splitlines()[0]
    assert [row["plus"] and row["plus"]["passed"] for row in rows_of(path)] == [True, None, False]
    assert "--plus is for humaneval and mbpp" in cli("score", save(RIGHT), "--dataset", plus, "--plus").err


def test_a_task_whose_library_is_missing_is_left_out_and_named(cli, save):
    test = (
        "import unittest\nclass TestCases(unittest.TestCase):\n    def test(self):\n        assert task_func() == 1\n"
    )
    task = {"entry_point": "task_func", "canonical_solution": "    return 1\n", "test": test}
    prompts = {"Big/0": "def task_func():\n", "Big/1": "import absent_library\ndef task_func():\n"}
    tasks = save(*({**task, "task_id": name, "complete_prompt": text} for name, text in prompts.items()), name="tasks")
    path = save(*({"task_id": name, "completion": "    return 1\n"} for name in prompts))
    summary = json.loads(cli("score", path, "--dataset", tasks, "--json", "--out", path).out)
    assert (summary["samples"], summary["pass@1"], list(summary["left_out"])) == (1, 1, ["Big/1"])
    assert "absent_library" in summary["left_out"]["Big/1"]
    assert [(row["status"], row["passed"]) for row in rows_of(path)] == [("passed", True), ("left_out", None)]
    assert cli("compare", path, path).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["replies", "misread-replies"])
def test_each_shape_of_reply_gets_its_verdict(cli, outside_data, tmp_path, name):
    assert cli("score", outside_data.parent / "cases" / f"{name}.jsonl", "--out", tmp_path / "out").code == 0
    assert [row["case"] for row in rows_of(tmp_path / "out") if row["status"] != row["expected"]] == []
