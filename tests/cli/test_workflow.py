import json
import shutil
from pathlib import Path

import pytest
from support.planned import WORKFLOW, planned_answer

import codecot
from codecot.optimize.cogfile import read_cog
from codecot.pipeline.workflow import load_workflow
from codecot.recipe import STRATEGIES
from codecot.studies.run_folder import read_run

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def server(scripted):
    return scripted(planned_answer)


@pytest.fixture
def run(cli, server, toy_dataset, tmp_path):
    def run(*flags, out="run"):
        return cli("run", "--dataset", toy_dataset, "--out", tmp_path / out, "--json", *server.flags, *flags)

    return run


@pytest.fixture
def changed(tmp_path):
    def write(old, new):
        source = WORKFLOW.read_text(encoding="utf-8")
        assert old in source
        (tmp_path / "mine.py").write_text(source.replace(old, new), encoding="utf-8")
        return tmp_path / "mine.py"

    return write


def test_a_knob_of_ones_own_chooses_the_module_and_all_its_requests_count(run, server, tmp_path):
    summary = json.loads(run("--workflow", WORKFLOW, "--set", "plan=LONG").out)
    assert (summary["passed"], summary["recipe"]["plan"], summary["recipe"]["steps"]) == (6, "long", 2)
    assert summary["cost"]["requests"] == len(server.asked) == 18
    stored = read_run(tmp_path / "run")
    solution = stored.results[0].solution
    assert stored.settings.recipe.plan == "long"
    assert "long plan" in solution.exchanges[solution.answer.earlier_exchanges[0]].reply
    assert json.loads(run("--workflow", WORKFLOW, "--set", "plan=long", out="again").out)["passed"] == 6
    assert len(server.asked) == 18
    assert "plan was long and is now none" in run("--workflow", WORKFLOW).err


def test_a_stock_modules_drafts_differ_by_sample_number(run, tmp_path):
    run("--workflow", WORKFLOW, "--set", "plan=short", "--strategy", "retry", "--limit", 1)
    assert len({attempt.code for attempt in read_run(tmp_path / "run").results[0].solution.attempts}) == 5


def test_a_dry_run_counts_a_modules_requests(run, server):
    estimate = json.loads(run("--workflow", WORKFLOW, "--set", "plan=long", "--dry-run").out)
    assert (estimate["requests"], server.asked) == ([18, 30], [])


def test_the_budget_holds_for_a_modules_requests(run, server):
    finished = run("--workflow", WORKFLOW, "--set", "plan=long", "--price", "1000,1000", "--budget", "0.01")
    assert (finished.code, len(server.asked)) == (1, 1)
    assert "budget" in finished.err


def test_an_edited_workflow_does_not_continue_the_old_run(run, changed):
    assert run("--workflow", changed("steps=2", "steps=0")).code == 0
    assert "workflow's hash" in run("--workflow", changed("steps=2", "steps=0, shots=1")).err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def compose(recipe, model):", "def compose(recipe, model)", "mine.py, line 31: SyntaxError"),
        ("import dspy", "import dspie", "mine.py, line 8: ModuleNotFoundError"),
        ("steps=2", "steps=-2", "mine.py, line 17: ValidationError"),
        ("recipe.plan !=", "recipe.plot !=", "mine.py, line 33: AttributeError"),
        ("self.length).plan", "self.size).plan", "mine.py, line 27: AttributeError"),
        ("prompt, function)", "prompt, hint)", "mine.py, line 26: PlannedDraft needs `hint`"),
        ('Literal["none", "short", "long"]', "str", "line 13: The knob plan must be a bool"),
        ('"long"] = "none"', '"long"]', "line 13: The knob plan needs a default"),
        ("    plan: Lit", "    seed: Lit", "line 13: A knob cannot be called 'seed'"),
        ("return self.write(prompt=prompt, plan=plan)", "return dspy.Prediction(text=plan)", "returned no `.code`"),
        ("    return program", "    return None", "must return a codecot.CodeCoT"),
        ("def compose", "def build", "Define compose(recipe, model)"),
        ("(recipe, model)\n", '(recipe, "openai/other")\n', "would be put down to openai/scripted"),
    ],
)
def test_a_mistake_in_the_file_is_named(run, changed, old, new, message):
    finished = run("--workflow", changed(old, new), "--set", "plan=long")
    assert finished.code == 2
    assert message in finished.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "plan=long"], "no knob 'plan'"),
        (["--workflow", WORKFLOW, "--set", "plan=huge"], "Give none or short or long"),
        (["--set", "steps"], "Give a knob and its values"),
        (["--set", "steps=1,2"], "--set takes one value"),
        (["--set", "steps=1", "--steps", "2"], "two values"),
        (["--set", "temperature=nan"], "temperature cannot be"),
        (["--workflow", "nowhere.py"], "Cannot read the workflow"),
        (["--escalate", "1"], "--strong-model"),
    ],
)
def test_a_mistake_in_the_flags_is_named_before_anything_is_asked(run, server, flags, message):
    finished = run(*flags)
    assert (finished.code, server.asked) == (2, [])
    assert message in finished.err


