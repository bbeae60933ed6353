"""`codecot rewrite`: plans a change, makes and checks one step at a time, and keeps the last good version."""

import ast
import itertools
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tabulate import tabulate

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Cost
from codecot.models.budget import describe
from codecot.models.model import Model
from codecot.models.quirks import listed_reply_limit
from codecot.models.request import ContextOverflow, estimate_tokens
from codecot.modules.editor import Editor, LineEditor, reply_tokens
from codecot.modules.planner import PLAN_TOKENS, EditPlan, Planner
from codecot.parsing.syntax import end_line
from codecot.recipe import Recipe
from codecot.sandbox import Limits, Sandbox, ScriptRun
from codecot.storage.files import write_atomically
from codecot.storage.reading import read_text
from codecot.usercode.checks import Rules
from codecot.usercode.context import MOST_CHARACTERS, Excerpt, Project
from codecot.usercode.edits import Refused, holds_edits
from codecot.usercode.engine import MOST_ASKS, Incomplete, Request, require_defined
from codecot.usercode.plans import show_concerned
from codecot.usercode.project import Changes, Texts, UserModule, imported_words, neighbours, project_root
from codecot.usercode.source import Source, source_of
from codecot.usercode.verdict import CheckCommand

log = logging.getLogger(__name__)

_FEEDBACK_CHARACTERS = 1500
# In tokens, as are the next three: all of a request but the code and the change, with the error of a retry.
_AROUND_THE_CODE = 400 + _FEEDBACK_CHARACTERS // 3
_SHORTEST_PLAN, _SHORTEST_EDIT, _SHORTEST_EXCERPT = 512, 64, 400
_SMALL_MODULE = 3000  # about 250 lines. Small models write a module again more surely than they edit it.
_RUN_LIMITS = Limits(cpu_seconds=10, output_bytes=8 << 10)
_MOST_IMPORTERS = 50
_STATES = ("applied", "unchanged", "skipped")  # of a step


