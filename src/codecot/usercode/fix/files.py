"""The files that `fix` may change. A test is never one of them."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from codecot.errors import InputError
from codecot.usercode.project import MOST_FILES, first_outside_package, is_test_file, source_files
from codecot.usercode.testing.user_tests import path_of
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


def read_sources(paths: Sequence[Path], tests: Sequence[str]) -> list[UserModule]:
    """The named files, and the Python files in the named folders."""
    test_paths = [path_of(name).resolve() for name in tests]
    modules: dict[Path, UserModule] = {}
    for path in paths:
        if not path.is_dir():
            module = UserModule.read(path)
            if is_test_file(path):
                raise InputError(f"{path} is a test, and `fix` never edits one. Name it after --tests.")
            modules[module.file] = module
            continue
        # Where the tests are sought in the code's own folder, only their names tell them apart.
        within = [test for test in test_paths if not path.resolve().is_relative_to(test)]
        files = list(itertools.islice(source_files(path), MOST_FILES + 1))
        if len(files) > MOST_FILES:
            raise InputError(
                f"{path} holds more than {MOST_FILES:,} Python files. Name the folders that may be at fault."
            )
        for file in files:
            if not any(file.resolve().is_relative_to(test) for test in within):
                try:
                    modules.setdefault(file.resolve(), _found_in(path.resolve(), file))
                except InputError as error:
                    log.warning("Left out: %s", error)
    if not modules:
        raise InputError(f"There is no Python file to fix in {', '.join(map(str, paths))}. Tests are never edited.")
    # The tests' helpers say what is expected. But a project may lie wholly in a folder with such a name.
    code = [module for module in modules.values() if not _is_among_tests(module, test_paths)]
    return code or list(modules.values())


def _is_among_tests(module: UserModule, test_paths: Sequence[Path]) -> bool:
    """Whether it lies in a folder named `test` or `tests` that holds a named test, and not the current folder."""
    return any(
        folder.name in ("test", "tests")
        and not Path.cwd().is_relative_to(folder)
        and any(test.is_relative_to(folder) or folder.is_relative_to(test) for test in test_paths)
        for folder in module.file.parents
    )


def _found_in(folder: Path, file: Path) -> UserModule:
    """A script deep in the folder, such as docs/conf.py, must not put its own folder on the tests' import path."""
    module = UserModule.read(file)
    is_script = "." not in module.name and file.stem != "__init__"
    if is_script and folder in module.file.parent.parents and module.file.parent != folder / "src":
        return replace(module, import_roots=(first_outside_package(folder),))
    return module
