import base64
import gzip
import json
import os
import pickle
import subprocess
import sys
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from codecot.datasets import load_dataset
from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.dataset import warn_of_unsound_tests
from codecot.evaluation.grader import grade, grade_programs, passes_empty
from codecot.sandbox import shared_sandbox


def cases(*pairs):
    return json.dumps([{"input": given, "output": expected, "testtype": "any"} for given, expected in pairs])


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


PROGRAM = {
    "question_id": "abc1_a",
    "question_content": 'Print A+B.\r\n1 \\leq A. Say """nothing""" else.',
    "starter_code": "",
    "contest_date": "2024-01-06T00:00:00",
    "difficulty": "easy",
    "public_test_cases": cases(("1 2\n", "3\n")),
    "private_test_cases": packed(cases(("700 77\n", "777\n"))),
    "metadata": "{}",
}
METHOD = {
    **PROGRAM,
    "question_id": "3001",
    "starter_code": "class Solution:\n    def repeat(self, items: List[bool], times: int) -> List[bool]:\n        ",
    "contest_date": "2024-08-01T00:00:00",
    "difficulty": "hard",
    "public_test_cases": cases(("[true]\n2", "[true, true]")),
    "private_test_cases": cases(("[false]\n0", "[]")),
    "metadata": '{"func_name": "repeat"}',
}
ADD = "print(sum(map(int, input().split())))\n"
REPEAT = "class Solution:\n    def repeat(self, items, times):\n        return list(chain(*[items] * times))\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def load(*rows, **options):
        (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return load_dataset(str(path), **options)

    return load


@pytest.mark.parametrize(
    ("row", "entry_point", "test", "right"),
    [
        (PROGRAM, "__main__", "assert run_program('1 2\\n') == '3\\n'", ADD),
        (METHOD, "Solution.repeat", "assert Solution().repeat([True], 2) == [True, True]", REPEAT),
    ],
)
def test_a_prompt_shows_the_public_cases_as_tests(load, row, entry_point, test, right):
    (problem,) = load(row).problems
    namespace = {}
    exec(problem.task.prompt, namespace)
    assert (problem.task.entry_point, problem.difficulty) == (entry_point, row["difficulty"])
    assert namespace["__doc__"].strip().endswith(test)
    assert "777" not in problem.task.prompt and "alse" not in problem.task.prompt
    (run,) = shared_sandbox().run_cases([problem.task.prompt + right], [test], watch=entry_point)
    assert run.results[0].status == "passed"
    assert grade(problem, right).passed
    assert not passes_empty(problem)


def test_each_program_runs_until_it_fails_a_case(load):
    programs = [ADD, "print(3)", "print(1 / 0)", "while True: pass", ADD]
    grades = grade_programs(load(PROGRAM).problems[0], programs, timeout=0.2)
    assert [result.status for result in grades] == ["passed", "failed", "failed", "timeout", "passed"]
    assert grades[1].message == "Wrong answer on case 2\n  input: '700 77\\n'\n  expected: '777\\n'\n  got: '3\\n'"
    assert grades[2].message == "ZeroDivisionError: division by zero\n  in: print(1 / 0)\n  on case 1"


@pytest.mark.slow
def test_large_private_cases_wait_on_disk(load):
    text = os.urandom(10_000).hex() * 1000  # more than the usual limit of a file
    (problem,) = load({**PROGRAM, "private_test_cases": packed(cases((text, text)))}).problems
    assert len(pickle.dumps(problem)) < 2000
    assert grade(problem, "text = input()\nprint(3 if text == '1 2' else text)").passed
    problem.cases.path.unlink()
    assert not grade(problem, "print(4)").passed
    with pytest.raises(CodeCoTError, match="are missing"):
        grade(problem, ADD)


def test_a_pickle_runs_no_code(load, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    dataset = load({**PROGRAM, "private_test_cases": packed(MakesAFolder())})
    assert "mkdir, and only plain data" in dataset.left_out()["abc1_a"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"private_test_cases": "eJx!"}, '"private_test_cases" cannot be read'),
        ({"public_test_cases": '[{"input": 1}]'}, '"public_test_cases" must be a JSON list'),
        ({"public_test_cases": "[]", "private_test_cases": packed("[]")}, "no test cases"),
        ({"public_test_cases": cases(("(1,)", "2"))}, "one JSON value a line"),
        ({"metadata": "{}"}, "names its method"),
        ({"starter_code": "class Solution {"}, '"starter_code" must be'),
        ({"private_test_cases": cases(("[true]\n2", "True"))}, "one JSON value a line"),
    ],
)
def test_a_bad_problem_is_named_and_left_out(load, change, message, caplog):
    assert [problem.task.task_id for problem in load({**METHOD, **change}, PROGRAM).split("all")] == ["abc1_a"]
    assert "3001: " in caplog.text and message in caplog.text


def test_a_bad_case_that_is_found_only_in_grading_fails_no_answer(load, caplog):
    (problem,) = load({**METHOD, "private_test_cases": cases(("(" * 5000, "1"), ("[true]\n1", "[true]"))}).problems
    assert grade(problem, REPEAT).passed and "Case 2 of task 3001 is skipped" in caplog.text
    assert "case 3" in grade(problem, REPEAT.replace("* times", "* 2")).message


