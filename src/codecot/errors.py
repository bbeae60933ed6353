"""The two kinds of failure that a user sees. A message names the cause and the fix."""


class CodeCoTError(Exception):
    """The job could not be finished: an outage, a spent budget, a full disk."""

    exit_code = 1


class InputError(CodeCoTError):
    """A file, flag or setting is wrong, and running again unchanged cannot help."""

    exit_code = 2
