"""Decides whether an edit may replace the last good version."""

import warnings

from codecot.usercode.rewrite.check import Check, CheckResult
from codecot.usercode.rewrite.conventions import with_line_ends_of
from codecot.usercode.rewrite.losses import find_loss
from codecot.usercode.rewrite.room import FEEDBACK_CHARACTERS
from codecot.usercode.user_module import UserModule


class Validator:
    """Versions have plain line ends, as the model sees them; `as_file` gives one the original's."""

    def __init__(self, module: UserModule, check: Check | None) -> None:
        self._module = module
        self._check = check

    def as_file(self, version: str) -> str:
        return with_line_ends_of(self._module.text, version)

    def checked(self, version: str) -> CheckResult | None:
        return self._check.run(self.as_file(version)) if self._check else None

    def objection(self, before: str, after: str, change: str) -> str | None:
        """Why `after` is rejected, in words for the model and for the user."""
        return self._unfit(after) or find_loss(before, after, change) or self._broken_check(before, after)

    def _unfit(self, version: str) -> str | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(version, self._module.path.name, "exec", dont_inherit=True)
            version.encode(self._module.encoding)
        except SyntaxError as error:
            lines = version.split("\n")
            line = lines[min(error.lineno or 1, len(lines)) - 1].strip()[:200]
            return f"{type(error).__name__} in line {error.lineno}: {error.msg}.\n    {line}"
        except UnicodeEncodeError as error:
            return f"The file's encoding, {self._module.encoding}, lacks {version[error.start]!a}. Use an escape."
        except (RecursionError, MemoryError):
            return "The code is nested too deeply to compile."
        return None

    def _broken_check(self, before: str, after: str) -> str | None:
        """A check that failed before the step says nothing against it."""
        earlier, now = self.checked(before), self.checked(after)
        if earlier and now and earlier.passed and not now.passed:
            return f"The check passed before this change, and now fails.\n{now.ending(FEEDBACK_CHARACTERS - 100)}"
        return None
