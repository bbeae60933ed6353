"""Runs the user's check command on a scratch copy of the project."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codecot.errors import InputError
from codecot.sandbox import interpreter_path
from codecot.usercode.changes import Changes, Texts
from codecot.usercode.project import import_roots, project_root
from codecot.usercode.testing.scratch import copy_project
from codecot.usercode.user_module import UserModule

_CANNOT_START = (126, 127, 9009)  # what shells answer for a missing command
_READ_BYTES = 64 << 10
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE|^(CODECOT|OPENAI|AWS|AZURE)_", re.IGNORECASE)
_PASSWORD_IN_ADDRESS = re.compile(r"://[^/\s]*@")
# What differs from run to run would make a new request of the same retry.
_UNSTEADY = (
    (re.compile(r"\x1b\[[\d;]*[A-Za-z]"), ""),
    (re.compile(r" (?:(?:in|took) |\()\d+(?:\.\d+)? ?(?:ms|s|seconds)\b\)?(?: \([\d:]+\))?(?!['\"])"), ""),
    (re.compile(r"^\d+\.\d+s (?=call|setup|teardown)", re.MULTILINE), ""),
    (re.compile(r"^\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?\]?", re.MULTILINE), "[time]"),
    (re.compile(r" at 0x[\da-fA-F]+"), ""),
    (re.compile(r"\btmp[a-z\d_]{8}\b"), "tmp"),
    (re.compile(r"^={4,}|(?<= )={4,}$", re.MULTILINE), "==="),  # pytest pads its rules to fit the time
)


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    output: str  # the same on every run, as far as we can make it
    exit_code: int | None  # None after a time-out

    def ending(self, characters: int) -> str:
        """Test runners sum up last."""
        if len(self.output) <= characters:
            return self.output
        tail = self.output[-characters:]
        return "...\n" + (tail.partition("\n")[2] or tail)


class CheckCommand:
    """A shell command of the user's. It is not sandboxed."""

    def __init__(
        self, command: str, modules: Sequence[UserModule], *, seconds: float, python: str | None = None
    ) -> None:
        self.command = command
        self._modules = modules
        self._seconds = seconds
        self._python = python
        self._root = project_root(modules)
        self._results: dict[frozenset[tuple[Path, bytes]], CheckResult] = {}

    def require_it_starts(self) -> CheckResult:
        """The result for the original. A command that is not found would otherwise pass for a failing check."""
        result = self.run({})
        if result.exit_code in _CANNOT_START:
            raise InputError(f"The check cannot start: {result.ending(300)}\nCorrect --check, or give --python.")
        return result

    def run(self, texts: Texts) -> CheckResult:
        changes = Changes(self._modules, texts)
        contents = {module.file: module.encode(changes.text(module)) for module in changes.changed}
        contents |= {m.file: m.encode(changes.text(m)) for m in self._modules if not m.import_roots}  # not saved yet
        key = frozenset(contents.items())
        if key not in self._results:
            with tempfile.TemporaryDirectory(prefix="codecot-check-", ignore_cleanup_errors=True) as folder:
                self._results[key] = self._run_in(Path(folder).resolve(), contents)
        return self._results[key]

    def _run_in(self, folder: Path, contents: dict[Path, bytes]) -> CheckResult:
        project = folder / "project"
        copy_project(self._root, project, contents, [module.file for module in self._modules])
        for name in ("hook", "temp"):
            (folder / name).mkdir()
        shutil.copy(Path(__file__).with_name("redirect.py"), folder / "hook" / "sitecustomize.py")
        here = Path.cwd()
        start = project / here.relative_to(self._root) if here.is_relative_to(self._root) else project
        start.mkdir(parents=True, exist_ok=True)

        with (folder / "output").open("w+b") as output:
            process = subprocess.Popen(
                self._in_copy(self.command, project),
                shell=True,
                cwd=start,
                env=self._environment(folder, project, list(contents)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            exit_code = _wait(process, self._seconds)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _READ_BYTES))
            said = output.read(_READ_BYTES).decode(errors="replace")
        if exit_code is None:  # how far it got is a matter of timing
            return CheckResult(False, f"It timed out after {self._seconds:g} s.", None)
        return CheckResult(exit_code == 0, _steady(said, folder) or f"It exited with {exit_code}.", exit_code)

    def _in_copy(self, text: str, project: Path) -> str:
        """Points each absolute path into the project at the copy."""
        root = rf"(?<![\w./-]){re.escape(str(self._root))}(?![\w.-])"
        return re.sub(root, lambda _: str(project), text)

    def _environment(self, folder: Path, project: Path, changed: list[Path]) -> dict[str, str]:
        kept = {
            name: value
            for name, value in os.environ.items()
            if not (_SECRET_NAME.search(name) or _PASSWORD_IN_ADDRESS.search(value))
        }
        programs = [kept.get("PATH", os.defpath), str(Path(sys.executable).parent)]
        if self._python:
            programs.insert(0, str(Path(interpreter_path(self._python)).parent))
        imports = [str(folder / "hook"), *(self._in_copy(str(root), project) for root in import_roots(self._modules))]
        replacements = {str(file): str(project / file.relative_to(self._root)) for file in changed}
        return kept | {
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder / "temp")),
            "PATH": os.pathsep.join(programs),
            "PYTHONPATH": os.pathsep.join(imports),
            "CODECOT_CHECK_REPLACEMENTS": json.dumps(replacements),
            "PYTHONHASHSEED": "0",
            "COLUMNS": "120",
            "NO_COLOR": "1",
            "UV_NO_SYNC": "1",  # `uv run` would install the copy into the user's environment
        }


def _wait(process: subprocess.Popen[bytes], seconds: float) -> int | None:
    """Whatever the outcome, nothing that the check started is left running."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":  # killing the shell alone would leave the tests running
                subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
            else:
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()


def _steady(output: str, folder: Path) -> str:
    output = output.replace("\r\n", "\n").replace(f"{folder / 'project'}{os.sep}", "")
    output = output.replace(str(folder / "project"), ".").replace(f"{folder}{os.sep}", "")
    # pytest shortens a long path in the middle, which can leave the random end of the folder's name.
    unique = folder.name.removeprefix("codecot-check-")
    pieces = [
        unique,
        *(rf"(?<=\.\.\.){unique[n:]}(?=/)|(?<=check-){unique[:n]}(?=\.\.\.)" for n in range(1, len(unique))),
    ]
    output = re.sub("|".join(pieces), "", output)
    for pattern, replacement in _UNSTEADY:
        output = pattern.sub(replacement, output)
    return output.strip()
