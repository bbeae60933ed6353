import dspy
import pytest

from codecot.modules.stock import Draft, Refine
from codecot.modules.worked_examples import worded_for
from codecot.parsing.cases import read_cases, read_examples
from codecot.parsing.code import Code, read_code
from codecot.parsing.statements import find_entry_point
from codecot.pipeline.loop import feedback
from codecot.pipeline.selection import attempt_of
from codecot.sandbox import shared_sandbox
from codecot.solution import Case

STATEMENT = '"""Add."""\n'
KINDS = pytest.mark.parametrize("entry_point", ["__main__", "Solution.add"])


def run(demo, field, tests):
    code = read_code(demo[field], demo["prompt"], demo["function"])
    return shared_sandbox().run_cases([demo["prompt"] + code.completion], tests, watch=demo["function"])[0]


@KINDS
def test_the_worked_examples_pass_their_own_tests(entry_point):
    demos = worded_for(Draft(shots=4, inline_tests=True).predict, STATEMENT, entry_point)["demos"]
    assert len(demos) == 4
    for demo in demos:
        assert find_entry_point(demo["prompt"]) == demo["function"]
        tests = read_cases(demo["tests"], demo["function"])
        results = run(demo, "code", tests + read_examples(demo["prompt"], demo["function"])).results
        assert (len(tests), {result.status for result in results}) == (5, {"passed"})


@KINDS
def test_the_worked_repair_shows_the_feedback_that_its_mistake_really_gets(entry_point):
    (demo,) = worded_for(Refine().predict, STATEMENT, entry_point)["demos"]
    test = demo["feedback"].split("\n")[1]
    version = attempt_of(Code("", "", ""), run(demo, "code", [test]))
    assert feedback(version, [Case(source=test)]) == demo["feedback"]
    assert run(demo, "repair", [test]).results[0].status == "passed"


@KINDS
def test_tuned_instructions_and_demos_are_still_sent(scripted, entry_point):
    draft = Draft(shots=1)
    draft.predict.signature = draft.predict.signature.with_instructions("Be brief.")
    draft.predict.demos.append(dspy.Example(prompt="a tuned task", function="f", code="a tuned answer"))
    model = scripted(lambda asked: "No.")
    draft(prompt='"""Add."""\n', function=entry_point, model=model.connect())
    (asked,) = model.asked
    assert asked.system.startswith("Be brief.\n") and "complete function" not in asked.system
    assert asked.shots == 2 and "a tuned answer" in asked.messages[4]["content"]


@pytest.mark.parametrize(("name", "above"), [("Cart", STATEMENT), ("Solution", "")])
def test_a_users_method_is_worded_as_a_function_is(name, above):
    prompt = f"{above}class {name}:\n    def total(self): ...\n"
    assert worded_for(Draft().predict, prompt, f"{name}.total") == {}
