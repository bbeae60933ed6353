"""The page is opened in a real browser, with its content security policy in force."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.misled import misled_answer
from support.scripted import Refusal, block
from support.toy import toy_problem

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><!-- {{ 7 * 7 }} &amp;"
QUIET = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *QUIET.split()])


@pytest.fixture
def visit(browser, cli):
    """Reports on a folder and opens the page, which must ask for nothing else and log no complaint."""
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))

    def open_report(folder, address=""):
        assert cli("report", folder).code == 0
        page.goto((folder / "report.html").as_uri() + address)
        page.wait_for_selector(".task")
        return page

    yield open_report
    page.close()
    assert (complaints, [url for url in requests if "/report.html" not in url and not url.startswith("data:")]) == (
        [],
        [],
    )


@pytest.fixture
def make(cli, scripted, toy_dataset, tmp_path):
    def start(command, name, *flags, answer=misled_answer):
        cli(command, *scripted(answer).flags, "--dataset", toy_dataset, "--out", tmp_path / name, *flags)
        return tmp_path / name

    return start


def listed(page):
    return page.locator(".task:visible .id").all_text_contents()


def opened(page, task_id):
    task = page.locator(".task", has=page.get_by_text(task_id, exact=True))
    task.locator("> summary").press("Enter")
    task.locator(".story").wait_for()
    return task


def test_a_study_has_tables_plots_an_audit_and_filters(visit, make):
    page = visit(make("ablate", "study", "--table", 3))
    expect(page.locator("table.study").first).to_contain_text("50.0 (18.8-81.2)")
    assert page.locator(".plots img").evaluate_all("images => images.map(i => i.naturalWidth > 0)") == [True, True]
    expect(page.locator("#audit tbody tr").first).to_contain_text(re.compile(r"1 step.*25\.0%\s+3 of 12", re.DOTALL))

    page.select_option("#run", label="1 step")
    page.get_by_label("All").focus()
    for wanted in (["Toy/1"], ["Toy/3"], ["Toy/2", "Toy/3", "Toy/5"]):
        page.keyboard.press("ArrowRight")
        assert listed(page) == wanted
    page.get_by_label("Search").fill("X + 10")
    assert listed(page) == ["Toy/3"]

    page.get_by_label("Search").fill("")
    page.get_by_label("Fixed").check()
    page.select_option("#run", label="0 steps")
    expect(page.locator("#shown")).to_have_text("No task matches.")
    page.select_option("#baseline", label="1 step")
    assert listed(page) == ["Toy/3"]

    page.set_viewport_size({"width": 360, "height": 700})
    opened(page, "Toy/3")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_task_tells_its_whole_story(visit, make):
    folder = make("run", "run")
    page = visit(folder, "#run=run&task=Toy/3")
    task = page.locator(".task[open]")
    expect(task.locator(".facts")).to_contain_text("Repair 1. The last repair.")
    assert task.locator("del, ins").all_text_contents() == ["-    return x + 3", "+    return x + 10"]
    assert task.locator(".attempt .badge").all_text_contents() == ["right", "chosen", "wrong"]
    assert task.locator(".reasoning").first.text_content() == "Thinking about the draft."
    assert task.locator(".error").text_content() == "assert plus_3(4) == 14\nExpected: 14\nActual:   7\nAssertionError"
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
    expect(page.locator("#results .warning")).to_contain_text("guarded is incomplete: 1 not answered")
    expect(page.locator("#scores")).to_contain_text("Against sampled, on 5 tasks.")
    expect(page.locator("#scores")).to_contain_text("ran the docstrings' examples")
    expect(opened(page, "Toy/4").locator(".doubt")).to_contain_text(re.compile("doubted .*example"))
    expect(opened(page, "Toy/0")).to_contain_text(re.compile("not scored.*out of order"))
    page.get_by_role("radio", name="Failed").check()
    assert "Toy/0" not in listed(page)

    page.select_option("#run", label="sampled")
    task = opened(page, "Toy/5")
    task.get_by_label("Sample").select_option(label="2: failed")
    expect(task).to_contain_text("0 of 2 passed")
    expect(task).to_contain_text("Prompt as sent, at temperature 0.8")


def test_markup_in_replies_and_names_stays_text(visit, make, toy_dataset):
    toy_dataset.write_text(json.dumps(toy_problem(1) | {"task_id": MARKUP}), encoding="utf-8")

    def answer(asked):
        if asked.purpose == "tests":
            return block(f"assert plus_1(1) == {MARKUP!r}")
        return f"{MARKUP}\u202e\n" + block(f"def plus_1(x):\n    raise ValueError({asked.purpose + MARKUP!r})")

    page = visit(make("run", "<b>run", answer=answer))
    task = opened(page, MARKUP)
    assert task.locator(".reasoning").first.text_content() == MARKUP + "\\u202e"
    expect(task.locator(".error").first).to_contain_text(f"ValueError: draft{MARKUP}")
    assert (page.title(), page.locator("h1").text_content()) == ("<b>run · codecot report", "<b>run")
    assert page.locator("img").count() == 0
    assert page.locator("meta[http-equiv]").get_attribute("content").startswith("default-src 'none';")


def test_without_its_data_set_the_audit_is_left_out_with_a_note(cli, make, toy_dataset, tmp_path):
    folder, out = make("run", "run"), tmp_path / "page.html"
    moved = toy_dataset.rename(tmp_path / "moved.jsonl")
    for flags, cause in (([], "There is no data set"), (["--dataset", "humaneval"], "hash differs")):
        finished = cli("report", folder, "--out", out, *flags)
        assert (finished.code, finished.out) == (0, f"{out}\n")
        assert cause in finished.err and cause in out.read_text(encoding="utf-8")
    assert cli("report", folder, "--out", out, "--dataset", moved).err == ""
    assert "3 of 12" in out.read_text(encoding="utf-8")


def test_what_runs_share_is_kept_once(cli, make, tmp_path):
    def size():
        cli("report", tmp_path / "runs")
        return len(re.search(r'id="data"[^>]*>([^<]+)', (tmp_path / "runs/report.html").read_text(encoding="utf-8"))[1])

    first = make("run", "runs/first")
    alone = size()
    shutil.copytree(first, tmp_path / "runs/second")
    assert size() < 1.02 * alone


def test_bad_input_is_refused_and_one_damaged_run_is_named(cli, make, tmp_path):
    good = make("run", "runs/good", "--limit", 1)
    bad = shutil.copytree(good, tmp_path / "runs/bad")
    (bad / "results.jsonl").write_text("{", encoding="utf-8")
    finished = cli("report", tmp_path / "runs")
    assert finished.code == 0 and f"Left out: {bad / 'results.jsonl'}, line 1, is damaged" in finished.err
    for arguments, complaint in (
        ([bad], "is damaged"),
        ([tmp_path / "nowhere"], "is not a folder"),
        ([tmp_path / "store"], "no answered run"),
        ([good, "--out", good / "results.jsonl"], "would overwrite"),
        ([good, "--out", good], "is a folder"),
    ):
        finished = cli("report", *arguments)
        assert finished.code == 2 and complaint in finished.err
