"""Runs real pytest in the sandbox, so that settings, fixtures, conftest.py and unittest mean what they always do."""

import contextlib
import importlib.util
import json
import logging
import os
import re
import shutil
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from codecot.sandbox import CaseResult, Limits, Sandbox, ScriptRun
from codecot.usercode.changes import Texts
from codecot.usercode.project import is_too_wide
from codecot.usercode.testing.user_tests import Suite, UserTest
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)

WHOLE_RUN = "pytest"  # the name under which a failure of the run itself is reported
_MARK = "\x1ecodecot "  # starts a line of results, among whatever else is printed
_SESSION_LIMITS = Limits(cpu_seconds=1800.0, output_bytes=256 << 20, file_bytes=256 << 20)
_MOST_RESTARTS = 5
_PROGRESS_SECONDS = 5.0
_PYTEST_PACKAGES = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
_PYTEST_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")
_NO_TESTS = 5  # pytest's exit code

Place = tuple[Path, int]  # a file's real path, and a line of it


@dataclass(frozen=True)
class UserResult(CaseResult):
    """How one of the user's tests went. An `excuse` says why a test that did not pass is no fault of the code."""

    excuse: Literal["", "skipped", "blocked", "unrelated"] = ""
    places: tuple[Place, ...] = field(default=(), compare=False)  # its traceback, within the user's modules

    @property
    def fails(self) -> bool:
        return self.status != "passed" and not self.excuse


@dataclass
class Session:
    """One run of the tests. They go by their pytest node ids."""

    tests: dict[str, UserTest] = field(default_factory=dict)
    results: dict[str, UserResult] = field(default_factory=dict)
    lines: dict[str, set[Place]] = field(default_factory=dict)  # what each ran, if traced; "" has the imports
    exit_code: int | None = None

    def add_group(self, name: str, result: UserResult) -> None:
        self.tests[name] = UserTest(name, f"# all the tests of {name}", is_group=True)
        self.results[name] = result


@dataclass(frozen=True)
class Pytest:
    sandbox: Sandbox
    modules: Sequence[UserModule]
    seconds: float  # for each test
    sources: dict[str, str] = field(default_factory=dict)  # of the tests, by name; reading them once is enough

    def run(self, suite: Suite, texts: Texts, traced: Collection[str] | None = None) -> Session:
        """With `traced`, only those tests run, and the session has the lines that each of them reached."""
        session = Session()
        # pytest would walk from the project to the sandbox's folder, through folders that it may not read.
        for part in (replace(suite, copies={}), Suite(copies=suite.copies)):
            if part.arguments or part.copies:
                self._run(part, {**texts, **suite.rewritten}, traced, session)
        return session

    def _run(self, suite: Suite, sources: Texts, traced: Collection[str] | None, session: Session) -> None:
        job = self._job(suite, sources) | {"only": list(traced or ()), "traces": traced is not None}
        script = Path(__file__).with_name("under_pytest.py").read_text(encoding="utf-8")
        for restarts in range(_MOST_RESTARTS + 1):
            session.exit_code = None
            call = f"main({job | {'done': list(session.results)}!r})"
            with self._progress():
                run = self.sandbox.run_script(f"{script}\n{call}\n", limits=_SESSION_LIMITS, replaced=sources)
            _read(run.output, session, self.sources)
            waiting = [name for name in session.tests if name not in session.results]
            # One test ended the process. The others get a new one.
            for name in waiting if restarts == _MOST_RESTARTS else waiting[:1]:
                session.results[name] = UserResult("error", _why_it_stopped(run))
            if not waiting[1:]:
                break
        has_failure = any(r.status != "passed" and r.excuse != "skipped" for r in session.results.values())
        if session.exit_code not in (0, _NO_TESTS) and not has_failure:
            session.add_group(WHOLE_RUN, UserResult("error", _why_it_stopped(run)))

    def _job(self, suite: Suite, sources: Texts) -> dict[str, Any]:
        start = Path.cwd() if Path.cwd().is_relative_to(suite.root) else suite.root
        entries = [] if is_too_wide(start) or not suite.arguments else start.iterdir()
        return {
            "arguments": [*suite.arguments, *suite.copies],
            "files": {".empty.ini": "[pytest]\n", **suite.copies},
            "settings": str(suite.settings or ".empty.ini"),
            "root": str(suite.root) if suite.arguments else ".",
            "links": [str(path) for path in entries if not path.name.startswith(".")],
            "last_on_path": [str(path) for path in suite.readable],
            "environment": {name: os.environ[name] for name in _PYTEST_VARIABLES if name in os.environ},
            "sources": {str(file): text for file, text in sources.items()},
            "watched": [str(module.file) for module in self.modules],
            "unsaved": {module.name: str(module.file) for module in self.modules if not module.import_roots},
            "described": list(self.sources),
            "mark": _MARK,
            "seconds": self.seconds,
        }

    @contextlib.contextmanager
    def _progress(self) -> Iterator[None]:
        ended = threading.Event()

        def tell() -> None:
            while not ended.wait(_PROGRESS_SECONDS):
                output = self.sandbox.output_so_far()
                found, done = (output.count(f'{_MARK}["{kind}"') for kind in ("found", "result"))
                log.info("  %s", f"{done:,} of {found:,} tests have run" if found else "collecting the tests")

        threading.Thread(target=tell, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


def _read(output: str, session: Session, sources: dict[str, str]) -> None:
    for line in output.split("\n")[:-1]:  # the last may have been cut short
        if line.startswith(_MARK):
            kind, name, fields = json.loads(line.removeprefix(_MARK))
            if kind == "found":
                file = Path(fields["file"]) if fields["file"] else None
                session.tests[name] = UserTest(name, sources.setdefault(name, fields["source"]), file=file)
            elif kind == "lines":
                session.lines.setdefault(name, set()).update(_places(fields["lines"]))
            elif kind == "exit":
                session.exit_code = fields["code"]
            else:
                session.results[name] = UserResult(**fields | {"places": _places(fields.get("places", ()))})
                if kind == "group":
                    session.add_group(name, session.results[name])


def _places(pairs: list[tuple[str, int]]) -> tuple[Place, ...]:
    paths = {file: Path(file) for file in {file for file, _ in pairs}}
    return tuple((paths[file], line) for file, line in pairs)


def _why_it_stopped(run: ScriptRun) -> str:
    said = [line for line in run.output.split("\n") if not line.startswith(_MARK)]
    errors = [line for line in said if re.search(r"Error|ERROR|error:|Exception|Warning|Exit", line)]
    last_words = re.sub(r"^(E |INTERNALERROR>)", "", "".join(errors[-1:])).strip()
    return run.message or last_words or "It stopped the test run."


def lend_pytest(folder: Path) -> None:
    """Copies our pytest, which is pure Python, for an interpreter that has none."""
    for name in _PYTEST_PACKAGES:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            origin = Path(spec.origin)
            if spec.submodule_search_locations:
                shutil.copytree(origin.parent, folder / name)
            else:
                shutil.copy(origin, folder)
