"""The first screen, the tables and the tasks."""

import io
import json
import re

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader
from support.misled import misled_answer
from support.report_page import listed, opened, setting
from support.scripted import Refusal, block
from support.toy import toy_problem

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!-- {{ 7 * 7 }} &amp;"


def right_with_reasoning(asked):
    """The plain prompt passes two of the toy tasks, and reasoning passes them all."""
    number = int(asked.function.removeprefix("plus_"))
    if asked.purpose == "tests":
        return misled_answer(asked)
    return block(f"def {asked.function}(x):\n    return x + {number + (not asked.cot and number > 1)}")


def test_the_first_screen_gives_the_best_run_its_gain_and_its_cost(visit, make):
    grid = ["--table", 4, "--grid", "strategy=standard,vanilla,self-exam"]
    page = visit(make("ablate", "study", *grid, answer=right_with_reasoning))
    for width, height in ((1280, 720), (390, 664)):
        page.set_viewport_size({"width": width, "height": height})
        for words in (
            "5 runs of openai/scripted on 6 tasks of toy.jsonl",
            "vanilla scored highest, but within noise of",
            "66.7 points more than the plain prompt (standard) at 33.3%, and within noise",
            "times the tokens of standard",
        ):
            expect(page.locator("#answer").get_by_text(words)).to_be_in_viewport(ratio=1)
        # A plot's smallest text is 9 points, and so it needs to be shown at nearly its own size.
        plot = page.locator("#answer img")
        expect(plot).to_have_js_property("complete", True)
        page.wait_for_function("image => image.width > 0.9 * image.naturalWidth > 0", arg=plot.element_handle())
    assert page.locator(".scores .badge", has_text="best").count() == 0
    terms = ["standard:", "vanilla:", "self-exam:", "shots:", "pass@1:"]
    assert page.locator(".terms dt").all_text_contents() == terms

    names = ["self-exam", "self-exam shots=2", "standard", "vanilla", "vanilla shots=2"]
    assert page.locator("#run option").all_text_contents() == names
    assert page.locator("#baseline option").all_text_contents() == ["Its own first draft", *names]
    page.get_by_role("link", name="4 fixed").first.click()
    assert listed(page) == ["Toy/2", "Toy/3", "Toy/4", "Toy/5"]
    answers = opened(page, "Toy/3").locator(".answer")
    expect(answers.nth(0)).to_contain_text(re.compile(r"vanilla.*right.*x \+ 3", re.DOTALL))
    expect(answers.nth(1)).to_contain_text(re.compile(r"standard.*wrong.*x \+ 4.*== 503", re.DOTALL))

    # On a phone nothing scrolls sideways, so each figure is under its row's name.
    page.locator(".more").evaluate_all("all => all.forEach(each => each.open = true)")
    assert page.locator("html, section, table").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")


def test_on_paper_the_tables_are_open_and_the_list_names_its_run(visit, make):
    page = visit(make("ablate", "study", "--table", 3, "--table", 4), "#run=self-exam&baseline=vanilla&filter=failed")
    page.emulate_media(color_scheme="dark")
    text = " ".join(" ".join(each.extract_text() for each in PdfReader(io.BytesIO(page.pdf())).pages).split())
    for title in page.locator("#results summary").all_text_contents():
        assert title in text
    for row in page.locator("#table3 tbody tr, #table4 tbody tr").all():  # a phone's would have a label on each cell
        assert "".join(row.text_content().split()) in text.replace(" ", "")
    assert "ours pass@1 50.0" in text
    assert "Showing 3 of the 6 tasks of self-exam, against vanilla, only those failed." in text
    assert "The run's recipe is one draft, with reasoning, checked by the model's tests, with one repair." in text
    assert page.locator(".more[open]").count() == 0


def test_the_chosen_draft_comes_first_and_an_id_stays_whole_on_a_phone(visit, make, toy_dataset):
    toy_dataset.write_text(json.dumps(toy_problem(1) | {"task_id": "BigCodeBench/1139"}), encoding="utf-8")

    def answer(asked):  # only the last draft passes the example, and only the others pass the generated tests
        if asked.purpose == "tests":
            return block("assert plus_1(1) == 1\nassert plus_1(2) == 2")
        return block(f"def plus_1(x):\n    return x + {int(asked.sample == 11)}  # {asked.sample}")

    page = visit(make("run", "run", "--ensemble", 12, "--examples", "--steps", 0, answer=answer))
    page.set_viewport_size({"width": 320, "height": 600})
    assert page.locator(".id").bounding_box()["height"] < 30
    task = opened(page, "BigCodeBench/1139")
    expect(task.locator(".attempt h3").first).to_contain_text(re.compile("Draft 12.*chosen"))
    heading = task.locator(".tests th").nth(1)
    expect(heading).to_have_text("D12chosen")
    assert heading.bounding_box()["x"] + heading.bounding_box()["width"] < 320
    assert task.locator(".tests td:nth-child(2)").all_text_contents() == ["✓", "✗", "✗"]
    expect(task).to_contain_text("examples outrank generated tests")


