"""Links, Back and Forward, with the keyboard alone, in Chromium and in Firefox."""

import shutil
import time

import pytest
from support.firefox import firefox_page

VIEW = """{
  run: document.querySelector("#run")?.value,
  baseline: document.querySelector("#baseline")?.value,
  filter: document.querySelector("[name=filter]:checked")?.id.replace("filter-", ""),
  search: document.querySelector("#search")?.value,
  task: document.querySelector(".task[open]:has(.story) .id")?.textContent ?? "",
  focus: document.activeElement.querySelector(":scope > .id")?.textContent ?? "",
  notice: document.querySelector("#unknown:not([hidden])")?.textContent ?? "",
}"""


@pytest.fixture(params=["chromium", "firefox"])
def any_page(request, tmp_path):
    if request.param == "chromium":
        with request.getfixturevalue("browser").new_context() as context:
            yield context.new_page()
    elif program := shutil.which("firefox-esr") or shutil.which("firefox"):
        with firefox_page(program, tmp_path / "profile") as page:
            yield page
    else:
        pytest.skip("needs firefox on PATH")


def test_the_address_holds_the_view_and_back_steps_through_views(any_page, cli, make):
    page, folder = any_page, make("ablate", "study", "--grid", "steps=0-2")
    cli("report", folder)
    address = (folder / "report.html").as_uri()

    def shows(**wanted):
        for _ in range(600):
            view = page.evaluate(f"({VIEW})")
            if wanted.items() <= view.items():
                break
            time.sleep(0.05)
        assert {name: view.get(name) for name in wanted} == wanted

    def open_afresh(url):
        page.goto("about:blank")
        page.goto(url)

    open_afresh(f"{address}#run=vanilla&baseline=self-exam+steps%3D2")
    views = [{"run": "vanilla", "baseline": "self-exam steps=2", "filter": "all", "search": "", "task": ""}]
    shows(**views[0])
    for control, keys, change in (
        ("#run", ["ArrowUp"], {"run": "self-exam steps=2"}),  # the Run menu passes over the baseline
        ("#run", ["ArrowUp"], {"run": "self-exam"}),
        ("#filter-broken", ["ArrowRight"], {"filter": "failed"}),
        ("#search", "x + 10", {"search": "x + 10"}),
        (".task:not([hidden]) > summary", ["Enter"], {"task": "Toy/3"}),
    ):
        for key in keys:
            page.press(control, key)
        views.append(views[-1] | change)
        shows(**views[-1])
    page.press("nav a", "Enter")
    copied = page.evaluate("location.href")

    for view in views[-2::-1]:
        page.go_back()
        shows(**view)
    for view in views[1:]:
        page.go_forward()
        shows(**view)
    open_afresh(copied)
    shows(**views[-1], focus="Toy/3", notice="")

    open_afresh(f"{address}#run=steps%3D1&task=Toy%2F1")  # as the first release named the run
    shows(run="self-exam", task="Toy/1", focus="Toy/1", notice="")
    page.goto(f"{address}#run=vanilla&task=Toy/99&colour=red")
    shows(notice="This report has no task “Toy/99” and no part “colour”, which the link names. It shows vanilla.")
