"""Fills in the page's template. All that the page needs is inside it, and its policy lets nothing else in."""

import base64
import functools
import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from matplotlib.figure import Figure

from codecot.models.budget import describe
from codecot.recipe import STRATEGIES, Recipe
from codecot.reporting import plots
from codecot.reporting.html.contents import Contents, packed_tasks
from codecot.reporting.searches import SearchResult
from codecot.reporting.study_files import ExperimentResults
from codecot.reporting.study_tables import audit_table, standings
from codecot.reporting.tables import Table
from codecot.studies.comparison import Answer, baseline_of, compare
from codecot.studies.runs import Run, grouped, recipe_name
from codecot.studies.study import dataset_label
from codecot.studies.summary import evidence_text, left_out_notes, origin, run_notes, shown_names
from codecot.wording import counted, printable

_SECTIONS = ("answer", "results", "audit", "settings", "tasks")


class Overview:
    """What some runs on the same tasks come to, or the search in `folder` and its runs on the test tasks.

    Attributes:
        runs: Pooled over their seeds.
        best: The one of them that scored highest, or that the search chose.
        plot: Its wide and its narrow image, or neither. So has each of `knob_plots`, by what the knob limits.
    """

    def __init__(self, runs: list[Run], search: SearchResult | None = None, folder: Path = Path()) -> None:
        self.runs, self.search, self.folder, self.knob_plots = runs, search, folder, {}
        self.answer: Answer | None = None
        if search:
            self.best = next((run for run in runs if run.folder == folder / search.test_runs.get("best", "")), None)
            tried = counted(search.recipes_evaluated, "recipe")
            tried += f" and {counted(search.ladders_compared, 'ladder')}" * bool(search.ladders_compared)
            dataset = dataset_label(self.best.settings.dataset) if self.best else search.dataset
            self.scope = f"{search.optimizer} compared {tried} of {_models(search.models)}"
            self.scope += f" on {dataset}" * bool(dataset)
            self.plot = _images(plots.search_plot, search)
        else:
            self.answer = Answer(runs)
            self.runs, self.best, settings = self.answer.runs, self.answer.best, runs[0].settings
            tasks = f"{counted(len(settings.task_ids), 'task')} of {dataset_label(settings.dataset)}"
            models = _models(model.name for run in runs for model in run.settings.models)
            self.scope = f"{counted(len(runs), 'run')} of {models} on {tasks}"
            self.plot = _images(plots.cost_plot, self.runs)
            for knob, things in plots.PLOTTED_KNOBS.items():
                self.knob_plots[things] = _images(plots.knob_plot, self.runs, knob)

    def baseline_of(self, run: Run) -> Run:
        """Set each run against its own baseline, and the baselines against the first of them."""
        own = baseline_of(run, self.runs)
        return baseline_of(self.runs[0], self.runs) if own is run else own

    def split_at_names(self, text: str) -> list[str]:
        """Split `text` into parts, of which every second one is a run's name."""
        names = "|".join(sorted((re.escape(run.name) for run in self.runs), key=len, reverse=True))
        return re.split(rf"(?<![\w-])({names})(?![\w-])", text)


def render(contents: Contents) -> str:
    """Return the whole page as HTML."""
    style, script = _read("style.css"), _read("task.js") + _read("browser.js")
    runs, overviews = sorted(contents.runs.values(), key=lambda run: run.name), _overviews(contents)
    tried = [row.recipe for each in contents.searches.values() for row in each.trials if row.name in STRATEGIES]
    # The list of tasks shows one seed at a time, and opens on the best run.
    pairs = [(run, overview.baseline_of(run)) for overview in overviews for run in overview.runs]
    baselines = {seed: other.repeats[0].name for run, other in pairs if other is not run for seed in run.repeats}
    first = [overview.best.repeats[0] for overview in overviews if overview.best] or runs
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    helpers = (compare, counted, evidence_text, left_out_notes, link, run_notes, settings_of, shown_names, standings)
    templates.globals |= {helper.__name__: helper for helper in (*helpers, shlex.quote)}
    page = templates.get_template("page.html").render(
        contents=contents,
        anchor=functools.partial(_anchor, Counter(_SECTIONS)),
        runs=runs,
        overviews=overviews,
        terms=_terms([*(run.settings.recipe for run in runs), *tried]),
        experiments=[ExperimentResults(own, each).tables() for own in contents.studies for each in own.experiments],
        audit=_audit(contents, runs),
        data=runs and packed_tasks(contents, runs, baselines, first[0]),
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_hashed(style)}; script-src {_hashed(script)}; "
        "base-uri 'none'; form-action 'none'",
    )
    return printable(page)


