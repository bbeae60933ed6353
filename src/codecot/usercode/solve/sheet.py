"""The module as it stands while its stubs are filled: the original text, and what was written for each."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import libcst

from codecot.usercode.solve.find import Stub, find_stubs
from codecot.usercode.solve.fit import Filling, Unfit, fit, require_valid
from codecot.usercode.solve.reply import Written
from codecot.usercode.solve.source import Source
from codecot.usercode.solve.splice import splice
from codecot.usercode.user_module import UserModule

_TRIPPED = re.compile(r"BaseException: reached the stub <(.+?)>")


@dataclass(frozen=True)
class Sheet:
    module: UserModule
    stubs: tuple[Stub, ...]  # all of them, asked for or not
    written: Mapping[Stub, Written] = field(default_factory=dict)

    @classmethod
    def blank(cls, module: UserModule, chosen: Collection[Stub]) -> Self:
        return cls(module, tuple(dict.fromkeys([*chosen, *find_stubs(Source(module.text))])))

    def filled(self, stub: Stub, written: Written) -> Self:
        return replace(self, written={**self.written, stub: written})

    def without(self, stub: Stub) -> Self:
        return replace(self, written={other: code for other, code in self.written.items() if other != stub})

    def text(self, tripwires: Collection[Stub] = ()) -> str:
        """Raises `Unfit`. A stub with a tripwire stops whatever calls it, with an error that `tripped` recognises."""
        text = self.module.text
        for stub in dict.fromkeys([*self.written, *tripwires]):
            text = _with(text, stub, self.written.get(stub), stub in tripwires, self.module.name)
        try:
            text.encode(self.module.encoding)
        except UnicodeEncodeError as error:
            raise Unfit(f"The file's encoding lacks {text[error.start]}. Write {text[error.start]!a}.") from None
        return text

    def testable_text(self, *watched: Stub) -> str:
        """An unfilled stub would return None, and the blame would fall on its caller. `watched` get tripwires too."""
        return self.text([stub for stub in self.stubs if stub in watched or stub not in self.written])


def tripped(message: str | None) -> str | None:
    """The stub whose tripwire caused this error, if one did."""
    return found[1] if (found := _TRIPPED.match(message or "")) else None


@lru_cache(maxsize=256)
def _with(text: str, stub: Stub, written: Written | None, has_tripwire: bool, module_name: str) -> str:
    source = Source(text)
    try:
        filling = fit(written, source, stub, module_name) if written else Filling("")
        if has_tripwire:  # not an Exception, which the code or a test might catch
            filling = replace(filling, body=f'raise BaseException("reached the stub <{stub}>")\n{filling.body}')
        text = splice(source, stub, filling)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError) as error:
        raise Unfit(f"SyntaxError: {getattr(error, 'message', error)}") from None
    require_valid(text)
    return text
