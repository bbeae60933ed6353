"""The two kinds of failure that a user sees. A message names the cause and the fix."""

import sys
import traceback
from pathlib import Path


class CodeCoTError(Exception):
    """The job could not be finished: an outage, a spent budget, a full disk."""

    exit_code = 1


class InputError(CodeCoTError):
    """A file, flag or setting is wrong, and running again unchanged cannot help."""

    exit_code = 2


WORKFLOW_MODULE = "codecot_workflow"  # the start of the name under which a user's workflow file is run


def in_workflow(error: BaseException) -> InputError | None:
    """`error` as a message that names its line, if it passed through a user's workflow file or one beside it."""
    folders = {
        Path(module.__file__).parent
        for name, module in list(sys.modules.items())
        if name.startswith(WORKFLOW_MODULE) and module.__file__
    }

    def is_users(module: str, file: str) -> bool:
        package = module.partition(".")[0]
        homes = (folder / name for folder in folders for name in (package, f"{package}.py"))
        return module.startswith(WORKFLOW_MODULE) or (
            package != "codecot" and any(map(Path(file).is_relative_to, homes))
        )

    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)
    ]
    cause = str(error) if isinstance(error, CodeCoTError) else f"{type(error).__name__}: {error}"
    return InputError(f"{places[-1]}: {cause}") if places else None
