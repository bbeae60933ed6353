"""From a program to a `.cog` file, and back: a text report in which lines such as `codecot: {"steps": 3}` count.

Reading merges those lines and runs nothing. It also takes the JSON file that DSPy's `program.save` writes.
"""

import contextlib
import functools
import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import dspy
from dspy.adapters.base import prompt_to_openai_messages
from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from codecot.errors import InputError
from codecot.exchange import Message
from codecot.models.connect import connect, model_for
from codecot.models.model import Model
from codecot.models.request import split_address, well_formed
from codecot.modules.adapter import messages_for
from codecot.modules.stock import Draft, Refine, TestWriter
from codecot.pipeline.parts import PARTS, PURPOSES, changes_from, predictors_of, prompts_of, requirements_of
from codecot.pipeline.program import CodeCoT
from codecot.pipeline.workflow import STOCK, ProgramSpec, Workflow, load_workflow
from codecot.recipe import BASIC_KNOBS, Prompts, Recipe, Requirements, StoredRecipe
from codecot.storage.files import require_known_version, write_atomically
from codecot.storage.reading import read_text

log = logging.getLogger(__name__)

VERSION = 2

_FACT_LINE = re.compile(r"[ \t]*codecot:(.*)")
_MAX_BYTES = 16 << 20  # one with many long demos has a few hundred thousand
_FIX = "Use an intact copy, or write a new one with `codecot optimize` or `cognify optimize workflow.py`."
_PLACEHOLDERS = {
    "prompt": "<the task>",
    "function": "<its function>",
    "code": "<the last version>",
    "feedback": "<the tests that failed, and how>",
}
_PURPOSES = {f"{part}.predict": purpose for part, purpose in PURPOSES.items()}


@dataclass(frozen=True, config=ConfigDict(strict=True))
class Cog:
    """A tuned program."""

    recipe: Recipe
    model: Annotated[str | None, Field(min_length=1)]  # the name of the one it was tuned on, never an address or a key
    origin: dict[str, Any] = Field(default_factory=dict)  # for people, and nothing acts on it: any JSON facts
    version: int = VERSION
    workflow: str | None = None  # the file that it cannot run without
    prompts: Prompts = Field(default_factory=dict)
    needs: Requirements = Field(default_factory=Requirements)


def load(
    path: str | Path, model: Model | str | Sequence[str] | None = None, workflow: str | Path | None = None
) -> CodeCoT:
    """Returns the program that a file describes.

        program = codecot.load("optimized/best.cog")
        print(program(prompt=source_of_a_stub).code)

    Args:
        path: A `.cog` file, or the JSON file that `program.save` wrote.
        model: A name, a list of names for a ladder, or what `connect` returns. The default comes from CODECOT_MODEL
            or CODECOT_MODELS. The file never chooses it, so opening someone's `.cog` cannot spend your money.
        workflow: The workflow file, for a program with its own modules or knobs.
    """
    cog = read_cog(path)
    spec = spec_of(cog, path, load_workflow(workflow) if workflow else STOCK)
    connected = model_for(model) if isinstance(model, dspy.BaseLM) else connect(model)
    warn_if_other_model(cog, connected.name)
    return spec.build(connected)


def save(program: CodeCoT, path: str | Path) -> None:
    """Writes a `.cog` file with the program's knobs, and each predictor's instructions and demos.

    The file notes any module or second model of your own, and then runs only with a workflow that brings them.

    Args:
        program: A `CodeCoT`, such as one that a DSPy optimizer has compiled.
        path: Where to write it. An earlier file is replaced.
    """
    if not isinstance(program, CodeCoT):
        raise InputError(f"codecot.save takes a CodeCoT program and then a path, not {type(program).__name__}.")
    model = getattr(program.connected_model(), "model", None)
    prompts, needs = prompts_of(program), requirements_of(program)
    cog = Cog(program.recipe, model, {"saved by": "codecot.save"}, prompts=prompts, needs=needs)
    write_cog(Path(path).expanduser(), cog)