@pytest.mark.slow
@pytest.mark.parametrize("save", [codecot.save, codecot.CodeCoT.save])
def test_a_saved_program_with_its_own_module_runs_only_with_its_workflow(run, cli, server, tmp_path, save):
    workflow = load_workflow(WORKFLOW)
    program = workflow.compose(workflow.original.changed(plan="long"), None)
    program.draft.plan.signature = program.draft.plan.signature.with_instructions("Plan with care.")
    save(program, saved := tmp_path / "tuned.json")

    refused = run("--cog", saved)
    assert (refused.code, server.asked) == (2, [])
    assert "the knob plan, a PlannedDraft as its draft" in refused.err
    assert "builds none" in run("--cog", saved, "--workflow", WORKFLOW, "--set", "plan=none").err
    assert json.loads(run("--cog", saved, "--workflow", WORKFLOW).out)["passed"] == 6
    assert "Plan with care." in server.asked[0].system
    assert "only with --workflow" in cli("show", saved).out
    assert "Plan with care." in cli("show", saved, "--workflow", WORKFLOW).out


def test_a_file_that_needs_a_second_model_is_refused_without_it(scripted, tmp_path):
    model = scripted().connect()
    program = codecot.CodeCoT(model=model)
    program.refine.set_lm(codecot.connect("openai/other", scripted().url))
    codecot.save(program, tmp_path / "two.cog")
    for workflow in (None, WORKFLOW):
        with pytest.raises(codecot.InputError, match=r"second model.*openai/other"):
            codecot.load(tmp_path / "two.cog", model, workflow)


def test_the_projects_workflow_composes_the_stock_program(server):
    assert load_workflow(ROOT / "workflow.py").is_stock(STRATEGIES.values(), server.connect())
    assert not load_workflow(WORKFLOW).is_stock(STRATEGIES.values(), server.connect())


@pytest.mark.parametrize(
    ("name", "instructions"),
    [("search-v1.cog", "You are an expert"), ("program-v1.json", "Be brief."), ("program-v2.cog", "Be brief.")],
)
def test_stored_programs_of_each_version_run(run, server, name, instructions):
    assert read_cog(FIXTURES / name).recipe == codecot.Recipe(cot=False, ensemble=3, steps=0)
    assert run("--cog", FIXTURES / name, "--limit", 1).code == 0
    assert server.asked[0].system.startswith(instructions)


def test_a_version_2_run_folder_opens_without_its_workflow(cli, tmp_path):
    """It was written with the example workflow, against the scripted model."""
    stored = read_run(Path(shutil.copytree(FIXTURES / "run-v2", tmp_path / "kept")))
    assert (stored.settings.recipe.plan, stored.settings.seed, stored.scores.passed) == ("long", 3, 1)
