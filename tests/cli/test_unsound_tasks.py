import json

import pytest
from support.toy import toy_problem

TESTS = {
    0: "assert plus_0(1) == 1\n",
    3: "try:\n    assert plus_3(1) == 4\nexcept AssertionError:\n    print('failed')\n",
    6: "plus_6(1) == 7\n",
}


@pytest.mark.parametrize("command", ["score", "run", "ablate"])
def test_tests_that_say_nothing_of_an_answer_are_named(cli, scripted, tmp_path, command):
    tasks = [toy_problem(number) | {"test": test, "canonical_solution": None} for number, test in TESTS.items()]
    answers = [{"task_id": f"Toy/{number}", "completion": f"    return x + {number}\n"} for number in TESTS]
    for name, rows in {"tasks": tasks, "answers": answers}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    flags = ["--out", tmp_path / "out", *scripted().flags]
    flags = {"score": [tmp_path / "answers.jsonl"], "run": flags, "ablate": ["--grid", "steps=0", *flags]}[command]
    notices = cli(command, "--dataset", tmp_path / "tasks.jsonl", *flags).err
    assert "a pass proves nothing, in 1 task (Toy/3)" in notices
    assert "count as wrong, in 1 task (Toy/6)" in notices
