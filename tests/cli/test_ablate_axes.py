"""What `ablate` varies beyond the built-in knobs, and what it writes about it."""

import json
import shutil
from pathlib import Path

import pandas
import pytest
from support.scripted import block
from support.toy import toy_answer, toy_problem

import codecot
from codecot.studies.study import read_study

WORKFLOW = """
from typing import Literal
import codecot

class MyRecipe(codecot.Recipe):
    tone: Literal["plain", "Plain", "../=x|<b>"] = "plain"
    passed: bool = False

ORIGINAL = MyRecipe(steps=0)

def compose(recipe, model):
    program = codecot.CodeCoT(recipe, model)
    predict = program.draft.predict
    predict.signature = predict.signature.with_instructions(f"Tone: {recipe.tone}")
    return program
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def ablate(cli, toy_dataset, out, monkeypatch):
    monkeypatch.setattr("codecot.reporting.study_files.cost_plot", lambda *runs: None)
    monkeypatch.setattr("codecot.reporting.study_files.knob_plot", lambda *runs: None)

    def run(*arguments):
        finished = cli("ablate", "--dataset", toy_dataset, "--out", out, *arguments)
        assert finished.code == 0, finished.err
        if "--json" in arguments:
            return json.loads(finished.out)
        assert max(map(len, finished.out.splitlines())) <= 100
        return " ".join(finished.out.split())

    return run


def right_if(asked, condition):
    if asked.purpose == "tests":
        return toy_answer(asked)
    return block(f"def {asked.function}(x):\n    return x + {asked.function[5:]} + {int(not condition)}")


def words_in(path):
    return " ".join(path.read_text(encoding="utf-8").split())


def test_the_answer_comes_first_and_then_one_table(ablate, scripted):
    text = ablate("--table", 4, "--grid", "strategy=standard,self-exam", *scripted().flags)
    assert text.startswith(
        "On 6 tasks of toy.jsonl with openai/scripted: self-exam scored highest, but within noise of standard and "
        "3 more. It passed 4 of 6 tasks (66.7%). That is "
        "33.3 points more than the plain prompt (standard) at 33.3%, and within noise (p = 0.500)."
    )
    assert text.count("pass@1") == text.count("self-exam 4/6 66.7 30.0-90.3 +33.3 0.500 noise") == 1
    assert "standard 2/6 33.3 9.7-70.0 baseline" in text


@pytest.mark.slow
def test_a_users_knob_is_an_axis_and_its_words_stay_text(ablate, cli, scripted, toy_dataset, out, tmp_path):
    (workflow := tmp_path / "mine.py").write_text(WORKFLOW, encoding="utf-8")
    server = scripted(lambda asked: right_if(asked, "Tone: Plain" in asked.system))
    flags = ["--grid", "tone=plain,Plain,../=x|<b>", "--set", "passed=on", "--limit", 2, *server.flags]
    data = ablate(*flags, "--workflow", workflow, "--json")
    assert [cell["passed"] for cell in data["cells"]] == [0, 2, 0]
    assert data["answer"]["best"]["name"] == "vanilla tone=Plain passed=on"
    assert len({path.name.lower() for path in (out / "runs").iterdir()}) == 3
    assert [(out / cell["run"]).resolve().parent for cell in data["cells"]] == [out / "runs"] * 3
    assert r"| tone=../=x\|\<b> |" in words_in(out / "grid-tone.md")
    rows = pandas.read_csv(out / "results.csv")
    assert rows.groupby("tone").passed.sum().to_dict() == {"plain": 0, "Plain": 2, "../=x|<b>": 0}
    assert rows.knob_passed.all()
    assert all(run.is_complete for run in read_study(out).cells())  # without the workflow's code

    ablate(*flags, "--workflow", workflow)
    assert len(server.asked) == 6
    refused = cli("ablate", "--table", 3, "--limit", 2, "--dataset", toy_dataset, "--out", out, *server.flags)
    assert (refused.code, "the workflow's hash was" in refused.err) == (2, True)


def test_cog_files_are_an_axis_and_bring_their_prompts(ablate, scripted, tmp_path):
    server = scripted(lambda asked: right_if(asked, "Be right." in asked.system))
    paths = [tmp_path / "a.cog", tmp_path / "lr=1 b.cog"]
    program = codecot.CodeCoT(codecot.Recipe(steps=0), server.connect())
    codecot.save(program, paths[0])
    program.draft.predict.signature = program.draft.predict.signature.with_instructions("Be right.")
    codecot.save(program, paths[1])
    data = ablate("--grid", f"cog={paths[0]},{paths[1]}", "--limit", 2, "--json", *server.flags)
    assert [(cell["name"], cell["passed"]) for cell in data["cells"]] == [("a.cog", 0), ("lr=1 b.cog", 2)]
    assert data["answer"]["best"]["name"] == "lr=1 b.cog"


@pytest.mark.slow
def test_seeds_give_a_mean_and_a_spread_and_no_lucky_seed_wins(ablate, scripted, out):
    seen = []  # the second draft of each seed, which is right only for the first

    def answer(asked):
        if asked.sample and asked.sample not in seen:
            seen.append(asked.sample)
        return right_if(asked, asked.sample == 1)

    flags = ["--grid", "ensemble=1,2", "--grid", "seed=0-2", "--examples", "--no-tests", "--steps", 0, "--limit", 2]
    server = scripted(answer)
    data = ablate(*flags, "--json", *server.flags)
    assert (len(seen), len(server.asked)) == (3, 2 + 3 * 2)
    flat, varied = data["seeds"]
    assert (flat["mean"], flat["standard_deviation"]) == (0, 0)
    assert varied["scores"] == {"0": 1, "1": 0, "2": 0}
    assert (varied["mean"], varied["standard_deviation"]) == pytest.approx((1 / 3, 3**-0.5))
    assert data["answer"]["best"]["pass@1"] == data["comparisons"][0]["difference"] == pytest.approx(1 / 3)
    assert "| 100.0 | 0.0 | 0.0 | 33.3 | 57.7 |" in words_in(out / "grid-ensemble-seed.md")
    assert " 57.7 +33.3 " in ablate(*flags, *server.flags)


def test_seeds_repeat_every_cell_of_the_tables_and_can_be_added_later(ablate, scripted, out):
    server = scripted(lambda asked: right_if(asked, asked.sample % 2))
    flags = ["--table", 4, "--samples", 2, "--limit", 1, *server.flags]
    ablate(*flags)
    data = ablate(*flags, "--grid", "seed=0-1", "--json")
    assert [cell["seed"] for cell in data["cells"]] == [0, 1] * 4
    assert len(data["seeds"]) == 4
    first = data["seeds"][0]
    assert f"| ours | pass@1 | {100 * first['mean']:.1f} (" in words_in(out / "table4.md")
    assert f"vanilla {round(4 * first['mean'])}/4 {100 * first['mean']:.1f}" in ablate(*flags, "--grid", "seed=0-1")


def test_each_model_has_the_price_in_its_position(ablate, scripted):
    server = scripted(models=("scripted", "cheap"))
    models = [*server.flags, "--price", "100,0", "--model", "openai/cheap", "--price", "1,0"]
    data = ablate("--grid", "steps=0", "--limit", 1, "--json", *models)
    dear, cheap = (cell["cost"] for cell in data["cells"])
    assert (dear["dollars"], cheap["dollars"]) == pytest.approx((dear["prompt_tokens"] / 1e4, dear["dollars"] / 100))
    assert data["spent"]["dollars"] == pytest.approx(dear["dollars"] + cheap["dollars"])


def test_tables_name_a_model_without_its_address_and_hold_no_escape_code(ablate, scripted, toy_dataset, out):
    toy_dataset.write_text(json.dumps(toy_problem(0) | {"difficulty": "\x1b[2Jhard"}), encoding="utf-8")
    shown = ablate("--grid", "steps=0,1", "--model", f"openai/scripted@{scripted().url}")
    for text in (shown, *(path.read_text() for path in out.iterdir() if path.suffix in (".md", ".tex", ".csv"))):
        assert "openai/scripted" in text and "hard" in text
        assert "127.0.0.1" not in text and "\x1b" not in text


@pytest.mark.slow
def test_a_table_says_which_way_its_tests_were_written(ablate, scripted, out):
    def with_tests(asked):
        tests = f"\n{block(f'assert {asked.function}(0) == {asked.function[5:]}')}"
        return toy_answer(asked) + tests * (asked.purpose == "draft" and "assert" in asked.question)

    server = scripted(with_tests)
    text = ablate("--table", 4, "--inline-tests", "--published", *server.flags)
    assert "tests" not in server.purposes()
    assert "paper 4/6" in text and "gpt-3.5-turbo-0613 pass@1 69.51 73.17 70.73 79.27" in text
    for shown in (text, words_in(out / "table4-inline.md")):
        assert "in the same reply as its code, as the paper's did" in shown and "not the whole of HumanEval" in shown
    assert json.loads((out / "table4-inline.json").read_bytes())["cells"][2]["audit"]["wrong_tests"]["total"] == 6

    server.asked.clear()
    assert "published" not in ablate("--table", 4, *server.flags)
    assert "Our TestWriter sees only the task" in words_in(out / "table4.md")
    assert "draft" not in server.purposes()  # the Vanilla cells are shared


@pytest.mark.slow
def test_models_are_paired_against_each_other(ablate, scripted, out):
    server = scripted(lambda asked: right_if(asked, asked.body["model"] == "other"), models=("scripted", "other"))
    text = ablate("--grid", "steps=0,1", *server.flags, "--model", "openai/other", "--price", "1,2")
    assert "Nothing beat vanilla, other, which passed" in text and "vanilla, other 6/6" in text
    assert "to openai/other, the change is +100.0 points, and beyond noise (p = 0.031)" in text
    pairs = json.loads((out / "grid-steps.json").read_bytes())["model_comparisons"]
    assert [(pair["cell"], pair["to"], len(pair["fixed"])) for pair in pairs] == [
        ("steps=0", "openai/other", 6),
        ("steps=1", "openai/other", 6),
    ]


def test_an_escalating_cell_is_priced_over_both_models(ablate, scripted, out):
    server = scripted(lambda asked: right_if(asked, asked.body["model"] == "big"), models=("scripted", "big"))
    flags = ["--grid", "escalate=0,1", "--strategy", "standard", "--examples", "--no-tests", "--limit", 2]
    flags += [*server.flags, "--strong-model", "openai/big", "--price", "1,1", "--strong-price", "100,100"]
    data = ablate(*flags, "--json")
    alone, both = data["cells"]
    assert (alone["passed"], alone["escalation"], both["passed"], both["escalation"]["answers"]) == (0, None, 2, 2)
    assert both["cost"]["dollars"] == pytest.approx(101 * alone["cost"]["dollars"])
    assert "101.0 times the dollars" in data["answer"]["text"]
    assert "| 2. openai/big | 1 | 2 | 2 | 2 |" in words_in(out / "grid-escalate.md")


def test_the_rows_of_every_answer_add_up_to_each_runs_cost(ablate, scripted, out):
    data = ablate("--grid", "steps=0,1", "--samples", 2, "--limit", 3, "--price", "1,2", "--json", *scripted().flags)
    rows = pandas.read_csv(out / "results.csv")
    assert (len(rows), set(rows.recipe), set(rows.verdict)) == (12, {"vanilla", "self-exam"}, {"passed", "failed"})
    sums = rows.groupby("run").sum(numeric_only=True)
    for cell in data["cells"]:
        assert sums.loc[cell["run"], "passed"] == cell["passed"]
        for name in ("requests", "prompt_tokens", "completion_tokens", "dollars"):
            assert sums.loc[cell["run"], name] == pytest.approx(cell["cost"][name])


def test_a_users_own_results_csv_is_left_alone(ablate, scripted, out):
    out.mkdir()
    (out / "results.csv").write_text("mine", encoding="utf-8")
    ablate("--grid", "steps=0", "--limit", 1, *scripted().flags)
    assert (out / "results.csv").read_text(encoding="utf-8") == "mine"


@pytest.fixture
def plus_file(tmp_path):
    """It lacks Toy/5, and its tests fail the right answer to Toy/1, as they do that task's own solution."""
    tasks = [toy_problem(number) for number in range(5)]
    tasks[1]["test"] += "    assert candidate(0) == 9\n"
    (path := tmp_path / "plus.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
    return path


@pytest.mark.slow
def test_plus_columns_cost_no_request_and_stay_with_the_study(ablate, cli, scripted, plus_file, out):
    server = scripted()
    ablate("--grid", "steps=0,1", *server.flags)
    server.asked.clear()
    data = ablate("--grid", "steps=0,1", "--plus-dataset", plus_file, "--json", *server.flags)
    assert [(c["passed"], c["plus"]["passed"], c["plus"]["tasks"]) for c in data["cells"]] == [(2, 2, 5), (4, 3, 5)]
    assert (data["plus_comparisons"][0]["fixed"], server.asked) == (["Toy/4"], [])
    assert "| steps=1 | 66.7 (30.0-90.3) | 60.0 (23.1-88.2) |" in words_in(out / "grid-steps.md")
    assert pandas.read_csv(out / "results.csv").plus_passed.agg(["sum", "count"]).tolist() == [5, 10]

    compared = cli("compare", *(out / cell["run"] for cell in data["cells"]), "--plus-dataset", plus_file, "--json")
    assert json.loads(compared.out)["plus"]["fixed"] == ["Toy/4"]

    plus_file.unlink()
    text = ablate("--grid", "steps=0,1", *server.flags)
    assert "By the plus tests the change is +20.0 points" in text and "own solution fails them on Toy/1" in text


def test_a_study_of_the_first_format_goes_on_without_asking_again(cli, scripted, tmp_path, monkeypatch):
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "study-v1", tmp_path / "old")
    plan, server = read_study(out).plan, scripted()
    for manifest in [out / "study.json", *out.rglob("run.json")]:  # the server that it was run on is gone
        text = manifest.read_text(encoding="utf-8")
        manifest.write_text(text.replace(plan.models[0].identity, server.connect().source.identity), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("toy.jsonl").write_text("".join(json.dumps(toy_problem(n)) + "\n" for n in range(2)), encoding="utf-8")
    finished = cli("ablate", "--grid", "steps=0,1", "--dataset", "toy.jsonl", "--out", out, "--json", *server.flags)
    assert (finished.code, server.asked) == (0, []), finished.err
    assert [cell["passed"] for cell in json.loads(finished.out)["cells"]] == [1, 2]
