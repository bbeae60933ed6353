import json
import pickle
import subprocess
import sys
from pathlib import Path

import dspy
import pytest
from support.scripted import NAME, block
from support.toy import CANONICAL_MARK, HIDDEN_MARK, toy_problem, write_toy_dataset

import codecot

EXAMPLE = Path(__file__).parents[2] / "examples" / "bootstrap.py"
PROMPT = toy_problem(1)["prompt"]


def test_humaneval_splits_carry_no_hidden_test():
    train, val, test = codecot.splits()
    assert (len(train), len(val), len(test)) == (40, 20, 104)
    assert set(train[0].keys()) == {"task_id", "prompt", "entry_point", "dataset"}
    assert set(train[0].inputs().keys()) == {"prompt", "entry_point"}


def test_evaluate_scores_by_the_hidden_tests(scripted, toy_dataset):
    examples = [example for split in codecot.splits(toy_dataset) for example in split]
    program = codecot.CodeCoT(codecot.Recipe(steps=1), model=scripted().connect())
    assert dspy.Evaluate(devset=examples, metric=codecot.metric)(program).score == pytest.approx(66.67)


def test_the_metric_takes_any_program_that_returns_code(toy_dataset):
    example = next(e for split in codecot.splits(toy_dataset) for e in split if e.task_id == "Toy/2")
    assert codecot.metric(example, dspy.Prediction(code=block("def plus_2(x):\n    return x + 2")))
    assert not codecot.metric(example, dspy.Prediction(code="def plus_2(x):\n    return x"))


def test_the_bootstrap_example_tunes_demos_that_reach_the_prompt(scripted, tmp_path, monkeypatch):
    server, dataset = scripted(), write_toy_dataset(tmp_path / "toy.jsonl", tasks=16)
    for name, value in {**server.environment, "CODECOT_DATASET": str(dataset)}.items():
        monkeypatch.setenv(name, value)
    done = subprocess.run([sys.executable, EXAMPLE, tmp_path / "tuned.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "On val:" in done.stdout

    program = codecot.CodeCoT()
    program.load(tmp_path / "tuned.json")
    program(prompt=toy_problem(99)["prompt"])
    draft = next(asked for asked in server.asked if (asked.function, asked.purpose) == ("plus_99", "draft"))
    assert draft.shots == 2
    assert "def plus_" in draft.messages[2]["content"]
    sent_and_saved = json.dumps([asked.body for asked in server.asked]) + (tmp_path / "tuned.json").read_text()
    assert HIDDEN_MARK not in sent_and_saved
    assert CANONICAL_MARK not in sent_and_saved


def test_save_and_load_keep_the_recipe_and_tuned_instructions(scripted, tmp_path):
    server = scripted()
    program = codecot.CodeCoT(codecot.Recipe(cot=False, steps=2))
    assert [name for name, _ in program.named_predictors()] == [
        "draft.predict",
        "test_writer.predict",
        "refine.predict",
    ]
    for name, predictor in program.named_predictors():
        predictor.signature = predictor.signature.with_instructions(f"Tuned for {name}.")
    program.set_lm(server.connect())
    program.save(tmp_path / "program.json")

    loaded = codecot.CodeCoT(model=server.connect())
    loaded.load(tmp_path / "program.json")
    loaded(prompt=PROMPT)
    assert loaded.recipe == program.recipe
    assert [asked.system.splitlines()[0] for asked in server.asked] == [
        "Tuned for draft.predict.",
        "Tuned for test_writer.predict.",
        "Tuned for refine.predict.",
    ]


def test_a_language_model_configured_in_dspy_is_used(scripted):
    server = scripted()
    lm = dspy.LM(NAME, api_base=server.url, api_key="none", model_type="chat", cache=False)
    with dspy.context(lm=lm):
        result = codecot.CodeCoT()(prompt=PROMPT)
    assert result.verdict == "passed"
    assert server.purposes() == ["draft", "tests", "refine"]
    assert len(lm.history) == 3


def test_our_model_serves_other_dspy_programs_from_the_store(scripted):
    server = scripted(lambda asked: "<answer>blue</answer>")
    with dspy.context(lm=server.connect()):
        answers = [dspy.Predict("question -> answer")(question="Colour?").answer for _ in range(2)]
    assert answers == ["blue", "blue"]
    assert len(server.asked) == 1


def test_a_pickled_model_reconnects_and_holds_no_key(scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1234")
    pickled = pickle.dumps(scripted(key="sk-secret-1234").connect())
    assert b"sk-secret" not in pickled
    assert codecot.CodeCoT(model=pickle.loads(pickled))(prompt=PROMPT).verdict == "passed"
