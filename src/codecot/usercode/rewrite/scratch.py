"""A throw-away copy of the user's project, in which one module is replaced."""

import os
import shutil
import tempfile
from pathlib import Path

from codecot.errors import InputError

MOST_BYTES = 1 << 30
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# Stale bytecode could stand in for the new module, and .env files hold keys.
_LEFT_OUT = shutil.ignore_patterns(".git", ".hg", "__pycache__", "*.pyc", ".*_cache", ".env", ".env.*", ".envrc")


def project_root(module_file: Path, import_root: Path) -> Path:
    """The nearest marked project above the module, or the current folder if that is higher and holds the module."""
    here = Path.cwd()
    above = [folder for folder in module_file.parents if not _is_too_wide(folder)]
    marked = [folder for folder in above if any((folder / mark).exists() for mark in _PROJECT_MARKS)]
    choices = [import_root, *marked[:1], *([here] if here in above else [])]
    return min(choices, key=lambda folder: len(folder.parts))


def copy_project(root: Path, target: Path, module_file: Path, content: bytes) -> None:
    """Environments are linked, not copied, so that `.venv/bin/pytest` works there too."""
    copied_bytes = 0
    for folder, inner_folders, files in os.walk(root):
        source = Path(folder)
        copy = target / source.relative_to(root)
        copy.mkdir(parents=True, exist_ok=True)
        names = [*inner_folders, *files]
        if source == root and _is_too_wide(root):
            needed = ("tests", module_file.relative_to(root).parts[0])
            names = [name for name in names if name in needed or name.endswith(".py")]
        inner_folders.clear()
        for name in set(names) - _LEFT_OUT(folder, names):
            path = source / name
            if path == module_file or path == target.parent:
                continue
            if path.is_symlink():
                (copy / name).symlink_to(_moved(path.resolve(), root, target))
            elif _is_environment(path) and path not in module_file.parents:
                (copy / name).symlink_to(path)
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
    replaced = _moved(module_file, root, target)
    replaced.parent.mkdir(parents=True, exist_ok=True)
    replaced.write_bytes(content)
    shutil.copymode(module_file, replaced)


def _is_too_wide(folder: Path) -> bool:
    """A module may lie in such a folder, but the rest of it is not the module's project."""
    return folder in (Path.home().resolve(), Path(tempfile.gettempdir()).resolve(), Path(folder.anchor))


def _moved(path: Path, root: Path, target: Path) -> Path:
    return target / path.relative_to(root) if path.is_relative_to(root) else path


def _is_environment(path: Path) -> bool:
    # Unlike Path.exists, this does not raise for a folder that may not be entered.
    return path.name == "node_modules" or any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
