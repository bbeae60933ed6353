import pytest

from codecot.datasets import load_dataset
from codecot.service import read_question

STUB = 'def double(x):\n    """Twice x."""\n'
WRAPPINGS = [
    "{}",
    "Please write a self-contained Python script that solves this problem:\n```python\n{}```",
    "\nRead the signature and docstring, and fully implement\nthe function. Reply with code only.\n\n{}",
    "Complete this function:\n\n{}\nReturn only the code. Thanks!",
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_humaneval_prompt_comes_out_of_its_wrapping_unchanged(wrapping):
    for problem in load_dataset("humaneval").problems:
        question = read_question([wrapping.format(problem.task.prompt)])
        assert question["prompt"].strip("\n") == problem.task.prompt.strip("\n")
        assert (question["entry_point"], question["tests"]) == (problem.task.entry_point, "")


def test_prose_that_says_what_the_code_must_do_is_kept():
    question = read_question([f"Implement `double`.\nRaise ValueError for negative numbers.\n```python\n{STUB}```"])
    assert question["prompt"] == f"# Raise ValueError for negative numbers.\n{STUB}"


@pytest.mark.parametrize("demand", ["It should return nothing.", "Do not use comments."])
def test_a_demand_in_everyday_words_is_kept(demand):
    assert read_question([f"```python\n{STUB}```\n{demand}"])["prompt"] == f"# {demand}\n{STUB}"


def test_a_system_message_counts_if_it_says_more_than_that_the_model_helps():
    instructions = "You are a helpful assistant good at coding.\nUse only the standard library."
    assert read_question([STUB], instructions=instructions)["prompt"] == f"# Use only the standard library.\n{STUB}"


def test_code_before_the_stub_stays_code():
    assert (
        read_question([f"```python\nK = 3\n```\nComplete this:\n```python\n{STUB}```"])["prompt"]
        == f"K = 3\n\n\n{STUB}"
    )


def test_a_later_message_in_plain_words_is_read_with_those_before_it():
    assert read_question([STUB, "Round it down."]) == {
        "task": f"{STUB}\n\nRound it down.",
        "entry_point": None,
        "tests": "",
    }


def test_a_later_stub_stands_alone():
    assert read_question(["def other():\n    pass\n", STUB]) == {"prompt": STUB, "entry_point": "double", "tests": ""}


def test_asserts_beside_a_stub_are_its_tests():
    question = read_question([f"```python\n{STUB}```\nIt must pass:\n```python\nassert double(2) == 4\n```"])
    assert (question["prompt"], question["tests"].strip()) == (STUB, "assert double(2) == 4")


def test_plain_words_take_their_function_from_their_asserts():
    message = "Write a function for the shared items.\nassert set(shared([1, 2], [2])) == {2}"
    question = read_question([message])
    assert (question["task"], question["entry_point"]) == (message, "shared")
    assert question["tests"].strip() == message.splitlines()[1]


@pytest.mark.parametrize("name", ["shared", "sum"])
def test_a_lone_docstring_with_an_assert_is_a_prompt(name):
    prompt = f'"""\nWrite a function for it.\nassert set({name}([1], [1])) == {{1}}\n"""\n'
    assert read_question([f"Solve this:\n```python\n{prompt}```"]) == {
        "prompt": prompt,
        "entry_point": name,
        "tests": "",
    }


def test_a_method_is_named_with_its_class():
    assert read_question(["class Stack:\n    def peek(self):\n        ...\n"])["entry_point"] == "Stack.peek"


@pytest.mark.parametrize("message", ["x is prime", "Make it faster:\n```python\ndef f(n):\n    return n\n```"])
def test_a_message_without_a_stub_is_plain_words(message):
    assert read_question([message]) == {"task": message, "entry_point": None, "tests": ""}
