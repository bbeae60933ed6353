"""Lets commands share a group of options, which Typer has no way to say."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads each dataclass parameter of `command` into one option a field, and gathers them again for the call."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if dataclasses.is_dataclass(p.annotation)}
    spread = [p for p in own if p.name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    keywords = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in spread]
    gather.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in keywords}
    return gather
