import logging
from pathlib import Path

import pytest
from support.scripted import NAME
from support.toy import toy_problem

import codecot
from codecot.optimize.cogfile import Cog, read_cog, warn_if_other_model, write_cog
from codecot.recipe import Recipe

# Written by `cognify optimize` with the scripted model, so its scores say nothing of any real one.
FIXTURE = Path(__file__).parents[1] / "fixtures" / "cognify-scripted-v1.cog"


@pytest.fixture
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("codecot"), "propagate", True)
    return caplog


def test_a_version_1_file_of_cognifys_opens_and_runs(scripted, monkeypatch, notices):
    model = scripted()
    for name, value in model.environment.items():
        monkeypatch.setenv(name, value)
    assert (read_cog(FIXTURE).model, read_cog(FIXTURE).origin["optimizer"]) == (NAME, "cognify")
    program = codecot.load(FIXTURE)
    assert program.recipe == Recipe(shots=2, cot=False, ensemble=1, steps=2)
    assert "return x + 1\n" in program(prompt=toy_problem(1)["prompt"]).code
    assert (model.purposes().count("refine"), model.asked[0].shots) == (1, 2)
    assert not notices.messages


def test_the_file_never_chooses_the_model_and_another_is_noted_once(scripted, tmp_path, notices):
    write_cog(tmp_path / "paid.cog", Cog(Recipe(), "openai/dear-model"))
    model = scripted().connect()
    assert [codecot.load(tmp_path / "paid.cog", model).model for _ in range(2)] == [model, model]
    assert len(notices.messages) == 1
    assert "tuned on 'openai/dear-model'" in notices.messages[0]


@pytest.mark.parametrize(("tuned_on", "count"), [("local", 0), ("local:a/b", 0), ("local:a/c", 1)])
def test_local_and_its_resolved_name_are_one_model(notices, tuned_on, count):
    warn_if_other_model(Cog(Recipe(), tuned_on), "local:a/b")
    assert len(notices.messages) == count
