"""The real `cognify` command on the root's workflow.py and config.py, over HTTP to a scripted model."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.scripted import NAME, Refusal, ScriptedModel, block
from support.toy import CANONICAL_MARK, HIDDEN_MARK, toy_answer, toy_problem, write_toy_dataset
from support.warm_cognify import WarmCognify

from codecot.optimize.cogfile import read_cog

ROOT = Path(__file__).parents[2]
LOG = "optimized/cognify"
TINY = {"CODECOT_SPACE": "shots=1 cot=on ensemble=1 steps=0-2 guard=off examples=off", "CODECOT_TASKS": "2,0"}


class Project:
    def __init__(self, folder, command, model):
        self.folder, self.command, self.model = folder, command, model
        for name in ("workflow.py", "config.py"):
            shutil.copy(ROOT / name, folder)
        write_toy_dataset(folder / "toy.jsonl", tasks=25)
        self.environment = {**model.environment, "CODECOT_DATASET": "toy.jsonl", "CODECOT_STORE": "store"}

    def cognify(self, mode, *flags, **environment):
        done = self.command.run([mode, "workflow.py", *flags], self.folder, self.environment | environment)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def trials(self):
        return list(json.loads((self.folder / LOG / "recipe" / "opt_logs.json").read_bytes()).values())

    def cogs(self):
        return {path.stem: read_cog(path) for path in self.folder.glob(f"{LOG}/*/*.cog")}


@pytest.fixture(scope="module")
def command():
    with WarmCognify() as warm:
        yield warm


@pytest.fixture(scope="module")
def searched(tmp_path_factory, command):
    """One full search, cut to five trials, which the tests share and leave as it is."""
    with ScriptedModel(toy_answer) as model:
        project = Project(tmp_path_factory.mktemp("searched"), command, model)
        project.environment |= {"CODECOT_TRIALS": "5", "CODECOT_TASKS": "6,2,3"}
        project.done = project.cognify("optimize")
        assert project.done.returncode == 0, project.done.stderr
        project.best = Path(re.search("^Best: (.*)", project.done.stdout, re.MULTILINE)[1])
        yield project


@pytest.fixture
def project(tmp_path, command, scripted):
    return Project(tmp_path, command, scripted())


def always_wrong(asked):
    """No two versions agree and none passes, so every recipe asks for all that it may."""
    if asked.purpose == "tests":
        return toy_answer(asked)
    return block(f"def {asked.function}(x):\n    return -{asked.sample} - 10 * {len(str(asked.messages))}")


def test_a_search_varies_every_knob_and_names_the_best(searched):
    trials = searched.trials()
    assert len(trials) == 5
    for knob in ("shots", "cot", "ensemble", "steps", "guard", "examples"):
        assert len({trial["params"][f"codecot_{knob}"] for trial in trials}) > 1
    best = read_cog(searched.folder / searched.best)
    assert (best.model, best.origin["dataset"]) == (NAME, "toy.jsonl")
    assert best.recipe.steps > 0
    assert any(cog.recipe.steps == 0 for cog in searched.cogs().values()), "the cheap end of the front is kept"
    assert f"codecot run --cog {searched.best}" in searched.done.stdout
    assert "val " in searched.done.stdout
    assert "Cost is in tokens" in searched.done.stderr
    assert "telemetry" not in searched.done.stdout


def test_no_request_holds_a_hidden_test_or_is_sent_twice(searched):
    bodies = [json.dumps(asked.body) for asked in searched.model.asked]
    assert len(set(bodies)) == len(bodies) > 20
    assert not [body for body in bodies if HIDDEN_MARK in body or CANONICAL_MARK in body]


def test_evaluate_run_and_inspect(searched):
    done = searched.cognify("evaluate", "--select", searched.best.stem)
    assert done.returncode == 0
    scores = [task["score"] for task in json.loads((searched.folder / "eval_result.json").read_bytes())["detailed"]]
    assert len(scores) == 3
    assert f"Quality: {sum(scores) / 3:.2f}" in done.stdout

    done = searched.cognify("run", "--select", searched.best.stem, "-i", toy_problem(100)["prompt"])
    assert "return x + 100\n" in done.stdout, "only a recipe that repairs gets this one right"

    done = searched.cognify("inspect", CODECOT_BASE_URL="not an address")
    assert f"Generated: {len(searched.cogs())}" in done.stdout
    assert "Cost is in tokens" in done.stdout


def test_load_workflow_in_a_fresh_python_has_telemetry_off(searched):
    script = (
        "import cognify, os, sys\n"
        "prompt = sys.argv[1]\n"
        "print(os.environ['COGNIFY_TELEMETRY'], os.environ['OTEL_SDK_DISABLED'])\n"
        f"print(cognify.load_workflow(config_id='{searched.best.stem}', opt_result_path='{LOG}')(prompt)['code'])"
    )
    switches = ("COGNIFY_TELEMETRY", "OTEL_SDK_DISABLED")
    environment = {name: value for name, value in os.environ.items() if name not in switches} | searched.environment
    arguments = [sys.executable, "-c", script, toy_problem(103)["prompt"]]
    output = subprocess.check_output(arguments, cwd=searched.folder, env=environment, encoding="utf-8")
    assert "false true\n" in output
    assert "return x + 103\n" in output


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["optimize"], {}, "Add -r to continue it, or -f"),
        (["optimize", "-r"], {"CODECOT_DATASET": "humaneval"}, "its data set was"),
        (["optimize", "-r"], {"CODECOT_MODEL": "openai/other"}, "its model was"),
        (["optimize", "-f"], {"CODECOT_SPACE": "shots=9"}, "CODECOT_SPACE: shots cannot be 9"),
        (["optimize", "-f"], {"CODECOT_TASKS": "0"}, "CODECOT_TASKS cannot be '0'"),
        (["evaluate", "--select", "Best"], {}, "Choose Original or Optimization_1"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(searched, arguments, environment, message):
    before = searched.trials()
    done = searched.cognify(*arguments, **environment)
    assert done.returncode == 2
    assert message in done.stderr
    assert searched.trials() == before


def test_a_version_1_search_opens_and_a_newer_one_is_refused(searched, project):
    shutil.copytree(searched.folder / "optimized", project.folder / "optimized")
    stamp = Path(
        shutil.copy(ROOT / "tests/fixtures/cognify-scripted-search-v1.json", project.folder / LOG / "search.json")
    )
    assert "Cost is in tokens" in project.cognify("inspect").stdout
    stamp.write_bytes(stamp.read_bytes().replace(b'"version": 1', b'"version": 2'))
    assert "from a newer codecot" in project.cognify("inspect").stderr


def test_the_small_search_asks_at_most_48_requests_and_survives_a_zero_score(project):
    project.model.answer = always_wrong
    done = project.cognify("optimize", CODECOT_SEARCH="small")
    assert done.returncode == 0
    assert "Set CODECOT_SEARCH=full" in done.stderr
    assert len(project.model.asked) == 48
    trials = project.trials()
    assert len({str(trial["params"]) for trial in trials}) == 8
    for knob in ("shots", "cot", "ensemble", "steps"):
        assert len({trial["params"][f"codecot_{knob}"] for trial in trials}) > 1
    assert {trial["score"] for trial in trials} == {0}
    assert "No recipe passed any task" in done.stdout
    assert [cog.recipe.shots for cog in project.cogs().values()] == [0]


def test_an_outage_or_ctrl_c_is_not_scored_and_the_search_continues(project):
    environment = TINY | {"CODECOT_SPACE": "shots=0,1 cot=on ensemble=1 steps=0,1 guard=off examples=off"}

    def fail_without_shots(failure):
        project.model.answer = lambda asked: (
            failure() if asked.purpose == "draft" and asked.shots == 0 else toy_answer(asked)
        )

    fail_without_shots(lambda: Refusal(503, "down", {"Retry-After": "0"}))
    done = project.cognify("optimize", **environment)
    assert done.returncode == 1
    assert "unavailable" in done.stderr
    assert not project.cogs()

    fail_without_shots(lambda: os.kill(project.command.running, signal.SIGINT) or Refusal(503))
    assert project.cognify("optimize", "-r", **environment | {"CODECOT_TASKS": "1,0"}).returncode == 130

    project.model.answer = toy_answer
    assert project.cognify("optimize", "-r", **environment).returncode == 0
    assert len(project.trials()) == 4


def test_a_budget_stops_the_search_and_r_keeps_the_finished_trials(project):
    # Every reply of this model costs several dollars.
    environment = TINY | {"CODECOT_PRICE": "0,1000000", "CODECOT_TASKS": "1,0"}
    project.model.answer = always_wrong
    assert project.cognify("optimize", **environment, CODECOT_TRIALS="1").returncode == 0
    asked, first = len(project.model.asked), project.trials()

    done = project.cognify("optimize", "-r", **environment, CODECOT_BUDGET="0")
    assert (done.returncode, len(project.model.asked)) == (1, asked)
    assert "budget" in done.stderr
    assert "Cost is in dollars" in done.stderr
    assert [trial["params"]["codecot_steps"] for trial in project.trials()] == ["0"]

    assert project.cognify("optimize", "-r", **environment).returncode == 0
    assert project.trials()[0] == first[0]
    assert sorted(trial["params"]["codecot_steps"] for trial in project.trials()) == ["0", "1", "2"]


def test_a_replay_with_f_repeats_the_search_without_the_model(searched, project, cli):
    export = project.folder / "replies.jsonl"
    assert cli("store", "export", export, "--store", searched.folder / "store").code == 0
    shutil.copytree(searched.folder / "optimized", project.folder / "optimized")
    project.environment = searched.environment | {"CODECOT_REPLAY": str(export), "CODECOT_BASE_URL": ""}
    done = project.cognify("optimize", "-f")
    assert done.returncode == 0, done.stderr
    assert "Trial 1 of 5" in done.stderr
    assert project.trials() == searched.trials()
