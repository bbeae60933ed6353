"""Decides whether an edit may replace the last good version."""

import warnings
from collections.abc import Mapping, Sequence

from codecot.usercode.changes import Changes
from codecot.usercode.project import titles
from codecot.usercode.rewrite.conventions import with_line_ends_of, with_plain_line_ends
from codecot.usercode.rewrite.limits import FEEDBACK_CHARACTERS
from codecot.usercode.rewrite.losses import find_loss
from codecot.usercode.testing.check import CheckCommand, CheckResult
from codecot.usercode.user_module import UserModule

Files = Mapping[str, str]  # as the model sees them: by a short name, and with plain line ends


class Validator:
    def __init__(self, modules: Sequence[UserModule], check: CheckCommand | None) -> None:
        self._modules = dict(zip(titles(modules), modules, strict=True))
        self._check = check
        self.original: Files = {name: with_plain_line_ends(module.text) for name, module in self._modules.items()}

    def as_changes(self, files: Files) -> Changes:
        """Each file gets its own line ends back."""
        changed = {self._modules[name]: text for name, text in files.items() if text != self.original[name]}
        texts = {module.file: with_line_ends_of(module.text, text) for module, text in changed.items()}
        return Changes(list(self._modules.values()), texts)

    def checked(self, files: Files) -> CheckResult | None:
        return self._check.run(self.as_changes(files).texts) if self._check else None

    def objection(self, before: Files, after: Files, change: str) -> str | None:
        """Why `after` is rejected whatever the check says, in words for the model and for the user."""
        for name, text in after.items():
            if text != before[name] and (
                why := _unfit(text, self._modules[name]) or find_loss(before[name], text, change)
            ):
                return f"In {name}: {why}" if len(after) > 1 else why
        return None

    def broken_check(self, before: Files, after: Files) -> str | None:
        """A check that failed before the step says nothing against it."""
        earlier, now = self.checked(before), self.checked(after)
        if earlier and now and earlier.passed and not now.passed:
            return f"The check passed before this change, and now fails.\n{now.ending(FEEDBACK_CHARACTERS - 100)}"
        return None


def _unfit(text: str, module: UserModule) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, module.path.name, "exec", dont_inherit=True)
        text.encode(module.encoding)
    except SyntaxError as error:
        lines = text.split("\n")
        line = lines[min(error.lineno or 1, len(lines)) - 1].strip()[:200]
        return f"{type(error).__name__} in line {error.lineno}: {error.msg}.\n    {line}"
    except UnicodeEncodeError as error:
        return f"The file's encoding, {module.encoding}, lacks {text[error.start]!a}. Use an escape."
    except (RecursionError, MemoryError):
        return "The code is nested too deeply to compile."
    return None
