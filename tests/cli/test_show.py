import json

from codecot.optimize.cogfile import Cog, write_cog
from codecot.recipe import STRATEGIES, Recipe


def test_the_prompts_shown_are_those_that_a_run_sends(cli, scripted, toy_dataset, tmp_path):
    write_cog(tmp_path / "best.cog", Cog(Recipe(shots=2, cot=False), "openai/scripted"))
    shown = json.loads(cli("show", tmp_path / "best.cog", "--json").out)
    model = scripted()
    cli("run", *model.flags, "--cog", tmp_path / "best.cog", "--dataset", toy_dataset, "--out", tmp_path / "run")

    assert shown["recipe"]["shots"] == 2
    sent = {asked.purpose: asked.messages[:-1] for asked in model.asked}
    assert {purpose: turns[:-1] for purpose, turns in shown["prompts"].items()} == sent
    assert shown["prompts"]["draft"][-1]["content"].endswith("Implement `<its function>`.")


def test_it_says_where_a_recipe_came_from_in_harmless_text(cli, tmp_path):
    write_cog(tmp_path / "best.cog", Cog(STRATEGIES["standard"], "openai/gpt-4o-mini", {"dataset": "\x1b[2Jmine"}))
    printed = cli("show", tmp_path / "best.cog").out

    assert "tuned on: openai/gpt-4o-mini\n  dataset: \\x1b[2Jmine" in printed
    assert [line for line in printed.splitlines() if line.startswith("Prompt")] == ["Prompt: draft"]
    assert cli("show", tmp_path / "missing.cog").code == 2