@pytest.mark.parametrize(
    ("promise", "program", "is_noted"),
    [
        ("Its absolute or relative error may be at most 10^{-6}.", "print(int(input()) / 3)", True),
        ("Answers within 10^-5 of the actual answer will be accepted.", "print(f'{int(input()) / 3:.6f}')", True),
        ("Its error may be at most 10^{-6}.", "print(1 / 3)", False),
        ("Its error may be at most 10^{-6}.", "print(f'{int(input()) / 3:.3f}')", False),
        ("", "print(int(input()) / 3)", False),
    ],
)
def test_an_answer_within_the_statements_tolerance_fails_with_a_notice(load, caplog, promise, program, is_noted):
    thirds = {"public_test_cases": cases(("1", "0." + "3" * 20)), "private_test_cases": cases(("3", "1"))}
    dataset = load({**PROGRAM, **thirds, "question_content": f"Print N/3. {promise}"})
    verdict = grade(dataset.problems[0], program)
    warn_of_unsound_tests(dataset, [("abc1_a", verdict)], None)
    assert not verdict.passed and ("tolerance" in verdict.message) == ("tolerance" in caplog.text) == is_noted


def test_an_empty_object_holds_no_cases(load):
    assert load({**PROGRAM, "public_test_cases": "{}"}).sha256 == load({**PROGRAM, "public_test_cases": "[]"}).sha256
    assert load({**PROGRAM, "public_test_cases": "{}"}).left_out() == {}
    assert list(load({**PROGRAM, "private_test_cases": packed("")}).left_out()) == ["abc1_a"]


def test_since_keeps_later_problems_in_their_splits(load):
    rows = [{**PROGRAM, "question_id": str(day), "contest_date": f"2024-08-{day:02}"} for day in range(1, 31)]
    whole, recent = load(*rows), load(*rows, since="2024-08-21")
    assert (recent.problems, recent.splits) == (whole.problems[20:], whole.splits[20:])
    assert [recent.problem_of({"task_id": day}) for day in (20, 21)] == [None, recent.problems[0]]
    with pytest.raises(InputError, match="has no task 99"):
        recent.problem_of({"task_id": 99})
    assert load_dataset(recent.name, **recent.options).sha256 == recent.sha256 != whole.sha256
    assert len(load(PROGRAM, METHOD, since="2024-8").problems) == 1
    for since, message in [("2025", "the newest is from 2024-08-30"), ("01/08/2024", "year-month-day")]:
        with pytest.raises(InputError, match=message):
            load(*rows, since=since)
    with pytest.raises(InputError, match="HumanEval/0 of humaneval has none"):
        load_dataset(since="2024")


@pytest.mark.slow
def test_a_release_is_downloaded_once(tmp_path):
    files = {"test.jsonl": json.dumps(PROGRAM).encode(), "test2.jsonl": json.dumps(METHOD).encode()}
    downloads = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.removeprefix("/datasets/livecodebench/code_generation_lite/resolve/").partition("/")[2]
            body = files.get(name, b"")
            self.send_response(200 if body else 404)
            headers = {"X-Repo-Commit": "0" * 40, "ETag": f'"{zlib.crc32(body)}"', "Content-Length": str(len(body))}
            for header in {**headers, **({} if body else {"X-Error-Code": "EntryNotFound"})}.items():
                self.send_header(*header)
            self.end_headers()
            return name

        def do_GET(self):
            downloads.append(name := self.do_HEAD())
            self.wfile.write(files.get(name, b""))

    script = """
from codecot.datasets import load_dataset
for release in ("v2", "release_v2", "v1_v2", "release_v3"):
    print([problem.task.task_id for problem in load_dataset("livecodebench:" + release).problems])
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        hub["HF_HUB_CACHE"] = str(tmp_path / "hub")
        done = subprocess.run([sys.executable, "-c", script], env=os.environ | hub, capture_output=True, text=True)
        server.shutdown()
    assert done.stdout.splitlines() == ["['3001']", "['abc1_a', '3001']", "['abc1_a', '3001']"]
    assert downloads == ["test2.jsonl", "test.jsonl"]
    assert "Could not download test3.jsonl" in done.stderr


@pytest.mark.slow
def test_published_answers_get_their_official_verdicts(outside_data):
    dataset = load_dataset(str(outside_data / "datasets" / "livecodebench-rebuilt.jsonl.gz"))
    with gzip.open(outside_data / "samples" / "livecodebench.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    verdicts = [grade_programs(dataset.find(row["task_id"]), [row["solution"]])[0].passed for row in rows]
    differing = [row for row, passed in zip(rows, verdicts, strict=True) if passed != row["official"]]
    # It prints the right answer from a thread, for which the official checker does not wait.
    assert [(row["task_id"], "threading.Thread" in row["solution"]) for row in differing] == [("abc361_d", True)]
    assert (len(rows), sum(verdicts)) == (620, 281)
