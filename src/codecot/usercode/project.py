"""A user's Python files: finding them, and reading and writing them byte for byte."""

import contextlib
import difflib
import io
import itertools
import logging
import os
import re
import sys
import tempfile
import tokenize
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from codecot.errors import CodeCoTError, InputError
from codecot.parsing.syntax import syntax_error
from codecot.storage.files import replacing, write_atomically

log = logging.getLogger(__name__)

Texts = Mapping[Path, str]  # a version of the project: the new text of each file that differs, by its real path

_MOST_FILES = 10_000
_LARGEST_NEIGHBOUR = 1 << 20  # bytes; a larger file was generated
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py|conftest\.py")
_NOT_SOURCE = ("test", "tests", "__pycache__", "site-packages")
# There may be thousands of files, so their imports are found without parsing them.
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|[^#;\r\n]*)", re.MULTILINE)


@dataclass(frozen=True)
class UserModule:
    """A Python file as it was read."""

    path: Path
    text: str  # with its own line ends, and without a byte order mark
    encoding: str  # "utf-8-sig" where there is such a mark
    name: str  # dotted, as it is imported
    import_roots: tuple[Path, ...]

    @classmethod
    def read(cls, path: Path, *, must_compile: bool = True) -> Self:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name one Python file in it.")
        try:
            text, encoding = _decoded(path.read_bytes(), path)
        except FileNotFoundError:
            raise InputError(f"There is no file {path}.") from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        if must_compile and (slip := syntax_error(text)):
            where = f", line {slip.lineno}" if slip.lineno else ""
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise InputError(f"{path}{where} is not valid Python {version}: {slip.msg}. Correct that first.")
        return cls(path, text, encoding, *_place(path.resolve(), text))

    @cached_property
    def file(self) -> Path:
        """The real path."""
        return self.path.resolve()

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def text_in(self, texts: Texts) -> str:
        return texts.get(self.file, self.text)

    def bytes_in(self, texts: Texts) -> bytes:
        return self.encode(self.text_in(texts))

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding)


@dataclass(frozen=True)
class Changes:
    """A version of some modules, to be shown as a diff, or written all or not at all."""

    modules: Sequence[UserModule]
    texts: Texts

    @property
    def changed(self) -> list[UserModule]:
        return [module for module in self.modules if module.text_in(self.texts) != module.text]

    def diff(self, module: UserModule) -> bytes:
        """Make a diff for `patch -p1`: in the current folder or, if some files lie outside it, in the one they share.

        Its lines are in the file's encoding, which is what `patch` needs of a file that is not UTF-8.
        """
        paths = [Path(os.path.abspath(each.path)) for each in self.modules]  # noqa: PTH100 (links stay as typed)
        is_here = all(path.is_relative_to(Path.cwd()) for path in paths)
        folder = Path() if is_here else Path(os.path.commonpath([path.parent for path in paths]))
        name = os.fsencode(Path(os.path.relpath(module.path, folder)).as_posix())
        name += b"\t" if b" " in name else b""
        old, new = (io.BytesIO(module.bytes_in(texts)).readlines() for texts in ({}, self.texts))  # split as by `patch`
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name)
        return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)

    def write(self) -> None:
        """Replace the files, unless one of them was edited since it was read."""
        if edited := [module.path for module in self.changed if not _holds(module, {})]:
            raise CodeCoTError(f"{edited[0]} was changed meanwhile, so nothing is written. Run the command again.")
        try:
            with contextlib.ExitStack() as prepared:  # no file is swapped until all the new ones are on the disk
                for module in self.changed:
                    stream = prepared.enter_context(replacing(module.path))
                    stream.write(module.bytes_in(self.texts))
                    stream.flush()
        except BaseException:
            for module in self.changed:
                if _holds(module, self.texts):
                    write_atomically(module.path, module.bytes_in({}))
            raise
        if self.changed:
            log.info("Wrote %s.", ", ".join(str(module.path) for module in self.changed))


def read_modules(paths: Sequence[Path]) -> list[UserModule]:
    """Read the files, each once however often it is named."""
    return list({module.file: module for module in map(UserModule.read, paths)}.values())


