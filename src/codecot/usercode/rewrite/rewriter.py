"""The loop: plan, then edit and validate each step, and keep the last good version."""

import logging
from dataclasses import dataclass, field, replace
from typing import Literal

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Cost
from codecot.models.errors import ContextOverflow
from codecot.models.model import Model
from codecot.modules.editor import Editor, LineEditor
from codecot.modules.plan import EditPlan
from codecot.modules.planner import Planner
from codecot.parsing.syntax import parse
from codecot.parsing.thoughts import without_thinking
from codecot.recipe import Recipe
from codecot.usercode.edits import EditError, apply_edits, holds_edits
from codecot.usercode.rewrite.conventions import with_header_of
from codecot.usercode.rewrite.excerpts import ShownLines
from codecot.usercode.rewrite.limits import FEEDBACK_CHARACTERS, TokenLimits
from codecot.usercode.rewrite.validation import Files, Validator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StepRecord:
    label: str
    status: Literal["applied", "unchanged", "skipped"]
    reason: str = ""  # why it was skipped


@dataclass
class Rewrite:
    """A rewrite so far. `files` are always the last good version, so an outage leaves something to save."""

    files: Files
    steps: list[StepRecord] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)

    def labels(self, status: str) -> list[str]:
        return [step.label for step in self.steps if step.status == status]


