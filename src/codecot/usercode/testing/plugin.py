"""Runs pytest inside the sandbox, and prints each result as a line of JSON.

It is copied for the project's interpreter, so it suits Python 3.9 and imports nothing of ours but the hook. Files go by
their paths in the user's project, although pytest runs on a copy.
"""

from __future__ import annotations

import argparse
import contextlib
import dis
import errno
import functools
import inspect
import linecache
import os
import re
import signal
import sys
import textwrap
from collections.abc import Iterable, Iterator
from itertools import takewhile
from json import dumps, loads
from os.path import relpath
from pathlib import Path
from time import process_time
from traceback import walk_stack, walk_tb
from types import FrameType, SimpleNamespace
from typing import Any

import pytest

from .hook import MARK, OWN_FRAME, SETTINGS, Line, Tracer, real, settings

_STARTS_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "os.exec"}
_HAS_NO_EFFECT = {"os.chmod", "os.utime"}  # the sandbox reports success, and does nothing
_COPIES_FILES = ("shutil", "tempfile")
_REFUSED = re.compile(r"Permission denied|Operation not permitted|gaierror")
_RAISES_FOR_THE_SYSTEM = ("socket", "subprocess", "inside.")  # the last is the sandbox's own audit hook
_TICK = 0.1  # seconds
_WORK = Path.cwd()
_REFUSALS: list[str] = getattr(sys, "sandbox_refusals", [])  # such as "use the network"
_job = SimpleNamespace()  # what the runner asks for


