"""A Python file of the user's: read and written back byte for byte, and run beside its own package."""

import ast
import difflib
import os
import re
import sys
import tokenize
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from codecot.errors import CodeCoTError, InputError

_LINE = re.compile(r"[^\n]*\n|[^\n]+")  # `patch` ends a line only at \n


@dataclass(frozen=True)
class UserModule:
    path: Path
    text: str  # with its own line ends, and without a byte order mark
    encoding: str  # "utf-8-sig" where there is such a mark
    name: str  # dotted, as it is imported
    import_roots: tuple[Path, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name one Python file in it.")
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise InputError(f"There is no file {path}.") from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        text, encoding = _decoded(content, path)
        name, roots = _place(path.resolve(), _parsed(text, path))
        return cls(path, text, encoding, name, roots)

    @cached_property
    def file(self) -> Path:
        """The real path."""
        return self.path.resolve()

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise CodeCoTError(
                f"The new code holds {text[error.start]!a}, which {self.encoding}, the encoding of {self.path}, lacks. "
                "Save the file as UTF-8 and run the same command again."
            ) from None

    def diff(self, text: str, folder: Path = Path()) -> str:
        """For `patch -p1` or `git apply` in `folder`, or `patch FILE` anywhere."""
        mark = "\ufeff" if self.encoding == "utf-8-sig" else ""
        place = Path(os.path.relpath(self.path, folder))
        name = place.name if ".." in place.parts else place.as_posix()
        name += "\t" if " " in name else ""
        lines = difflib.unified_diff(
            _LINE.findall(mark + self.text), _LINE.findall(mark + text), f"a/{name}", f"b/{name}"
        )
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def diff_bytes(self, text: str, folder: Path = Path()) -> bytes:
        """The diff with its lines in the file's encoding, which is what `patch` needs of a file that is not UTF-8."""
        self.encode(text)
        names, start, changes = self.diff(text, folder).partition("\n@@")
        return os.fsencode(names) + (start + changes).encode(self.encoding.removesuffix("-sig"))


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


def _parsed(text: str, path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, str(path), "exec", dont_inherit=True)  # finds more than the parser does
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = getattr(error, "msg", error)
        where = f", line {line}" if (line := getattr(error, "lineno", None)) else ""
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise InputError(f"{path}{where} is not valid Python {version}: {problem}. Correct that first.") from None


def _place(path: Path, tree: ast.Module) -> tuple[str, tuple[Path, ...]]:
    """The module's name, and the folders that its imports need. Those become readable, so they are kept few."""
    sources = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in sources if node.module and not node.level]
    imported = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names

    # A package needs no __init__.py: a relative import, or an import of the folder's own name, shows one too.
    depth = max((node.level for node in sources), default=0)
    for height, folder in enumerate(path.parents, start=1):
        is_package = height <= depth + 1 and (folder / "__init__.py").is_file()
        # A checkout is often named after the package that it holds, directly or in `src`.
        is_checkout = any(_holds(inner, folder.name) for inner in (folder, folder / "src", *path.parents[: height - 1]))
        if is_package or (folder.name in imported and not is_checkout and height <= depth + 2):
            depth = max(depth, height)
    root = path.parents[min(depth, len(path.parents) - 1)]
    parts = [part.replace(".", "_") for part in (*path.parent.relative_to(root).parts, path.stem)]
    name = ".".join(parts).removesuffix(".__init__")

    listed = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    nearby = [path.parent, Path.cwd(), Path.cwd() / "src"]
    missing = [module for module in imported if not _holds(root, module)]
    needed = [folder for folder in nearby if any(_holds(folder, module) for module in missing)]
    roots = dict.fromkeys([root, *filter(Path.is_dir, listed), *needed])
    return "main" if name == "__main__" else name, tuple(roots)


def _holds(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or any((folder / module).glob("*.py"))
