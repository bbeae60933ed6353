"""Where `solve`, `fix` and `rewrite` put their code."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from codecot.errors import InputError
from codecot.terminal import printable

if TYPE_CHECKING:
    from codecot.usercode.changes import Changes


def print_code(content: bytes, encoding: str) -> None:
    """A pipe gets the exact bytes, and a terminal text that cannot control it."""
    if sys.stdout.isatty():
        print(printable(content.decode(encoding, errors="replace")).removesuffix("\n"))
    else:
        sys.stdout.buffer.write(content)
    sys.stdout.flush()


def printing_aside() -> contextlib.AbstractContextManager[object]:
    """While a user's workflow runs. What it prints, as DSPy's own modules do, must not end up in the code."""
    return contextlib.redirect_stdout(sys.stderr)


def print_changes(changes: "Changes", *, as_diff: bool) -> None:
    """Several files are always shown as a diff."""
    if as_diff or changes.modules[1:]:
        for module in changes.changed:
            print_code(changes.diff(module), module.encoding)
    else:
        module = changes.modules[0]
        print_code(module.encode(changes.text(module)), module.encoding)


def require_safe_to_write(outputs: list[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before anything is spent."""
    taken = [os.path.realpath(path) for path in inputs if path]
    for path in filter(None, outputs):
        real = os.path.realpath(path)
        if real in taken:
            raise InputError(f"{path} is already in use by this command. Name another file; --write replaces FILE.")
        nearest = next((folder for folder in Path(real).parents if folder.exists()), path)
        if path.is_dir() or not (path.exists() or (nearest.is_dir() and os.access(nearest, os.W_OK))):
            raise InputError(f"{path} cannot be written. Name a file in a folder that you may write to.")
        require_not_read_only(path)
        taken.append(real)


def require_not_read_only(path: Path | None) -> None:
    """Replacing a file needs only its folder's permission, so the system would not object."""
    if path and path.is_file() and not path.stat().st_mode & 0o222:
        raise InputError(f"{path} is read-only. Make it writable (chmod u+w), or save the result elsewhere.")
