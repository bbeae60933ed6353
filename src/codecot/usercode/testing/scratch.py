"""A throw-away copy of the user's project, in which some modules are replaced."""

import contextlib
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from codecot.errors import InputError
from codecot.usercode.project import is_environment, is_too_wide

MOST_BYTES = 1 << 30
# Stale bytecode could stand in for the new module, and .env files hold keys.
_LEFT_OUT = shutil.ignore_patterns(".git", ".hg", "__pycache__", "*.pyc", ".*_cache", ".env", ".env.*", ".envrc")


def copy_project(root: Path, target: Path, contents: Mapping[Path, bytes], modules: Sequence[Path]) -> None:
    """Environments are linked, not copied, so that `.venv/bin/pytest` works there too.

    `modules` are the files that the command is about, and `contents` has those that change.
    """
    copied_bytes = 0
    links = {}
    for folder, inner_folders, files in os.walk(root):
        source = Path(folder)
        copy = target / source.relative_to(root)
        copy.mkdir(parents=True, exist_ok=True)
        names = [*inner_folders, *files]
        if source == root and is_too_wide(root):
            needed = ("tests", *(file.relative_to(root).parts[0] for file in modules))
            names = [name for name in names if name in needed or name.endswith(".py")]
        inner_folders.clear()
        for name in set(names) - _LEFT_OUT(folder, names):
            path = source / name
            if path in contents or path == target.parent:
                continue
            if path.is_symlink():
                links[copy / name] = _moved(path.resolve(), root, target)
            elif is_environment(path) and not any(path in file.parents for file in modules):
                links[copy / name] = path
            elif path.is_dir():
                inner_folders.append(name)
            elif path.is_file() and os.access(path, os.R_OK):
                copied_bytes += path.stat().st_size
                if copied_bytes > MOST_BYTES:
                    raise InputError(
                        f"--check runs on a copy of {root}, which holds more than {MOST_BYTES >> 20} MiB. "
                        "Move large data out of it; a link to it may stay."
                    )
                shutil.copy(path, copy / name)
    for file, content in contents.items():
        replaced = _moved(file, root, target)
        replaced.parent.mkdir(parents=True, exist_ok=True)
        replaced.write_bytes(content)
        if file.exists():
            shutil.copymode(file, replaced)
    for link, destination in links.items():
        _link(link, destination)


def _link(link: Path, target: Path) -> None:
    """Windows lets few users make symbolic links. Anyone may make a junction to a folder, and a file is copied."""
    try:
        link.symlink_to(target, target.is_dir())
    except OSError:
        if sys.platform == "win32" and target.is_dir():
            import _winapi

            _winapi.CreateJunction(str(target), str(link))
        else:
            with contextlib.suppress(OSError):  # a link that leads nowhere
                shutil.copy(target, link)


def _moved(path: Path, root: Path, target: Path) -> Path:
    return target / path.relative_to(root) if path.is_relative_to(root) else path
