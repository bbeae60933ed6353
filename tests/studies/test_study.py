"""A saved study, and its tables."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from codecot.errors import InputError
from codecot.reporting.study_files import ExperimentResults, as_data
from codecot.reporting.tables import Table, as_latex, as_markdown, as_text
from codecot.studies.study import read_study
from codecot.studies.summary import as_csv

# Written by `codecot ablate --grid steps=0,1` with a scripted model on two toy tasks.
SAVED = Path(__file__).parents[1] / "fixtures" / "study-v1"
AWKWARD = "=a_b|$\\frac$ <b>[x](y) --50% \x1b[2J\nz"


def tables_of(study):
    return ExperimentResults(study, study.plan.experiments[0]).tables()


def test_a_study_of_the_first_format_opens():
    study = read_study(SAVED)
    scores, comparisons, costs = tables_of(study)
    assert all(run.is_complete for run in study.cells())
    assert scores.rows == [["steps=0", "50.0 (9.5-90.5)"], ["steps=1", "100.0 (34.2-100.0)"]]
    assert comparisons.rows[0][4:8] == ["1", "0", "1.000", "within noise"]
    assert [row[1:3] for row in costs.rows] == [["1 of 2", "2"], ["2 of 2", "5"]]


def test_a_study_of_the_second_format_opens_with_its_seeds_and_plus_verdicts():
    """Written by `codecot ablate --grid steps=1 --grid seed=0,1 --plus-dataset`, likewise."""
    scores, seeds, _ = tables_of(read_study(SAVED.with_name("study-v2")))
    assert (scores.header, seeds.rows) == (["Cell", "pass@1", "pass@1 plus"], [["steps=1", *["100.0"] * 3, "0.0"]])


def test_a_cell_that_never_ran_has_no_score(tmp_path):
    folder = shutil.copytree(SAVED, tmp_path / "study", ignore=shutil.ignore_patterns("*steps1*"))
    study = read_study(folder)
    assert tables_of(study)[0].rows[1] == ["steps=1", "not answered"]
    assert as_data(study, [ExperimentResults(study, *study.experiments)])["cells"][1]["pass@1"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer codecot"),
        ({"format": "other"}, "not from a study"),
        ({"task_ids": []}, "damaged .task_ids"),
        ({"experiments": [{"name": "../outside"}]}, "damaged .experiments.0.name"),
    ],
)
def test_a_plan_that_cannot_be_used_is_explained(tmp_path, change, message):
    plan = json.loads((SAVED / "study.json").read_bytes()) | change
    (tmp_path / "study.json").write_text(json.dumps(plan), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_study(tmp_path)


def test_a_wide_latex_table_is_broken_over_lines_and_not_numbered_twice():
    header = ["Cell", *["Wrong drafts that passed their tests"] * 4]
    text = as_latex([Table("Table 3: steps", header, [["a", *["-1.5 (0.5-2.0)"] * 4]], ['From "CodeCoT".'])])
    assert r"\caption{Steps (after CodeCoT's Table 3)}" in text and "From ``CodeCoT''." in text
    assert r"Wrong drafts \\ that passed \\ their tests" in text and r"$-$1.5 \\ (0.5--2.0)" in text


def test_names_stay_text_in_every_format():
    table = Table("Title", ["Model", "Score"], [[AWKWARD, "1"]])
    assert r"| =a\_b\|\$\\frac\$ \<b>[x\](y) --50% \\x1b[2J z |" in as_markdown([table])
    assert (
        r"=a\_b\textbar{}\$\textbackslash{}frac\$ \textless{}b\textgreater{}{[}x{]}(y) -{}-50\% "
        r"\textbackslash{}x1b{[}2J z & 1 \\"
    ) in as_latex([table])
    assert r"=a_b|$\frac$ <b>[x](y) --50% \x1b[2J z" in as_text(table)
    header, row = csv.reader(as_csv([{AWKWARD: AWKWARD, "score": -0.5, "dollars": None}], digits=6).splitlines())
    assert header[0] == row[0] == "'=a_b|$\\frac$ <b>[x](y) --50% \\x1b[2J z"
    assert row[1:] == ["-0.5", ""]


def test_published_rows_are_set_apart_from_ours():
    table = Table("Title", ["Model", "Score"], [["mine", "1.0"], ["theirs", "2.0"]], quoted=[1])
    assert "| mine | 1.0 | | *theirs* | *2.0* |" in " ".join(as_markdown([table]).split())
    assert "mine & 1.0 \\\\\n\\midrule\n\\textit{theirs} & \\textit{2.0}" in as_latex([table])
