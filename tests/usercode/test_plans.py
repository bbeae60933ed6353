import json
from pathlib import Path

import pytest
from support.rewriting import FIXED, MODULE, PLAN, well
from support.scripted import block

import codecot
from codecot.errors import InputError
from codecot.usercode.plans import plan_as_json, read_plan

FIXTURE = Path(__file__).parents[1] / "fixtures" / "plan-v1.json"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "plan.json").write_text(text, encoding=encoding)
    return read_plan(tmp_path / "plan.json")


def test_version_1_opens_and_is_written_the_same():
    plan = read_plan(FIXTURE)
    assert [(step.step_id, step.depends_on) for step in plan.in_order()] == [(1, []), (2, [1])]
    assert plan_as_json(plan) == FIXTURE.read_text(encoding="utf-8")


SLIPS = [
    PLAN.replace('"', "'"),
    PLAN.replace("}]", "},]"),
    PLAN.replace("}, {", "} {"),
    PLAN.replace('"step_id"', "step_id"),
    PLAN.replace('"steps": [', '"steps": [ // in order\n'),
    PLAN.replace("[1]", '"1"').replace("[]", "null"),
    PLAN.replace("depends_on", "dependsOn"),
    json.dumps(json.loads(PLAN)["steps"]),
    json.dumps({"plan": json.loads(PLAN)}),
    json.dumps({"summary": "x", **json.loads(PLAN)}),
    f'The shape is {{"goal": "...", "steps": []}}:\n```json\n{PLAN}\n```\nThat is {{all}}.',
]


def outline(plan):
    return [(step.step_id, step.action, step.depends_on) for step in plan.steps]


@pytest.mark.parametrize("text", SLIPS)
def test_small_slips_in_a_file(tmp_path, text):
    assert outline(read(tmp_path, text)) == [(1, "Fix area", []), (2, "Fix perimeter", [1])]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    assert read(tmp_path, PLAN.replace("formulas", "café"), encoding).goal == "Fix the café"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (PLAN.replace("{", '{"version": 2, ', 1), "format 2.*Upgrade"),
        (PLAN.partition(", {")[0], "a bracket or a quote is missing"),
        (PLAN.replace("}, {", ", "), "broken between two steps"),
        (PLAN.replace('"action"', '"act"'), '"action" in entry 1'),
        ("", "No plan was found"),
        pytest.param(PLAN.replace('"step_id": 1', f'"step_id": {"9" * 5000}'), "thousands of digits", id="number"),
        pytest.param(PLAN.replace('"step_id": 1', f"step_id: {'9' * 5000}"), "cannot be run", id="number in a slip"),
        pytest.param(PLAN.replace("[1]", f'["{"9" * 4000}"]'), "depends_on", id="number as text"),
        pytest.param("[" * 100_000, "nested too deeply", id="depth"),
    ],
)
def test_files_that_would_lose_a_step_are_refused(tmp_path, text, problem):
    with pytest.raises(InputError, match=problem):
        read(tmp_path, text)


def test_planner_and_editor_from_python(scripted):
    model = scripted(well).connect()
    plan = codecot.Planner()(module=MODULE, goal="Fix it", model=model).plan
    code = MODULE
    for step in plan.in_order():
        code = codecot.Editor()(module=code, change=step.action, model=model).code
    assert (plan.goal, code) == ("Fix it", FIXED)


@pytest.mark.parametrize(
    "reply",
    [
        FIXED,
        f"Before:\n{block(MODULE)}\nAfter:\n{block(FIXED)}",
        f"After:\n{block(FIXED)}\nBefore:\n{block(MODULE)}",
        f"<think>\n{block(FIXED + '# a first try')}\n</think>\n{block(FIXED)}",
    ],
)
def test_the_editor_finds_the_module_in_a_reply(scripted, reply):
    assert codecot.Editor()(module=MODULE, change="Fix", model=scripted(lambda _: reply).connect()).code == FIXED


@pytest.mark.parametrize("number", ["9" * 5000, f'"{"9" * 5000}"', "1e999", "[" * 5000], ids=lambda text: text[:5])
def test_a_models_plan_with_an_enormous_number_is_a_problem_and_no_crash(scripted, number):
    model = scripted(lambda _: PLAN.replace('"step_id": 1', f'"step_id": {number}')).connect()
    answer = codecot.Planner()(module=MODULE, goal="Fix it", model=model)
    assert answer.plan is None and answer.problem
