"""Fills in the template. Everything that the page needs is inside it, and its policy lets nothing else in."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import jinja2

from codecot.reporting.html.browser_data import browser_data
from codecot.reporting.html.contents import Contents, Entry
from codecot.reporting.html.packing import pack
from codecot.reporting.tables import tables_of
from codecot.studies.audit import sum_up
from codecot.studies.comparison import Comparison, compare
from codecot.studies.summary import caveats
from codecot.terminal import printable
from codecot.wording import counted


class Standing(NamedTuple):
    entry: Entry
    baseline: Entry
    comparison: Comparison | None


class Plot(NamedTuple):
    caption: str
    base64: str


def render(contents: Contents) -> str:
    style, script = _read("style.css"), _read("task.js") + _read("browser.js")
    audits = [(entry.name, audit) for entry in contents.entries if (audit := sum_up(entry.audits.values())).tasks]
    left_out: dict[str, list[str]] = {}
    for name, audit in audits:
        if note := audit.left_out_in_words():
            left_out.setdefault(note, []).append(name)
    templates = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = templates.from_string(_read("page.html")).render(
        contents=contents,
        subtitle=_subtitle(contents.entries),
        tables=[table for study in contents.studies for table in tables_of(study)],
        standings=list(_standings([entry for entry in contents.entries if not entry.in_study])),
        plots=list(_plots(contents.entries)),
        audits=audits,
        left_out=left_out,
        caveats=caveats,
        data=pack(browser_data(contents)),
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_hashed(style)}; script-src {_hashed(script)}; "
        "base-uri 'none'; form-action 'none'",
    )
    return printable(page)


def _read(name: str) -> str:
    return files("codecot.reporting.html").joinpath(name).read_text(encoding="utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _subtitle(entries: list[Entry]) -> str:
    settings = [entry.run.settings for entry in entries]
    tasks = len({(each.dataset_sha256, task_id) for each in settings for task_id in each.task_ids})
    models = ", ".join(dict.fromkeys(each.model.name for each in settings))
    datasets = ", ".join(dict.fromkeys(each.dataset for each in settings))
    runs = f" · {len(entries)} runs" if len(entries) > 1 else ""
    return f"{models} · {counted(tasks, 'task')} of {datasets}{runs}"


def _on_the_same_tasks(entries: list[Entry]) -> list[list[Entry]]:
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.run.settings.dataset_sha256, *entry.run.settings.task_ids), []).append(entry)
    return list(groups.values())


def _standings(entries: list[Entry]) -> Iterator[Standing]:
    """Each run is set against the cheapest on its tasks, since the question is whether the extra cost buys anything."""
    for group in _on_the_same_tasks(entries):
        baseline = min(group, key=lambda entry: (entry.run.missing, entry.run.cost.tokens / len(entry.run.results)))
        yield Standing(baseline, baseline, None)
        for entry in group:
            if entry is not baseline:
                is_paired = entry.run.by_task().keys() & baseline.run.by_task().keys()
                yield Standing(entry, baseline, compare(baseline.run, entry.run) if is_paired else None)


def _plots(entries: list[Entry]) -> Iterator[Plot]:
    """They are images, not elements, so that their styles need no exception from the policy."""
    for group in _on_the_same_tasks(entries):
        if len(group) == 1:
            continue
        from codecot.reporting.plots import cost_plot, steps_plot, svg  # matplotlib takes a while to load

        runs = [entry.run for entry in group]
        where = f"on {len(runs[0].settings.task_ids):,} tasks of {runs[0].settings.dataset}"
        for name, figure in (("steps", steps_plot(runs)), ("cost", cost_plot(runs))):
            if figure is not None:
                yield Plot(f"pass@1 against {name}, {where}.", base64.b64encode(svg(figure).encode()).decode())
