"""What `solve` and `fix` share: their options, and how they end."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from codecot.cli.options import AsJson, option
from codecot.cli.output import print_changes, print_code, printing_aside
from codecot.cli.recipe_options import RecipeOptions
from codecot.recipe import STRATEGIES

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.pipeline.workflow import Variant
    from codecot.usercode.context import Project
    from codecot.usercode.testing.check import CheckCommand
    from codecot.usercode.testing.runner import TestRunner
    from codecot.usercode.user_module import UserModule
    from codecot.usercode.verdict import Report

log = logging.getLogger(__name__)

CheckTimeout = Annotated[float, typer.Option(min=0.1, help="Seconds that one check may take.")]
Interpreter = Annotated[str | None, typer.Option(help="The interpreter that has the project's libraries.")]
ContextTokens = Annotated[
    int | None, option("Model", "The model's context in tokens, if its server does not tell.", min=1)
]


class CommandWithTests(TyperCommand):
    """Lets one `--tests` take several words, as a shell pattern gives them, if the code was named before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            follows_a_test = spread[-2:-1] == ["--tests"] or "".join(spread[-1:]).startswith("--tests=")
            spread += ["--tests", word] if follows_a_test and not word.startswith("-") else [word]
        given = self.make_parser(ctx).parse_args(list(spread))[0]
        return super().parse_args(ctx, spread if given.get("paths") or given.get("task") else args)


@dataclass(frozen=True)
class CodeRecipeOptions(RecipeOptions):
    """Here the default is `guarded`, and `--tests` takes files."""

    strategy: Annotated[
        str | None, option("Recipe", f"A named recipe: {', '.join(STRATEGIES)}. By default guarded.")
    ] = None
    tests: Annotated[
        bool | None,
        option(
            "Recipe",
            "Have the model write tests. By default only for code that your own tests do not reach.",
            "--generate-tests/--no-generate-tests",
        ),
    ] = None

    def variant(self) -> "Variant":
        is_chosen = self.strategy or self.cog or self.workflow
        with printing_aside():
            return RecipeOptions.variant(self if is_chosen else dataclasses.replace(self, strategy="guarded"))

    def asks_for(self, knob: str) -> bool:
        """Whether a flag or `--set` mentions the knob, so that the command must not choose it."""
        return getattr(self, knob) is not None or any(
            each.partition("=")[0].strip() == knob for each in self.settings or ()
        )


@dataclass(frozen=True)
class ProjectOptions:
    """How the project's tests are run, and what becomes of the result."""

    test_names: Annotated[
        list[str] | None,
        typer.Option("--tests", metavar="PATH...", help="Your own tests: files, folders or pytest node ids."),
    ] = None
    test_timeout: Annotated[float, typer.Option(min=0.1, max=1e6, help="Seconds that one of your tests may take.")] = 10
    check: Annotated[
        str | None, typer.Option(help='A last gate, run on a copy of the project and not sandboxed: "pytest -q".')
    ] = None
    check_timeout: CheckTimeout = 300
    python: Interpreter = None
    diff: Annotated[bool, typer.Option("--diff", help="Print a diff, even with --write.")] = False
    write: Annotated[bool, typer.Option("--write", help="Replace the files, unless the result still fails.")] = False
    as_json: AsJson = False
    context: ContextTokens = None

    def runner(self, modules: Sequence["UserModule"]) -> "TestRunner":
        from codecot.usercode.testing.runner import TestRunner
        from codecot.usercode.testing.user_tests import read_suite

        return TestRunner(modules, read_suite(self.test_names or [], modules), self.python, self.test_timeout)

    def project(self, modules: Sequence["UserModule"], model: "Model") -> "Project":
        from codecot.usercode.context import Project, prompt_characters, shortest_context

        return Project(modules, prompt_characters(self.context or shortest_context(model)))

    def check_command(self, modules: Sequence["UserModule"]) -> "CheckCommand | None":
        """It has been tried on the files as they are, so that a command which cannot start costs nothing."""
        from codecot.usercode.testing.check import CheckCommand

        if not self.check:
            return None
        log.info("Running the check...")
        command = CheckCommand(self.check, modules, seconds=self.check_timeout, python=self.python)
        command.require_it_starts()
        return command

    def finish(self, report: "Report", check: "CheckCommand | None", model: "Model", *, whole_file: bool) -> "Report":
        """Runs the check, and prints or writes the code. With `whole_file`, a single file is printed in full."""
        if check and report.status != "failing":
            log.info("Running the check on the new code...")
            result, failed_before = check.run(report.changes.texts), not check.run({}).passed
            report = dataclasses.replace(report, check=result, check_failed_before=failed_before)
        changes, writes = report.changes, self.write and report.status != "failing"
        if not self.as_json and (self.diff or not writes):
            print_changes(changes, as_diff=self.diff or not whole_file)
        if writes:
            changes.write()
        if self.write and changes.changed:
            names = ", ".join(str(module.path) for module in changes.changed)
            verb = "are" if changes.changed[1:] else "is"
            log.info(
                "%s", f"Wrote {names}." if writes else f"{names} {verb} not changed, since the result still fails."
            )
        if self.as_json:
            fields = {"written": bool(writes and changes.changed), "spent": model.spent.model_dump()}
            print_code(json.dumps(report.as_fields() | fields, indent=2).encode() + b"\n", "utf-8")
        return report


def exit_with(report: "Report") -> None:
    from codecot.usercode.verdict import EXIT_CODES

    log.info("%s", report)
    raise typer.Exit(EXIT_CODES[report.status])