def read_sources(paths: Sequence[Path], tests: Sequence[str]) -> list[UserModule]:
    """Read the named files, and the Python files in the named folders. A test is never among them."""
    test_paths = [path_of(name).resolve() for name in tests]
    modules: list[UserModule] = []
    for path in paths:
        modules += _read_folder(path, test_paths) if path.is_dir() else [UserModule.read(path)]
        if not path.is_dir() and _is_test_file(path):
            raise InputError(f"{path} is a test, and codecot never edits one. Name it after --tests.")
    if not modules:
        raise InputError(f"There is no Python file in {', '.join(map(str, paths))}, tests aside.")
    # The tests' helpers say what is expected. But a project may lie wholly in a folder with such a name.
    helper_folders = {
        folder
        for folder in and_above(module.file for module in modules)
        if folder.name in ("test", "tests") and not Path.cwd().is_relative_to(folder)
        if any(test.is_relative_to(folder) or folder.is_relative_to(test) for test in test_paths)
    }
    modules = [module for module in modules if helper_folders.isdisjoint(module.file.parents)] or modules
    return list({module.file: module for module in modules}.values())


def _read_folder(path: Path, test_paths: Sequence[Path]) -> list[UserModule]:
    folder, files = path.resolve(), list(itertools.islice(source_files(path), _MOST_FILES + 1))
    if len(files) > _MOST_FILES:
        raise InputError(f"{path} holds more than {_MOST_FILES:,} Python files. Name the folders that may be at fault.")
    # Where the tests are sought in the code's own folder, only their names tell them apart.
    within = [test for test in test_paths if not folder.is_relative_to(test)]
    modules = []
    for file in files:
        try:
            module = UserModule.read(file, must_compile=False)  # one that does not parse has no suspects
        except InputError as error:
            log.warning("Left out: %s", error)
            continue
        # A script deep in the folder, such as docs/conf.py, must not put its own folder on the tests' import path.
        is_script = "." not in module.name and file.stem != "__init__"
        if is_script and folder in module.file.parent.parents and module.file.parent != folder / "src":
            module = replace(module, import_roots=(first_outside_package(folder),))
        modules += [] if any(map(module.file.is_relative_to, within)) else [module]
    return modules


def path_of(name: str) -> Path:
    """The file or folder of a path or a pytest node id."""
    return Path(name.partition("::")[0]).expanduser()


def node_of(name: str) -> str:
    """What follows the file in a pytest node id."""
    return "".join(name.partition("::")[1:])


def and_above(paths: Iterable[Path]) -> set[Path]:
    """Collect the paths and all the folders that they lie in."""
    found = set(paths)
    return found.union(*([folder, *folder.parents] for folder in {path.parent for path in found}))


def import_roots(modules: Sequence[UserModule]) -> list[Path]:
    return list(dict.fromkeys(root for module in modules for root in module.import_roots))


def project_root(modules: Sequence[UserModule]) -> Path:
    """Find the folder that holds the projects of all these modules."""
    one_a_folder = {module.file.parent: module for module in modules}.values()
    return Path(os.path.commonpath([_project_of(module) for module in one_a_folder]))


def is_too_wide(folder: Path) -> bool:
    """A module may lie in such a folder, but the rest of it is not the module's project."""
    return folder in (Path.home().resolve(), Path(tempfile.gettempdir()).resolve(), Path(folder.anchor))


