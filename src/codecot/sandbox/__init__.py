"""Runs untrusted Python in a pool of fork servers: limited, confined where the system allows, and fast."""

import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from codecot.errors import InputError
from codecot.sandbox.connection import Connection
from codecot.sandbox.connection import SandboxError as SandboxError
from codecot.sandbox.connection import interpreter_path as interpreter_path
from codecot.sandbox.inside.describe import same_output as same_output

TestForm = Literal["check", "script", "appended"]
"""How a hidden test is run:

- "check": it defines `check(candidate)`, which is called with the entry point.
- "script": it runs as a file of its own, and then its unittest classes and pytest functions do.
- "appended": it runs in the program's module, and then its class `TestCases` does, as in BigCodeBench.
"""
_SECONDS_BEFORE_ANOTHER_SERVER = 0.3
_MOST_SERVERS_A_CORE = 3  # this bounds memory and disk; more than one serve while programs sleep


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float = 3.0
    """For each case, or for a whole script or check. A program may also sleep for this long."""
    load_seconds: float = 3.0
    """For the program's top level and its imports, before a case."""
    call_seconds: float | None = None
    """For each call that a check makes of the program, within `cpu_seconds` for all."""
    memory_bytes: int = 4 << 30
    file_bytes: int = 16 << 20
    """For each file, and for what a script prints. All the files of a run may take eight times as much."""
    output_bytes: int = 64 << 10
    """How much of a script's output is returned: its start and its end."""
    threads: int = 128
    """Each process counts as one too."""
    lines_after_timeout: int | None = None
    """Once a case has timed out, later ones also time out after so many lines of the program. That makes an endless
    loop cheap, and a count, unlike a shorter time, is the same on every machine."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"The limit {name} must be a number above 0, not {value}.")


@dataclass(frozen=True)
class CaseResult:
    status: Literal["passed", "failed", "error", "timeout"]
    """`failed` is an assertion; `error` is any other exception, or a crash."""
    message: str = ""
    """Bounded, and the same on every run, since it goes into prompts."""
    expected: str | None = None
    actual: str | None = None
    """The two sides of a failed comparison. `actual` is the side that calls the watched function."""
    outputs: tuple[str, ...] = ()
    """What each outermost call of the watched function returned: sets and dicts sorted, floats rounded."""
    forbidden: str = ""
    """The last thing that it tried and may not do, such as "write orders.csv", even if it caught the error. It is
    noted only in a sandbox `for_project`, and leaves out reading that the kernel refused."""


@dataclass(frozen=True)
class CasesRun:
    load_error: str | None
    """The program did not load, or lacks the watched function. Every result is then an error with this message."""
    results: tuple[CaseResult, ...]


@dataclass(frozen=True)
class ScriptRun:
    status: Literal["passed", "failed", "timeout"]
    output: str
    message: str
    forbidden: str = ""
    """As for a case."""
    seconds: float = field(default=0.0, compare=False)
    """On a processor or asleep."""


_DEFAULT_LIMITS = Limits()


def usable_cpus() -> int:
    """How many programs can run at once. Under `taskset` or a batch system that is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Sandbox(AbstractContextManager["Sandbox"]):
    """Thread-safe, and safe to use after `os.fork()`. Servers start on demand and end with this process.

    `python` is another interpreter (3.9 or later), whose packages programs may import.
    `import_paths` are folders that programs may import from and read, but for their dot-files. `readable` ones are
    the same, but are not on `sys.path`.
    `for_project` suits a user's own tests: a run may start processes if the kernel can confine them, which all end with
    it, and what it tried that is forbidden is noted.
    """

    def __init__(
        self,
        *,
        python: str | None = None,
        import_paths: Sequence[Path] = (),
        readable: Sequence[Path] = (),
        for_project: bool = False,
    ) -> None:
        self._python = python
        self._settings = {
            "import_paths": [str(Path(path).resolve()) for path in import_paths],
            "readable": [str(Path(path).resolve()) for path in readable],
            "for_project": for_project,
        }
        self._lock = threading.Condition()
        self._connections: set[Connection] = set()
        self._idle: list[Connection] = []
        _sandboxes.add(self)
        weakref.finalize(self, _close_all, self._connections)

    def run_cases(
        self,
        programs: Sequence[str],
        cases: Sequence[str],
        *,
        watch: str,
        limits: Limits = _DEFAULT_LIMITS,
        module_name: str = "solution",
        replaced: Mapping[Path, str] | None = None,
    ) -> list[CasesRun]:
        """Run every case on every program. `watch`, a "name" or "Class.method", is the function under test.

        Each case gets a freshly loaded program, and one failure, crash or endless loop hides no other.
        Importing a file in `replaced` runs the source that is given for it.

        If `watch` is "__main__", the program reads standard input. A case then calls `run_program(text)`, which returns
        what the program printed, and that equals any text which `same_output` accepts.
        """
        runs = self._ask("cases", programs, limits, replaced, cases=list(cases), watch=watch, module_name=module_name)
        return [
            CasesRun(None, tuple(_case_result(*fields) for fields in results))
            if status == "passed"
            else CasesRun(message, (CaseResult("error", message),) * len(cases))
            for status, _output, message, _forbidden, _seconds, *results in runs
        ]

    def run_script(
        self,
        source: str,
        *,
        limits: Limits = _DEFAULT_LIMITS,
        replaced: Mapping[Path, str] | None = None,
        preload: Sequence[str] = (),
    ) -> ScriptRun:
        """Run a whole program, which passes if it reaches its end or exits with 0. For `replaced`, see `run_cases`.

        The well-known libraries among `preload`, such as pytest, are imported once for all later runs.
        """
        return ScriptRun(*self._ask("script", [source], limits, replaced, preload=list(preload))[0])

    def run_input(self, program: str, given: str, *, entry_point: str, limits: Limits = _DEFAULT_LIMITS) -> ScriptRun:
        """Run a contest answer on one input, in a process of its own. It passes if it ends without an error.

        For the entry point "__main__", `given` is standard input and the output is what was printed. For a method,
        `given` holds one argument a line and the output is the result, both as JSON.
        """
        details = {"given": given, "entry_point": entry_point, "all_packages": self._python is not None}
        return ScriptRun(*self._ask("input", [program], limits, None, **details)[0])

    def run_check(
        self,
        programs: Sequence[str],
        test: str,
        *,
        entry_point: str,
        prompt: str,
        reference: str = "",
        form: TestForm = "check",
        limits: Limits = _DEFAULT_LIMITS,
    ) -> list[ScriptRun]:
        """Run a hidden test on each program, and guard it against cheating. A test that checks nothing fails.

        The test sees the helpers that `prompt` defines, whatever a program does to them. So that a verdict does not
        depend on what happens to be installed, programs may import only the standard library and numpy, unless the
        test, the prompt or the `reference` solution imports something else.
        """
        details = {"test": test, "entry_point": entry_point, "prompt": prompt, "reference": reference, "form": form}
        return [ScriptRun(*fields) for fields in self._ask("check", programs, limits, None, **details)]

    def output_so_far(self) -> str:
        """What the scripts that are running now have printed."""
        with self._lock:
            busy = self._connections.difference(self._idle)
        return "".join(connection.read("output") for connection in busy)

    def close(self) -> None:
        """End every server, busy ones too. A later call starts new ones."""
        with self._lock:
            self._idle.clear()
            _close_all(self._connections)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask(
        self, kind: str, programs: Sequence[str], limits: Limits, replaced: Mapping[Path, str] | None, **details: object
    ) -> list[Any]:
        if not programs:
            return []
        details["replaced"] = {str(Path(path).resolve()): source for path, source in (replaced or {}).items()}
        connection = self._take()
        try:
            return connection.ask({"kind": kind, "programs": list(programs), "limits": vars(limits), **details})
        except BaseException:
            self._connections.discard(connection)
            connection.close()
            raise
        finally:
            with self._lock:
                if connection in self._connections:
                    self._idle.append(connection)
                self._lock.notify()

    def _take(self) -> Connection:
        with self._lock:
            # Starting a server costs as much as ten runs, and with one a core, a busy one is soon free.
            if len(self._connections) > usable_cpus():
                self._lock.wait_for(lambda: self._idle, _SECONDS_BEFORE_ANOTHER_SERVER)
            self._lock.wait_for(lambda: self._idle or len(self._connections) < _MOST_SERVERS_A_CORE * usable_cpus())
            while self._idle:
                connection = self._idle.pop()
                if connection.process.poll() is None:
                    return connection
                self._connections.discard(connection)
                connection.close()
            connection = Connection(self._python, self._settings)
            self._connections.add(connection)
            return connection


