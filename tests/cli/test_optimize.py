import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import optuna
import pytest
from support.contests import PRIVATE_NUMBER, contest_answer, write_contest_dataset
from support.planned import WORKFLOW, planned_answer
from support.scripted import Refusal, block
from support.toy import CANONICAL_MARK, HIDDEN_MARK, toy_answer, write_toy_dataset

from codecot.datasets import load_dataset
from codecot.optimize.cogfile import read_cog
from codecot.optimize.folder import SearchFolder, clear
from codecot.reporting.searches import read_search
from codecot.studies.run_folder import read_run

FIXTURES = Path(__file__).parents[1] / "fixtures"
PLAIN = "--no-guard", "--no-examples", "--tests", "--space", "inline_tests=off temperature=default"
ONE_DRAFT = *PLAIN, "--shots", "1", "--ensemble", "1"
TINY = *ONE_DRAFT, "--steps", "0-2", "--limit", "3"
SMALL = *PLAIN, "--shots", "0,1", "--ensemble", "1,3", "--steps", "0-2", "--limit", "5", "--trials", "9"


def answering(is_right):
    """A model with sound tests, whose code is right where `is_right(asked, task_number)`."""

    def answer(asked):
        number = int(asked.function.removeprefix("plus_"))
        if asked.purpose == "tests":
            return toy_answer(asked)
        return block(f"def {asked.function}(x):\n    return x + {number}" + ("" if is_right(asked, number) else " + 1"))

    return answer


@pytest.fixture
def tasks(tmp_path):
    return write_toy_dataset(tmp_path / "toy.jsonl", tasks=50)  # 12 train, 6 val and 32 test


@pytest.fixture
def optimize(cli, tasks, tmp_path):
    def run(*flags, out="out", code=0):
        done = cli("optimize", "--dataset", tasks, "--out", tmp_path / out, *flags)
        assert done.code == code, done.err
        return json.loads(done.out) if "--json" in flags and code == 0 else done

    return run


def functions(tasks, split):
    return [problem.task.entry_point for problem in load_dataset(str(tasks)).split(split)]


def study_in(folder):
    return optuna.load_study(study_name=None, storage=f"sqlite:///{folder / 'study.sqlite'}")


def restored(fixture, folder):
    shutil.copytree(FIXTURES / fixture, folder)
    database = sqlite3.connect(folder / "study.sqlite")
    database.executescript((folder / "study.sql").read_text(encoding="utf-8"))
    database.close()
    return folder


def course(folder):
    return [(trial.params, trial.values, trial.user_attrs) for trial in study_in(folder).trials]


@pytest.mark.slow
def test_it_finds_knobs_that_help_only_together_and_tests_only_the_winner(optimize, scripted, tasks, tmp_path):
    model = scripted(answering(lambda asked, number: asked.shots == 2 and not asked.cot and asked.sample == 2))
    found = optimize(*model.flags, "--limit", 8, "--trials", 24, "--json")

    best = {"shots": 2, "cot": False, "ensemble": 3, "steps": 0, "guard": False, "examples": True, "tests": False}
    best |= {"inline_tests": False, "temperature": None, "escalate": 0, "ladder": ""}
    assert found["best"] == best == read_cog(tmp_path / "out" / "best.cog").recipe.model_dump()
    assert (found["test"]["difference"], found["test"]["within_noise"]) == (1.0, False)
    assert found["endings"]["outrun"] > 0

    held_out = [asked.function in functions(tasks, "test") for asked in model.asked]
    assert held_out == sorted(held_out)
    assert held_out.count(False) == found["requests"] <= 45 * (8 + 6)
    assert held_out.count(True) == 8 * (3 + 1)
    assert sorted(path.name for path in (tmp_path / "out" / "test").iterdir()) == ["best", "standard"]
    assert not any(mark in json.dumps(asked.body) for asked in model.asked for mark in (HIDDEN_MARK, CANONICAL_MARK))

    study = study_in(tmp_path / "out")
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert len({str(trial.params) for trial in study.trials}) == len(study.trials) == found["recipes_evaluated"]
    assert {tuple(trial.values) for trial in study.best_trials} == {
        (row["train"]["passed"] / 8, row["cost"]) for row in found["front"]
    }
    assert [read_cog(row["file"]).recipe.model_dump() for row in found["front"]] == [
        r["recipe"] for r in found["front"]
    ]
    assert (tmp_path / "out" / "front.png").read_bytes().startswith(b"\x89PNG")