class _Reporter:
    """A pytest plugin that says which tests there are, how each went, and which lines it ran."""

    def __init__(self) -> None:
        self._stream = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        self._children = Path(settings["log"]).open("a+", encoding="utf-8")  # noqa: SIM115 (the tests' processes' log)
        self._tracer = Tracer(_is_watched, is_child=False)
        self._names: dict[Any, str] = {}
        self._shared: dict[object, set[Line]] = {}  # the lines of each fixture, and of each file's top level
        self._error: BaseException | None = None
        self._refusals, self._allowed_seconds = len(_REFUSALS), _job.seconds
        self._begin_test()
        sys.addaudithook(self._on_event)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self._tracer, "is_child", True))

    def say(self, kind: str, name: str, **fields: object) -> None:
        self._stream.write(f"\n{MARK}{dumps([kind, name, fields])}\n")

    def say_lines(self, item: Any = None) -> None:
        """Reports what a test ran, or else what its file's top level ran for it. Without a test, what imports ran."""
        lines, self._tracer.lines = self._tracer.lines, set()
        if _job.traces and item:
            lines = lines.union(*(self._shared.get(name, ()) for name in getattr(item, "fixturenames", ())))
            self.say("lines", self._names[item], places=_places(lines or self._shared.get(item.path, ())))
        elif _job.traces:
            self.say("lines", "", places=_places(lines | self._tracer.on_import))

    def _begin_test(self) -> None:
        self._result: dict[str, Any] = {"status": "passed"}
        self._started_a_process = False
        self._forbidden: list[Line] = []  # the stack of a call that the sandbox refused or ignored
        self._used_seconds, self._last_tick = 0.0, process_time()

    def _on_event(self, event: str, _: object) -> None:
        """Notes a call whose failure the code may swallow. A refused write, as to a log, is too often harmless."""
        self._started_a_process |= event in _STARTS_A_PROCESS
        is_refused = len(_REFUSALS) > self._refusals and _REFUSALS[-1].startswith(("use", "start"))
        self._refusals = len(_REFUSALS)
        if (is_refused or event in _HAS_NO_EFFECT) and _is_deliberate(sys._getframe(1)):
            self._forbidden = _lines_of(walk_stack(sys._getframe(1)))

    def _set_timers(self, tick: float, stuck: float) -> None:
        """After `stuck` seconds the system ends the process, since C code hears no tick. Zero turns a timer off."""
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, self._on_tick)
            signal.setitimer(signal.ITIMER_REAL, tick, tick)
            signal.setitimer(signal.ITIMER_VIRTUAL, stuck)

    def _on_tick(self, _: int, frame: FrameType | None) -> None:
        """Ends a test that computes or sleeps for too long. Time spent waiting for a busy processor does not count."""
        computed, self._last_tick = process_time() - self._last_tick, process_time()
        self._used_seconds += computed if computed > _TICK / 100 else _TICK
        is_late = self._used_seconds > self._allowed_seconds
        if is_late and frame and any(outer.f_code.co_name == "from_call" for outer, _ in walk_stack(frame)):
            # An endless loop is usually met by many tests, and the run has failed already.
            self._used_seconds, self._allowed_seconds = 0.0, min(_job.seconds, max(_job.seconds / 10, 0.5))
            raise BaseException("Timeout: it is still running")

    def pytest_addoption(self, parser: Any) -> None:
        # The plugin that knows these settings is turned off, and a strict project refuses unknown ones.
        for name in ("faulthandler_timeout", "faulthandler_exit_on_timeout"):
            parser.addini(name, "It has no effect here.")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Any:
        """Drops the options for workers and coverage, which no result depends on."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("-n", "--numprocesses", "--maxprocesses", "--dist")
        parser.add_argument("--cov", "--cov-report", "--cov-config", "--cov-fail-under", "--cov-context", nargs="?")
        parser.add_argument("--cov-branch", "--cov-append", "--no-cov", "--no-cov-on-fail", action="store_true")
        args[:] = parser.parse_known_args(args)[1]
        early_config.known_args_namespace.cov_source = []
        with self._tracing():
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        config.option.randomly_seed = 0  # pytest-randomly's order would otherwise differ from run to run

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Importing test files is most of a run that wants only a few tests."""
        return True if _job.wanted and _original(str(collection_path)) not in _job.wanted else None

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if call.when == "collect":
            error = call.excinfo.value
            is_wrapped = isinstance(error, pytest.Collector.CollectError) or hasattr(error, "cause")
            self.say("group", _id_of(node), **self._failure((is_wrapped and error.__cause__) or error))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Any:
        yield
        names = _first_names([_id_of(item) for item in items], _job.known)
        self._names = {item: names[number] for number, item in enumerate(items)}
        left = set(names if _job.only is None else _job.only) - set(_job.done)
        items[:] = [item for item in items if self._names[item] in left]

    def pytest_collection_finish(self, session: Any) -> None:
        self.say_lines()
        self._tracer.is_collecting = False
        known = set(_job.known)
        for item in session.items:
            name = self._names.setdefault(item, _id_of(item))
            file = None if isinstance(item, pytest.DoctestItem) else _original(str(item.path))
            self.say("found", name, source="" if name in known else _source(item), file=file)
            item._repr_failure_py = lambda *_, **__: ""  # nobody reads pytest's own account, and it is slow

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Any:
        """A shared fixture runs for the first test that asks for it, and has a part in all of them."""
        with self._tracing() as self._shared[fixturedef.argname]:
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        with self._tracing(isinstance(collector, pytest.File)) as lines:
            yield
        self._shared.setdefault(collector.path, lines)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Any:
        with self._tracing():
            yield

    pytest_runtest_teardown = pytest_runtest_call

    @contextlib.contextmanager
    def _tracing(self, is_wanted: bool = True) -> Iterator[set[Line]]:
        """Gives the lines that run in the block. Tracing pytest's own work too would make a run three times slower."""
        outer, earlier, self._tracer.lines = sys.gettrace(), self._tracer.lines, set()
        if _job.traces and is_wanted:
            self._tracer.start()
        yield self._tracer.lines
        sys.settrace(outer)
        self._tracer.lines = earlier | self._tracer.lines

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        self._begin_test()
        self._set_timers(_TICK, 2 * _job.seconds + 1)
        outcome = yield
        self._set_timers(0, 0)
        self._hear_children()
        self.say_lines(item)
        if not outcome.excinfo:
            self.say("result", self._names[item], **self._result)
        if _job.gives_up and self._result.get("message", "").startswith("Timeout: "):
            item.session.shouldstop = "A test timed out."

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        yield
        self._error = call.excinfo.value if call.excinfo else None

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed and (self._result["status"] == "passed" or self._result.get("excuse") == "skipped"):
            plain = {"status": "failed", "message": _steady(str(report.longrepr))[:400]}
            self._result = self._failure(self._error, report.capstderr) if self._error else plain
        elif report.skipped and self._result["status"] == "passed" and not hasattr(report, "context"):  # a subtest's
            why = "It is marked as expected to fail." if hasattr(report, "wasxfail") else str(report.longrepr[-1])
            self._result = {"status": "error", "message": _steady(why), "excuse": "skipped"}

    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """Runs an async test. A plugin that is installed for those comes first, or has wrapped it already."""
        if not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        import asyncio

        wanted = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}))
        return True

    def _hear_children(self) -> None:
        """Takes over the lines that the test's processes ran, and the error that ended one."""
        self._children.seek(0)
        records = [loads(line) for line in self._children if line.endswith("\n")]
        self._children.truncate(0)
        self._tracer.lines.update((file, line) for kind, file, line in records if kind == "line")
        errors = [_steady(f"{name}: {text}")[:300] for kind, name, text in records if kind == "error"]
        if errors and self._result["status"] != "passed" and self._result.get("excuse") != "skipped":
            self._result["message"] = f"{errors[-1]}\n  in a process of the test. Then: {self._result['message']}"
            self._result["places"] = _places((file, line) for kind, file, line in records if kind == "frame")
            self._result["excuse"] = "blocked" if _REFUSED.search(errors[-1]) else self._result.get("excuse", "")

    def _failure(self, error: BaseException, printed: str = "") -> dict[str, Any]:
        error, text = _unwrapped(error)
        lines = re.sub(OWN_FRAME, "", text).splitlines()  # it may quote what a process of the test printed
        message = "\n".join([line for line in lines if line.strip() and "Use -v" not in line][:4])[:500]
        is_late = message.startswith("Timeout: it")  # where a time-out strikes is a matter of chance
        message = message if is_late else f"{type(error).__name__}: {message}"
        frames = list(walk_tb(error.__traceback__))
        in_code = [] if is_late else [place for place in _lines_of(frames) if _is_watched(place[0])]
        own = [(frame, line) for frame, line in frames if "__unittest" not in frame.f_globals]  # unittest's own mark
        in_test = _lines_of((frame, line) for frame, line in own if frame.f_code.co_name.startswith("test"))
        for label, found in (("at", in_test[:1]), ("in", in_code[-1:])):
            for file, line in found:
                source = linecache.getline(settings["replacements"].get(real(file), file), line)
                message += f"\n  {label}: {source.strip()[:200]}"
        refused_child = self._started_a_process and _REFUSED.search(f"{printed}{getattr(error, 'stderr', '')}")
        return {
            "status": "failed" if isinstance(error, AssertionError) else "error",
            "message": _steady(message),
            "excuse": "blocked" if self._forbidden or refused_child or _was_forbidden(error) else "",
            "places": _places([*self._forbidden, *in_code])[-20:],
        }


