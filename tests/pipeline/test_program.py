import pytest
from support.scripted import block

import codecot
from codecot.modules.worked_examples import WORKED_EXAMPLES
from codecot.recipe import STRATEGIES, Recipe
from codecot.sandbox import shared_sandbox
from codecot.task import Task

PROMPT = 'def triple(x):\n    """Three times x.\n    >>> triple(4)\n    12\n    """\n'
TASK = Task("Toy/triple", PROMPT, "triple")
SOUND = "assert triple(2) == 6\nassert triple(3) == 9\nassert triple(5) == 15"
WRONG = "assert triple(7) == 20"


def returning(expression):
    return block(f"def triple(x):\n    return {expression}")


@pytest.fixture
def solve(scripted):
    """Solves TASK against a model that gives `drafts` by their sample number, and `repairs` in turn."""

    def run(recipe, drafts, tests=SOUND, repairs=(), sample=0):
        waiting = list(repairs)

        def answer(asked):
            if asked.purpose == "draft":
                return returning(drafts[min(asked.sample, len(drafts) - 1)])
            return block(tests) if asked.purpose == "tests" else returning(waiting.pop(0))

        server = scripted(answer)
        return codecot.CodeCoT(recipe, model=server.connect()).solve(TASK, sample), server

    return run


def expression_of(solution):
    return solution.answer.code.partition("return ")[2].strip()


@pytest.mark.parametrize(
    ("strategy", "purposes", "cot", "answer"),
    [
        ("standard", ["draft"], False, "x"),
        ("vanilla", ["draft"], True, "x"),
        ("self-exam", ["draft", "tests", "refine"], True, "3 * x"),
    ],
)
def test_the_papers_strategies(solve, strategy, purposes, cot, answer):
    solution, server = solve(STRATEGIES[strategy], ["x"], repairs=["3 * x"])
    assert server.purposes() == purposes
    assert server.asked[0].cot == ("step by step" in server.asked[0].question) == cot
    assert (WORKED_EXAMPLES[0].reasoning in server.asked[0].messages[2]["content"]) == cot
    assert {asked.body["temperature"] for asked in server.asked} == {0}
    assert expression_of(solution) == answer


@pytest.mark.parametrize("shots", range(5))
def test_shots_are_earlier_turns(solve, shots):
    _, server = solve(Recipe(shots=shots, steps=0), ["x"])
    assert [message["role"] for message in server.asked[0].messages] == [
        "system",
        *["user", "assistant"] * shots,
        "user",
    ]


@pytest.mark.parametrize("example", WORKED_EXAMPLES, ids=lambda example: example.function)
def test_worked_examples_are_right(example):
    from codecot.parsing.cases import read_examples

    cases = read_examples(example.prompt, example.function)
    cases += example.tests.splitlines()
    run = shared_sandbox().run_cases([example.prompt + example.code], cases, watch=example.function)[0]
    assert {result.status for result in run.results} == {"passed"}


def test_the_test_writer_never_sees_the_draft_and_refine_sees_the_failure(solve):
    _, server = solve(Recipe(), ["x + 1000"], repairs=["3 * x"])
    _, tests, refine = server.asked
    assert "1000" not in str(tests.body)
    assert "return x + 1000" in refine.question
    assert "assert triple(2) == 6\nExpected: 6\nActual: 1002\nAssertionError" in refine.question


@pytest.mark.parametrize(("draft", "error"), [("x +", "SyntaxError"), ("x / 0", "ZeroDivisionError")])
def test_errors_are_sent_for_repair(solve, draft, error):
    solution, server = solve(Recipe(), [draft], repairs=["3 * x"])
    assert server.asked[-1].question.count(error) == 1
    assert solution.verdict == "passed"


def test_repair_stops_when_the_tests_pass_or_the_steps_run_out(solve):
    repairs = ["x + 1", "3 * x", "x + 3"]
    assert [len(solve(Recipe(steps=n), ["x"], repairs=repairs)[0].attempts) for n in (0, 1, 2, 5)] == [1, 2, 3, 3]


def test_no_usable_tests_is_not_a_pass(solve):
    solution, server = solve(Recipe(), ["3 * x"], tests="assert True")
    assert (solution.verdict, server.purposes()) == ("no usable tests", ["draft", "tests"])


def test_an_ensemble_picks_by_running_and_stops_when_sure(solve):
    solution, server = solve(Recipe(ensemble=5, steps=0), ["x", "x + 1", "3 * x", "x + 2"])
    assert (expression_of(solution), len(solution.attempts)) == ("3 * x", 3)
    assert [asked.body["temperature"] for asked in server.asked if asked.purpose == "draft"] == [0, 0.8, 0.8]
    assert solution.reason.startswith("The best of 3 drafts. It passes 3 of 3")


def test_retry_resamples_until_the_examples_pass_and_writes_no_tests(solve):
    solution, server = solve(STRATEGIES["retry"], ["x", "3 * x", "x + 8"])
    assert (expression_of(solution), server.purposes()) == ("3 * x", ["draft", "draft"])


def test_with_examples_off_nothing_runs_them(solve):
    solution, _ = solve(Recipe(guard=True, ensemble=3), ["3 * x"])
    assert {case.origin for case in solution.tests} == {"generated"}