def first_facts(cog: Cog) -> dict[str, Any]:
    """What must stand before the knobs. It lists them, so that a file that is cut anywhere lacks one and is refused."""
    optional = {"workflow": cog.workflow, "needs": cog.needs.model_dump(exclude_defaults=True), "origin": cog.origin}
    given = {name: value for name, value in optional.items() if value}
    model = cog.model and split_address(cog.model)[0]
    return {"version": VERSION, "model": model, "knobs": list(dict(cog.recipe)), **given}


def fact_line(facts: dict[str, Any]) -> str:
    return f"codecot: {json.dumps(facts)}"


def write_cog(path: Path, cog: Cog) -> None:
    workflow = " --workflow FILE" if cog.workflow or cog.needs != Requirements() else ""
    title = f"A tuned CodeCoT program. Use it with `codecot run --cog FILE{workflow}` or `codecot.load`.\n"
    prompts = [("prompts", {name: prompt.model_dump(exclude_none=True)}) for name, prompt in cog.prompts.items()]
    lines = [fact_line({name: value}) for name, value in [*first_facts(cog).items(), *prompts, *cog.recipe]]
    write_atomically(path, "\n".join([title, *lines, ""]))


def read_cog(path: str | Path) -> Cog:
    path = Path(path).expanduser()
    # The fact lines are ASCII, so the encoding of the report around them does not matter.
    text = read_text(path, max_bytes=_MAX_BYTES, errors="replace")
    try:
        return _from_facts(path, _saved_state(text) if text.lstrip().startswith("{") else _merged_facts(text))
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        cause = f"is damaged: {name} cannot be {problem['input']!r:.60} ({problem['msg']}). {_FIX}"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{path} {cause}")


def _from_facts(path: Path, facts: dict[str, Any]) -> Cog:
    require_known_version(path, facts.get("version", VERSION), VERSION)
    if not isinstance(listed := facts.pop("knobs", []), list):
        raise ValueError(f"is damaged: knobs cannot be {listed!r:.60}. {_FIX}")
    # A built-in knob that is newer than the file takes its default, at which it changes no request.
    if missing := [name for name in ("version", "model", *BASIC_KNOBS, *map(str, listed)) if name not in facts]:
        raise ValueError(f"is cut short or damaged: it does not give {', '.join(dict.fromkeys(missing))}. {_FIX}")
    about = {name: facts.pop(name) for name in ("model", "origin", "workflow", "prompts", "needs") if name in facts}
    version = int(float(facts.pop("version")))
    recipe = StoredRecipe.model_validate(facts, strict=True)
    for name, value in recipe.own_knobs.items():
        if name not in listed or not isinstance(value, bool | int | float | str):
            raise ValueError(f"is damaged: {name!r} is not a knob. {_FIX}")
    return Cog(recipe, version=version, **about)


def _merged_facts(text: str) -> dict[str, Any]:
    if "\0" in text or not text.strip():
        raise ValueError(f"is {'binary, and a .cog file is text' if text.strip() else 'empty'}. {_FIX}")
    facts: dict[str, Any] = {}
    for number, line in enumerate(text.replace("\u00a0", " ").split("\n"), start=1):
        if not (match := _FACT_LINE.match(line)):
            continue
        if (given := _json_object(match[1])) is None:
            raise ValueError(f"is cut short or damaged: line {number} does not hold a JSON object. {_FIX}")
        for name, value in given.items():
            if name == "prompts" and isinstance(value, dict) and isinstance(facts.get(name), dict):
                facts[name].update(value)  # each predictor has a line of its own
            elif facts.setdefault(name, value) != value:
                raise ValueError(f"is damaged: line {number} gives {name} a second, different value. {_FIX}")
    if not facts:
        raise ValueError(f"has no `codecot: {{...}}` line: it comes from another workflow, or is cut short. {_FIX}")
    return facts


