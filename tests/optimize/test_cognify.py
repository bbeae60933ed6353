"""The real `cognify` command on the root's workflow.py and config.py, over HTTP to a scripted model."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.contests import PRIVATE_NUMBER, contest_answer, write_contest_dataset
from support.planned import WORKFLOW, planned_answer
from support.scripted import NAME, Refusal, ScriptedModel, block
from support.toy import CANONICAL_MARK, HIDDEN_MARK, toy_answer, toy_problem, write_toy_dataset
from support.warm_cognify import WarmCognify

from codecot.optimize.cogfile import read_cog
from codecot.recipe import STRATEGIES, Recipe

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
LOG = "optimized/cognify"
TINY = {
    "CODECOT_SPACE": "shots=1 cot=on ensemble=1 steps=0-2 guard=off examples=off tests=on inline_tests=off",
    "CODECOT_TASKS": "2,0",
}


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
    """One full search, cut to 12 trials, which the tests share and leave as it is."""
    with ScriptedModel(toy_answer) as model:
        project = Project(tmp_path_factory.mktemp("searched"), command, model)
        project.environment |= {"CODECOT_TRIALS": "12", "CODECOT_TASKS": "3,2,3"}
        project.done = project.cognify("optimize")
        assert project.done.returncode == 0, project.done.stderr
        project.best = Path(re.search("^Best: (.*)", project.done.stdout, re.MULTILINE)[1])
        yield project


@pytest.fixture
def project(tmp_path, command, scripted):
    return Project(tmp_path, command, scripted())


def recipe_in(trial):
    texts = {name.removeprefix("codecot_"): text for name, text in trial["params"].items()}
    return Recipe(**{knob: Recipe().values_of(knob, texts[knob])[0] for knob in Recipe.model_fields if knob in texts})


def always_wrong(asked):
    """No two versions agree and none passes, so every recipe asks for all that it may."""
    if asked.purpose == "tests":
        return toy_answer(asked)
    return block(f"def {asked.function}(x):\n    return -{asked.sample} - 10 * {len(str(asked.messages))}")


def test_a_search_varies_every_knob_and_names_the_best(searched):
    trials = searched.trials()
    recipes = [recipe_in(trial) for trial in trials]
    assert len(set(recipes)) == len(recipes) == 12
    assert set(recipes[: len(STRATEGIES)]) == set(STRATEGIES.values())
    for knob in ("shots", "cot", "ensemble", "steps", "guard", "examples", "tests", "inline_tests"):
        assert len({trial["params"][f"codecot_{knob}"] for trial in trials}) > 1
    best = read_cog(searched.folder / searched.best)
    assert (best.model, best.origin["dataset"]) == (NAME, "toy.jsonl")
    assert best.recipe.steps > 0
    assert any(cog.recipe.steps == 0 for cog in searched.cogs().values()), "the cheap end of the front is kept"
    assert f"codecot run --cog {searched.best}" in searched.done.stdout
    assert " Val " in searched.done.stdout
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


def test_load_workflow_in_a_fresh_python(searched):
    script = (
        "import cognify, sys\n"
        "prompt = sys.argv[1]\n"
        f"print(cognify.load_workflow(config_id='{searched.best.stem}', opt_result_path='{LOG}')(prompt)['code'])"
    )
    environment = os.environ | searched.environment
    arguments = [sys.executable, "-c", script, toy_problem(103)["prompt"]]
    output = subprocess.check_output(arguments, cwd=searched.folder, env=environment, encoding="utf-8")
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


@pytest.mark.parametrize(("size", "tasks"), [("full", "2,1,1"), ("small", "2,0,1")])
def test_a_search_of_format_1_goes_on_in_its_own_space_with_the_files_of_its_time(project, size, tasks):
    for name in ("workflow.py", "config.py"):
        shutil.copy(FIXTURES / "init-v1" / f"{name}.txt", project.folder / name)
    shutil.copytree(FIXTURES / "cognify-v1" / size, project.folder / LOG)
    project.environment = {"CODECOT_DATASET": "toy.jsonl", "CODECOT_REPLAY": str(FIXTURES / "toy-replies-v1.jsonl.gz")}
    before = project.trials()
    assert (
        "Output: def plus_0"
        in project.cognify("run", "--select", "Optimization_1", "-i", toy_problem(0)["prompt"]).stdout
    )

    done = project.cognify("optimize", "-r", CODECOT_SEARCH=size, CODECOT_TASKS=tasks, CODECOT_TRIALS="6")
    assert done.returncode == 0, done.stderr
    assert "Trial 3 of 6" in done.stderr and "Trial 2 of" not in done.stderr and "not recorded" not in done.stderr
    trials = project.trials()
    assert [trial["params"] for trial in trials[:2]] == [trial["params"] for trial in before]
    assert len({recipe_in(trial) for trial in trials}) == 6
    assert all(recipe_in(trial).tests and recipe_in(trial).ensemble <= 5 for trial in trials)
    assert project.cogs()

    stamp = project.folder / LOG / "search.json"
    stamp.write_bytes(stamp.read_bytes().replace(b'"version": 1', b'"version": 3'))
    assert "from a newer codecot" in project.cognify("inspect").stderr


def test_a_workflow_without_cognify_has_its_own_knobs_searched_and_its_cog_needs_it(project, cli, monkeypatch):
    shutil.copy(WORKFLOW, project.folder / "workflow.py")
    (project.folder / "config.py").rename(project.folder / "tasks.py")
    project.model.answer = planned_answer
    done = project.cognify("optimize", "-c", "tasks.py", CODECOT_SEARCH="small", CODECOT_TASKS="2,0,2")
    assert done.returncode == 0, done.stderr
    assert {trial["params"]["codecot_plan"] for trial in project.trials()} == {"none", "short", "long"}
    use = shlex.split(re.search("^Use it:  codecot (.*)", done.stdout, re.MULTILINE)[1])
    assert read_cog(project.folder / use[2]).recipe.own_knobs == {"plan": "long"}
    flags = shlex.split(re.search("cognify evaluate workflow.py (.*)", done.stdout)[1])
    assert "2 of 2 passed" in project.cognify("evaluate", *flags, CODECOT_TASKS="2,0,2").stderr

    monkeypatch.chdir(project.folder)
    flags = *project.model.flags, "--dataset", "toy.jsonl", "--limit", 2, "--json"
    assert json.loads(cli(*use, *flags).out)["passed"] == 2
    assert "--workflow" in cli("run", "--cog", use[2], "--out", "other", *flags).err

    (project.folder / "workflow.py").write_bytes(WORKFLOW.read_bytes() + b"\n1 / 0\n")
    assert re.search(
        r"workflow.py, line \d+: ZeroDivisionError", project.cognify("optimize", "-f", "-c", "tasks.py").stderr
    )


def test_a_changed_compose_is_named_by_its_cog_and_the_stock_one_is_not(project, searched):
    assert not any(cog.workflow for cog in searched.cogs().values())
    shutil.copy(FIXTURES / "init-v1" / "workflow.py.txt", project.folder / "workflow.py")
    source = (project.folder / "workflow.py").read_text(encoding="utf-8")
    # A file with its own Tunable may override `forward`, in the form that it had at first.
    forward = "lambda self, prompt, entry_point: CodeCoT.forward(self, prompt, entry_point)"
    subclass = f"type('Mine', (CodeCoT,), {{'forward': {forward}}})"
    changed = source.replace("CodeCoT(recipe, model)", f"{subclass}(recipe, model)")
    (project.folder / "workflow.py").write_text(changed, encoding="utf-8")
    done = project.cognify("optimize", **TINY, CODECOT_TRIALS="1")
    assert "--workflow workflow.py" in done.stdout
    assert [cog.workflow for cog in project.cogs().values()] == ["workflow.py"]

    (project.folder / "workflow.py").write_text(source, encoding="utf-8")
    assert "its workflow was" in project.cognify("optimize", "-r", **TINY).stderr


def test_the_small_search_compares_four_strategies_and_prints_one_table_with_counts(project):
    project.model.answer = always_wrong
    done = project.cognify("optimize", CODECOT_SEARCH="small")
    assert done.returncode == 0
    assert "Set CODECOT_SEARCH=full" in done.stderr
    assert len(project.model.asked) == 4 * 8
    names = "standard", "vanilla", "self-exam", "retry"
    assert [recipe_in(trial) for trial in project.trials()] == [STRATEGIES[name] for name in names]
    assert all(re.search(rf"^{name} +0/4 +[\d,]+ tokens", done.stdout, re.MULTILINE) for name in names)
    assert done.stdout.count("+0 -0, within noise") == 3
    assert "%" not in done.stdout
    assert "No recipe passed any task" in done.stdout
    assert [cog.recipe for cog in project.cogs().values()] == [STRATEGIES["standard"]]
    assert "0% (0 of 4 train tasks against 0)" in next(project.folder.glob(f"{LOG}/*/*.cog")).read_text(
        encoding="utf-8"
    )


def test_an_outage_or_ctrl_c_is_not_scored_and_the_search_continues(project):
    environment = TINY | {
        "CODECOT_SPACE": "shots=0,1 cot=on ensemble=1 steps=0,1 guard=off examples=off tests=on inline_tests=off"
    }

    def fail_without_shots(failure):
        project.model.answer = lambda asked: (
            failure() if asked.purpose == "draft" and asked.shots == 0 else toy_answer(asked)
        )

    fail_without_shots(lambda: Refusal(503, "down", {"Retry-After": "0"}))
    done = project.cognify("optimize", **environment)
    assert done.returncode == 1
    assert "unavailable" in done.stderr
    assert not project.cogs()

    once = threading.Lock()
    fail_without_shots(
        lambda: (once.acquire(False) and os.kill(project.command.running, signal.SIGINT)) or Refusal(503)
    )
    assert project.cognify("optimize", "-r", **environment).returncode == 130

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
    assert [trial["params"]["codecot_steps"] for trial in project.trials()] == ["0", "1"]  # the dry run paid for 1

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
    assert "Trial 1 of 12" in done.stderr
    assert project.trials() == searched.trials()


def test_it_searches_contest_problems_and_no_private_case_reaches_a_prompt(project):
    write_contest_dataset(project.folder / "contests.jsonl")
    project.model.answer = contest_answer
    data = {"CODECOT_DATASET": "contests.jsonl", "CODECOT_SINCE": "2024-11-01", "CODECOT_SPLIT_RATIO": "100:0:0"}
    done = project.cognify("optimize", CODECOT_SEARCH="small", **data)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^retry +2/2 .*\+2 -0, within noise", done.stdout, re.MULTILINE)
    assert not any(str(PRIVATE_NUMBER)[:-1] in json.dumps(asked.body) for asked in project.model.asked)


def test_a_strong_model_is_searched_and_its_cog_says_that_it_escalates(project, scripted):
    def answer(asked):
        right = block(f"def {asked.function}(x):\n    return x + {asked.function.removeprefix('plus_')}")
        return right if asked.body["model"] == "large" else toy_answer(asked)

    server = scripted(answer, models=("scripted", "large"))
    strong = {"CODECOT_STRONG_MODEL": "openai/large", "CODECOT_PRICE": "1,1", "CODECOT_STRONG_PRICE": "30,30"}
    done = project.cognify("optimize", CODECOT_SEARCH="small", **server.environment, **strong)
    assert "Cost is in dollars" in done.stderr
    best = read_cog(project.folder / re.search("^Best: (.*)", done.stdout, re.MULTILINE)[1])
    assert (best.recipe.escalate, best.recipe.ensemble) == (1, 1)