def test_samples_share_no_draft(scripted):
    server = scripted(lambda asked: block(SOUND) if asked.purpose == "tests" else returning(asked.sample))
    program = codecot.CodeCoT(Recipe(ensemble=2, steps=0), model=server.connect())
    assert len({attempt.code for sample in (1, 2, 3) for attempt in program.solve(TASK, sample).attempts}) == 6


def test_recipes_share_their_requests(scripted):
    server = scripted(lambda asked: block(SOUND) if asked.purpose == "tests" else returning(len(server.asked) * 100))
    model = server.connect()
    costs = [codecot.CodeCoT(Recipe(steps=steps), model=model).solve(TASK).cost.requests for steps in (5, 3, 1, 0)]
    assert (costs, len(server.asked), model.spent.requests) == ([7, 5, 3, 1], 7, 7)


def test_the_result_is_a_program_that_runs(scripted):
    result = codecot.CodeCoT(model=scripted(lambda asked: returning("3 * x")).connect())(prompt=PROMPT)
    assert shared_sandbox().run_script(f"{result.code}\nprint(triple(5))").output == "15\n"


def test_a_prompt_without_a_function_is_refused_before_any_model_is_sought(monkeypatch):
    monkeypatch.setenv("CODECOT_MODEL", "local:/no/such.gguf")
    with pytest.raises(codecot.InputError, match="no function to implement"):
        codecot.CodeCoT()(prompt="Add two numbers.")


@pytest.mark.parametrize("obedient", ["3 * x - 1", "20 if x == 7 else 3 * x"])
def test_a_wrong_test_misleads_self_exam_but_not_the_guard(solve, obedient):
    script = {"drafts": ["3 * x"], "tests": f"{SOUND}\n{WRONG}", "repairs": [obedient]}
    assert expression_of(solve(Recipe(), **script)[0]) == obedient
    guarded, _ = solve(Recipe(guard=True), **script)
    assert expression_of(guarded) == "3 * x"
    assert guarded.attempts[1].undone
    assert "1 of them undone" in guarded.reason


@pytest.mark.parametrize(
    "repairs",
    [
        ["x + 4", "min(3 * x, 9)", "3 * x"],  # each fixes one more test
        ["x * 1", "x + 0", "3 * x"],  # the same wrong values, differently written: repairs are no witnesses
        ["x + 4", "x + 6", "3 * x"],  # the second is undone on the way
    ],
)
def test_the_guard_gets_there_when_the_tests_are_sound(solve, repairs):
    solution, _ = solve(Recipe(guard=True, steps=3), ["x"], repairs=repairs)
    assert (expression_of(solution), solution.verdict, solution.doubted) == ("3 * x", "passed", [])


def test_after_an_undone_repair_the_model_is_told_what_broke(solve):
    _, server = solve(Recipe(guard=True, steps=2), ["x + 4"], repairs=["x + 6", "3 * x"])
    current, _, undone = server.asked[-1].question.partition("tried and undone")
    assert "return x + 4" in current
    assert "assert triple(2) == 6" in undone
    assert "return x + 6" in undone


def test_a_boundary_fix_is_not_taken_for_hard_coding(solve):
    solution, _ = solve(
        Recipe(guard=True), ["3 * x * x // x"], f"{SOUND}\nassert triple(0) == 0", ["0 if x == 0 else 3 * x"]
    )
    assert solution.verdict == "passed"


def test_three_agreeing_drafts_doubt_a_test_and_spare_the_repair(solve):
    solution, server = solve(Recipe(guard=True, ensemble=3), ["3 * x", "x + x + x", "x * 3"], f"{SOUND}\n{WRONG}")
    assert [solution.tests[doubt.case].source for doubt in solution.doubted] == [WRONG]
    assert (solution.verdict, "refine" in server.purposes()) == ("passed", False)


def test_a_test_that_contradicts_an_example_is_doubted(solve):
    solution, server = solve(Recipe(guard=True, examples=True), ["3 * x"], "assert triple(4) == 13")
    assert "contradicts" in solution.doubted[0].reason
    assert "refine" not in server.purposes()


def test_an_example_outranks_the_generated_test_that_a_repair_breaks(solve):
    solution, _ = solve(Recipe(guard=True, examples=True), ["3 * x - 1"], WRONG, ["3 * x"])
    assert expression_of(solution) == "3 * x"


def test_a_repair_that_repeats_itself_gives_way_to_a_fresh_draft(solve):
    solution, server = solve(Recipe(guard=True), ["x", "3 * x"], repairs=["x  # fixed"])
    assert server.purposes() == ["draft", "tests", "refine", "draft"]
    assert expression_of(solution) == "3 * x"


def test_a_wrong_example_does_not_sink_right_code(scripted):
    prompt = PROMPT.replace("    12\n", "    12\n    >>> triple(7)\n    20\n")
    replies = {"draft": returning("3 * x"), "tests": block(SOUND), "refine": returning("3 * x - x % 2")}
    model = scripted(lambda asked: replies[asked.purpose]).connect()
    solution = codecot.CodeCoT(Recipe(guard=True, examples=True), model=model).solve(Task("Toy/slip", prompt, "triple"))
    assert expression_of(solution) == "3 * x"
    assert "breaks a test" in solution.attempts[1].undone


def test_a_draft_with_an_enormous_number_is_only_wrong(solve):
    solution, _ = solve(Recipe(guard=True), [f"0x{'9' * 5000}"], repairs=["3 * x"])
    assert solution.verdict == "passed"
