"""The commands that work on a user's own code: `solve`, `fix`, `rewrite` and `tasks`."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.cli.options import AsJson, ModelOptions, option, with_groups
from codecot.cli.recipe_options import RecipeOptions
from codecot.errors import InputError
from codecot.recipe import STRATEGIES, Recipe
from codecot.storage.files import write_atomically
from codecot.wording import counted, first_few, printable

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.modules.planner import EditPlan
    from codecot.pipeline.workflow import ProgramSpec
    from codecot.usercode.context import Project
    from codecot.usercode.project import Changes, UserModule
    from codecot.usercode.testing.runner import TestRunner
    from codecot.usercode.verdict import CheckCommand, Outcome

log = logging.getLogger(__name__)

CheckTimeout = Annotated[float, typer.Option(min=0.1, help="Seconds that one check may take.")]
Interpreter = Annotated[str | None, typer.Option(help="The interpreter that has the project's libraries.")]
ContextTokens = Annotated[
    int | None, option("Model", "The model's context in tokens, if its server does not tell.", min=1)
]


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

    def spec(self, **unless_asked: bool) -> "ProgramSpec":
        """The command chooses the knobs in `unless_asked`, but for those that the user asks for."""
        is_chosen = self.strategy or self.cog or self.workflow
        with redirect_stdout(sys.stderr):  # what a workflow prints, as DSPy's own modules do, must stay out of the code
            spec = RecipeOptions.spec(self if is_chosen else replace(self, strategy="guarded"))
        return spec.changed(**{knob: value for knob, value in unless_asked.items() if not self.asks_for(knob)})

    def asks_for(self, knob: str) -> bool:
        """Whether a flag or `--set` mentions the knob."""
        mentioned = [setting.partition("=")[0].strip() for setting in self.settings or ()]
        return getattr(self, knob) is not None or knob in mentioned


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

    @contextmanager
    def opened(self, modules: Sequence["UserModule"], model: "Model") -> Iterator[tuple["TestRunner", "Project"]]:
        """Set up the tests. Inside the block, what a workflow prints goes to standard error."""
        from codecot.usercode.context import Project, prompt_characters, shortest_context
        from codecot.usercode.testing.runner import TestRunner
        from codecot.usercode.testing.suite import read_suite

        suite = read_suite(self.test_names or [], modules)
        with TestRunner(modules, suite, self.python, self.test_timeout) as runner, redirect_stdout(sys.stderr):
            yield runner, Project(modules, prompt_characters(self.context or shortest_context(model)))

    def finish(self, outcome: "Outcome", check: "CheckCommand | None", model: "Model", *, whole: bool) -> None:
        """Run the check, and print or write the code. With `whole`, a single file is printed in full."""
        if check and outcome.status != "failing":
            outcome.run_check(check)
        changes, writes = outcome.changes, self.write and outcome.status != "failing"
        if not self.as_json and (self.diff or not writes):
            _print_changes(changes, as_diff=self.diff or not whole)
        if writes:
            changes.write()
        elif self.write and changes.changed:
            names = ", ".join(str(module.path) for module in changes.changed)
            log.info("%s %s not changed, since the result still fails.", names, "are" if changes.changed[1:] else "is")
        if self.as_json:
            fields = {"written": bool(writes and changes.changed), "spent": model.spent.model_dump()}
            _print_code(json.dumps(outcome.as_fields() | fields, indent=2).encode() + b"\n", "utf-8")


@with_groups
def solve(
    *,
    paths: Annotated[list[Path] | None, typer.Argument(help="Python files with stubs.", metavar="FILE...")] = None,
    functions: Annotated[
        list[str] | None, typer.Option("--function", help="Fill only this name or Class.method. Repeat it for several.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="Instead of a file: what one new function should do.")] = None,
    tests_out: Annotated[Path | None, typer.Option(help="Save the passing tests as this pytest file.")] = None,
    options: ProjectOptions,
    recipe_options: CodeRecipeOptions,
    model_options: ModelOptions,
) -> None:
    """Fill in stubs, test them, and print the file, or a diff of several files.

    The recipe is `guarded` unless --strategy, --cog or --workflow gives another.

    Exit code: 0 passed, 1 still failing or not finished, 2 bad input, 3 untested, or some test could not be used.
    """
    paths, functions, tests = paths or [], functions or [], options.test_names or []
    if bool(paths) == (task is not None):
        raise InputError('Give either a file with stubs or --task "what the function should do".')
    if not paths and (options.diff or options.write):
        raise InputError("--diff and --write need a file. With --task, redirect the output: > solution.py")
    if not paths and len(functions) > 1:
        raise InputError("--task makes one function, so give --function once.")
    _require_writable([tests_out], [*paths, *(Path(name.partition("::")[0]) for name in tests)])
    _require_not_read_only(paths if options.write else [])

    from codecot.usercode.project import read_modules
    from codecot.usercode.solve import Solver, module_for
    from codecot.usercode.stubs import choose_stubs
    from codecot.usercode.verdict import check_command

    spec = recipe_options.spec(tests=True) if tests_out else recipe_options.spec()
    model = model_options.connect()
    recipe_options.warn_if_tuned_on_other(model)
    with redirect_stdout(sys.stderr):
        spec.build(model)  # what cannot run is refused before any request
    modules = read_modules(paths) if task is None else [module_for(task, functions, tests, model, options.python)]
    stubs, always_generates = choose_stubs(modules, functions), bool(tests_out) or recipe_options.asks_for("tests")
    with options.opened(modules, model) as (runner, project):
        check = check_command(options.check, modules, options.check_timeout, options.python)
        solver = Solver(spec, model, runner, project, stubs, functions, always_generates)
        outcome = solver.solve(has_check=check is not None)
        text, count = solver.pytest_file(tests_out) if tests_out else ("", 0)
    options.finish(outcome, check, model, whole=True)
    if tests_out and count:
        write_atomically(tests_out, text)
        is_saved = options.write and outcome.status != "failing"
        later = "" if is_saved else f" They need the new code saved as {', '.join(str(m.path) for m in modules)}."
        log.info("Saved %s as %s.%s", counted(count, "passing test"), tests_out, later)
    elif tests_out:
        log.warning("%s is not written: there is no passing test to save.", tests_out)
    log.info("%s", outcome)
    raise typer.Exit(outcome.exit_code)


@with_groups
def fix(
    *,
    paths: Annotated[list[Path], typer.Argument(help="The files and folders that may be changed.", metavar="PATH...")],
    functions: Annotated[
        list[str] | None,
        typer.Option("--function", help="Change only this name or Class.method. Repeat it for several."),
    ] = None,
    options: ProjectOptions,
    recipe_options: CodeRecipeOptions,
    model_options: ModelOptions,
) -> None:
    """Repair the code that failing tests reach, and print a diff. No test is ever edited.

    The recipe is `guarded` unless --strategy, --cog or --workflow gives another.

    Exit code: 0 the tests pass, 1 still failing or not finished, 2 bad input, 3 not all of your tests could be used.
    """
    if not options.test_names:
        raise InputError("Say which tests must pass, such as --tests tests. They also show where the bug is.")

    from codecot.usercode.fix import Fixer
    from codecot.usercode.project import read_sources
    from codecot.usercode.verdict import check_command

    modules = read_sources(paths, options.test_names)
    _require_not_read_only([module.path for module in modules if options.write])
    spec = recipe_options.spec(tests=False, examples=False)  # it is the user's tests that say what is right
    model = model_options.connect()
    recipe_options.warn_if_tuned_on_other(model)
    with options.opened(modules, model) as (runner, project):
        fixer = Fixer(spec.build(model), runner, project, functions or [])
        check = check_command(options.check, modules, options.check_timeout, options.python)
        outcome = fixer.fix()
    options.finish(outcome, check, model, whole=False)
    log.info("%s", outcome)
    raise typer.Exit(outcome.exit_code)


@with_groups
def rewrite(
    *,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The Python modules that may change.")],
    goal: Annotated[str, typer.Option(help="What to change. A plan's own goal will do.", show_default=False)] = "",
    plan_file: Annotated[Path | None, typer.Option("--plan", help="Run this plan instead of asking for one.")] = None,
    plan_only: Annotated[bool, typer.Option("--plan-only", help="Stop at the plan, for you to edit.")] = False,
    check: Annotated[
        str | None, typer.Option(help='Run on a copy of the project after each step, not sandboxed: "pytest -q".')
    ] = None,
    check_timeout: CheckTimeout = 300,
    compare: Annotated[bool, typer.Option("--compare", help="Also make one direct request, and show both.")] = False,
    compare_out: Annotated[Path | None, typer.Option(help="Compare, and save the direct request's module.")] = None,
    python: Interpreter = None,
    cog: Annotated[Path | None, typer.Option(help="Take `cot` and `steps` from this .cog file.")] = None,
    context: ContextTokens = None,
    out: Annotated[Path | None, typer.Option(help="Save the new module, or with --plan-only the plan, here.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Replace the files, unless the result fails.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print a diff instead of the module.")] = False,
    model_options: ModelOptions,
) -> None:
    """Plan a change to one or more modules, then edit them step by step, checking each step.

    Exit code: 0 done, 1 a step was skipped or the result fails, 2 bad input, 3 it does not run, and did not before.
    """
    from codecot.models.request import ModelError
    from codecot.optimize.cogfile import read_cog
    from codecot.sandbox import Sandbox
    from codecot.usercode.plans import read_plan
    from codecot.usercode.project import import_roots, read_modules
    from codecot.usercode.rewrite import Rewriter, TokenLimits
    from codecot.usercode.verdict import check_command

    modules = read_modules(paths)
    plan = read_plan(plan_file) if plan_file else None
    goal = goal.strip() or (plan.goal if plan else "")
    compare = compare or compare_out is not None
    if not goal and (compare or not plan):
        raise InputError('Say what to change with --goal "...".')
    if plan_only and (compare or write or diff):
        raise InputError("--plan-only edits nothing, so leave out --write, --diff and --compare.")
    if modules[1:] and (compare_out or (out and not plan_only)):
        raise InputError("--out and --compare-out save one module. With several, use --write, or save the diff.")
    _require_writable([out, compare_out], [*paths, None if plan_only else plan_file])
    _require_not_read_only(paths if write else [])
    if plan and plan_only:
        _save_plan(plan, out)
        return

    recipe = read_cog(cog).recipe if cog else Recipe(cot=False)
    model = model_options.connect()
    RecipeOptions(cog=cog).warn_if_tuned_on_other(model)
    limits = TokenLimits(model, context, model_options.max_tokens)
    limits.require_room(modules, goal)

    with Sandbox(python=python, import_paths=import_roots(modules)) as sandbox:
        sandbox.run_script("")  # a wrong interpreter, like a wrong check, is found before any request is made
        command = check_command(check, modules, check_timeout, python)
        if command and not command.run({}).passed:
            log.info("It fails on the original. It blocks no step until it has passed, but must pass at the end.")
        planned, direct = (Rewriter(modules, limits, command, recipe, sandbox) for _ in range(2))
        plan = plan or planned.plan(goal)
        if plan_only:
            _save_plan(plan, out)
            return
        try:
            planned.follow(plan)
        except (ModelError, KeyboardInterrupt):
            if out and planned.texts:
                planned.save(out)
                log.info("The last good version is in %s.", out)
            log.info("Stopped midway. The replies so far are stored, so the same command goes on from here.")
            raise
        report, prints_code = planned.in_words(), diff or not (out or write)
        planned.save(out)
        if prints_code:
            _print_changes(planned.changes, as_diff=diff)
        print(printable(report), file=sys.stderr if prints_code else sys.stdout, flush=True)
        if compare:
            log.info("Direct request:")
            direct.make("the request", goal, retries=0)
            direct.save(compare_out)
            print(printable(planned.beside(direct)), file=sys.stderr if prints_code else sys.stdout, flush=True)
    # Last, since after a write the same command would no longer continue an interrupted comparison.
    raise typer.Exit(planned.conclude(write))


def tasks(
    paths: Annotated[list[Path], typer.Argument(help="The files and folders of the code.", metavar="PATH...")],
    test_names: Annotated[
        list[str], typer.Option("--tests", metavar="PATH...", help="Its tests: files, folders or pytest node ids.")
    ],
    out: Annotated[Path, typer.Option(help="The task file to write, for --dataset.")] = Path("tasks.jsonl"),
    python: Interpreter = None,
    test_timeout: Annotated[float, typer.Option(min=0.1, max=1e6, help="Seconds that one test may take.")] = 10,
    context: Annotated[
        int | None, typer.Option(min=1, help="The shortest context of your models, in tokens. By default 8,192.")
    ] = None,
) -> None:
    """Make a task of each function that has a docstring, and tests that fail when it is a stub.

    Some of its tests are shown to the model, and the others are hidden. No model is asked, and no code is changed.
    """
    if out.suffix != ".jsonl" or out.is_dir():
        raise InputError(f"Give --out a file whose name ends in .jsonl, such as tasks.jsonl, and not {out}.")
    # Only an earlier task file is replaced.
    if out.is_file() and out.stat().st_size and b'"codecot"' not in out.read_bytes():
        raise InputError(f"{out} holds something other than the tasks of a project. Give --out another file.")

    from codecot.usercode.context import prompt_characters
    from codecot.usercode.tasks import make_tasks

    characters = prompt_characters(context)
    rows, left_out = make_tasks(paths, test_names, out, python=python, seconds=test_timeout, characters=characters)
    if left_out:
        log.info("Left out %s:", counted(sum(map(len, left_out.values())), "function"))
    for reason, names in sorted(left_out.items(), key=lambda pair: -len(pair[1])):
        log.info("%7s  %s (%s)", f"{len(names):,}", reason, first_few(names, 2))
    if not rows:
        raise InputError("There is no task to make. A function needs a docstring, and a test that a stub fails.")
    write_atomically(out, "".join(f"{row.model_dump_json()}\n" for row in rows))
    visible = sum(bool(row.project.visible) for row in rows)
    print(f"Wrote {counted(len(rows), 'task')} to {out}, of which {visible:,} also have visible tests.")
    log.info("If this project is public, models may have seen it in training, and do better here than on new code.")


def _save_plan(plan: "EditPlan", out: Path | None) -> None:
    from codecot.usercode.plans import plan_as_json

    if out:
        write_atomically(out, plan_as_json(plan))
        log.info("Saved the plan. Edit it if you like, then run it with --plan %s", out)
    else:
        _print_code(plan_as_json(plan).encode(errors="backslashreplace"), "utf-8")


def _print_code(content: bytes, encoding: str) -> None:
    """A pipe gets the exact bytes, and a terminal text that cannot control it."""
    if sys.stdout.isatty():
        print(printable(content.decode(encoding, errors="replace")).removesuffix("\n"))
    else:
        sys.stdout.buffer.write(content)
    sys.stdout.flush()


def _print_changes(changes: "Changes", *, as_diff: bool) -> None:
    """Several files are always shown as a diff."""
    if as_diff or changes.modules[1:]:
        for module in changes.changed:
            _print_code(changes.diff(module), module.encoding)
    else:
        _print_code(changes.modules[0].bytes_in(changes.texts), changes.modules[0].encoding)


def _require_writable(outputs: list[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before anything is spent."""
    taken = [os.path.realpath(path) for path in inputs if path]
    for path in filter(None, outputs):
        real = os.path.realpath(path)
        if real in taken:
            raise InputError(f"{path} is already in use by this command. Name another file; --write replaces FILE.")
        nearest = next((folder for folder in Path(real).parents if folder.exists()), path)
        if path.is_dir() or not (path.exists() or (nearest.is_dir() and os.access(nearest, os.W_OK))):
            raise InputError(f"{path} cannot be written. Name a file in a folder that you may write to.")
        _require_not_read_only([path])
        taken.append(real)


def _require_not_read_only(paths: Sequence[Path]) -> None:
    """Replacing a file needs only its folder's permission, so the system would not object."""
    for path in paths:
        if path.is_file() and not path.stat().st_mode & 0o222:
            raise InputError(f"{path} is read-only. Make it writable (chmod u+w), or save the result elsewhere.")
