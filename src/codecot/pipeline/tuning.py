"""How a program differs from the stock one: in prompts, which a file can hold, and in code and models."""

from collections.abc import Iterator
from typing import Any

import dspy

from codecot.errors import InputError
from codecot.models.connect import model_for
from codecot.models.request import split_address
from codecot.recipe import Needs, Prompts, TunedPrompt

PARTS = ("draft", "test_writer", "refine")


def predictors_of(module: dspy.Module) -> dict[str, dspy.Predict]:
    """By DSPy's names. Unlike `named_predictors`, this looks inside a part that an optimizer has compiled."""
    found: dict[str, dspy.Predict] = {}
    seen: set[int] = set()

    def visit(name: str, value: Any) -> None:
        if not isinstance(value, dspy.Module) or id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, dspy.Predict):
            found[name or "self"] = value
        else:
            for attribute, child in _children(value):
                visit(f"{name}.{attribute}" if name else attribute, child)

    visit("", module)
    return found


def _children(module: dspy.Module) -> Iterator[tuple[str, Any]]:
    """No deeper than DSPy looks: optimizers leave the programs that they tried in nested lists and dictionaries."""
    for name, value in list(vars(module).items()):
        if isinstance(value, list | tuple):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif isinstance(value, dict):
            yield from ((f"{name}['{key}']", item) for key, item in value.items())
        else:
            yield name, value


def prompts_of(program: dspy.Module) -> dict[str, TunedPrompt]:
    """Every predictor's instructions and demos."""
    return {
        name: TunedPrompt(instructions=each.signature.instructions, demos=each.dump_state()["demos"])
        for name, each in predictors_of(program).items()
    }


def changes_from(stock: dspy.Module, prompts: Prompts) -> dict[str, TunedPrompt]:
    """`prompts` without what `stock` has anyway, so that knobs such as `shots` still act on what was not tuned."""
    usual = prompts_of(stock)
    changes = {
        name: TunedPrompt(**{key: value for key, value in prompt if value != getattr(usual.get(name), key, None)})
        for name, prompt in prompts.items()
    }
    return {name: change for name, change in changes.items() if change != TunedPrompt()}


def apply_prompts(program: dspy.Module, prompts: Prompts) -> None:
    predictors = predictors_of(program)
    for name, prompt in prompts.items():
        if name not in predictors:
            raise InputError(
                f"The file has a prompt for {name}, and this program has only {', '.join(predictors)}. "
                "Give the workflow (--workflow FILE) and the knobs that it was tuned with."
            )
        if prompt.instructions is not None:
            predictors[name].signature = predictors[name].signature.with_instructions(prompt.instructions)
        if prompt.demos is not None:
            predictors[name].demos = [dspy.Example(demo) for demo in prompt.demos]


def needs_of(program: dspy.Module) -> Needs:
    return Needs(code=own_code(program), models=own_models(program))


def own_models(program: dspy.Module) -> dict[str, str]:
    """The predictors that ask another model than the program's, or ask it otherwise, with that model's name."""
    predictors = predictors_of(program)
    models = {name: each.lm for name, each in predictors.items() if each.lm}
    if len(models) == len(predictors) and len(set(map(_settings, models.values()))) == 1 and not program.model:
        return {}  # `program.set_lm` gave it its one model
    main = program.connected_model()
    others = {name: lm for name, lm in models.items() if not main or _settings(lm) != _settings(main)}
    return {name: split_address(str(lm.model))[0] for name, lm in others.items()}


def _settings(lm: dspy.BaseLM) -> str:
    model = model_for(lm)
    options = sorted((name, value) for name, value in model.kwargs.items() if value is not None)
    return repr((model.source.identity, model.sampling, options))


def own_code(program: dspy.Module) -> dict[str, str]:
    """The class of each part that the recipe alone would not make, and of the program if it is a subclass."""
    stock = program.stock_parts()
    parts = {name: getattr(program, name) for name in PARTS}
    found = {
        name: ("changed " if type(part) is type(stock[name]) else "") + type(part).__name__
        for name, part in parts.items()
        if _shape(part) != _shape(stock[name])
    }
    is_subclass = type(program).__module__ != "codecot.pipeline.program"
    return found | ({"program": type(program).__name__} if is_subclass else {})


def _shape(part: Any) -> Any:
    """All that decides what a part does, but for its instructions, demos and model."""
    if not isinstance(part, dspy.Module):
        return type(part)
    predictors = {
        name: (type(each), each.config, [(n, f.json_schema_extra["desc"]) for n, f in each.signature.fields.items()])
        for name, each in predictors_of(part).items()
    }
    return type(part), "forward" in vars(part), predictors
