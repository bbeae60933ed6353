"""A sentence for each strategy and knob that the page names."""

from collections.abc import Iterable

from codecot.recipe import Recipe
from codecot.studies.names import recipe_name

_STRATEGIES = {
    "standard": "The plain prompt. It asks once for the code.",
    "vanilla": "Asks once, and has the model reason before it writes the code.",
    "self-exam": "Like vanilla. Then the model writes tests, and repairs its code once if they fail.",
    "paper": "Like self-exam, with the tests in the same reply as the code, as in the paper.",
    "retry": "Asks again, up to five drafts in all, until one passes the task's examples.",
    "guarded": "Drafts and repairs against the task's examples, and undoes harmful repairs.",
}


def terms_of(recipes: Iterable[Recipe]) -> dict[str, str]:
    """The strategies in the recipes' names, and then the built-in knobs in them, each with what it means."""
    words = {word.partition("=")[0] for recipe in recipes for word in recipe_name(recipe).split()}
    knobs = {name: field.description or "" for name, field in Recipe.model_fields.items()}
    return {term: meaning for term, meaning in (_STRATEGIES | knobs).items() if term in words}