class TokenLimits:
    """Shares a model's context between a request and its reply. None is a limit that is unknown, or not set."""

    def __init__(self, model: Model, context: int | None, max_tokens: int | None) -> None:
        self.model, self.context, self.max_tokens = model, context or model.context_tokens(), max_tokens
        self.longest_reply = max_tokens or listed_reply_limit(model.name) or sys.maxsize

    def fits_twice(self, module: str, change: str) -> bool:
        """Whether the module can be read, and written again."""
        tokens, free = estimate_tokens(module), self._free(module + change)
        fits = max(tokens, _SHORTEST_PLAN) <= free if self.context else len(module) <= MOST_CHARACTERS
        return fits and tokens <= self.longest_reply

    def characters(self, change: str) -> int:
        """The most code that a request for edits or for a plan can show."""
        free = self._free(change)
        return 3 * (free - max(_SHORTEST_PLAN, min(free // 4, PLAN_TOKENS))) if self.context else MOST_CHARACTERS

    def for_reply(self, wanted: int, request: str) -> int:
        """Some servers refuse a limit that the context cannot honour, however short the reply."""
        wanted = self.max_tokens or min(max(wanted, self.model.sampling.max_tokens), self.longest_reply)
        return min(wanted, max(self._free(request), _SHORTEST_PLAN)) if self.context else wanted

    def require_room(self, modules: Sequence[UserModule], goal: str) -> None:
        if not modules[1:] and self.fits_twice(modules[0].text, goal):
            return
        if self.characters(goal) < 3 * _SHORTEST_EXCERPT:
            raise InputError(
                f"{modules[0].path} is too large for the model's context, which holds {self.context:,} tokens: even a "
                "part of it would not fit beside the goal and a reply. Use a model that reads more."
            )
        if self.longest_reply < _SHORTEST_EDIT:
            raise InputError(
                f"{modules[0].path} is too large for a reply of {self.longest_reply:,} tokens, and so is an edit. "
                "Raise --max-tokens."
            )

    def _free(self, request: str) -> int:
        return (self.context or 0) - estimate_tokens(request) - _AROUND_THE_CODE


@dataclass
class Rewriter:
    """One rewrite. `texts` are always its last good version, so an outage leaves something to save.

    Of the recipe, `cot` and `steps` apply. Its other knobs are about single functions and their tests.
    """

    modules: Sequence[UserModule]
    limits: TokenLimits
    check: CheckCommand | None
    recipe: Recipe
    sandbox: Sandbox  # in which the modules run at the end

    def __post_init__(self) -> None:
        self.texts: Texts = {}
        self._steps: dict[str, str] = {}  # the state of each by its label, followed by the reason if it was skipped
        self._cost = Cost()

    @property
    def changes(self) -> Changes:
        return Changes(self.modules, self.texts)

    def plan(self, goal: str) -> EditPlan:
        log.info("Planning.")
        checked = self.check and self.check.run({})
        failure = checked.ending(_FEEDBACK_CHARACTERS) if checked and not checked.passed else ""
        request = self._request({}, f"{goal}\n{failure}".strip(), outline=True)
        shown = request.excerpt.source(self.modules[0]).text if request.is_whole else request.specification
        model, limit, problem = self.limits.model, self.limits.for_reply(PLAN_TOKENS, shown + goal + failure), ""
        for _ in range(2):
            try:
                answer = Planner()(shown, goal, problem, check=failure, max_tokens=limit, model=model)
            except ContextOverflow:
                raise InputError(
                    f"The module and a plan of {limit:,} tokens are too large for the context of {model.name}. "
                    "State its size with --context, or use a model with a longer context."
                ) from None
            self._cost += answer.exchange.cost
            if isinstance(answer.plan, EditPlan):
                return answer.plan
            log.info("  rejected: %s", problem := answer.problem)
        raise CodeCoTError(
            f"The model gave no valid plan in two tries. {problem}\nReword --goal, or write a plan and pass --plan."
        )

    def follow(self, plan: EditPlan) -> None:
        """Make each step, even where one that it depends on was skipped.

        A change such as a rename may take several steps, and leave a name undefined or the check broken between them.
        So a step that did only that is held back, and the next is first tried on top of it.
        """
        held: Texts | None = None
        held_steps: list[str] = []
        for step in plan.in_order():
            log.info("Step %s: %s", step.step_id, step.heading)
            label, change = f"step {step.step_id}", "\n".join(filter(None, (step.title, step.reasoning, step.action)))
            joint, problem = self._try(held, change, retries=0) if held else (None, "")
            if joint and not problem:
                log.info("  applied, together with what was held back")
                self._steps |= dict.fromkeys([*held_steps, label], "applied")
                self.texts, held = joint, None
                continue
            held = self.make(label, change, retries=max(1, self.recipe.steps))
            if joint and label in self._skipped:
                held, held_steps = joint, [*held_steps, label]
            else:
                held_steps = [label]

    def make(self, label: str, change: str, retries: int) -> Texts | None:
        """Make one step, and record it. Returns its version if that is only incomplete."""
        texts, problem = self._try(self.texts, change, retries)
        if problem or texts is None:
            self._steps[label] = f"skipped: {problem}"
            log.info("  skipped: %s", problem.replace("\n", "\n    "))
            return texts
        is_same, self.texts = texts == self.texts, texts
        self._steps[label] = "unchanged" if is_same else "applied"
        log.info("  %s", "unchanged: the model left the code as it was" if is_same else "applied")
        return None

    def save(self, out: Path | None) -> None:
        if out:
            write_atomically(out, self.modules[0].bytes_in(self.texts))

    def in_words(self) -> str:
        """Report on the finished rewrite, for which the check and the modules are run."""
        figures, (what, run, _) = self._figures(), self._last_run
        lines = [f"Steps: {figures['Edits']}."]
        lines += [f"  {label} {self._steps[label].splitlines()[0]}" for label in self._skipped]
        lines.append(f"Check: {figures['Check']}.")
        lines += _quoted(self.check.run(self.texts).ending(2000)) if self.check and figures["Check"] == "failed" else []
        what = f" ({what})" if self.modules[1:] or what.startswith("import ") else ""
        lines.append(f"Run{what}: {run.status}{'' if run.output.strip() else ', with no output'}.")
        lines += _quoted(run.output) + _quoted(run.message)
        return "\n".join([*lines, f"Cost: {describe(self._cost)}, {self._cost.seconds:.1f} s of model time."])

    def beside(self, direct: "Rewriter") -> str:
        rows = [(name, value, direct._figures()[name]) for name, value in self._figures().items()]
        return tabulate(rows, ("", "With the plan", "Direct request"), tablefmt="plain", disable_numparse=True)

    def conclude(self, write: bool) -> int:
        """Replace the files if that is wanted and the result is good, and return the exit code."""
        what, now, before = self._last_run
        advice = " Nothing is written; without --write the result is printed, at no further cost." if write else ""
        if self.check and not self.check.run(self.texts).passed:
            raise CodeCoTError(f"The rewrite is not good: the check fails at the end.{advice}")
        if before and before.status == "passed":
            raise CodeCoTError(f"The rewrite is not good: `{what}` ran before, and now fails.{advice}")
        if write:
            self.changes.write()
        if self._skipped:
            raise CodeCoTError(f"The rewrite is incomplete: it skipped {', '.join(self._skipped)}.")
        # A check outranks the very same failure: a script may need its arguments.
        if before and not (self.check and before.message == now.message):
            log.info("The rewrite is not confirmed: `%s` fails to run, and did so before too.", what)
            return 3
        return 0

    @property
    def _skipped(self) -> list[str]:
        return [label for label, state in self._steps.items() if state.startswith("skipped")]

    @cached_property
    def _last_run(self) -> tuple[str, ScriptRun, ScriptRun | None]:
        """What ran at the end, how it went, and if it failed, how it goes with the original files.

        It is the first run that passed before and fails now, or else a module's own that fails, or else the first.
        """
        runs = []
        for what, new, old in _scripts(self.changes):
            now = self.sandbox.run_script(new, limits=_RUN_LIMITS, replaced=self.texts)
            before = None if now.status == "passed" else self.sandbox.run_script(old, limits=_RUN_LIMITS)
            if before and before.status == "passed":
                return what, now, before
            runs += [] if what.startswith("import ") else [(what, now, before)]
        return max(runs, key=lambda run: run[2] is not None)

    def _figures(self) -> dict[str, str]:
        cost, check = self._cost, self.check.run(self.texts) if self.check else None
        counts = Counter(state.partition(":")[0] for state in self._steps.values())
        return {
            "Edits": ", ".join(f"{counts[state]} {state}" for state in _STATES if counts[state]),
            "Check": "none given" if check is None else "passed" if check.passed else "failed",
            **({"Its last line": check.output.splitlines()[-1].strip("= ")[:40]} if check else {}),
            "Run": self._last_run[1].status,
            "Requests": f"{cost.requests:,}",
            "Tokens in": f"{cost.prompt_tokens:,}",
            "Tokens out": f"{cost.completion_tokens:,}",
            "Model time": f"{cost.seconds:.1f} s",
            "Dollars": "unknown" if cost.dollars is None else f"{cost.dollars:.4f}",
        }

    def _try(self, before: Texts, change: str, retries: int) -> tuple[Texts | None, str]:
        """Return the new version, unless no reply gave a sound one, and why it is rejected if it is."""
        request, sound, problem = self._request(before, change), None, ""
        for attempt in range(retries + 1):
            if attempt:
                log.info("  rejected, trying again: %s", problem.replace("\n", "\n    "))
            try:
                # The same error twice would get the same reply, but for the sample number.
                request, reply = self._ask(request, problem, sample=max(0, attempt - 1))
                is_done = "NO CHANGE" in reply and "```" not in reply and not holds_edits(reply)
                texts = before if is_done else request.apply(reply)
                self._require_complete(texts)
                return texts, ""
            except ContextOverflow:
                return sound, "The request is too large for the model's context. State its size with --context."
            except Incomplete as error:
                sound, problem = error.texts if error.texts != before else None, str(error)
            except Refused as error:
                problem = str(error)
        return sound, problem

    def _require_complete(self, texts: Texts) -> None:
        """Compare a version with the last good one. A check that failed there says nothing against the step."""
        require_defined(Project(self.modules), self.texts, texts)
        if self.check and self.check.run(self.texts).passed and not (now := self.check.run(texts)).passed:
            output = now.ending(_FEEDBACK_CHARACTERS - 100)
            raise Incomplete(f"The check passed before this change, and now fails.\n{output}", texts)

    def _ask(self, request: Request, problem: str, sample: int) -> tuple[Request, str]:
        """Ask for a step, and again while the model wants to see more. Returns the last request and its reply."""
        change = request.rules.change
        for asks_left in range(MOST_ASKS, -1, -1):
            code = request.excerpt.source(self.modules[0]).text if request.is_whole else request.prompt
            # Edits quote the old lines beside the new, but seldom all that were shown.
            wanted = reply_tokens(code) if request.is_whole else min(reply_tokens(code), 2 * PLAN_TOKENS)
            limit = self.limits.for_reply(wanted, code + change)
            editor = Editor(self.recipe.cot) if request.is_whole else LineEditor(self.recipe.cot)
            exchange = editor(code, change, problem, sample=sample, max_tokens=limit, model=self.limits.model).exchange
            self._cost += exchange.cost
            if exchange.cut_off:  # even if it compiles: it may end between two statements
                what = "the module, once" if request.is_whole else "the lines that change"
                raise Refused(f"The reply was cut off at the token limit. Write only {what}.")
            if not asks_left or not (more := request.showing_more(exchange.reply)):
                break
            log.info("  showing %s", ", ".join((request := more).asked_for))
        return request, exchange.reply

    def _request(self, texts: Texts, change: str, *, outline: bool = False) -> Request:
        """One module is shown whole and written again if it is small, or if all of it is concerned and it fits."""
        project, text = Project(self.modules, self.limits.characters(change)), self.modules[0].text_in(texts)
        is_whole = not self.modules[1:] and self.limits.fits_twice(text, change)
        if is_whole and estimate_tokens(text) > _SMALL_MODULE:
            is_whole = not show_concerned(Excerpt(project, texts, project.characters), change)

        def pick(excerpt: Excerpt) -> None:
            if is_whole:
                excerpt.show(self.modules[0], range(len(source_of(text).lines)), must=True)
            elif (
                not show_concerned(excerpt, change, outline=outline) and not outline and len(text) > project.characters
            ):
                log.warning("  The step names no function and the code is large, so the model sees only a part of it.")

        rules = Rules(change, test_texts=list(_tests_of(self.modules)) if self.check else ())
        return Request(project, texts, rules, pick, is_whole=is_whole)


def _tests_of(modules: Sequence[UserModule]) -> Iterator[str]:
    """Yield the tests that a check may run, whose values no version may hard-code."""
    root, names = project_root(modules), {word for module in modules for word in module.name.split(".")}
    files = (file for folder in ("", "test*/", "test*/*/") for file in root.glob(f"{folder}*test*.py"))
    for file in itertools.islice(files, _MOST_IMPORTERS):
        if file.is_file() and names & imported_words(text := read_text(file, errors="replace")):
            yield from (part.text for part in Source(text).parts if not part.children)


def _scripts(changes: Changes) -> Iterator[tuple[str, str, str]]:
    """Yield scripts that run each changed module and import its users: a name, the new script and the old."""
    for module in changes.changed or changes.modules[:1]:
        yield str(module.path), _as_main(module, module.text_in(changes.texts)), _as_main(module, module.text)
    if names := {module.short_name for module in changes.changed}:
        users = (module for module in neighbours(changes.modules) if names & imported_words(module.text))
        for module in [*changes.modules, *itertools.islice(users, _MOST_IMPORTERS)]:
            if module.path.name != "__main__.py" and ("." in module.name or module not in changes.changed):
                script = f"__import__({module.name!r})"
                yield f"import {module.name}", script, script


def _as_main(module: UserModule, text: str) -> str:
    """Make a script that runs a module as `python -m` would."""
    source = source_of(text)
    package = module.name if module.path.name == "__init__.py" else module.name.rpartition(".")[0]
    opening = source.tree.body[:1] if ast.get_docstring(source.tree) is not None else []
    opening += [node for node in source.tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    line = max(map(end_line, opening), default=0)
    return source.replacing(range(line, line), [f"__package__, __file__ = {package or None!r}, {str(module.file)!a}"])


def _quoted(text: str) -> list[str]:
    return [f"  | {line}" for line in text.rstrip().splitlines()]