def is_environment(path: Path) -> bool:
    # Unlike Path.exists, this does not raise for a folder that may not be entered.
    return path.name == "node_modules" or any(os.path.lexists(path / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _is_test_file(path: Path) -> bool:
    return bool(_TEST_FILE.fullmatch(path.name))


def first_outside_package(folder: Path) -> Path:
    """Find the nearest folder that is no package, starting with `folder` itself."""
    return next((each for each in (folder, *folder.parents) if not (each / "__init__.py").is_file()), folder)


def imported_words(text: str) -> set[str]:
    """Find every word of the import statements: packages, modules and names alike."""
    return set(re.findall(r"\w+", " ".join(map(" ".join, _IMPORT.findall(text))))) - {"as"}


def source_files(folder: Path) -> Iterator[Path]:
    """List the Python files under `folder` in a steady order, without tests, builds, environments and hidden files."""
    for parent, folders, files in os.walk(folder):
        skipped = [name for name in folders if name.startswith(".") or name in _NOT_SOURCE]
        skipped += [name for name in ("build", "dist") if not Path(parent, name, "__init__.py").exists()]
        folders[:] = sorted(name for name in folders if name not in skipped and not is_environment(Path(parent, name)))
        paths = (Path(parent, name) for name in sorted(files) if name.endswith(".py") and not name.startswith("."))
        yield from (path for path in paths if not _is_test_file(path))


def neighbours(modules: Sequence[UserModule]) -> Iterator[UserModule]:
    """Read the rest of the modules' packages, and the files beside them that they import or that import them."""
    own_names = {module.name.partition(".")[0] for module in modules}
    related = own_names.union(*(imported_words(module.text) for module in modules)) - set(_NOT_SOURCE)
    seen, here = {module.file for module in modules}, Path.cwd()
    for root in import_roots(modules):
        packages = [root / name for name in sorted(related) if os.path.isdir(root / name)]  # noqa: PTH112 (never raises)
        paths = itertools.chain(*map(source_files, packages), sorted(root.glob("*.py")))
        for path in itertools.islice(paths, _MOST_FILES):
            if path in seen or path.resolve() in seen or _is_test_file(path):
                continue
            seen.add(path.resolve())
            with contextlib.suppress(OSError, InputError):  # what cannot be read has nothing to offer
                if path.stat().st_size <= _LARGEST_NEIGHBOUR:
                    short = path.relative_to(here) if path.is_relative_to(here) else path
                    module = UserModule.read(short, must_compile=False)
                    if path.parent != root or path.stem in related or own_names & imported_words(module.text):
                        yield module


def _project_of(module: UserModule) -> Path:
    """Find the nearest marked project above the module, or the current folder if that is higher."""
    here = Path.cwd()
    above = [folder for folder in module.file.parents if not is_too_wide(folder)]
    marked = [folder for folder in above if any((folder / mark).exists() for mark in _PROJECT_MARKS)]
    choices = [*module.import_roots[:1], *marked[:1], *([here] if here in above else [])]
    return min(choices, key=lambda folder: len(folder.parts), default=module.file.parent)


def _holds(module: UserModule, texts: Texts) -> bool:
    return module.path.is_file() and module.path.read_bytes() == module.bytes_in(texts)


def _decoded(content: bytes, path: Path) -> tuple[str, str]:
    fix = "Save it as UTF-8, or name its encoding in a first line such as `# coding: latin-1`."
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{path} is UTF-16 or UTF-32, which Python cannot run. Save it as UTF-8.")
    try:
        encoding, _ = tokenize.detect_encoding(iter(content.splitlines(keepends=True)).__next__)
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {path} is not valid {error.encoding}. {fix}") from None
    except (SyntaxError, LookupError) as error:
        raise InputError(f"{path} cannot be decoded: {error}. {fix}") from None
    if text.encode(encoding, errors="replace") != content:
        raise InputError(f"{path} cannot be written back unchanged in {encoding}. Save it as UTF-8.")
    return text, encoding


def _place(path: Path, text: str) -> tuple[str, tuple[Path, ...]]:
    """Find the module's name, and the folders that its imports need. Those become readable, so they are kept few."""
    imports = _IMPORT.findall(text)
    absolute = ",".join(module or names for dots, module, names in imports if not dots)
    imported = set(re.findall(r"(?:^|,)\s*(\w+)", absolute)) - sys.stdlib_module_names

    # A package needs no __init__.py: a relative import, or an import of the folder's own name, shows one too.
    depth = max((len(dots) for dots, _, _ in imports), default=0)
    folders = list(path.parents)
    for height, folder in enumerate(folders, start=1):
        is_package = height <= depth + 1 and (folder / "__init__.py").is_file()
        is_imported = height <= depth + 2 and folder.name in imported
        # A checkout is often named after the package that it holds, directly or in `src`.
        inner = (folder, folder / "src", *folders[: height - 1])
        if is_package or (is_imported and not any(_has_module(each, folder.name) for each in inner)):
            depth = max(depth, height)
    root = folders[min(depth, len(folders) - 1)]
    parts = [part.replace(".", "_") for part in (*path.parent.relative_to(root).parts, path.stem)]
    name = ".".join(parts).removesuffix(".__init__")

    listed = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    missing = [module for module in imported if not _has_module(root, module)]
    nearby = [path.parent, Path.cwd(), Path.cwd() / "src"]
    needed = [folder for folder in nearby if any(_has_module(folder, module) for module in missing)]
    roots = dict.fromkeys([root, *filter(Path.is_dir, listed), *needed])
    return "main" if name == "__main__" else name, tuple(roots)


def _has_module(folder: Path, name: str) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder / name) as entries:
        if any(entry.name.endswith(".py") for entry in entries):
            return True
    return (folder / f"{name}.py").is_file()
