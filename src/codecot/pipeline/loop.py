"""The way of one task: draft, choose, repair, escalate."""

from codecot.models.model import Model
from codecot.pipeline.feedback import feedback
from codecot.pipeline.guard import repair_guarded, review_tests
from codecot.pipeline.history import History
from codecot.pipeline.selection import Candidate, choose, is_decisive
from codecot.pipeline.version import Version
from codecot.recipe import Recipe
from codecot.solution import Solution


def solve(recipe: Recipe, history: History, strong_model: Model | None) -> Solution:
    history.draft()
    while len(history.drafts) < recipe.ensemble and not is_decisive(history.cases, _candidates(history.drafts)):
        history.draft()

    if recipe.guard:
        review_tests(history)
    choice = choose(history.cases, _candidates(history.drafts), history.doubted)

    repair = repair_guarded if recipe.guard else _repair_until_tests_pass
    answer = repair(history, history.drafts[choice.index], recipe.steps)

    if strong_model:
        answer = _escalate(recipe, history, answer, strong_model)
    return history.solution(answer, _reason(recipe, history, choice.reason, answer))


def _repair_until_tests_pass(history: History, version: Version, steps: int) -> Version:
    """The paper's loop: every test is trusted, and the last version is the answer."""
    for _ in range(steps):
        if not version.needs_repair():
            break
        version = history.repair(version, feedback(version, history.cases))
    return version


def _escalate(recipe: Recipe, history: History, cheap_answer: Version, strong_model: Model) -> Version:
    """Asks the strong model for drafts while the best answer so far fails a trusted test."""
    answer = cheap_answer
    strong_drafts: list[Version] = []
    while len(strong_drafts) < recipe.escalate and answer.needs_repair(history.doubted):
        strong_drafts.append(history.draft(strong_model))
        if recipe.guard:
            review_tests(history)
        rivals = [*strong_drafts, cheap_answer]  # of equals the first wins, and the strong model is the better bet
        answer = rivals[choose(history.cases, _candidates(rivals), history.doubted).index]
    return answer


def _candidates(versions: list[Version]) -> list[Candidate]:
    return [version.candidate for version in versions]


def _reason(recipe: Recipe, history: History, why_draft: str, answer: Version) -> str:
    versions = [version for version in history.versions if not version.strong]
    if answer.strong:
        which = "A draft of the strong model."
    elif len(versions) == 1:
        which = "The only draft." if versions == history.versions else "The first draft."
    elif all(version.kind == "draft" for version in versions):
        return f"The best of {len(versions)} drafts. {why_draft}"
    elif recipe.guard:
        undone = sum(version.undone is not None for version in versions)
        which = f"The best supported of {len(versions)} versions" + (f", {undone} of them undone." if undone else ".")
    else:
        which = "The last repair."
    if answer.run.load_error:
        return f"{which} It does not load."
    return f"{which} {choose(history.cases, [answer.candidate], history.doubted).reason}" if history.cases else which
