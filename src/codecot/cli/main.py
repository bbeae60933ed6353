"""The entry point. It lists the commands, and turns our errors into a message and an exit code."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import codecot
from codecot.cli import code, samples, search, serve, store, study
from codecot.cli.options import Command
from codecot.errors import exit_if_explained, print_notices

# In the order of the help: make tasks, tune, study, use.
_COMMANDS: list[Callable[..., None]] = [code.tasks, search.optimize, search.init, search.show]
_COMMANDS += [study.run, study.ablate, study.compare, study.report, samples.score, samples.select]
_COMMANDS += [serve.serve, code.solve, code.fix, code.rewrite]


def build_app(only: str | None = None) -> typer.Typer:
    """Returns the application. With `only` it has just that command, since Typer is slow to build them all."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    is_known = only == "store" or any(command.__name__ == only for command in _COMMANDS)
    for command in _COMMANDS:
        if command.__name__ == only or not is_known:
            app.command(cls=Command)(command)
    if only == "store" or not is_known:
        app.add_typer(store.app, name="store")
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
    app = build_app(next(iter(arguments), None))
    try:
        app(arguments, prog_name="codecot")
    except Exception as error:
        exit_if_explained(error)
        raise