def test_val_decides_between_finalists_and_a_small_gain_is_called_noise(optimize, scripted, tasks):
    val, test = functions(tasks, "val"), functions(tasks, "test")
    model = scripted(answering(lambda asked, _: asked.purpose == "refine" or asked.function not in (val[0], test[0])))
    printed = optimize(*model.flags, *ONE_DRAFT, "--limit", 3, "--no-cot", "--steps", "0,1").out

    answer = printed.rpartition("\n\n")[2]
    assert answer.startswith("The winner is not ahead of") and "1 fixed, 0 broken, within noise" in answer
    assert "plain prompt: scripted, one draft, checked by the model's tests, with one repair." in answer
    assert "The winner, not shown to beat a plain prompt" in answer and "Deploy" not in answer
    assert "Best" not in printed and "executed the tasks' examples" not in printed


@pytest.mark.slow
def test_a_winner_that_runs_the_examples_is_labelled(optimize, scripted):
    printed = optimize(
        *scripted().flags, "--space", "shots=1 cot=on ensemble=1 steps=1 examples=on", "--limit", 1, "--trials", 1
    ).out
    assert "executed the tasks' examples" in printed


@pytest.mark.slow
def test_a_first_trial_without_a_score_names_what_stopped_it(optimize, scripted):
    flags = *scripted(lambda asked: Refusal(400, "not today")).flags, *ONE_DRAFT, "--steps", 1, "--limit", 3
    assert "not today" in optimize(*flags, code=1).err
    assert "more requests than --allowance gives" in optimize(*flags, "--allowance", 1, code=1).err


def test_progress_names_each_recipe_in_words(optimize, scripted):
    assert "Trial 0: one draft: 1/3\n" in optimize(*scripted().flags, *TINY, "--trials", 1).err


def test_the_allowance_holds_when_nothing_ever_passes(optimize, scripted, tasks):
    model = scripted(answering(lambda *_: False))
    found = optimize(*model.flags, "--limit", 2, "--allowance", 12, "--trials", 18, "--json")

    searched = sum(asked.function not in functions(tasks, "test") for asked in model.asked)
    assert searched == found["requests"] <= found["allowance"] == 48
    assert found["endings"]["allowance spent"] > 0
    assert found["finalists"][0]["val"]["tasks"] == 2


@pytest.mark.slow
def test_every_way_of_getting_there_gives_the_same_search(optimize, scripted, cli, tasks, tmp_path, monkeypatch):
    hooks = []

    def answer(asked):
        return (hooks and hooks[0](asked)) or toy_answer(asked)

    model, price = scripted(answer), ("--price", "1,1")
    flags = *model.flags, *SMALL, *price
    straight = optimize(*flags, "--json", out="straight")
    requests, expected = len(model.asked), course(tmp_path / "straight")

    def assert_same(out, *flags):
        found = optimize(*flags, "--json", out=out)
        assert course(tmp_path / out) == expected
        assert all(found[name] == straight[name] for name in ("best", "requests", "knobs"))
        assert [row | {"file": "", "flags": ""} for row in found["finalists"]] == [
            row | {"file": "", "flags": ""} for row in straight["finalists"]
        ]

    assert_same("straight", *flags)
    assert_same("warm store", *flags, "--workers", 1)
    assert cli("store", "export", tmp_path / "replies.jsonl", "--from", tmp_path / "straight").code == 0
    assert_same("replayed", *SMALL, *price, "--replay", tmp_path / "replies.jsonl")
    assert len(model.asked) == requests

    # One search meets a spent budget, an outage, a kill -9 and a Ctrl-C, each further on than the last.
    flags = *flags, "--store", tmp_path / "another store"
    assert "budget of $0.002 is spent" in optimize(*flags, "--budget", 0.002, code=1).err
    hooks[:] = [lambda asked: asked.purpose == "tests" and Refusal(503)]
    assert "Nothing unanswered is scored" in optimize(*flags, code=1).err

    command = sys.executable, "-m", "codecot", "optimize", "--dataset", tasks, "--out", tmp_path / "out", *flags
    once = threading.Lock()
    hooks[:] = [lambda asked: asked.purpose == "refine" and once.acquire(blocking=False) and process.kill()]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    assert process.wait() == -signal.SIGKILL
    hooks.clear()

    add = SearchFolder.add

    def add_and_interrupt(store, trial, started):
        add(store, trial, started)
        if trial.still_racing:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(SearchFolder, "add", add_and_interrupt)
        optimize(*flags, code=130)
    assert_same("out", *flags)


