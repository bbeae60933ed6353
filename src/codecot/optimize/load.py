"""Turning a `.cog` file back into a program. Cognify need not be installed."""

import functools
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from codecot.optimize.cogfile import Cog, read_cog

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.pipeline.program import CodeCoT

log = logging.getLogger(__name__)


def load(path: str | Path, model: "Model | str | None" = None) -> "CodeCoT":
    """The program that a `.cog` file describes.

        program = codecot.load("optimized/best.cog")
        print(program(prompt=source_of_a_stub).code)

    `model` is a name or the result of `codecot.connect`; by default it comes from CODECOT_MODEL. The file never
    chooses it, so opening someone's `.cog` cannot spend your money.
    """
    cog = read_cog(path)

    from codecot.models.connect import connect
    from codecot.pipeline.program import CodeCoT

    connected = connect(model) if model is None or isinstance(model, str) else model
    warn_if_other_model(cog, connected.name)
    return CodeCoT(cog.recipe, model=connected)


def warn_if_other_model(cog: Cog, model_name: str) -> None:
    """Says, once in a process, that the recipe was tuned on another model than the one about to be used."""
    names = {cog.model, model_name}
    is_same = len(names) == 1 or ("local" in names and all(name.partition(":")[0] == "local" for name in names))
    if not is_same:
        _warn_once(cog.model, model_name)


@functools.cache
def _warn_once(tuned_on: str, used: str) -> None:
    log.warning("This recipe was tuned on %r and now runs on %r, where another may do better.", tuned_on, used)
