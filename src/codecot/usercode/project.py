"""Finds the project around a user's module, and the other Python files that belong with it."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from codecot.errors import InputError
from codecot.usercode.user_module import UserModule

MOST_FILES = 2000
_LARGEST_NEIGHBOUR = 1 << 20  # bytes; a larger file was generated
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py|conftest\.py")
_NOT_SOURCE = ("test", "tests", "__pycache__", "site-packages")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+[\w.]+[ \t]+)?import[ \t]+(?:\([^)]*\)|.*)", re.MULTILINE)


def read_modules(paths: Sequence[Path]) -> list[UserModule]:
    """A file that is named twice is read once."""
    return list({module.file: module for module in map(UserModule.read, paths)}.values())


def import_roots(modules: Sequence[UserModule]) -> list[Path]:
    return list(dict.fromkeys(root for module in modules for root in module.import_roots))


def titles(modules: Sequence[UserModule]) -> list[str]:
    """Short names that tell the files apart, and are the same wherever the project lies."""
    shared = os.path.commonpath([root for m in modules for root in m.import_roots[:1] or [m.file.parent]])
    return [module.file.relative_to(shared).as_posix() for module in modules]


def project_root(modules: Sequence[UserModule]) -> Path:
    """The folder that holds the projects of all these modules."""
    return Path(os.path.commonpath([_project_of(module) for module in modules]))


def _project_of(module: UserModule) -> Path:
    """The nearest marked project above the module, or the current folder if that is higher and holds the module."""
    here = Path.cwd()
    above = [folder for folder in module.file.parents if not is_too_wide(folder)]
    marked = [folder for folder in above if any((folder / mark).exists() for mark in _PROJECT_MARKS)]
    choices = [*module.import_roots[:1], *marked[:1], *([here] if here in above else [])]
    return min(choices, key=lambda folder: len(folder.parts), default=module.file.parent)


def is_too_wide(folder: Path) -> bool:
    """A module may lie in such a folder, but the rest of it is not the module's project."""
    return folder in (Path.home().resolve(), Path(tempfile.gettempdir()).resolve(), Path(folder.anchor))


def is_environment(path: Path) -> bool:
    # Unlike Path.exists, this does not raise for a folder that may not be entered.
    return path.name == "node_modules" or any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def is_test_file(path: Path) -> bool:
    return bool(_TEST_FILE.fullmatch(path.name))


def source_files(folder: Path) -> Iterator[Path]:
    """The Python files under `folder`, without tests, builds, environments and hidden folders, in a steady order."""
    for parent, folders, files in os.walk(folder):
        skipped = [name for name in folders if name.startswith(".") or name in _NOT_SOURCE]
        skipped += [name for name in ("build", "dist") if not Path(parent, name, "__init__.py").exists()]
        folders[:] = sorted(name for name in folders if name not in skipped and not is_environment(Path(parent, name)))
        paths = (Path(parent, name) for name in sorted(files) if name.endswith(".py") and not name.startswith("."))
        yield from (path for path in paths if not is_test_file(path))


@dataclass(frozen=True)
class Neighbour:
    """Another file of the project. There may be thousands, so it is not parsed until it is needed."""

    file: Path
    title: str  # its path from its import root
    text: str

    @property
    def short_name(self) -> str:
        return self.file.parent.name if self.file.stem == "__init__" else self.file.stem


def neighbours(modules: Sequence[UserModule]) -> list[Neighbour]:
    """The other modules of their packages, and the files on their import path that they import or that import them."""
    own_names = {module.name.partition(".")[0] for module in modules}
    related = own_names.union(*(imported_words(module.text) for module in modules)) - set(_NOT_SOURCE)
    seen = {module.file for module in modules}
    found = []
    for root in import_roots(modules):
        packages = [root / name for name in sorted(related) if os.path.isdir(root / name)]  # noqa: PTH112 (never raises)
        paths = itertools.chain(*map(source_files, packages), sorted(root.glob("*.py")))
        for path in itertools.islice(paths, MOST_FILES):
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # what cannot be read has nothing to offer
                if path.resolve() not in seen and not is_test_file(path) and path.stat().st_size <= _LARGEST_NEIGHBOUR:
                    seen.add(path.resolve())
                    text = decode_source(path.read_bytes())
                    if path.parent != root or path.stem in related or own_names & imported_words(text):
                        found.append(Neighbour(path.resolve(), path.relative_to(root).as_posix(), text))
    return found


def as_modules(found: Iterable[Neighbour]) -> list[UserModule]:
    """Those that are valid Python."""
    here, modules = Path.cwd(), []
    for file in (neighbour.file for neighbour in found):
        with contextlib.suppress(InputError):
            modules.append(UserModule.read(file.relative_to(here) if file.is_relative_to(here) else file))
    return modules


def first_outside_package(folder: Path) -> Path:
    """`folder` itself, or else the nearest above it that is no package."""
    return next((each for each in (folder, *folder.parents) if not (each / "__init__.py").is_file()), folder)


def imported_words(text: str) -> set[str]:
    """Every word of the import statements: packages, modules and names alike."""
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(text)))) - {"from", "import", "as"}
