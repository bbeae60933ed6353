"""The verdict on the finished files: what the tests say, what the user's check command says, and the exit code."""

import contextlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.sandbox import interpreter_path
from codecot.usercode.project import Changes, Texts, UserModule, import_roots, project_root
from codecot.usercode.testing.hook import OWN_FRAME, SETTINGS
from codecot.usercode.testing.runner import Scratch
from codecot.usercode.testing.suite import PASSED, Status, UserResult, UserTest
from codecot.wording import counted

log = logging.getLogger(__name__)

_CANNOT_START = (126, 127, 9009)  # what shells answer for a missing command
_READ_BYTES = 64 << 10
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|COOKIE|^(CODECOT|OPENAI|AWS|AZURE)_", re.IGNORECASE)
_PASSWORD_IN_ADDRESS = re.compile(r"://[^/\s]*@")
# What differs from run to run would make a new request of the same retry.
_UNSTEADY = (
    (re.compile(r"\x1b\[[\d;]*[A-Za-z]"), ""),
    (re.compile(OWN_FRAME), ""),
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
    # What pytest or unittest said of each test, by its file in the project and its name within that.
    outcomes: Mapping[tuple[Path, str], set[str]] = field(default_factory=dict, compare=False)

    def passed_test(self, test: UserTest) -> bool:
        """Whether the check really ran this test, or all that a group stands for, and it passed."""
        return self._outcomes_of(test) - ({"skipped"} if test.is_group else set()) == {"passed"}

    def failed_test(self, test: UserTest) -> bool:
        return "failed" in self._outcomes_of(test)

    def _outcomes_of(self, test: UserTest) -> set[str]:
        title, _, name = test.name.partition("::")
        file = test.file or Path(title).resolve()
        if test.is_group:
            return set().union(*(said for (path, _), said in self.outcomes.items() if path.is_relative_to(file)))
        return set() if test.script else self.outcomes.get((file, name), set())

    def ending(self, characters: int) -> str:
        """Test runners sum up last."""
        if len(self.output) <= characters:
            return self.output
        tail = self.output[-characters:]
        return "...\n" + (tail.partition("\n")[2] or tail)


@dataclass
class CheckCommand:
    """A shell command of the user's. It runs on a copy of the project, and is not sandboxed."""

    command: str
    modules: Sequence[UserModule]
    seconds: float
    python: str | None = None
    _results: dict[frozenset[tuple[Path, str]], CheckResult] = field(default_factory=dict)

    def run(self, texts: Texts) -> CheckResult:
        key = frozenset(texts.items())
        if key not in self._results:
            root, files = project_root(self.modules), [module.file for module in self.modules]
            new = [module for module in self.modules if module.file in texts or not module.import_roots]  # or unsaved
            with contextlib.closing(Scratch([root], files, is_sandboxed=False)) as scratch:
                scratch.hold({module.file: module.bytes_in(texts) for module in new})
                self._results[key] = self._run_in(scratch, root)
        return self._results[key]

    def _run_in(self, scratch: Scratch, root: Path) -> CheckResult:
        start, logged = scratch.place(Path.cwd() if Path.cwd().is_relative_to(root) else root), scratch.folder / "log"
        start.mkdir(parents=True, exist_ok=True)
        command = re.sub(rf"(?<![\w./-]){re.escape(str(root))}(?![\w.-])", lambda _: str(scratch.copy), self.command)
        command = re.sub(r"(?<!\S)PYTHONPATH=", lambda found: f"{found[0]}{scratch.hook}{os.pathsep}", command)
        hook = {"is_check": True, "replacements": scratch.replacements, "log": str(logged)}
        with (scratch.folder / "output").open("w+b") as output:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            variables = self._environment(scratch) | {SETTINGS: json.dumps(hook)}
            process = subprocess.Popen(command, shell=True, cwd=start, env=variables, start_new_session=True, **streams)
            exit_code = _wait(process, self.seconds)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _READ_BYTES))
            said = _steady(output.read(_READ_BYTES).decode(errors="replace"), scratch)
        if exit_code is None:  # how far it got is a matter of timing
            return CheckResult(False, f"It timed out after {self.seconds:g} s.", None)
        outcomes = defaultdict(set)
        for file, name, outcome in map(json.loads, logged.read_bytes().split(b"\n")[:-1] if logged.exists() else ()):
            outcomes[Path(file.replace(str(scratch.copy), str(scratch.project))), name].add(outcome)
        return CheckResult(exit_code == 0, said or f"It exited with {exit_code}.", exit_code, outcomes)

    def _environment(self, scratch: Scratch) -> dict[str, str]:
        """Our own variables without the secrets, and with the copy first on the import path."""
        kept = {name: value for name, value in os.environ.items() if not _SECRET_NAME.search(name)}
        kept = {name: value for name, value in kept.items() if not _PASSWORD_IN_ADDRESS.search(value)}
        programs = [kept.get("PATH", os.defpath), str(Path(sys.executable).parent)]
        if self.python:
            programs.insert(0, str(Path(interpreter_path(self.python)).parent))
        (scratch.folder / "temp").mkdir()
        return kept | {
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(scratch.folder / "temp")),
            "PATH": os.pathsep.join(programs),
            "PYTHONPATH": os.pathsep.join(map(str, [scratch.hook, *map(scratch.place, import_roots(self.modules))])),
            "PYTHONHASHSEED": "0",
            "COLUMNS": "120",
            "NO_COLOR": "1",
            "UV_NO_SYNC": "1",  # `uv run` would install the copy into the user's environment
        }