def _overviews(contents: Contents) -> list[Overview]:
    """Make one for each search, and one for each set of other runs on the same tasks, the largest set first."""
    by_parent = grouped((run.folder.parent, run) for run in contents.runs.values())
    searches = [Overview(by_parent.get(place / "test", []), own, place) for place, own in contents.searches.items()]
    others = [run for run in contents.runs.values() if not any(run in search.runs for search in searches)]
    groups = grouped(((run.settings.dataset_sha256, *run.settings.task_ids), run) for run in others)
    return [*searches, *map(Overview, sorted(groups.values(), key=len, reverse=True))]


def _models(names: Iterable[str]) -> str:
    shown = sorted(shown_names(names).values())
    return " and ".join(shown) if len(shown) <= 2 else counted(len(shown), "model")


def _images(draw: Callable[..., Figure | None], *data: object) -> list[str]:
    """Draw a plot at both sizes, as `data:` addresses, so that its styles need no exception from the page's policy."""
    figures = [figure for size in (plots.WIDE, plots.NARROW) if (figure := draw(*data, size=size))]
    return [f"data:image/svg+xml;base64,{base64.b64encode(plots.svg(each)).decode()}" for each in figures]


def _audit(contents: Contents, runs: Iterable[Run]) -> Table:
    """A run without generated tests has no row, but its wrong examples are still named in the notes."""
    audits = {run.name: contents.audits[run.folder] for run in runs if run.folder in contents.audits}
    table = audit_table({name: own for name, own in audits.items() if own.figures["tasks"] or any(own.notes())})
    return replace(table, rows=[row for row in table.rows if audits[row[0]].figures["tasks"]])


def _terms(recipes: Iterable[Recipe]) -> dict[str, str]:
    """Explain the strategies in the recipes' names, and then the built-in knobs in them."""
    words = {word.partition("=")[0] for recipe in recipes for word in recipe_name(recipe).split()}
    terms = {name: f"{recipe.in_words().capitalize()}." for name, recipe in STRATEGIES.items()}
    terms |= {name: knob.description or "" for name, knob in Recipe.model_fields.items()}
    return {term: meaning for term, meaning in terms.items() if term in words}


def settings_of(run: Run) -> dict[str, str]:
    """Word each setting of a run, by its name. One that does not apply is left out."""
    settings, exchanges = run.settings, run.exchanges
    sampling, workflow = settings.model.sampling, settings.workflow
    temperatures = sorted(Counter(exchange.temperature for exchange in exchanges).items())
    test_limit = f", and {sampling.max_test_tokens:,} for tests" * any(each.purpose == "tests" for each in exchanges)
    options = [f"--{name.replace('_', '-')} {value}" for name, value in settings.dataset_options.items()]
    facts = {
        "Also called": "; ".join(run.labels),
        "Recipe": f"{settings.recipe.in_words()} ({settings.recipe})",
        "From": settings.cog,
        "Workflow": workflow and f"{workflow.name}, hash {workflow.sha256[:12]}",
        "Tuned prompts": settings.prompts and f"{', '.join(settings.prompts)}, hash {settings.prompts_hash}",
        "Model": ", then ".join(model.name for model in settings.models),
        "Served as": ", ".join(dict.fromkeys(each.identity for each in settings.models if " at " in each.identity)),
        "Revision": ", ".join(origin(run)["model_revisions"].values()),
        "Temperature": ", ".join(f"{value:g} for {counted(count, 'request')}" for value, count in temperatures),
        "Seed": settings.seed,
        "Longest reply": f"{sampling.max_tokens:,} tokens{test_limit}",
        "Thinking": "off" * (not sampling.thinking),
        "Data set": f"{' '.join([settings.dataset, *options])}, hash {settings.dataset_sha256[:12]}",
        "Plus tests": run.plus and f"{run.plus.dataset}, hash {run.plus.dataset_sha256[:12]}",
        "Tasks": f"{len(settings.task_ids):,}" + f", {settings.samples} samples each" * (settings.samples > 1),
        "Cost": describe(run.cost),
        "Date": run.date,
        "Packages": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
    }
    return {name: str(value) for name, value in facts.items() if value}


def _anchor(taken: Counter[str], name: str) -> str:
    """Number an id from its second use on, as when a folder holds two studies with a Table 3."""
    taken[name] += 1
    return name if taken[name] == 1 else f"{name}-{taken[name]}"


def link(**view: str) -> str:
    """Return the address of a view of the tasks. Its names are spelled as they are in the browser's data."""
    return f"#{urlencode({part: printable(value) for part, value in view.items()})}"


def _read(name: str) -> str:
    return files("codecot.reporting.html").joinpath(name).read_text(encoding="utf-8")


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
