"""The plan of a rewrite: the file in which a person edits it, and the code that each of its steps concerns."""

import itertools
import json
import logging
import re
from pathlib import Path

from codecot.errors import InputError
from codecot.modules.planner import EditPlan, PlanError, find_plan
from codecot.storage.files import require_known_version
from codecot.storage.reading import read_text
from codecot.usercode.checks import asks_to_remove
from codecot.usercode.context import Excerpt, Place, signature, whole
from codecot.usercode.project import UserModule
from codecot.usercode.source import words_of

log = logging.getLogger(__name__)

VERSION = 1
_LARGEST_PLAN = 1 << 20  # bytes
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_USUAL_CHARACTERS, _OUTLINE_CHARACTERS = 5000, 9000  # for what a step or a goal only may concern
_IMPORT_CHARACTERS = 800
_FEW_LINES, _SOME_LINES = 3, 12  # a plain word, or one spelled as code, says where to look if so few lines hold it
_QUOTED = re.compile(r"`([^`\n]{2,})`|\"([^\"\n]{2,})\"|(?<!\w)'([^'\n]{2,})'")
_SPELLED_AS_CODE = re.compile(r"\w*(?:_|[a-z][A-Z])\w*|\w+\.\w+|\w+\(|(?<=\b[Ii]n )\w+[,:]")
_SWEEPING = re.compile(r"\b(all|every|each|throughout|everywhere|whole)\b", re.IGNORECASE)


def plan_as_json(plan: EditPlan) -> str:
    steps = [step.model_dump(exclude=set(step.model_extra or ())) for step in plan.in_order()]
    return json.dumps({"version": VERSION, "goal": plan.goal, "steps": steps}, indent=2, ensure_ascii=False) + "\n"


def read_plan(path: Path) -> EditPlan:
    """Read a plan's file. One without a version is version 1, so that a plan can be written by hand."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --plan the JSON file that --plan-only saved.")
    if not path.exists():
        raise InputError(f"There is no plan {path}. Make one with --plan-only --out {path}.")
    text = read_text(path, max_bytes=_LARGEST_PLAN)
    try:
        _check_json(text, path)
        fields = find_plan(text)
        require_known_version(path, fields.get("version", 1) if isinstance(fields, dict) else 1, VERSION)
        plan = EditPlan.checked(fields)
    except PlanError as problem:
        raise InputError(f"The plan {path} cannot be run. {problem}") from None
    for step in plan.steps:
        for key in step.model_extra or ():
            log.warning('%s: step %s has an unknown key "%s", which is ignored.', path, step.step_id, key)
    return plan


def _check_json(text: str, path: Path) -> None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        slip, bare = f"{error.msg} at line {error.lineno}, column {error.colno}", _STRING.sub("", text)
        # Closing the brackets would run what is left of a truncated file.
        if bare.count("{") != bare.count("}") or bare.count("[") != bare.count("]"):
            raise PlanError(f"It is not valid JSON ({slip}): a bracket or a quote is missing.") from None
        log.warning("%s is not strict JSON (%s), and is read as if it were.", path, slip)
    except (ValueError, RecursionError):
        raise PlanError("It is nested too deeply, or holds a number with thousands of digits.") from None


def show_concerned(excerpt: Excerpt, change: str, *, outline: bool = False) -> bool:
    """Show what a step or a goal names or quotes, and with `outline` the headings of the rest.

    Returns whether the words point at certain places. If they concern everything, as much is shown as fits.
    """
    modules, room = excerpt.project.modules, excerpt.room
    everything = [(module, part) for module in modules for part in excerpt.source(module).parts if part.name]
    quoted = [text for found in _QUOTED.findall(change) for text in found if text]
    spelled = words_of(" ".join([*quoted, *_SPELLED_AS_CODE.findall(change)]))
    sure, named = _named_in(change, spelled, everything)

    # A name that goes must go everywhere.
    in_code = {name for module in modules for part in excerpt.source(module).top_parts for name in part.uses}
    unquoted = words_of(_QUOTED.sub(lambda found: found[0] if found[0][1:-1].isidentifier() else "", change))
    going = [word for word in sorted(unquoted & in_code) if asks_to_remove(change, word)]
    lines = [line for word in going for line in _lines_with(rf"\b{word}\b", excerpt, most=None)]
    lines += [line for text in quoted for line in _lines_with(re.escape(text), excerpt, _SOME_LINES)]
    numbers = [int(number) - 1 for number in re.findall(r"\blines? (\d{1,7})\b", change, re.IGNORECASE)]
    lines += [
        (m, n + step)
        for m in modules
        for n in numbers
        for step in (-5, 0, 5)
        if 0 <= n + step < len(excerpt.source(m).lines)
    ]
    words = sorted(word for word in words_of(change) - {part.short_name for _, part in sure} if len(word) > 3)
    limits = [(word, _SOME_LINES if word in spelled else 0 if sure or lines else _FEW_LINES) for word in words]
    likely = sorted(filter(None, (_lines_with(rf"\b{word}\b", excerpt, most) for word, most in limits)), key=len)
    is_focused = bool(sure or lines) or (bool(named or likely) and not _SWEEPING.search(change))

    usual = min(room, _OUTLINE_CHARACTERS if outline else _USUAL_CHARACTERS)
    if sum(len(module.text_in(excerpt.texts)) for module in modules) <= (usual if is_focused else room):
        for module in modules:
            excerpt.show_file(module)
    for line in lines:
        excerpt.show_line(*line)
    excerpt.show_all([place for place in sure if not place[1].is_class or len(place[1].text) <= usual], whole)

    # The rest is only a guess, so it gets little room however large the context.
    excerpt.room = min(excerpt.room, max(usual * 2 // 3 - (room - excerpt.room), 1000))
    excerpt.show_all([place for place in named if not place[1].is_class], whole, signature)
    excerpt.show_all([(module, member) for module, part in named for member in part.children], signature, whole)
    for line in itertools.chain(*likely):
        excerpt.show_line(*line)
    excerpt.room = _IMPORT_CHARACTERS
    for module in list(excerpt.lines):
        excerpt.show_imports(module)
    if outline or not is_focused:
        excerpt.room = min(room, usual * (1 if is_focused else 2)) * 3 // 4 - len(excerpt.text())
        excerpt.show_all(sorted(everything, key=lambda place: bool(place[1].owner)), lambda part: part.heading)
    return is_focused


def _named_in(change: str, spelled: set[str], everything: list[Place]) -> tuple[list[Place], list[Place]]:
    """Find the definitions that the words surely mean, and all that they may mean, the likeliest first."""
    words = words_of(change)
    named = [place for place in everything if place[1].short_name in words]
    # "In Cart.total" means neither all of Cart nor every other total.
    members = [part for _, part in named if part.owner and part.owner.short_name in words]
    passed_over = {name for part in members for name in part.name.split(".")[-2:]}
    named = [(module, part) for module, part in named if part in members or part.short_name not in passed_over]
    named.sort(key=lambda place: -len(words & words_of(place[1].text)))
    best = {part.name if part in members else part.short_name: (module, part) for module, part in reversed(named)}
    return [
        (m, p) for m, p in best.values() if p.short_name in spelled or p.is_class or p in members or len(best) == 1
    ], named


def _lines_with(pattern: str, excerpt: Excerpt, most: int | None) -> list[tuple[UserModule, int]]:
    """Find the lines that match, unless there are too many to tell anything."""
    search = re.compile(pattern).search
    found = [(m, n) for m in excerpt.project.modules for n, line in enumerate(excerpt.source(m).lines) if search(line)]
    return found if most is None or len(found) <= most else []
