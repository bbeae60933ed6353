"""How many requests a recipe makes, and how many of them another recipe has paid for already."""

from collections.abc import Collection, Hashable

from codecot.recipe import Recipe

# The share of repairs that are asked anew when they may start from another draft, or get other feedback.
_REPAIRS_UNSHARED = 0.25
_CHOICE_KNOBS = ("ensemble", "guard", "examples", "tests", "temperature")


def family(recipe: Recipe) -> Hashable:
    """Recipes of one family share their first draft, and at one temperature all their drafts."""
    return recipe.shots, recipe.cot, recipe.draft_writes_tests, tuple(recipe.own_knobs.values())


def most_requests(recipe: Recipe) -> int:
    """For one task, with the stock parts. Under the guard a step can take a fresh draft as well as a repair."""
    return _asks_test_writer(recipe) + recipe.ensemble + recipe.steps * (2 if recipe.guard else 1) + recipe.escalate


def extra_requests(wanted: Recipe, paid: Recipe) -> float:
    """A rough count of the new requests that `wanted` makes for a task on which `paid` has run."""
    if family(wanted) != family(paid):
        return most_requests(wanted)
    shared_drafts = paid.ensemble if wanted.temperature == paid.temperature else 1
    beyond = [wanted.ensemble - shared_drafts, wanted.steps - paid.steps, wanted.escalate - paid.escalate]
    # More tests are failed more often, so more of the drafts that the limit allows are really drawn.
    if wanted.tests > paid.tests or wanted.examples > paid.examples:
        beyond.append(_asks_test_writer(wanted) - _asks_test_writer(paid))
        beyond.append((min(wanted.ensemble, shared_drafts) - 1) // 2)
    departures = sum(getattr(wanted, knob) != getattr(paid, knob) for knob in _CHOICE_KNOBS)
    return sum(max(0, count) for count in beyond) + _REPAIRS_UNSHARED * departures * min(wanted.steps, paid.steps)


def is_new_ground(recipe: Recipe, tried: Collection[Recipe]) -> bool:
    """Whether `recipe` has more drafts than any that was tried, or a value that none had. Its steps do not count."""
    seen = {pair for earlier in tried for pair in earlier}
    is_new = any(pair not in seen for pair in recipe if pair[0] not in ("ensemble", "steps"))
    return is_new or has_most_drafts(recipe, tried)


def has_most_drafts(recipe: Recipe, tried: Collection[Recipe]) -> bool:
    return all(recipe.ensemble > earlier.ensemble for earlier in tried)


def _asks_test_writer(recipe: Recipe) -> bool:
    return recipe.writes_tests and not recipe.draft_writes_tests
