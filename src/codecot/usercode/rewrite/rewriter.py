"""The loop: plan, then edit and validate each step, and keep the last good version."""

import logging
from dataclasses import dataclass, field
from typing import Literal

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Cost
from codecot.models.errors import ContextOverflow
from codecot.models.model import Model
from codecot.modules.editor import Editor
from codecot.modules.plan import Plan
from codecot.modules.planner import Planner
from codecot.usercode.rewrite.conventions import with_header_of
from codecot.usercode.rewrite.room import Room
from codecot.usercode.rewrite.validation import Validator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edit:
    label: str
    status: Literal["applied", "unchanged", "skipped"]
    reason: str = ""  # why it was skipped


@dataclass
class Rewrite:
    """A rewrite so far. `version` is always the last good one, so an outage leaves something to save."""

    version: str
    edits: list[Edit] = field(default_factory=list)
    cost: Cost = field(default_factory=Cost)

    def labels(self, status: str) -> list[str]:
        return [edit.label for edit in self.edits if edit.status == status]


class Rewriter:
    def __init__(self, model: Model, room: Room, validator: Validator, *, cot: bool = False, retries: int = 1) -> None:
        self._model = model
        self._room = room
        self._validator = validator
        self._retries = retries
        self._planner = Planner()
        self._editor = Editor(cot=cot)

    def plan(self, rewrite: Rewrite, goal: str) -> Plan:
        log.info("Planning.")
        limit = self._room.for_plan(rewrite.version, goal)
        problem = ""
        for _ in range(2):
            try:
                answer = self._planner(rewrite.version, goal, problem, max_tokens=limit, model=self._model)
            except ContextOverflow:
                raise InputError(
                    f"The module and a plan of {limit:,} tokens are too large for the context of {self._model.name}. "
                    "State its size with --context, split the module, or use a model with a longer context."
                ) from None
            rewrite.cost += answer.exchange.cost
            if isinstance(answer.plan, Plan):
                return answer.plan
            problem = answer.problem
            log.info("  rejected: %s", problem)
        raise CodeCoTError(
            f"The model gave no valid plan in two tries. {problem}\nReword --goal, or write a plan and pass --plan."
        )

    def follow(self, rewrite: Rewrite, plan: Plan) -> None:
        """A step runs even where one that it depends on was skipped: it is validated like any other."""
        for step in plan.in_order():
            log.info("Step %s: %s", step.step_id, step.heading)
            change = "\n".join(filter(None, (step.title, step.reasoning, step.action)))
            self._edit(rewrite, f"step {step.step_id}", change, self._retries)

    def directly(self, rewrite: Rewrite, goal: str) -> None:
        """One request with no plan and no retry."""
        log.info("Direct request:")
        self._edit(rewrite, "the request", goal, retries=0)

    def _edit(self, rewrite: Rewrite, label: str, change: str, retries: int) -> None:
        before, problem = rewrite.version, ""
        for attempt in range(retries + 1):
            try:
                answer = self._editor(
                    before,
                    change,
                    problem,
                    sample=max(0, attempt - 1),  # the same error twice would otherwise get the same reply
                    max_tokens=self._room.for_edit(before, change),
                    model=self._model,
                )
            except ContextOverflow:
                problem = "The request is too large for the model's context. State its size with --context."
                break
            rewrite.cost += answer.exchange.cost
            after = with_header_of(before, answer.code)
            if answer.exchange.cut_off:  # even if it compiles: it may end between two statements
                problem = "The reply was cut off at the token limit. Write only the module, once."
            elif not answer.code.strip():
                problem = "The reply held no code."
            else:
                problem = self._validator.objection(before, after, change) or ""
            if not problem:
                is_same = after.strip("\n") == before.strip("\n")
                rewrite.version = before if is_same else after
                rewrite.edits.append(Edit(label, "unchanged" if is_same else "applied"))
                log.info("  %s", "unchanged: the model returned the module as it was" if is_same else "applied")
                return
            if attempt < retries:
                log.info("  rejected, trying again: %s", _indented(problem))
        rewrite.edits.append(Edit(label, "skipped", problem))
        log.info("  skipped: %s", _indented(problem))


def _indented(text: str) -> str:
    return text.replace("\n", "\n    ")
