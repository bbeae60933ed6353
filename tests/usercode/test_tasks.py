"""`codecot tasks`, and its file as a data set. The model is scripted."""

import json
import shutil
from pathlib import Path

import pytest
from support.projects import in_empty_project, save, text_of  # noqa: F401
from support.scripted import block

import codecot
from codecot.datasets import load_dataset
from codecot.errors import InputError

FIXTURE = Path(__file__).parents[1] / "fixtures" / "tasks-v1"
DOUBLE, TOTAL, HALVE = "shop/money.py:double", "shop/money.py:Cart.total", "shop/money.py:halve"
RIGHT = {
    "double": "def double(x):\n    return x + x",
    "halve": "def halve(x):\n    return x >> 1",
    "Cart.total": "def total(self):\n    return sum(double(price) for price in self.prices)",
}


@pytest.fixture
def project():
    """A clone of a small project, with the task file of format 1 that was made of it."""
    for file in FIXTURE.rglob("*.*"):
        save(file.relative_to(FIXTURE).as_posix().removesuffix(".txt"), file.read_text(encoding="utf-8"))


def rows(name="tasks.jsonl"):
    return {row["task_id"]: row for row in map(json.loads, text_of(name).splitlines())}


def edit(name, old, new):
    assert old in text_of(name)
    save(name, text_of(name).replace(old, new))


def test_tasks_are_made_of_documented_functions_that_tests_tell_from_a_stub(cli, project):
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    done = cli("tasks", "shop", "--tests", "tests", "--out", "data/new.jsonl")
    made = rows("data/new.jsonl")
    assert done.code == 0 and list(made) == [DOUBLE, HALVE, TOTAL] and "Wrote 3 tasks" in done.out
    for reason in ("2  no docstring", "1  no passing test reaches it", "1  its tests pass even with a stub"):
        assert reason in done.err
    assert done.err.count("training") == 1 and str(Path.cwd()) not in text_of("data/new.jsonl")
    assert {file: file.read_bytes() for file in Path().rglob("*.*") if file.name != "new.jsonl"} == before

    sizes = {name: (len(row["project"]["visible"]), len(row["project"]["hidden"])) for name, row in made.items()}
    assert sizes == {DOUBLE: (3, 3), HALVE: (0, 1), TOTAL: (1, 1)} and made[TOTAL]["entry_point"] == "Cart.total"
    assert "2 * x" not in made[DOUBLE]["prompt"] and "a secret of the body" not in made[DOUBLE]["prompt"]


def test_answers_are_graded_in_place_in_another_clone(project, monkeypatch, tmp_path):
    edit("shop/money.py", "\n", "\r\n")
    file = Path("tasks.jsonl").resolve()
    monkeypatch.chdir(tmp_path)
    problems = {problem.task.task_id: problem for problem in load_dataset(str(file)).split("all")}
    assert len(problems) == 3 and codecot.grade(problems[TOTAL], problems[TOTAL].canonical).passed
    assert codecot.grade(problems[DOUBLE], f"Here it is.\n{block(RIGHT['double'])}").passed
    assert codecot.grade(problems[HALVE], "    return x // 2\n").passed
    for wrong in ("", "def halve(x):\n    return None", "import pytest\ndef halve(x):\n    pytest.skip()"):
        assert not codecot.grade(problems[HALVE], wrong).passed


def test_a_run_repairs_on_the_visible_tests_and_never_shows_what_is_hidden(cli, project, scripted):
    wrong = {"double": "def double(x):\n    return x + 1", "halve": "def halve(x):\n    return x"}
    model = scripted(lambda a: block((RIGHT | (wrong if a.purpose == "draft" else {}))[a.function]))
    done = cli("run", "--dataset", "tasks.jsonl", "--strategy", "guarded", "--no-tests", "--out", "run", *model.flags)
    results = {name: row["status"] for name, row in rows("run/results.jsonl").items()}
    assert [case["origin"] for case in rows("run/results.jsonl")[DOUBLE]["solution"]["tests"]] == ["user"] * 3
    assert done.code == 0 and results == {DOUBLE: "passed", HALVE: "failed", TOTAL: "passed"}
    assert [asked.function for asked in model.asked if asked.purpose == "refine"] == ["double"]
    seen = "".join(json.dumps(asked.messages) for asked in model.asked if asked.function == "double")
    assert "x=202" in seen and not any(secret in seen for secret in ("101", "303", "2 * x", "a secret of the body"))
    assert "test_halve" not in json.dumps([asked.messages for asked in model.asked])

    scored = cli("score", "run/samples.jsonl", "--dataset", "tasks.jsonl", "--json")
    assert scored.code == 0 and "0.666" in scored.out