def _saved_state(text: str) -> dict[str, Any]:
    """The facts in what `program.save` wrote. The models that it may name are never used."""
    state = _json_object(text) or {}
    try:
        recipe, needs = dict(state.pop("recipe")), state.pop("needs", {})
        prompts = {
            name: {"instructions": predictor["signature"]["instructions"], "demos": predictor["demos"]}
            for name, predictor in state.items()
            if name != "metadata"
        }
        parts = {re.split(r"\W", name)[0] for name in [*prompts, *dict(needs).get("code", ())]}
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"is neither a .cog file nor a whole CodeCoT program's saved state. {_FIX}") from None
    if missing := sorted({*PARTS} - parts):  # release 0.1.0 left a compiled part out
        raise ValueError(f"does not hold the program's {missing[0]}. Save the program again with codecot.save.")
    about = {"version": VERSION, "model": None, "knobs": list(recipe), "origin": {"saved by": "program.save"}}
    return recipe | about | {"prompts": prompts, "needs": needs}


def _json_object(text: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(well_formed(json.dumps(json.loads(text), ensure_ascii=False))), dict):
            return value
    return None


def missing_code(cog: Cog) -> list[str]:
    """Says what the file needs of a workflow."""
    return [
        *([f"the code of {cog.workflow}"] if cog.workflow else []),
        *(f"the knob {name}" for name in cog.recipe.own_knobs),
        *(f"a {kind} as its {part}" for part, kind in cog.needs.code.items()),
        *(f"a second model for {name} (it had {model})" for name, model in cog.needs.models.items()),
    ]


def spec_of(cog: Cog, path: str | Path, workflow: Workflow) -> ProgramSpec:
    """Returns the file's program. One that needs a workflow is refused without it, never run as the stock one."""
    if workflow is STOCK:
        if missing := missing_code(cog):
            raise InputError(
                f"{path} needs what a .cog file cannot hold: {', '.join(missing)}. "
                "Give its workflow with --workflow FILE, or codecot.load(..., workflow=FILE)."
            )
    elif cog.workflow and Path(cog.workflow).name != Path(workflow.name or "").name:
        log.warning("%s was tuned with the workflow %s, and now runs with %s.", path, cog.workflow, workflow.name)
    recipe = workflow.recipe(cog.recipe)
    prompts = changes_from(ProgramSpec(recipe, workflow).preview(), cog.prompts) if cog.prompts else {}
    return ProgramSpec(recipe, workflow, prompts, cog.needs, Path(path).name)


def warn_if_other_model(cog: Cog, model_name: str) -> None:
    """Says, once in a process, that the recipe was tuned on another model than the one about to be used."""
    names = {split_address(name)[0] for name in (cog.model or model_name, model_name)}
    is_same = len(names) == 1 or ("local" in names and all(name.partition(":")[0] == "local" for name in names))
    if not (is_same or cog.recipe.ladder):  # a ladder runs only on the models that it names
        _warn_once(cog.model, model_name)


@functools.cache
def _warn_once(tuned_on: str, used: str) -> None:
    log.warning("This recipe was tuned on %r and now runs on %r, where another may do better.", tuned_on, used)


def prompts_sent_by(spec: ProgramSpec) -> dict[str, list[Message]]:
    """Returns the prompts by purpose, or by a user's predictor's name, with a placeholder for each part that varies.

    Parts that the recipe never calls are left out.
    """
    program, prompts = spec.preview(), {}
    recipe = program.recipe
    drafts_tests = any("tests" in each.signature.output_fields for each in predictors_of(program.draft).values())
    asks_for_tests = recipe.writes_tests and not (recipe.inline_tests and drafts_tests)
    is_called = {"test_writer": asks_for_tests, "refine": recipe.steps > 0}
    ours = [getattr(module, "predict", None) for _, module in program.named_sub_modules((Draft, TestWriter, Refine))]
    predictors = predictors_of(program)
    for name in sorted(predictors, key=lambda name: (name.startswith("refine"), name.startswith("test_writer"))):
        if not is_called.get(name.partition(".")[0], True):
            continue
        signature, demos = predictors[name].signature, predictors[name].demos
        inputs = {field: _PLACEHOLDERS.get(field, f"<the {field}>") for field in signature.input_fields}
        if predictors[name] in ours:  # these ask in plain chat
            messages = messages_for(signature, demos, inputs)
        else:
            prompt = (dspy.settings.adapter or dspy.XMLAdapter()).format(signature, demos, inputs)
            messages = [Message(role=t["role"], content=str(t["content"])) for t in prompt_to_openai_messages(prompt)]
        prompts[_PURPOSES.get(name, name)] = messages
    return prompts
