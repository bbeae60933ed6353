"""The two kinds of failure that a user sees. A message names the cause and the fix."""

import traceback


class CodeCoTError(Exception):
    """The job could not be finished: an outage, a spent budget, a full disk."""

    exit_code = 1


class InputError(CodeCoTError):
    """A file, flag or setting is wrong, and running again unchanged cannot help."""

    exit_code = 2


WORKFLOW_MODULE = "codecot_workflow"  # the start of the name under which a user's workflow file is run


def in_workflow(error: BaseException) -> InputError | None:
    """`error` as a message that names its line in a user's workflow file, if it passed through one."""
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(WORKFLOW_MODULE)
    ]
    cause = str(error) if isinstance(error, CodeCoTError) else f"{type(error).__name__}: {error}"
    return InputError(f"{places[-1]}: {cause}") if places else None
