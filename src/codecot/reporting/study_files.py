"""Writes a study's tables, plots and data beside its runs."""

import json
from collections.abc import Mapping, Sequence

from codecot.reporting.csv_files import cells_csv, write_results_csv
from codecot.reporting.figures import as_data
from codecot.reporting.plots import PLOTTED_KNOBS, cost_plot, knob_plot, png
from codecot.reporting.table_formats import latex, markdown
from codecot.reporting.tables import audit_table, experiment_tables
from codecot.storage.files import write_atomically
from codecot.studies.audit import Audit
from codecot.studies.experiments import Experiment
from codecot.studies.names import pool_seeds, study_runs
from codecot.studies.study import Study


def write_study_files(
    study: Study, experiments: Sequence[Experiment], audits: Mapping[str, Audit], *, always_published: bool = False
) -> None:
    """Writes the files of these experiments, and `results.csv` for all that the study holds."""
    for experiment in experiments:
        for ending, content in _files(study, experiment, audits, always_published).items():
            write_atomically(study.folder / f"{experiment.name}{ending}", content)
    runs = {study.run_folder(named.run.settings): named.run for named in study_runs(study)}
    plus = {folder: study.plus.get(folder.name) for folder in runs}
    write_results_csv(study.folder, runs, study.plan.difficulties, plus)


def _files(
    study: Study, experiment: Experiment, audits: Mapping[str, Audit], always_published: bool
) -> dict[str, str | bytes]:
    tables = experiment_tables(study, experiment, always_published=always_published)
    if audited := audit_table(study, experiment, audits):
        tables.append(audited)
    data = as_data(study, [experiment], audits)
    named = pool_seeds(study_runs(study, [experiment]))
    runs = [each.run for each in named]
    plots = {f"-{knob}.png": knob_plot(runs, knob) for knob in PLOTTED_KNOBS}
    plots["-cost.png"] = cost_plot(runs, [each.name for each in named])
    return {
        ".md": markdown(tables, lead=data["answer"]["text"] if data["answer"] else ""),
        ".tex": latex(tables),
        ".csv": cells_csv(data["cells"]),
        ".json": json.dumps(data, indent=2) + "\n",
        **{ending: png(figure) for ending, figure in plots.items() if figure},
    }