def check_command(
    command: str | None, modules: Sequence[UserModule], seconds: float, python: str | None
) -> CheckCommand | None:
    """Try a check on the files as they are. A command that is not found would otherwise pass for a failing check."""
    if not command:
        return None
    log.info("Running the check...")
    check = CheckCommand(command, modules, seconds, python)
    if check.run({}).exit_code in _CANNOT_START:
        raise InputError(f"The check cannot start: {check.run({}).ending(300)}\nCorrect --check, or give --python.")
    return check


@dataclass
class Outcome:
    """The result of `solve` or `fix`."""

    changes: Changes
    tests: list[tuple[UserTest, UserResult]]  # one that counts against a stub may be set aside for another
    own_status: Status  # by the tests that could be used
    details: list[str]  # the command's own account, line by line
    functions: list[dict[str, Any]]  # as `--json` lists them
    load_error: str | None = None
    check: CheckResult | None = None

    def run_check(self, command: CheckCommand) -> None:
        """Run the user's check as the last gate. It speaks for a test that we could not use only if it ran that."""
        log.info("Running the check on the new code...")
        self.check = command.run(self.changes.texts)
        if any(map(self.check.failed_test, self.unused)):  # `pytest || true`
            self.check = replace(self.check, passed=False)
        if ran := set(filter(self.check.passed_test, self.unused)):
            self.tests = [(test, PASSED if test in ran else result) for test, result in self.tests]
            self.details.append(f"The check ran {counted(len(ran), 'test')} not used here.")
        if self.check.passed and not command.run({}).passed:  # it failed without the new code, so it is a test of that
            self.own_status = "passed"

    @property
    def unused(self) -> set[UserTest]:
        """The user's tests that their own pytest would run, and that have had no say."""
        return {test for test, result in self.tests if test.origin == "user" and result.state == "unused"}

    @property
    def status(self) -> Status:
        if self.load_error or self.own_status == "failing" or (self.check and not self.check.passed):
            return "failing"
        return "untested" if self.unused else self.own_status

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "failing": 1, "untested": 3}[self.status]

    def __str__(self) -> str:
        lines = self.details + ([f"The file cannot be imported: {self.load_error}"] if self.load_error else [])
        if self.check:
            lines.append(f"Check: {'passed' if self.check.passed else 'failed'}.")
            lines += [] if self.check.passed else [textwrap.indent(self.check.ending(2000), "  | ")]
        verdict: str = "still failing" if self.status == "failing" else self.status
        if self.status == "untested" and self.unused:
            lines.append('To run the tests that were not used, outside the sandbox, give --check "pytest".')
            start = "passed, but" if self.own_status == "passed" else "untested, and"
            verdict = f"{start} {len(self.unused)} of your tests could not be used"
        return "\n".join([*lines, f"Verdict: {verdict}."])

    def as_fields(self) -> dict[str, Any]:
        texts, diff = self.changes.texts, self.changes.diff
        return {
            "version": 1,
            "verdict": self.status,
            "exit_code": self.exit_code,
            "files": [
                {"path": str(m.path), "text": m.text_in(texts), "diff": diff(m).decode(m.encoding, "replace")}
                for m in self.changes.changed
            ],
            "functions": self.functions,
            "tests": [
                {"name": test.name, "origin": test.origin, "result": result.state, "message": result.explanation}
                for test, result in self.tests
            ],
            "load_error": self.load_error,
            "check": self.check and {"passed": self.check.passed, "output": self.check.output},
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


def _steady(output: str, scratch: Scratch) -> str:
    output = output.replace("\r\n", "\n").replace(f"{scratch.copy}{os.sep}", "")
    output = output.replace(str(scratch.copy), ".").replace(f"{scratch.folder}{os.sep}", "")
    # pytest shortens a long path in the middle, which can leave the random end of the folder's name.
    unique = scratch.folder.name.removeprefix("codecot-copy-")
    pieces = [
        unique,
        *(rf"(?<=\.\.\.){unique[n:]}(?=/)|(?<=copy-){unique[:n]}(?=\.\.\.)" for n in range(1, len(unique))),
    ]
    output = re.sub("|".join(pieces), "", output)
    for pattern, replacement in _UNSTEADY:
        output = pattern.sub(replacement, output)
    return output.strip()