class Rewriter:
    """Of a recipe, `cot` and `steps` apply. Its other knobs are about single functions and their tests."""

    def __init__(self, model: Model, limits: TokenLimits, validator: Validator, recipe: Recipe) -> None:
        self._model, self._limits, self._validator = model, limits, validator
        self._retries = max(1, recipe.steps)
        self._planner, self._editor, self._line_editor = Planner(), Editor(recipe.cot), LineEditor(recipe.cot)

    def plan(self, rewrite: Rewrite, goal: str) -> EditPlan:
        log.info("Planning.")
        checked = self._validator.checked(rewrite.files)
        failure = checked.ending(FEEDBACK_CHARACTERS) if checked and not checked.passed else ""
        lines = self._lines_for(rewrite.files, f"{goal}\n{failure}".strip(), outline=True)
        shown = str(lines or next(iter(rewrite.files.values())))
        limit = self._limits.for_plan(shown, goal + failure)
        problem = ""
        for _ in range(2):
            try:
                answer = self._planner(shown, goal, problem, check=failure, max_tokens=limit, model=self._model)
            except ContextOverflow:
                raise InputError(
                    f"The module and a plan of {limit:,} tokens are too large for the context of {self._model.name}. "
                    "State its size with --context, or use a model with a longer context."
                ) from None
            rewrite.cost += answer.exchange.cost
            if isinstance(answer.plan, EditPlan):
                return answer.plan
            problem = answer.problem
            log.info("  rejected: %s", problem)
        raise CodeCoTError(
            f"The model gave no valid plan in two tries. {problem}\nReword --goal, or write a plan and pass --plan."
        )

    def follow(self, rewrite: Rewrite, plan: EditPlan) -> None:
        """A step runs even where one that it depends on was skipped: it is validated like any other.

        A change to several files may take several steps, and break the check between them. So a step that only broke
        the check is held back, and the next is first tried on top of it.
        """
        held: Files | None = None
        held_from = 0
        for step in plan.in_order():
            log.info("Step %s: %s", step.step_id, step.heading)
            label, change = f"step {step.step_id}", "\n".join(filter(None, (step.title, step.reasoning, step.action)))
            joint, problem = self._try(rewrite, held, change, retries=0) if held else (None, "")
            if joint and not problem:
                log.info("  applied, together with what was held back")
                rewrite.steps[held_from:] = [replace(r, status="applied", reason="") for r in rewrite.steps[held_from:]]
                rewrite.steps.append(StepRecord(label, "applied"))
                rewrite.files, held = joint, None
                continue
            rejected = self._make(rewrite, label, change, self._retries)
            if not (joint and rewrite.steps[-1].status == "skipped"):
                joint, held_from = rejected, len(rewrite.steps) - 1
            held = joint if len(rewrite.files) > 1 else None

    def directly(self, rewrite: Rewrite, goal: str) -> None:
        """One request with no plan and no retry."""
        log.info("Direct request:")
        self._make(rewrite, "the request", goal, retries=0)

    def _make(self, rewrite: Rewrite, label: str, change: str, retries: int) -> Files | None:
        """Makes one step, and records it. Returns its files if nothing but the check rejected them."""
        files, problem = self._try(rewrite, rewrite.files, change, retries)
        if problem or files is None:
            rewrite.steps.append(StepRecord(label, "skipped", problem))
            log.info("  skipped: %s", _indented(problem))
            return files
        is_same = files == rewrite.files
        rewrite.files = files
        rewrite.steps.append(StepRecord(label, "unchanged" if is_same else "applied"))
        log.info("  %s", "unchanged: the model left the code as it was" if is_same else "applied")
        return None

    def _try(self, rewrite: Rewrite, before: Files, change: str, retries: int) -> tuple[Files | None, str]:
        """The new files, unless no reply gave sound ones, and why they are rejected, if they are."""
        sound, problem = None, ""
        for attempt in range(retries + 1):
            if attempt:
                log.info("  rejected, trying again: %s", _indented(problem))
            try:
                # The same error twice would get the same reply, but for the sample number.
                after = self._ask(rewrite, before, change, problem, sample=max(0, attempt - 1))
                problem = self._validator.objection(before, after, change) or ""
            except ContextOverflow:
                return sound, "The request is too large for the model's context. State its size with --context."
            except EditError as error:
                problem = str(error)
            if not problem:
                sound, problem = after, self._validator.broken_check(rewrite.files, after) or ""
            if not problem:
                break
        return sound, problem

    def _ask(self, rewrite: Rewrite, files: Files, change: str, problem: str, sample: int) -> Files:
        lines = self._lines_for(files, change)
        name, text = next(iter(files.items()))
        if lines:
            if not lines.is_focused and not lines.is_whole and not problem:
                log.warning("  The step names no function and the code is large, so the model sees only a part of it.")
            editor, text, limit = self._line_editor, str(lines), self._limits.for_line_edits(str(lines), change)
        else:
            editor, limit = self._editor, self._limits.for_edit(text, change)
        answer = editor(text, change, problem, sample=sample, max_tokens=limit, model=self._model)
        rewrite.cost += answer.exchange.cost
        if answer.exchange.cut_off:  # even if it compiles: it may end between two statements
            wanted = "the lines that change" if lines else "the module, once"
            raise EditError(f"The reply was cut off at the token limit. Write only {wanted}.")
        if lines:
            written = apply_edits(answer.edits, files, lines.numbers)
        else:
            written = _whole_module(name, files, answer.code, without_thinking(answer.exchange.reply))
        after = {name: with_header_of(files[name], text) for name, text in written.items()}
        return {
            name: files[name] if text.strip("\n") == files[name].strip("\n") else text for name, text in after.items()
        }

    def _lines_for(self, files: Files, request: str, *, outline: bool = False) -> ShownLines | None:
        """None where the one module is shown whole and written again: it is small, or all of it is concerned."""
        text = next(iter(files.values()))
        if len(files) == 1 and self._limits.is_small(text, request):
            return None
        lines = ShownLines(files, request, self._limits.excerpt_characters(request), outline=outline)
        return None if len(files) == 1 and not lines.is_focused and self._limits.fits_twice(text, request) else lines


def _whole_module(name: str, files: Files, code: str, reply: str) -> dict[str, str]:
    """Some models answer with edits although the whole module is asked for."""
    if holds_edits(reply) and not holds_edits(files[name]) and not holds_edits(code if parse(code) else ""):
        try:
            return apply_edits(reply, files, {})
        except EditError:
            if not (code.strip() and parse(code)):
                raise
    if not code.strip():
        raise EditError("The reply held no code.")
    return {name: code}


def _indented(text: str) -> str:
    return text.replace("\n", "\n    ")
