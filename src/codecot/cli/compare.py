"""`codecot compare`: whether one run really beats another."""

import json
from pathlib import Path
from typing import Annotated

import typer

from codecot.cli.options import AsJson
from codecot.terminal import printable

_SIDE = "a run folder, or a file that `codecot score --out` wrote."


def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help=f"The baseline: {_SIDE}")],
    after: Annotated[Path, typer.Argument(metavar="B", help=f"What is set against it: {_SIDE}")],
    as_json: AsJson = False,
) -> None:
    """Compare two runs task by task: what B fixed and broke, whether that is more than noise, and what it cost."""
    from codecot.studies.comparison import compare_outcomes
    from codecot.studies.result_files import read_outcomes

    comparison = compare_outcomes(read_outcomes(before), read_outcomes(after))
    print(json.dumps(comparison.as_json(), indent=2) if as_json else printable(comparison.in_words()))
