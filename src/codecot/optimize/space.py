"""The recipes that a search may try. Both optimizers read this one definition."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from codecot.errors import InputError
from codecot.recipe import Recipe

Value = int | bool

_SWITCH_WORDS = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
_RANGE = re.compile(r"([0-9]{1,3})(?:[-\u2013]([0-9]{1,3}))?")


@dataclass(frozen=True)
class Space:
    """The values that each searched knob may take, in rising order. Other knobs keep Recipe's defaults."""

    values: Mapping[str, tuple[Value, ...]]

    def narrowed(self, **knobs: str | None) -> "Space":
        """A copy in which each named knob takes the values in its text, such as "0,2", "0-3" or "on,off".

        None leaves a knob alone. Any value that a Recipe accepts may be given, searched by default or not.
        """
        for knob in knobs:
            if knob not in self.values:
                raise InputError(f"{knob!r} is not a searched knob. Choose from {', '.join(self.values)}.")
        given = {knob: parse_values(knob, text) for knob, text in knobs.items() if text is not None}
        return Space({**self.values, **given})

    def narrowed_by(self, text: str) -> "Space":
        """As `narrowed`, from one text in the form that `str` gives: "shots=0,1 steps=0-3 guard=off"."""
        before, *parts = re.split(r"(\w+)\s*=", text)
        knobs = parts[::2]
        if before.strip() or len(set(knobs)) < len(knobs):
            raise InputError(f'Cannot read {text!r}. Name each knob once, as in "shots=0,1 steps=0-3 guard=off".')
        return self.narrowed(**{knob: values.strip(" ,;") for knob, values in zip(knobs, parts[1::2], strict=True)})

    def __iter__(self) -> Iterator[Recipe]:
        for values in itertools.product(*self.values.values()):
            yield Recipe().changed(**dict(zip(self.values, values, strict=True)))

    def __len__(self) -> int:
        return math.prod(len(values) for values in self.values.values())

    def __contains__(self, recipe: Recipe) -> bool:
        return all(value in self.values.get(knob, (getattr(Recipe(), knob),)) for knob, value in recipe)

    def __str__(self) -> str:
        return " ".join(f"{knob}={','.join(map(spell, values))}" for knob, values in self.values.items())


FULL_SPACE = Space(
    {
        "shots": (0, 1, 2),
        "cot": (False, True),
        "ensemble": (1, 3, 5),
        "steps": (0, 1, 2, 3, 4, 5),
        "guard": (False, True),
        "examples": (False, True),
    }
)


def spell(value: Value) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


def parse_values(knob: str, text: str) -> tuple[Value, ...]:
    read = _read_switch if Recipe.model_fields[knob].annotation is bool else _read_numbers
    values = sorted({value for part in text.split(",") for value in read(knob, part.strip())})
    for value in values:
        Recipe().changed(**{knob: value})  # raises if the knob cannot take it
    return tuple(values)


def _read_switch(knob: str, word: str) -> list[Value]:
    if word.lower() not in _SWITCH_WORDS:
        raise InputError(f"{knob} cannot be {word!r}. Give on, off or on,off.")
    return [_SWITCH_WORDS[word.lower()]]


def _read_numbers(knob: str, part: str) -> list[Value]:
    match = _RANGE.fullmatch(part)
    numbers = list(range(int(match[1]), int(match[2] or match[1]) + 1)) if match else []
    if not numbers:
        raise InputError(f"{knob} cannot be {part!r}. Give whole numbers such as 1,2 or a rising range such as 1-3.")
    return numbers
