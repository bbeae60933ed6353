"""A search's page says what to deploy, whichever optimizer and version made the search."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.scripted import block
from support.toy import write_toy_dataset

from codecot.optimize.cogfile import read_cog
from codecot.recipe import Recipe
from codecot.reporting.searches import read_search

FIXTURES = Path(__file__).parents[1] / "fixtures"


def report_on(cli, folder):
    finished = cli("report", folder)
    assert finished.code == 0 and "Left out" not in finished.err
    return (folder / "report.html").read_text(encoding="utf-8")


def command_in(page):
    command = re.search(r'<pre class="command">(.*?)</pre>', page)[1]
    return shlex.split(html.unescape(re.sub("</?span>", "", command)))


@pytest.mark.parametrize(
    "name", ["search-v1-default-space", "search-v2", "cognify-v1/full", "cognify-v2", "cognify-v3"]
)
def test_a_released_search_gets_its_winners_file_and_a_command(cli, tmp_path, name):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "optimized" / "it's <b> $(here)")
    page = report_on(cli, folder.parent)
    _, _, flag, file, *_ = command_in(page)
    assert flag == "--cog" and Path(file).is_relative_to(folder)
    assert read_cog(Path(file)).recipe.in_words() in html.unescape(page)
    front = page.partition('id="front"')[2].partition("</table>")[0]
    assert front.count(".cog") == front.count("<tr class") > 0


def test_an_old_cognify_search_shows_its_trials_in_tokens_and_names_its_server(cli, tmp_path):
    folder = shutil.copytree(FIXTURES / "cognify-v2", tmp_path / "cognify")
    page = report_on(cli, folder)
    assert "compared 2 recipes" in page and ">1/2<" in page and ">196 tokens<" in page and "flatter" in page
    assert command_in(page)[4:] == ["--model", "openai/scripted@http://127.0.0.1:37691/v1"]

    (folder / "recipe/opt_logs.json").write_text('{"recipe_0": 3}', encoding="utf-8")
    assert "opt_logs.json is damaged" in cli("report", folder).err
    shutil.rmtree(folder / "optimized_workflow_details")
    finished = cli("report", folder)
    assert finished.code == 2 and "has no winner yet" in finished.err


def test_a_search_with_no_test_run_says_that_its_scores_flatter(cli, tmp_path):
    folder = shutil.copytree(FIXTURES / "search-v1", tmp_path / "search")
    assert "flatter" in report_on(cli, folder)
    manifest = json.loads((folder / "search.json").read_text(encoding="utf-8"))
    (folder / "search.json").write_text(json.dumps(manifest | {"result": None}), encoding="utf-8")
    finished = cli("report", folder)
    assert finished.code == 2 and "has no winner yet" in finished.err


@pytest.mark.parametrize(
    ("evidence", "checks"),
    [
        ({"generated tests": 1}, "the model's tests"),
        ({"user tests": 1}, "your tests"),
        ({"user tests": 0.6, "generated tests": 0.4}, "your tests or the model's tests"),
    ],
)
def test_a_recipe_is_said_to_be_checked_by_the_tests_that_decided(evidence, checks):
    result = read_search(FIXTURES / "search-v2")
    result.evidence = evidence
    assert f"checked by {checks}, with" in result.words(result.winner.model_copy(update={"recipe": Recipe()}))


@pytest.mark.slow
def test_the_first_screen_has_the_ladder_its_file_and_its_rivals(visit, cli, scripted, toy_dataset, tmp_path):
    def answer(asked):  # one model knows two tasks in three, and the other knows the rest
        number = int(asked.function.removeprefix("plus_"))
        is_right = (number % 3 > 0) == (asked.body["model"] == "cheap")
        return block(f"def {asked.function}(x):\n    return x + {number + (not is_right)}")

    server, folder = scripted(answer, models=("cheap", "dear")), tmp_path / "search"
    models = [f"--model=openai/{name}@{server.url}" for name in ("cheap", "dear")] + ["--price=1,1", "--price=3,3"]
    write_toy_dataset(toy_dataset, tasks=60)
    assert cli("optimize", *models, "--dataset", toy_dataset, "--out", folder).code == 0
    rungs = json.loads((folder / "search.json").read_text(encoding="utf-8"))["result"]["rungs"]

    page = visit(folder)
    page.set_viewport_size({"width": 1280, "height": 720})
    for selector, words in (
        ("h2", "from cheap, then .* from dear"),
        (".lead", "is ahead of"),
        (".command", "best.cog"),
        (".ladder", f"Answered {rungs[0]['answered']},.*Answered {rungs[1]['answered']},"),
    ):
        expect(page.locator(f"#answer {selector}")).to_contain_text(re.compile(words, re.DOTALL))
        expect(page.locator(f"#answer {selector}")).to_be_in_viewport(ratio=1)
    first, second = (bar.bounding_box() for bar in page.locator("#answer .answered").all())
    assert first["width"] / second["width"] == pytest.approx(rungs[0]["answered"] / rungs[1]["answered"], rel=0.02)
    assert second["x"] == pytest.approx(first["x"] + first["width"], abs=1)

    page.locator(".command").click()
    flags = shlex.split(page.evaluate("String(getSelection())"))[2:]
    again = cli("run", *flags, "--dataset", toy_dataset, "--limit", 3, "--out", tmp_path / "run", "--json")
    assert json.loads(again.out)["passed"] == 3
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator("html, section, table").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
