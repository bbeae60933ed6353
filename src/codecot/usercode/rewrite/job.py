"""One module's rewrite, from what is refused before anything is spent to the outcome."""

import logging

from codecot.models.model import Model
from codecot.modules.plan import Plan
from codecot.recipe import Recipe
from codecot.sandbox import Sandbox
from codecot.usercode.rewrite.check import Check
from codecot.usercode.rewrite.conventions import with_plain_line_ends
from codecot.usercode.rewrite.outcome import Outcome, run_module
from codecot.usercode.rewrite.rewriter import Rewrite, Rewriter
from codecot.usercode.rewrite.room import Room
from codecot.usercode.rewrite.validation import Validator
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


class Job:
    """Of a recipe, `cot` and `steps` apply. Its other knobs are about single functions and their tests."""

    def __init__(
        self, module: UserModule, sandbox: Sandbox, check: Check | None, model: Model, room: Room, recipe: Recipe
    ) -> None:
        self._module = module
        self._sandbox = sandbox
        self._check = check
        self._validator = Validator(module, check)
        self._rewriter = Rewriter(model, room, self._validator, cot=recipe.cot, retries=max(1, recipe.steps))
        self._original = with_plain_line_ends(module.text)
        self._planned = Rewrite(self._original)
        self._ran_before = False

    def try_the_original(self) -> None:
        """Finds a wrong interpreter or check before any request is made."""
        self._ran_before = run_module(self._sandbox, self._module, self._original).status == "passed"
        if self._check and not self._check.require_it_starts().passed:
            log.info(
                "The check fails on the original. It blocks no step until it has passed, but must pass at the end."
            )

    def plan(self, goal: str) -> Plan:
        return self._rewriter.plan(self._planned, goal)

    def follow(self, plan: Plan) -> Outcome:
        self._rewriter.follow(self._planned, plan)
        return self._outcome(self._planned)

    def directly(self, goal: str) -> Outcome:
        direct = Rewrite(self._original)
        self._rewriter.directly(direct, goal)
        return self._outcome(direct)

    def text(self, rewrite: Rewrite | None = None) -> str:
        """The last good version, by default of the planned rewrite, with the file's own line ends."""
        version = (rewrite or self._planned).version
        return self._validator.as_file(version)

    def _outcome(self, rewrite: Rewrite) -> Outcome:
        run = run_module(self._sandbox, self._module, rewrite.version)
        return Outcome(rewrite, self._validator.checked(rewrite.version), run, self._ran_before)
