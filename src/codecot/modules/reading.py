"""The readers of replies, remembered: a module reads each reply, then the pipeline does, in every cell of a study."""

import functools

from codecot.parsing.cases import read_cases
from codecot.parsing.code import Code, read_code


@functools.lru_cache(maxsize=2048)
def code_in(reply: str, prompt: str, entry_point: str) -> Code:
    return read_code(reply, prompt, entry_point)


@functools.lru_cache(maxsize=2048)
def cases_in(reply: str, entry_point: str, cut_off: bool) -> tuple[str, ...]:
    return tuple(read_cases(reply, entry_point, cut_off=cut_off))


def tests_in(reply: str, entry_point: str) -> str:
    """The reply's tests as one script, which is how a module returns them."""
    return "\n".join(cases_in(reply, entry_point, False))