def _case_result(
    status: Any, message: str = "", expected: str = "", actual: str = "", forbidden: str = "", *outputs: str
) -> CaseResult:
    return CaseResult(status, message, expected or None, actual or None, outputs, forbidden)


def _close_all(connections: set[Connection]) -> None:
    closing = list(connections)
    connections.clear()
    for connection in closing:  # all are told first, so that they end side by side
        connection.process.terminate()
    for connection in closing:
        connection.close()


def _leave_servers_to_parent() -> None:
    for sandbox in _sandboxes:
        sandbox._lock = threading.Condition()
        sandbox._idle.clear()
        while sandbox._connections:
            sandbox._connections.pop().abandon()


_sandboxes: weakref.WeakSet[Sandbox] = weakref.WeakSet()
_shared: dict[str | None, Sandbox] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_servers_to_parent)


def shared_sandbox(python: str | None = None) -> Sandbox:
    """This process's sandbox for an interpreter: `python`, else the one that CODECOT_PYTHON names, else our own."""
    python = python or os.environ.get("CODECOT_PYTHON") or None
    return _shared.get(python) or _shared.setdefault(python, Sandbox(python=python))


def close_shared_sandboxes() -> None:
    """End every run that is under way in them."""
    for sandbox in list(_shared.values()):
        sandbox.close()
