import json

import pytest
from support.scripted import CutOff, Refusal
from support.toy import toy_answer, toy_problem


@pytest.fixture
def run(cli, scripted, toy_dataset, tmp_path):
    def start(*flags, answer=toy_answer):
        return cli("run", *scripted(answer).flags, "--dataset", toy_dataset, "--out", tmp_path / "run", *flags)

    return start


def test_a_plain_run_has_an_interval_a_recipe_and_no_caveat(run):
    score, _, recipe, cost = run().out.splitlines()
    assert score == "pass@1   66.7% (95% interval 30.0 to 90.3)"
    assert recipe == "Recipe: self-exam (shots=1 cot=on ensemble=1 steps=1 guard=off examples=off tests=on)"
    assert cost.startswith("Cost: 16 requests")


def test_examples_and_sampling_are_labelled(run):
    out = run("--examples", "--samples", 5, "--temperature", 0.6, "--limit", 2).out
    assert "pass@5   100.0% (95% interval 34.2 to 100.0)" in out
    assert "examples were executed" in out and "Drafts were sampled at temperature 0.6." in out


def test_replies_that_were_no_use_and_missing_answers_are_named(run):
    trouble = {
        ("plus_0", "tests"): "I would rather not.",
        ("plus_1", "draft"): CutOff("```python\ndef plus_1(x):\n    return x +"),
        ("plus_2", "draft"): "",
        ("plus_3", "draft"): Refusal(500),
    }
    finished = run(answer=lambda asked: trouble.get((asked.function, asked.purpose), toy_answer(asked)))
    assert finished.code == 1
    assert finished.out.splitlines()[4:] == [
        "Incomplete: the scores leave out 1 that got no answer.",
        "Replies cut off at the token limit: 1. Raise --max-tokens to let them end.",
        "Empty replies: 1. A model that thinks first needs a higher --max-tokens, or --no-thinking.",
        "Answers with no usable tests: 1. Nothing checked them before grading.",
    ]


def test_a_failed_task_whose_own_solution_fails_is_named(run, toy_dataset):
    tasks = [toy_problem(2), toy_problem(3) | {"test": "def check(candidate):\n    assert candidate(1) == 0\n"}]
    toy_dataset.write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
    assert run().out.splitlines()[4:] == ["Broken task, still counted: Toy/3 fails its own solution (AssertionError)"]
