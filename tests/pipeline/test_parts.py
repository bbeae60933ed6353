import asyncio

import dspy
import pytest
from support.scripted import block
from support.toy import toy_problem

import codecot
from codecot.recipe import STRATEGIES, Recipe
from codecot.task import Task

PROMPT = toy_problem(2)["prompt"]
TASK = Task("Toy/2", PROMPT, "plus_2")
RIGHT = "def plus_2(x):\n    return x + 2"


def returning(expression):
    return block(f"def plus_2(x):\n    return {expression}")


class Fixed(dspy.Module):
    def __init__(self, **fields):
        self.fields = fields

    def forward(self, prompt):
        return dspy.Prediction(**self.fields)


def test_the_loop_uses_the_code_that_a_subclass_returns(scripted):
    class Corrected(codecot.Draft):
        def forward(self, prompt, function=None, *, sample=0, model=None):
            result = super().forward(prompt, function, sample=sample, model=model)
            result.code = result.code.replace(" + 1", "") if sample else result.code
            return result

    server = scripted()
    result = codecot.CodeCoT(Recipe(ensemble=3), server.connect(), draft=Corrected())(prompt=PROMPT)
    assert (result.verdict, server.purposes()) == ("passed", ["draft", "tests", "draft"])


@pytest.mark.parametrize("repair", [RIGHT, block(RIGHT), "    return x + 2"])
def test_parts_need_not_ask_a_model(scripted, repair):
    parts = {"draft": Fixed(code="def plus_2(x):\n    return x"), "refine": Fixed(repair=repair)}
    program = codecot.CodeCoT(model=scripted().connect(), test_writer=Fixed(tests=["assert plus_2(1) == 3"]), **parts)
    result = program(prompt=PROMPT)
    assert (result.verdict, len(result.attempts), result.solution.exchanges) == ("passed", 2, [])


def test_a_reply_that_dspy_cannot_parse_is_a_draft_without_code(scripted):
    model = scripted(lambda asked: "I would rather not.").connect()
    solution = codecot.CodeCoT(Recipe(steps=0), model, draft=dspy.Predict("prompt, function -> code")).solve(TASK)
    assert (solution.verdict, solution.answer.code) == ("failing", "")
    assert solution.exchanges[solution.answer.exchange].reply == "I would rather not."


def test_the_paper_writes_its_tests_beside_its_code(scripted):
    first = f"1. Add.\n{returning('x + 3')}\n{block('assert plus_2(1) == 3')}"
    server = scripted(lambda asked: first if asked.purpose == "draft" else block(RIGHT))
    result = codecot.CodeCoT(STRATEGIES["paper"], server.connect())(prompt=PROMPT)
    assert (server.purposes(), result.tests, result.verdict) == (
        ["draft", "refine"],
        ["assert plus_2(1) == 3"],
        "passed",
    )
    assert "assert" not in result.attempts[0].code
    assert "assert parking_fee(61) == 6" in server.asked[0].messages[2]["content"]


def test_inline_tests_change_no_request_where_no_test_is_run(scripted):
    server = scripted()
    for recipe in (STRATEGIES["vanilla"], STRATEGIES["paper"].changed(steps=0)):
        codecot.CodeCoT(recipe, server.connect()).solve(TASK)
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    ("cheap", "strong", "asked", "answer"),
    [
        ("x + 2", ["x"], 0, "x + 2"),
        ("x", ["2 + x", "x"], 1, "2 + x"),
        ("x", ["x + 1", "2 + x"], 2, "2 + x"),
        ("x", ["x + 1", "x + 3", "2 + x"], 2, "x + 1"),
    ],
)
def test_the_strong_model_is_asked_only_while_a_trusted_test_fails(scripted, cheap, strong, asked, answer):
    dear = scripted(lambda asked: returning(strong[asked.sample]), models=("dear",))
    model = scripted(lambda asked: returning(cheap)).connect(strong_model=f"openai/dear@{dear.url}")
    solution = codecot.CodeCoT(STRATEGIES["retry"].changed(ensemble=1, escalate=2), model).solve(TASK)
    assert solution.answer.code.endswith(f"return {answer}\n")
    assert [each.model.startswith("openai/dear") for each in solution.exchanges] == [False] + [True] * asked
    assert (solution.answer.strong, model.spent.requests) == (asked > 0, 1 + asked)


def test_a_seed_repeats_only_the_sampled_drafts(scripted):
    server = scripted(lambda asked: returning(f"x - {asked.sample}"))
    program = codecot.CodeCoT(STRATEGIES["retry"].changed(ensemble=3, temperature=1.2), server.connect())
    codes = [attempt.code for seed in (0, 1, 2, 1) for attempt in program.solve(TASK, seed=seed).attempts]
    assert len(set(codes)) == 1 + 3 * 2
    assert {asked.body["temperature"] for asked in server.asked} == {0, 1.2}


@pytest.mark.parametrize("tests", ["assert plus_2(5) == 7", ["def test_it():\n    assert plus_2(5) == 7"]])
def test_the_users_tests_take_the_place_of_the_models(scripted, tests):
    server = scripted(lambda asked: block(RIGHT) if asked.purpose == "refine" else returning("x"))
    result = asyncio.run(codecot.CodeCoT(model=server.connect()).acall(prompt=PROMPT, tests=tests))
    assert (result.verdict, server.purposes()) == ("passed", ["draft", "refine"])
    assert [case.origin for case in result.solution.tests] == ["user"]


def test_a_task_in_plain_words(scripted):
    server = scripted(lambda asked: block(RIGHT))
    result = codecot.CodeCoT(model=server.connect())(task="Add two.", tests="assert plus_2(5) == 7")
    assert (result.verdict, result.solution.cost.requests) == ("passed", 2)
    assert result.code == 'def plus_2(x):\n    """Add two."""\n    return x + 2\n'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt": "Add two numbers.", "entry_point": "add"}, "task="),
        ({"prompt": "x is prime", "entry_point": "is_prime"}, "task="),
        ({}, "either prompt="),
        ({"prompt": PROMPT, "tests": "print(1)"}, "no check of plus_2"),
        ({"prompt": PROMPT, "tests": "assert plus_2(1) == 3\nassert plus_2(2 == 4"}, "tests=, line 2"),
    ],
)
def test_what_an_application_gets_wrong_is_refused_unasked(scripted, arguments, message):
    server = scripted()
    with pytest.raises(codecot.InputError, match=message):
        codecot.CodeCoT(model=server.connect())(**arguments)
    assert server.asked == []


def test_loading_keeps_an_earlier_model_and_a_part_of_ones_own(scripted, tmp_path):
    def build():
        return codecot.CodeCoT(Recipe(steps=2), test_writer=Fixed(tests="assert plus_2(1) == 3"))

    build().save(tmp_path / "state.json")
    server, program = scripted(), build()
    program.set_lm(server.connect())
    program.load(tmp_path / "state.json")
    assert program(prompt=PROMPT).tests == ["assert plus_2(1) == 3"]
    assert server.purposes() == ["draft", "refine"]
    with pytest.raises(codecot.InputError, match="its own test_writer"):
        codecot.CodeCoT().load(tmp_path / "state.json")
