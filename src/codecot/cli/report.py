"""`codecot report`: one HTML file about a run, a study or a search."""

from pathlib import Path
from typing import Annotated

import typer

from codecot.errors import InputError
from codecot.storage.files import write_atomically
from codecot.wording import printable


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, a study or a search, or a folder of those.")],
    out: Annotated[Path | None, typer.Option(help="The file to write. By default DIR/report.html.")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Where the runs' data set is now, for the audit. By default where it was.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(help="The interpreter that has the tasks' libraries. By default the runs' own.")
    ] = None,
) -> None:
    """Write one HTML page: what to deploy, its gain and its cost, an audit of the tests, and every task."""
    from codecot.reporting.html.contents import Contents
    from codecot.reporting.html.page import render

    out = out or folder / "report.html"
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'report.html'}.")
    if out.is_file() and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out would overwrite {out}, which is not a web page. Give a name that ends in .html.")
    write_atomically(out, render(Contents(folder, dataset, python)))
    print(printable(str(out)))
