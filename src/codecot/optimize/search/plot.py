"""Quality against cost, for the trials that finished."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from codecot.optimize.search.findings import Findings
from codecot.optimize.search.ranking import pareto_front
from codecot.optimize.search.trial import Trial
from codecot.reporting.plots import png
from codecot.storage.files import write_atomically
from codecot.terminal import printable

_GREY, _BLUE, _ORANGE = "#b0b0b0", "#0072B2", "#D55E00"


def plot_front(findings: Findings, path: Path) -> None:
    plan = findings.plan
    finishers, front = [trial for trial in findings.trials if trial.finished], pareto_front(findings.trials)
    winner = next(trial for trial in finishers if trial.entrant == findings.winner.entrant)
    named = front if winner in front else [*front, winner]
    scale = 1000 if plan.unit == "dollars" else 1

    def place(trial: Trial) -> tuple[float, float]:
        return scale * trial.cost, 100 * trial.quality

    figure = Figure(figsize=(7, 4.2 + 0.17 * len(named)), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Dollars for 1,000 tasks" if plan.unit == "dollars" else "Tokens a task",
        ylabel=f"Passed, of {len(plan.course)} train tasks (%)",
        title=f"The {len(finishers)} recipes that finished, of {len(findings.trials)} tried",
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.plot(*zip(*map(place, finishers), strict=True), "o", color=_GREY, markersize=5, clip_on=False)
    axes.step(*zip(*map(place, front), strict=True), where="post", color=_BLUE, linewidth=1)
    if plan.max_cost is not None and plan.max_cost <= max(trial.cost for trial in finishers):
        axes.axvline(scale * plan.max_cost, color="black", linestyle=":", label="--max-cost")
    for number, trial in enumerate(named, start=1):
        model = f"{printable(trial.entrant.model)[-28:]} " if len(plan.models) > 1 else ""
        label = f"{number}  {model}{str(trial.entrant.recipe).removesuffix(' tests=on')}"
        if trial is winner:
            axes.plot(*place(trial), "*", color=_ORANGE, markersize=13, label=f"{label} (best)", clip_on=False)
        else:
            axes.plot(*place(trial), "o", color=_BLUE, label=label, clip_on=False)
        axes.annotate(str(number), place(trial), xytext=(6, -11), textcoords="offset points")
    axes.margins(0.08)
    low, high = axes.get_ylim()
    axes.set_ylim(max(0, low), min(100, high))
    axes.set_xlim(left=0)
    for text in figure.legend(loc="outside lower center", frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)  # dollar signs in a name are not a formula
    write_atomically(path, png(figure))