@pytest.mark.slow
def test_a_task_that_cannot_be_asked_is_left_out_and_not_wrong(optimize, scripted, tasks):
    too_long = functions(tasks, "train")[0], functions(tasks, "test")[0]
    right, refusal = answering(lambda *_: True), Refusal(400, "This model's maximum context length is 100 tokens.")
    model = scripted(lambda asked: refusal if asked.function in too_long else right(asked))
    found = optimize(*model.flags, *TINY, "--json")

    assert found["finalists"][0]["train"] == {"passed": 2, "tasks": 2}
    assert (found["test"]["tasks"], found["test"]["after"]["pass@1"], len(found["unasked"])) == (2, 1.0, 2)
    assert "maximum context length" in optimize(*scripted(lambda _: refusal).flags, *TINY, out="none", code=1).err


@pytest.mark.slow
def test_several_models_share_a_budget_and_max_cost_bars_the_dear_winner(optimize, scripted, tmp_path):
    is_right = answering(lambda asked, _: asked.body["model"] == "large" and asked.purpose == "refine")
    server = scripted(is_right, models=("small", "large"))
    flags = "--model", "small", "--model", "large", "--base-url", server.url, *TINY, "--cot", "--price", "1,1"
    flags = *flags, "--set", "ladder=none"

    optimize(*flags, "--budget", 0.001, "--workers", 1, code=1)
    dollars = [(sum(len(m["content"]) for m in asked.messages) // 4) / 1e6 for asked in server.asked]
    assert {asked.body["model"] for asked in server.asked} == {"small", "large"}
    assert sum(dollars[:-1]) < 0.001

    found = optimize(*flags, "--json")
    assert (found["model"], found["best"]["steps"], found["cost_unit"]) == ("large", 1, "dollars")
    assert read_cog(tmp_path / "out" / "best.cog").model == "large"
    limit = found["finalists"][0]["cost"] * 0.9
    assert optimize(*flags, "--max-cost", limit, "--json", out="capped")["best"]["steps"] == 0
    assert "the cheapest takes 0.000" in optimize(*flags, "--max-cost", 1e-9, out="too low", code=2).err


@pytest.mark.slow
def test_more_trials_go_on_and_other_settings_are_refused_by_name(optimize, scripted, tmp_path):
    flags = *scripted().flags, *TINY, "--storage", tmp_path / "elsewhere" / "all?.db"
    assert "does not exist" in optimize(*flags[4:], *flags[2:4], "--model", "mistyped", code=2).err
    assert optimize(*flags, "--trials", 1, "--json")["best"]["steps"] == 0
    longer = optimize(*flags, "--json")
    assert (longer["recipes_evaluated"], longer["best"]["steps"], longer["winners_tested"]) == (6, 1, 2)
    assert read_run(tmp_path / "out" / "test" / "best").settings.recipe.steps == 0
    assert [path.name for path in (tmp_path / "elsewhere").iterdir()] == ["all?.db"]

    assert "--steps was 0,1,2 and is now 0,1" in optimize(*("0,1" if f == "0-2" else f for f in flags), code=2).err
    assert "--seed was 0 and is now 4" in optimize(*flags, "--seed", 4, code=2).err
    assert "can only rise" in optimize(*flags, "--trials", 2, code=2).err


def test_bad_input_costs_no_request_and_no_file(optimize, scripted, tmp_path):
    model = scripted()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "best.cog").write_text("precious", encoding="utf-8")
    (tmp_path / "not a database").write_text("text " * 100, encoding="utf-8")

    assert "best.cog is not from a search" in optimize(*model.flags, out="mine", code=2).err
    assert "shots cannot be 9" in optimize(*model.flags, "--shots", 9, code=2).err
    assert "--max-cost cannot be nan" in optimize(*model.flags, "--max-cost", "nan", code=2).err
    assert "not a database" in optimize(*model.flags, "--storage", tmp_path / "not a database", code=2).err
    refused = optimize(*model.flags, "--storage", "nosuchdb://me:secret@127.0.0.1/db", code=2).err
    assert "Cannot keep the study" in refused and "secret" not in refused
    assert model.asked == []
    assert (tmp_path / "mine" / "best.cog").read_text(encoding="utf-8") == "precious"


@pytest.mark.slow
def test_a_dry_run_bounds_the_real_one_and_sends_and_writes_nothing(optimize, scripted, tmp_path):
    model = scripted()
    bounds = optimize(*model.flags, *TINY, "--price", "1,2", "--dry-run", "--json")
    assert model.asked == []
    assert [path.name for path in tmp_path.iterdir()] == ["toy.jsonl"]

    spent = optimize(*model.flags, *TINY, "--price", "1,2", "--json")["spent"]
    assert all(bounds[name][0] <= spent[name] <= bounds[name][1] for name in ("requests", "dollars"))


def test_a_search_of_format_1_goes_on_and_a_newer_one_is_refused(optimize, tmp_path):
    out = restored("search-v1", tmp_path / "out")
    flags = *TINY[:2], *TINY[5:-2], "--no-cot", "--limit", 1, "--replay", out / "replies.jsonl"

    assert "2 of 3 trials are done already" in optimize(*flags).err
    assert len(study_in(out).trials) == 3
    manifest = json.loads((out / "search.json").read_bytes())
    (out / "search.json").write_text(json.dumps(manifest | {"version": 4}), encoding="utf-8")
    assert "Upgrade codecot" in optimize(*flags, code=2).err


@pytest.mark.slow
def test_a_format_1_search_of_the_default_space_keeps_that_space_and_its_winner(optimize, tasks, tmp_path):
    out = restored("search-v1-default-space", tmp_path / "out")
    before = json.loads((out / "search.json").read_bytes())
    write_toy_dataset(tasks, tasks=25)
    flags = "--limit", 2, "--replay", FIXTURES / "toy-replies-v1.jsonl.gz", "--json"

    again = optimize(*flags, "--trials", 4)
    assert again["best"].items() >= before["result"]["best"].items()
    assert (again["requests"], again["winners_tested"]) == (before["result"]["requests"], 1)

    longer = optimize(*flags, "--trials", 12)
    assert longer["recipes_evaluated"] == 12 and "not recorded" not in longer["endings"]
    assert all(row["recipe"]["tests"] and row["recipe"]["ensemble"] <= 5 for row in longer["trials"])
    assert json.loads((out / "search.json").read_bytes())["settings"] == before["settings"]
    assert "--steps was" in optimize(*flags, "--steps", 1, code=2).err


@pytest.mark.parametrize(
    ("fixture", "flags"),
    [
        ("search-v2", "--model small --strong-model large --strong-price 9,9 --trials 6"),
        ("search-v2-two-models", "--model small --model large --trials 5"),
    ],
)
def test_a_finished_search_of_format_2_opens_and_asks_for_nothing_more(optimize, tmp_path, fixture, flags):
    out = restored(fixture, tmp_path / "out")
    before, opened = json.loads((out / "search.json").read_bytes()), read_search(out)
    assert (opened.tested.tasks, opened.winner.file) == (2, "best.cog")

    space = "shots=0 cot=off ensemble=1,3 steps=0,1 guard=off inline_tests=off temperature=default"
    again = optimize(
        *flags.split(), "--space", space, "--price", "1,1", "--limit", 2, "--replay", out / "replies.jsonl.gz", "--json"
    )
    assert again["best"].items() >= before["result"]["best"].items()
    assert all(again[name] == before["result"][name] for name in ("model", "requests", "endings", "test_runs", "study"))
    assert again.keys() >= before["result"].keys() and again["test"].keys() >= before["result"]["test"].keys()


@pytest.mark.slow
def test_it_deletes_and_replaces_only_what_a_search_wrote(optimize, scripted, tmp_path):
    flags, out = (*scripted().flags, *TINY, "--no-cot"), tmp_path / "out"
    shutil.copytree(FIXTURES / "cognify-v1" / "small", tmp_path / "cognify")
    assert "is from Cognify" in optimize(*flags, out="cognify", code=2).err
    (tmp_path / "mine").mkdir()
    sqlite3.connect(tmp_path / "mine" / "study.sqlite").close()
    assert "study.sqlite is not from a search" in optimize(*flags, out="mine", code=2).err

    optimize(*flags, "--trials", 1)
    mine = [out / "front" / "trial-99.cog", out / "test" / "best" / "notes.txt", out / "notes.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine", encoding="utf-8")
    optimize(*flags)
    clear(out)
    assert {path for path in out.rglob("*") if path.is_file()} == {*mine, out / "search.json", out / ".lock"}
    optimize(*flags, "--seed", 1, "--trials", 1)
    assert all(path.read_text(encoding="utf-8") == "mine" for path in mine)


@pytest.mark.slow
def test_a_workflows_knob_is_searched_and_the_winner_needs_that_workflow(optimize, scripted, cli, tasks, tmp_path):
    model = scripted(planned_answer)
    flags = *model.flags, *PLAIN, "--workflow", WORKFLOW, "--limit", 2, "--set", "shots=0", "--set", "cot=off"
    printed = optimize(*flags, "--space", "ensemble=1 steps=0 plan=none,long").out
    assert "Tried 2 of 2 distinct" in printed and "plan=long." in printed and "It passed 2 of 2" in printed

    use = shlex.split(printed.splitlines()[-1])[2:]
    rest = "--dataset", tasks, "--limit", 2, "--out", tmp_path / "run", "--json"
    assert json.loads(cli("run", *use, *rest).out)["passed"] == 2
    assert "--workflow" in cli("run", "--cog", tmp_path / "out" / "best.cog", *model.flags, *rest).err
    assert "plan in --space was none,long" in optimize(*flags, "--space", "ensemble=1 steps=0", code=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--space", "plan=long"], "no knob 'plan'"),
        (["--set", "steps=1,2"], "--set takes one value"),
        (["--set", "steps"], "Give a knob and its values"),
        (["--steps", "1", "--space", "steps=2"], "steps is named twice"),
        (["--space", "escalate=0,1"], "Give --strong-model"),
        (["--set", "ladder=absent:2"], "needs the model absent"),
        (["--max-seconds", "0"], "--max-seconds cannot be 0"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_asked_or_written(optimize, scripted, tmp_path, flags, message):
    model = scripted()
    assert message in optimize(*model.flags, *flags, code=2).err
    assert model.asked == [] and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_winner_is_set_beside_the_best_named_strategy(optimize, scripted, tmp_path):
    model = scripted(answering(lambda asked, number: asked.sample == (7 if number % 2 else 2)))
    flags = *model.flags, "--shots", 1, "--no-cot", "--steps", 0, "--no-tests", "--no-guard", "--temperature", 0.5
    found = optimize(*flags, "--limit", 6, "--json")
    assert (found["finalists"][0]["name"], found["strategy"]["name"]) == ("retry ensemble=10", "retry")
    assert read_run(tmp_path / "out" / found["test_runs"]["strategy"]).settings.recipe.ensemble == 5
    assert found["test"]["difference"] == 1 > found["strategy"]["test"]["difference"] > 0
    assert "the strongest named strategy" in optimize(*flags, "--limit", 6).out


@pytest.mark.slow
def test_a_strong_model_puts_escalation_on_a_front_in_dollars_and_also_runs_alone(optimize, scripted, tasks):
    server = scripted(answering(lambda asked, n: asked.body["model"] == "large" or n % 2), models=("small", "large"))
    flags = "--model", "small", "--strong-model", "large", "--base-url", server.url, "--price", "1,1"
    space = "shots=1 cot=off ensemble=1 steps=0 guard=off inline_tests=off temperature=default"
    found = optimize(*flags, "--strong-price", "50,50", "--space", space, "--limit", 4, "--json")

    cheap, cascade = found["front"]
    assert (found["cost_unit"], cheap["name"], cascade["recipe"]["escalate"]) == ("dollars", "standard", 1)
    assert cascade["train"]["passed"] == 4 > cheap["train"]["passed"]
    assert 5 * cheap["cost"] < cascade["cost"] < 50 * cheap["cost"]
    assert found["requests"] == sum(asked.function not in functions(tasks, "test") for asked in server.asked)
    alone = found["rivals"][0]
    assert (alone["role"], alone["recipe"]["ladder"], alone["within_noise"]) == ("any-single", "large:1", True)


@pytest.mark.slow
def test_a_replay_leaves_out_and_names_what_was_not_recorded(optimize, scripted, cli, tmp_path):
    flags = *PLAIN, "--no-cot", "--ensemble", 1, "--steps", 0, "--limit", 2
    optimize(*scripted().flags, *flags, "--shots", 1, out="recorded")
    cli("store", "export", tmp_path / "replies.jsonl", "--all")
    printed = optimize(*flags, "--replay", tmp_path / "replies.jsonl").out
    assert "(1 finished, 2 not recorded)" in printed and "The replay lacks replies for 2 recipes" in printed


@pytest.mark.slow
def test_it_searches_contest_problems_and_no_private_case_reaches_a_prompt(optimize, scripted, tasks):
    model = scripted(contest_answer)
    write_contest_dataset(tasks)
    data = "--since", "2024-03-01", "--split-ratio", "50:25:25"
    found = optimize(*model.flags, *data, "--shots", 1, "--ensemble", "1,3", "--steps", "0,1", "--trials", 8, "--json")

    assert (found["best"]["ensemble"], found["test"]["difference"]) == (3, 1.0)
    assert sum(found["finalists"][0][split]["tasks"] for split in ("train", "val")) + found["test"]["tasks"] == 10
    assert "refine" in model.purposes()
    assert not any(str(PRIVATE_NUMBER)[:-1] in json.dumps(asked.body) for asked in model.asked)
