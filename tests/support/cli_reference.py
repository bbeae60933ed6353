"""Writes docs/cli.md from the commands themselves: `uv run python tests/support/cli_reference.py`."""

from collections import Counter
from pathlib import Path

import typer

from codecot.cli.main import build_app

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"


def reference():
    commands = dict(_leaves("codecot", typer.main.get_command(build_app())))
    uses = Counter(_row(parameter) for command in commands.values() for parameter in command.params)
    usual = {}  # a flag's commonest meaning is the shared one
    for row, _ in uses.most_common():
        usual.setdefault(row.split(" | ")[0], row)
    shared, sections = {}, []
    for name, command in commands.items():
        rows, borrowed = [], []
        for parameter in command.params:
            if parameter.rich_help_panel and uses[_row(parameter)] > 1 and _row(parameter) in usual.values():
                shared[_row(parameter)] = parameter.rich_help_panel
                borrowed.append(f"`{parameter.opts[0]}`")
            else:
                rows.append(_row(parameter))
        parts = [f"## `{name}`", command.help.strip(), _table(rows), borrowed and f"Shared: {', '.join(borrowed)}."]
        sections.append("\n\n".join(part for part in parts if part))
    sections += ["## Shared options", _table(sorted(shared, key=shared.get))]
    return "\n\n".join(["# Command reference", f"<!-- {__doc__} -->", *sections]) + "\n"


def _leaves(name, command):
    if not hasattr(command, "commands"):
        yield name, command
    for part, inner in getattr(command, "commands", {}).items():
        yield from _leaves(f"{name} {part}", inner)


def _row(parameter):
    flags = [*parameter.opts, *parameter.secondary_opts]
    names = flags if flags[0].startswith("-") else [parameter.metavar or parameter.name.upper()]
    notes = [parameter.help or "", "Required." if parameter.required else ""]
    notes += [f"Also `{parameter.envvar}`."] if parameter.envvar else []
    return f"| {' / '.join(f'`{name}`' for name in names)} | {' '.join(filter(None, notes)).replace('|', '&#124;')} |"


def _table(rows):
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows]) if rows else ""


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
