"""The entry point. It lists the commands, and turns our errors into a message and an exit code."""

import importlib
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import codecot
from codecot.cli.options import Command
from codecot.errors import exit_if_explained, print_notices

# Each command in the order of the help, with the module of this package that holds it.
_HOMES = {
    "tasks": "code",
    **dict.fromkeys(("optimize", "init", "show"), "search"),
    **dict.fromkeys(("run", "ablate", "compare", "report"), "study"),
    **dict.fromkeys(("score", "select"), "samples"),
    "serve": "serve",
    **dict.fromkeys(("solve", "fix", "rewrite"), "code"),
    "store": "store",
}


def build_app(only: str = "") -> typer.Typer:
    """Returns the application. If `only` names a command, it loads just that one, which keeps start-up short."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for name in [only] if only in _HOMES else _HOMES:
        module = importlib.import_module(f"codecot.cli.{_HOMES[name]}")
        if name == "store":  # it has sub-commands
            app.add_typer(module.app, name=name)
        else:
            app.command(cls=Command)(getattr(module, name))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"codecot {codecot.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Make a language model program as a developer does: reason, draft, write tests, run them, repair."""


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    print_notices()
    app = build_app(next(iter(arguments), ""))
    try:
        app(arguments, prog_name="codecot")
    except Exception as error:
        exit_if_explained(error)
        raise
