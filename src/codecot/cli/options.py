"""What all groups of options share."""

from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


Seed = Annotated[
    int, typer.Option(min=0, help="Another number repeats every sampled draft independently. Greedy requests stay.")
]


def option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)
