import json
from dataclasses import replace
from pathlib import Path

import pandas
import pytest
from support.scripted import CutOff, Filtered, Raw, Refusal, block
from support.toy import toy_answer, toy_problem

from codecot.exchange import Cost
from codecot.studies.run_folder import read_run
from codecot.studies.summary import named, pool_seeds


@pytest.fixture
def run(cli, scripted, toy_dataset, tmp_path):
    server = scripted()

    def start(*flags, answer=toy_answer):
        server.answer = answer
        return cli("run", *server.flags, "--dataset", toy_dataset, "--out", tmp_path / "run", *flags)

    return start


def test_a_plain_run_has_an_interval_a_recipe_and_no_caveat(run):
    score, _, recipe, cost, unit_cost = run().out.splitlines()
    assert score == "pass@1   66.7% (95% interval 30.0 to 90.3)"
    assert recipe == "Recipe: one draft, with reasoning, checked by the model's tests, with one repair (self-exam)"
    assert cost.startswith("Cost: 16 requests")
    assert "tokens a task (95% interval" in unit_cost and "at the 95th percentile" in unit_cost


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
    assert finished.out.splitlines()[5:] == [
        "Incomplete: the scores leave out 1 that got no answer.",
        "Replies cut off at the token limit: 1. Raise --max-tokens to let them end.",
        "Empty replies: 1. A model that thinks first needs a higher --max-tokens, or --no-thinking.",
        "Answers with no usable tests: 1. Nothing checked them before grading.",
    ]


def test_a_failed_task_whose_own_solution_fails_is_named(run, toy_dataset):
    tasks = [toy_problem(2), toy_problem(3) | {"test": "def check(candidate):\n    assert candidate(1) == 0\n"}]
    toy_dataset.write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
    assert run().out.splitlines()[5:] == ["Broken task, still counted: Toy/3 fails its own solution (AssertionError)"]


def test_filtered_replies_are_counted_and_named_and_not_called_empty(run):
    finished = run("--steps", 0, answer=lambda asked: Filtered() if asked.function == "plus_3" else toy_answer(asked))
    assert (finished.code, finished.out.splitlines()[5:]) == (
        0,
        ["Replies that the provider's content filter withheld: 1, on Toy/3. They were graded as they came."],
    )


def test_the_versions_that_the_server_reported_are_shown(run):
    def answer(asked):
        choice = {"message": {"content": toy_answer(asked)}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 300, "completion_tokens": 20}
        return Raw({"model": f"scripted-v{asked.function[-1]}", "choices": [choice], "usage": usage})

    out = run("--steps", 0, "--limit", 2, answer=answer).out
    assert "openai/scripted answered as scripted-v0, scripted-v1. The scores mix these versions." in out


def test_an_escalating_run_gives_each_models_dollars_and_their_sum(run, scripted):
    strong = scripted(lambda asked: block(f"def {asked.function}(x):\n    return x + {asked.function[-1]}"))
    flags = ["--steps", 0, "--escalate", 1, "--examples", "--no-tests", "--price", "1,1", "--strong-price", "100,100"]
    flags += ["--strong-model", f"openai/scripted@{strong.url}"]
    summary = json.loads(run(*flags, "--json").out)
    cheap, dear = (Cost(**summary["escalation"][name]) for name in ("cheap_cost", "strong_cost"))
    assert (summary["passed"], summary["escalation"]["answers"], cheap.requests, dear.requests) == (6, 4, 6, 4)
    assert summary["cost"]["dollars"] == pytest.approx((cheap.tokens + 100 * dear.tokens) / 1e6)
    assert f"@{strong.url} 1 4 4 4 {dear.tokens:,} " in " ".join(run(*flags).out.split())


def test_a_run_shows_its_plus_score_and_writes_a_row_for_every_task(run, tmp_path):
    tasks = [toy_problem(0), toy_problem(3) | {"test": "def check(candidate):\n    assert candidate(0) == 9\n"}]
    (plus := tmp_path / "plus.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks), encoding="utf-8")
    assert "plus.jsonl, on the 2 tasks that it has: 1 of 2, 50.0%" in run("--plus-dataset", plus).out
    rows = pandas.read_csv(tmp_path / "run" / "results.csv")
    assert rows.passed.tolist() == [1, 1, 0, 1, 1, 0]
    assert rows.set_index("task_id").plus_passed.dropna().to_dict() == {"Toy/0": 1, "Toy/3": 0}


def test_a_replay_advises_no_flag_that_it_could_not_follow(cli, scripted, toy_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("codecot.reporting.study_files.cost_plot", lambda runs: None)
    flags, advice = ["--dataset", toy_dataset, "--limit", 1, "--out"], "--max-tokens"
    live = cli("run", "--steps", 0, *scripted(lambda asked: CutOff("")).flags, *flags, tmp_path / "live").out
    cli("store", "export", tmp_path / "replies.jsonl", "--from", tmp_path / "live")
    for command in (["run", "--steps", 0], ["ablate", "--grid", "steps=0"]):
        replayed = cli(*command, "--replay", tmp_path / "replies.jsonl", *flags, tmp_path / command[0]).out
        assert advice in live and advice not in replayed and "cut off at the token limit: 1." in replayed


@pytest.mark.parametrize(("temperature", "rows"), [(0.8, 1), (0.2, 2)])
def test_runs_are_pooled_only_if_nothing_but_the_seed_differs(temperature, rows):
    first = read_run(Path(__file__).parents[1] / "fixtures" / "run-v2")
    model = first.settings.model
    model = model.model_copy(update={"sampling": model.sampling.model_copy(update={"temperature": temperature})})
    second = replace(first, settings=first.settings.model_copy(update={"seed": 1, "model": model}))
    assert len(pool_seeds(named([first, second]))) == rows