@functools.cache
def _original(file: str) -> str:
    path = Path(real(file))
    return str(_job.project / path.relative_to(_job.copy) if path.is_relative_to(_job.copy) else path)


def _is_watched(file: str) -> bool:
    return _original(file) in _job.watched


def _lines_of(frames: Iterable[tuple[FrameType, int]]) -> list[Line]:
    return [(frame.f_code.co_filename, line) for frame, line in frames]


def _places(lines: Iterable[Line]) -> list[Line]:
    return [(_original(file), line) for file, line in list(lines) if line and _is_watched(file)]


def _id_of(node: Any) -> str:
    return _file_name(str(node.path)) + _steady("".join(node.nodeid.partition("::")[1:]))


@functools.cache
def _file_name(path: str) -> str:
    return relpath(real(path), _WORK if _WORK in Path(real(path)).parents else _job.root).replace(os.sep, "/")


def _first_names(ids: list[str], known: list[str]) -> list[str]:
    """Gives a test whose parameters differ from run to run the name that it had at first."""
    present, unclaimed = set(ids), dict[str, list[str]]()
    for name in reversed(known):
        if name not in present:
            unclaimed.setdefault(name.partition("[")[0], []).append(name)
    new = present.difference(known)
    return [names.pop() if each in new and (names := unclaimed.get(each.partition("[")[0])) else each for each in ids]


def _steady(text: str) -> str:
    """It goes into a prompt, which must be the same on every run."""
    text = re.sub(r" at 0x[0-9a-fA-F]+| id='\d+'", "", text).replace(str(_WORK), ".")
    return re.sub(r"\btmp[a-z\d_]{8}\b", "tmp", text.replace(_job.copy, "."))