def test_a_study_has_tables_an_audit_and_filters(visit, make):
    page = visit(make("ablate", "study", "--grid", "steps=0,1"), "#run=self-exam&baseline=first-draft")
    expect(page.locator("#results details table").first).to_contain_text("50.0 (18.8-81.2)")
    expect(page.locator("#audit tbody tr")).to_contain_text(re.compile(r"self-exam.*3/12", re.DOTALL))
    assert setting(page, "Temperature") == ["0 for 16 requests", "0 for 6 requests"]

    page.get_by_role("radio", name="All").focus()
    for wanted in (["Toy/1"], ["Toy/3"], ["Toy/2", "Toy/3", "Toy/5"]):
        page.keyboard.press("ArrowRight")
        assert listed(page) == wanted
    page.get_by_label("Search").fill("X + 10")
    assert listed(page) == ["Toy/3"]

    page.get_by_label("Search").fill("")
    page.get_by_label("Fixed").check()
    page.select_option("#run", label="vanilla")
    expect(page.locator("#shown")).to_have_text("No task matches.")
    page.select_option("#baseline", label="self-exam")
    assert listed(page) == ["Toy/3"]


def test_wrong_examples_ungraded_versions_and_long_tests_are_shown_as_they_are(visit, make, toy_dataset):
    problem = toy_problem(1)
    problem["prompt"] = problem["prompt"].replace("    11\n", "    12\n")
    problem["test"] = f"def check(candidate):\n    assert candidate(len({'x' * 3000!r})) == (\n        3001\n    )\n"
    toy_dataset.write_text(json.dumps(problem), encoding="utf-8")

    def answer(asked):
        return block(f"def plus_1(x):\n    return x + {5 + asked.sample}")

    page = visit(make("run", "run", "--strategy", "retry", "--ensemble", 2, answer=answer))
    task = opened(page, "Toy/1")
    expect(task.locator("td:has(.wrong)")).to_contain_text(re.compile("== 12.*example", re.DOTALL))
    expect(page.locator("#audit")).to_contain_text("Toy/1")
    assert task.locator(".attempt .badge").all_text_contents() == ["chosen", "wrong", "not graded"]
    expect(task.locator(".answer .error")).to_contain_text(re.compile(r"xx \.\.\. xx.*== \(\s+3001"))
    assert setting(page, "Temperature") == ["0 for 1 request, 0.8 for 1 request"]


def test_a_task_tells_its_whole_story(visit, make):
    folder = make("run", "run")
    page = visit(folder, "#run=run&task=Toy/3")
    task = page.locator(".task[open]")
    expect(task.locator(".reason")).to_contain_text("Repair 1. The last repair.")
    assert task.locator("del, ins").all_text_contents() == ["-    return x + 3", "+    return x + 10"]
    assert task.locator(".attempt .badge").all_text_contents() == ["chosen", "wrong", "right"]
    assert task.locator(".reasoning").last.text_content() == "Thinking about the draft."
    error = task.locator(".attempt .error").text_content()
    assert error == "assert plus_3(4) == 14\nExpected: 14\nActual:   7\nAssertionError"
    assert task.locator("td:has(.wrong) pre").all_text_contents() == ["assert plus_3(4) == 14"]
    row = json.loads((folder / "results.jsonl").read_text(encoding="utf-8").splitlines()[3])
    sent = [message["content"] for exchange in row["solution"]["exchanges"] for message in exchange["messages"]]
    assert sorted(task.locator(".message").all_text_contents()) == sorted(sent)


def test_runs_side_by_side_with_doubts_samples_and_gaps(visit, make, tmp_path):
    def answer(asked):
        if asked.function == "plus_0":
            return Refusal(500, "out of order")
        return block("assert plus_4(10) == 99") if asked.purpose == "tests" else misled_answer(asked)

    make("run", "runs/guarded", "--strategy", "guarded", answer=answer)
    make("run", "runs/sampled", "--samples", 2, "--steps", 0)
    page = visit(tmp_path / "runs")
    expect(page.locator("#answer .warning")).to_contain_text("guarded is incomplete: 1 not answered")
    expect(page.locator(".scores")).to_contain_text("on 5 tasks")
    expect(page.locator(".scores")).to_contain_text("[examples]")
    page.select_option("#run", label="guarded")
    expect(opened(page, "Toy/4").locator(".doubt")).to_contain_text(re.compile("doubted .*example"))
    expect(opened(page, "Toy/0")).to_contain_text(re.compile("not scored.*out of order"))
    page.get_by_role("radio", name="Failed").check()
    assert "Toy/0" not in listed(page)

    page.select_option("#run", label="vanilla, 2 samples")
    expect(page.locator("fieldset")).to_contain_text("passed less")
    expect(page.locator("fieldset")).not_to_contain_text("broken")
    task = opened(page, "Toy/5")
    task.get_by_label("Sample").select_option(label="2: failed")
    expect(task).to_contain_text("0 of 2 passed")
    expect(task).to_contain_text("Prompt as sent, at temperature 0.8")
    page.reload()
    expect(page.locator(".story select")).to_have_value("2")


def test_markup_in_replies_and_names_stays_text(visit, make, toy_dataset):
    toy_dataset.write_text(json.dumps(toy_problem(1) | {"task_id": MARKUP}), encoding="utf-8")

    def answer(asked):
        if asked.purpose == "tests":
            return block(f"assert plus_1(1) == {MARKUP!r}")
        return f"See {MARKUP}\u202e\n" + block(f"def plus_1(x):\n    raise ValueError({asked.purpose + MARKUP!r})")

    page = visit(make("run", "<b>run", answer=answer))
    task = opened(page, MARKUP)
    assert task.locator(".reasoning").first.text_content() == f"See {MARKUP}\\u202e"
    expect(task.locator(".attempt .error").last).to_contain_text(f"ValueError: draft{MARKUP}")
    assert (page.title(), page.locator("h1").text_content()) == ("<b>run · codecot report", "<b>run")
    assert page.locator("img").count() == 0
    assert page.locator("meta[http-equiv]").get_attribute("content").startswith("default-src 'none';")
