"""The code that has been written so far for some functions, and the texts of the files that it gives."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import libcst

from codecot.usercode.functions import Target, is_empty, sites
from codecot.usercode.source import source_of
from codecot.usercode.writing.existing import with_function_replaced
from codecot.usercode.writing.fit import Filling, Unfit, fit, require_valid
from codecot.usercode.writing.reply import Written
from codecot.usercode.writing.splice import splice

_TRIPPED = re.compile(r"BaseException: reached the stub <(.+?)>")


@dataclass(frozen=True)
class Patch:
    stubs: tuple[Target, ...] = ()  # that are to be filled
    written: Mapping[Target, Written] = field(default_factory=dict)

    def including(self, written: Mapping[Target, Written]) -> Self:
        return replace(self, written={**self.written, **written})

    def without(self, target: Target) -> Self:
        return replace(self, written={other: code for other, code in self.written.items() if other != target})

    def texts(self, tripwires: Collection[Target] = ()) -> dict[Path, str]:
        """Raises `Unfit`. A stub with a tripwire stops whatever calls it, with an error that `tripped` recognises."""
        texts: dict[Path, str] = {}
        for target in dict.fromkeys([*self.written, *tripwires]):
            text = texts.get(target.module.file, target.module.text)
            texts[target.module.file] = _with(text, target, str(target), self.written.get(target), target in tripwires)
        return texts

    def testable(self, *watched: Target) -> dict[Path, str]:
        """An unfilled stub would return None, and the blame would fall on its caller. `watched` get tripwires too."""
        unfilled = [stub for stub in self.stubs if stub in watched or stub not in self.written]
        return self.texts([*unfilled, *watched])


def tripped(message: str | None) -> str | None:
    """The stub whose tripwire caused this error, if one did."""
    return found[1] if (found := _TRIPPED.match(message or "")) else None


@lru_cache(maxsize=256)
def _with(text: str, target: Target, label: str, written: Written | None, has_tripwire: bool) -> str:
    source, function, module = source_of(text), target.function, target.module
    try:
        if written and not is_empty(sites(source)[function].function):
            text = with_function_replaced(text, function, written, module.name)
        else:
            filling = fit(written, source, function, module.name) if written else Filling("")
            if has_tripwire:  # not an Exception, which the code or a test might catch
                filling = replace(
                    filling, body=f"raise BaseException({f'reached the stub <{label}>'!a})\n{filling.body}"
                )
            text = splice(source, function, filling)
        require_valid(text)
        text.encode(module.encoding)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError) as error:
        raise Unfit(f"SyntaxError: {getattr(error, 'message', error)}") from None
    except UnicodeEncodeError as error:
        raise Unfit(f"The file's encoding lacks {text[error.start]}. Write {text[error.start]!a}.") from None
    return text