def _source(item: Any) -> str:
    source = _source_of(getattr(item, "function", None))
    if not source or not hasattr(item, "callspec"):
        return source or f"# {item.name}"
    values = ", ".join(f"{name}={_shown(value)}" for name, value in item.callspec.params.items())
    start = re.search(r"^(async )?def ", source, re.MULTILINE)
    return f"# with {values}\n{source[start.start() if start else 0 :]}"


@functools.cache
def _source_of(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function)).rstrip()
    except (OSError, TypeError):
        return ""


def _shown(value: object) -> str:
    try:
        return _steady(repr(value)).replace("\n", " ")[:200]
    except BaseException:  # its __repr__ is the project's code
        return f"<{type(value).__name__}>"


def _unwrapped(error: Any) -> tuple[BaseException, str]:
    """The error behind what a doctest raises, and its words."""
    error = error.failures[0] if type(error).__name__ == "MultipleDoctestFailures" else error
    if type(error).__name__ == "DocTestFailure":
        text = f"{error.example.source.strip()} gives {error.got.strip()}, and not {error.example.want.strip()}"
        return AssertionError(text), text
    error = error.exc_info[1] if type(error).__name__ == "UnexpectedException" else error
    try:
        return error, f"fixture {error.argname!r} not found" if hasattr(error, "argname") else str(error)
    except BaseException:  # its __str__ is the project's code
        return error, ""


def _is_deliberate(frame: FrameType) -> bool:
    """Whether the project itself makes this call, and not a library as part of other work or of its import."""
    outwards = (outer.f_globals.get("__name__", "") for outer, _ in walk_stack(frame))
    modules = [name for name in takewhile(lambda name: "_pytest" not in name, outwards) if "pathlib" not in name]
    is_importing = any("_bootstrap" in name for name in modules)
    return bool(modules) and frame.f_code.co_name != "touch" and modules[0] not in _COPIES_FILES and not is_importing


def _was_forbidden(error: BaseException | None, causes: int = 10) -> bool:
    """Whether the system refused a call, as the sandbox makes it do. A mock's `raise` is not that."""
    if error is None or not causes:
        return False
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry and (getattr(error, "errno", None) in (errno.EPERM, errno.EACCES) or type(error).__name__ == "gaierror"):
        is_system = entry.tb_frame.f_globals.get("__name__", "").startswith(_RAISES_FOR_THE_SYSTEM)
        if is_system or dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] != "RAISE_VARARGS":
            return True
    return _was_forbidden(error.__cause__ or error.__context__, causes - 1)


def main(job: str) -> None:
    vars(_job).update(loads(job))
    _job.watched, _job.wanted = set(_job.watched), set(_job.wanted)
    settings.update(replacements=_job.replacements, traced=_job.copy * _job.traces, log=str(_WORK / ".children"))
    os.environ.update(_job.environment, **{SETTINGS: dumps(settings)})
    for name, text in _job.files.items():
        Path(name).write_text(text, encoding="utf-8")
    for path in map(Path, _job.links):  # so tests can read the project by relative paths, and still make files
        with contextlib.suppress(OSError):
            Path(path.name).symlink_to(path)
    # No run can cache bytecode, so each would spend a second or more on rewriting the asserts of installed plugins.
    pytest.Config._mark_plugins_for_rewrite = lambda *_: None  # type: ignore[method-assign]
    reporter = _Reporter()
    options = ["-c", _job.settings, f"--rootdir={_job.root}", f"--confcutdir={_job.root}"]
    options += [f"--basetemp={_WORK / '.tmp'}", "-o", f"cache_dir={_WORK / '.cache'}", "-p", "no:faulthandler"]
    options += ["--continue-on-collection-errors", "--maxfail=0", "-qq", "--tb=native", "--no-summary", "--color=no"]
    # Only a failing assert describes its values, which would make every __repr__ the likeliest fault.
    options += ["--assert=plain"] * _job.traces
    try:
        code = pytest.main([*options, *_job.arguments], plugins=[reporter])
    finally:
        reporter.say_lines()
    if code in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        reporter.say("end", "")
