"""CodeCoT: draft, write tests, run them, repair."""

from typing import Any

import dspy

from codecot.errors import InputError
from codecot.models.connect import connect
from codecot.models.model import Model
from codecot.modules.draft import Draft
from codecot.modules.refine import Refine
from codecot.modules.test_writer import TestWriter
from codecot.parsing.code import find_entry_point
from codecot.pipeline.environment import Environment
from codecot.pipeline.feedback import feedback
from codecot.pipeline.guard import repair_guarded, review_tests
from codecot.pipeline.selection import choose, is_decisive
from codecot.pipeline.trail import Trail
from codecot.pipeline.version import Version
from codecot.recipe import Recipe
from codecot.solution import Solution
from codecot.task import Task


class CodeCoT(dspy.Module):
    """Solves a programming task as its `Recipe` says.

        program = CodeCoT(Recipe(steps=3))
        result = program(prompt=source_of_a_stub)   # result.code, result.tests, result.attempts

    Without `model` it uses the language model configured in DSPy, or else the one that CODECOT_MODEL names.
    """

    def __init__(self, recipe: Recipe | None = None, model: Model | str | None = None) -> None:
        super().__init__()
        self.model = connect(model) if isinstance(model, str) else model
        self._default_model: Model | None = None
        self._follow(recipe or Recipe())

    def _follow(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.draft = Draft(recipe.shots, recipe.cot)
        self.test_writer = TestWriter()
        self.refine = Refine(recipe.cot)

    def forward(self, prompt: str, entry_point: str | None = None) -> dspy.Prediction:
        entry_point = entry_point or find_entry_point(prompt)
        if entry_point is None:
            raise InputError("The prompt holds no function to implement. Give a stub's source, or name an entry_point.")
        solution = self.solve(Task(task_id=entry_point, prompt=prompt, entry_point=entry_point))
        return dspy.Prediction(
            code=solution.code,
            completion=solution.answer.completion,
            tests=[case.source for case in solution.tests],
            attempts=solution.attempts,
            verdict=solution.verdict,
            reason=solution.reason,
            solution=solution,
        )

    def solve(self, task: Task | Environment, sample: int = 0) -> Solution:
        """Sample 0 starts from the greedy draft. Samples 1, 2, ... are independent draws, for pass@k."""
        recipe = self.recipe
        trail = Trail(self, self._model(), task if isinstance(task, Environment) else Environment(task), sample)

        needs_tests = recipe.steps > 0 or recipe.ensemble > 1
        trail.first_draft(examples=recipe.examples, needs_tests=needs_tests, writes_tests=recipe.tests)
        while len(trail.drafts) < recipe.ensemble and not is_decisive(trail.cases, [d.candidate for d in trail.drafts]):
            trail.draft()

        doubted = review_tests(trail) if recipe.guard else set()
        choice = choose(trail.cases, [draft.candidate for draft in trail.drafts], doubted)
        draft = trail.drafts[choice.index]

        repair = repair_guarded if recipe.guard else _repair_until_tests_pass
        answer = repair(trail, draft, recipe.steps)
        return trail.solution(answer, self._reason(trail, choice.reason, answer))

    def _reason(self, trail: Trail, why_draft: str, answer: Version) -> str:
        versions = trail.versions
        if len(versions) == len(trail.drafts) > 1:
            return f"The best of {len(versions)} drafts. {why_draft}"
        if len(versions) == 1:
            which = "The only draft."
        elif self.recipe.guard:
            undone = sum(version.undone is not None for version in versions)
            which = f"The best supported of {len(versions)} versions" + (
                f", {undone} of them undone." if undone else "."
            )
        else:
            which = "The last repair."
        if answer.run.load_error:
            return f"{which} It does not load."
        doubted = [doubt.case for doubt in trail.doubts]
        return f"{which} {choose(trail.cases, [answer.candidate], doubted).reason}" if trail.cases else which

    def _model(self) -> Model | None:
        """None leaves the choice to DSPy's settings."""
        if self.model or dspy.settings.lm or all(predictor.lm for predictor in self.predictors()):
            return self.model
        self._default_model = self._default_model or connect()
        return self._default_model

    def dump_state(self, json_mode: bool = True) -> dict[str, Any]:
        return {"recipe": self.recipe.model_dump(), **super().dump_state(json_mode=json_mode)}

    def load_state(self, state: dict[str, Any], **options: Any) -> None:
        # The recipe decides which fields the signatures have, so it comes first.
        self._follow(Recipe().changed(**state.get("recipe", self.recipe.model_dump())))
        super().load_state(state, **options)


def _repair_until_tests_pass(trail: Trail, version: Version, steps: int) -> Version:
    """The paper's loop: every test is trusted, and the last version is the answer."""
    for _ in range(steps):
        if not version.needs_repair():
            break
        version = trail.repair(version, feedback(version, trail.cases))
    return version