@pytest.mark.slow
def test_the_prompt_is_the_one_that_solve_shows(cli, project, scripted):
    cli("tasks", "shop", "--tests", "tests")
    edit("shop/money.py", "    return x // 2\n", "    raise NotImplementedError\n")
    model = scripted(lambda asked: block(RIGHT["halve"]))
    cli("solve", "shop/money.py", "--function", "halve", "--strategy", "standard", *model.flags)
    assert rows()[HALVE]["prompt"].strip() in model.asked[0].question


@pytest.mark.parametrize(
    ("name", "old", "new", "left_out"),
    [
        ("shop/money.py", "x // 2", "x >> 1", {HALVE}),
        pytest.param("tests/test_money.py", "halve(9) == 4", "halve(9) != 0", {HALVE}, marks=pytest.mark.slow),
        pytest.param("tests/test_money.py", "def test_halve", "def test_half", {HALVE}, marks=pytest.mark.slow),
        pytest.param("shop/money.py", "2 * x", "3 * x", {DOUBLE, TOTAL}, marks=pytest.mark.slow),
        pytest.param("shop/money.py", "def halve", "def half", {DOUBLE, HALVE, TOTAL}, marks=pytest.mark.slow),
    ],
)
def test_only_the_tasks_that_a_change_affects_are_left_out(project, name, old, new, left_out):
    edit(name, old, new)
    dataset = load_dataset("tasks.jsonl")
    assert dataset.left_out().keys() == left_out
    stale = dataset.find(min(left_out))
    with pytest.raises(InputError, match="changed"):
        codecot.grade(stale, stale.canonical)


@pytest.mark.slow
def test_near_twins_share_a_split(cli):
    body = "    if x is None:\n        raise ValueError(x)\n    return [item for item in range(x) if item % {0} == 0]\n"
    twins = "".join(f'def twin{n}(x):\n    """Multiples of {n}."""\n{body.format(n)}' for n in range(2, 7))
    save("m.py", f'{twins}def other(x):\n    """As text."""\n    return str(x)\n')
    tests = "".join(f"def test_{n}(): assert m.twin{n}(1) == [0]\n" for n in range(2, 7))
    cli("tasks", "m.py", "--tests", save("test_m.py", f"import m\n{tests}def test_other(): assert m.other(1) == '1'\n"))
    splits = load_dataset("tasks.jsonl").splits
    assert len(splits) == 6 and len(set(splits[:5])) == 1 and splits[5] != splits[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"codecot":1', '"codecot":2', "newer codecot"), ('"hidden"', '"hid"', "project.hidden")],
)
def test_a_file_that_cannot_be_read_says_why(project, old, new, words):
    edit("tasks.jsonl", old, new)
    with pytest.raises(InputError, match=words):
        load_dataset("tasks.jsonl")


def test_a_file_that_another_tool_has_saved_again_is_the_same_data_set(project):
    lines = [json.dumps(row, sort_keys=True) for row in rows().values()]
    assert load_dataset(str(save("again.jsonl", "\r\n".join(lines)))).sha256 == load_dataset("tasks.jsonl").sha256


def test_a_file_without_its_project_says_so(project):
    shutil.rmtree("shop")
    with pytest.raises(InputError, match="is not at"):
        load_dataset("tasks.jsonl")


@pytest.mark.parametrize("out", ["shop/money.py", "notes.jsonl"])
def test_no_other_file_is_overwritten(cli, project, out):
    save("notes.jsonl", "{}\n")
    before = text_of(out)
    assert cli("tasks", "shop", "--tests", "tests", "--out", out).code == 2 and text_of(out) == before


def test_an_error_beside_its_tests_neither_drops_a_task_nor_passes_a_wrong_answer(cli):
    save("m.py", 'def halve(x):\n    """Half of x."""\n    return x // 2\n')
    uncollectable = "class TestOther:\n    @pytest.mark.parametrize('y', [1])\n    def test_it(self): pass\n"
    save("test_m.py", f"import pytest\nfrom m import halve\ndef test_halve(): assert halve(8) == 4\n{uncollectable}")
    done = cli("tasks", "m.py", "--tests", "test_m.py")
    assert done.code == 0 and "TestOther" in done.err
    [problem] = load_dataset("tasks.jsonl").split("all")
    assert codecot.grade(problem, problem.canonical).passed
    for wrong in ("return x", "import os\n    os._exit(0)", "return x // 2\nLIMIT = 1 / 0"):
        assert not codecot.grade(problem, f"def halve(x):\n    {wrong}\n").passed
