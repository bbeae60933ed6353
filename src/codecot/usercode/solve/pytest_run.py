"""Runs real pytest in the sandbox, so that fixtures, parameters, conftest.py and unittest mean what they always do."""

import importlib.util
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from codecot.sandbox import CaseResult, Limits, Sandbox
from codecot.usercode.user_module import UserModule

TEST_SECONDS = 3.0  # of CPU time, for each of the user's tests
_MARK = "\x1ecodecot "  # starts a line of results, among whatever else is printed
_SESSION_LIMITS = Limits(cpu_seconds=30.0, output_bytes=8 << 20)
_PYTEST_PACKAGES = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")


@dataclass
class Session:
    """Tests go by pytest's names for them, without the file's."""

    sources: dict[str, str] = field(default_factory=dict)
    results: dict[str, CaseResult] = field(default_factory=dict)
    broken: str | None = None  # why the file could not be collected


@dataclass(frozen=True)
class Pytest:
    sandbox: Sandbox
    module: UserModule
    plugins: bool

    def run(self, program: str, tests: Path | str, top: Path | None = None) -> Session:
        """`tests` is a file, whose conftest.py files are sought up to `top`, or the text of one."""
        session = Session()
        job = {
            "source": program,
            "name": self.module.name,
            "path": str(self.module.path.resolve()),
            "tests": str(tests),
            "copy": tests if isinstance(tests, str) else None,
            "top": str(top),
            "plugins": self.plugins,
            "mark": _MARK,
            "seconds": TEST_SECONDS,
        }
        script = Path(__file__).with_name("under_pytest.py").read_text(encoding="utf-8")
        while True:
            call = f"main({job | {'skip': list(session.results)}!r})"
            run = self.sandbox.run_script(f"{script}\n{call}\n", limits=_SESSION_LIMITS)
            _read(run.output, session)
            waiting = [name for name in session.sources if name not in session.results]
            if not session.sources:
                last_words = [line for line in run.output.split("\n") if "Error" in line or "ERROR" in line]
                session.broken = session.broken or run.message or "".join(last_words[-1:]).removeprefix("E ").strip()
            if not waiting:
                return session
            # One test ended the process. The others get a new one.
            session.results[waiting[0]] = CaseResult("error", run.message or "It stopped the test run.")


def _read(output: str, session: Session) -> None:
    for line in output.split("\n"):
        if line.startswith(_MARK):
            kind, name, text = json.loads(line.removeprefix(_MARK))
            if kind == "found":
                session.sources[name] = text
            elif kind == "broken":
                session.broken = text
            elif kind == "skipped":
                session.results[name] = CaseResult("error", text)
            else:
                session.results[name] = CaseResult(kind, text)


def lend_pytest(folder: Path) -> None:
    """Copies our pytest, which is pure Python, for an interpreter that has none."""
    for name in _PYTEST_PACKAGES:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            origin = Path(spec.origin)
            if spec.submodule_search_locations:
                shutil.copytree(origin.parent, folder / name)
            else:
                shutil.copy(origin, folder)
