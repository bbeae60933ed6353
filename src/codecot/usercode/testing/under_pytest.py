"""Runs pytest on a project, and prints each result as a line of JSON.

The sandbox gets this file as text, with a call of `main` added. So it suits Python 3.9 and imports nothing of ours.
"""

from __future__ import annotations

import argparse
import ast
import asyncio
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
import threading
import traceback
from importlib.util import spec_from_file_location
from json import dumps
from os.path import realpath, relpath
from pathlib import Path
from time import process_time
from types import FrameType
from typing import Any

import pytest
from _pytest.assertion import rewrite

_STARTS_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "os.exec"}
_HAS_NO_EFFECT = {"os.chmod", "os.utime"}  # the sandbox reports success, and does nothing
_COPIES_FILES = ("shutil", "tempfile", "_pytest", "importlib")
_DESCRIBES_A_FAILURE = {"saferepr", "_call_reprcompare", "_format_assertmsg", "_failure", "_source"}
_TICK = 0.1  # seconds
# Tests may patch anything that the project uses, so what is needed later is taken now.
_WORK = Path.cwd()
_real = functools.lru_cache(maxsize=None)(realpath)


class _Timer:
    """Ends a test that computes or sleeps for too long. Time spent waiting for a busy processor does not count."""

    def __init__(self, seconds: float) -> None:
        self._seconds = self._allowed = seconds
        self._used = self._last = 0.0

    def start(self) -> None:
        self._used, self._last = 0.0, process_time()
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, self._tick)
            signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)
            signal.setitimer(signal.ITIMER_VIRTUAL, 2 * self._seconds + 1)  # ends a process that is stuck in C code

    def stop(self) -> None:
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _tick(self, _: int, frame: FrameType | None) -> None:
        computed, self._last = process_time() - self._last, process_time()
        self._used += computed if computed > _TICK / 100 else _TICK
        is_in_test = frame is not None and any(
            outer.f_code.co_name == "from_call" for outer, _ in traceback.walk_stack(frame)
        )
        if self._used > self._allowed and is_in_test:
            # An endless loop is usually met by many tests, and the run has failed already.
            self._used, self._allowed = 0.0, min(self._seconds, max(self._seconds / 10, 0.5))
            raise BaseException("Timeout: it is still running")


class _Tracer:
    """Notes which lines of the watched files run inside functions."""

    def __init__(self, files: set[str]) -> None:
        self._files = files
        self._lines: set[tuple[str, int]] = set()
        self._is_muted = False

    def start(self) -> None:
        self._is_muted = False
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def take(self) -> list[tuple[str, int]]:
        lines, self._lines = self._lines, set()
        return [(_real(file), line) for file, line in list(lines) if line]

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if self._is_muted:
            return None
        # Only failing tests have their values described, which would make every __repr__ the likeliest fault.
        if frame.f_code.co_name in _DESCRIBES_A_FAILURE and _real(frame.f_code.co_filename) not in self._files:
            self._is_muted = True
            return self._until_return
        is_watched = frame.f_code.co_flags & inspect.CO_OPTIMIZED and _real(frame.f_code.co_filename) in self._files
        return self._on_line(frame, event, argument) if is_watched else None

    def _until_return(self, frame: FrameType, event: str, _: object) -> Any:
        self._is_muted = event != "return"
        return self._until_return

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        self._lines.add((frame.f_code.co_filename, frame.f_lineno))
        return self._on_line


class _Reporter:
    """A pytest plugin."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._files = set(job["watched"])
        self._stream = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
        self._timer = _Timer(job["seconds"])
        self._tracer = _Tracer(self._files) if job["traces"] else None
        self._name = ""
        self._error: BaseException | None = None
        self._result: dict[str, Any] = {}
        self._met_the_sandbox = False
        sys.addaudithook(self._on_event)
        if self._tracer:
            self._tracer.start()

    def say(self, kind: str, name: str, **fields: object) -> None:
        self._stream.write(f"\n{self._job['mark']}{dumps([kind, name, fields])}\n")

    def say_lines(self, name: str) -> None:
        if self._tracer:
            self.say("lines", name, lines=self._tracer.take())

    def _on_event(self, event: str, _: object) -> None:
        if event in _STARTS_A_PROCESS or (event in _HAS_NO_EFFECT and _is_deliberate(sys._getframe(1))):
            self._met_the_sandbox = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """As an import hook, it finds a module that has no file yet."""
        return spec_from_file_location(name, self._job["unsaved"][name]) if name in self._job["unsaved"] else None

    def pytest_addoption(self, parser: Any) -> None:
        """The plugin that knows these settings is turned off, and a strict project refuses unknown ones."""
        for name in ("faulthandler_timeout", "faulthandler_exit_on_timeout"):
            parser.addini(name, "It has no effect here.")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Any:
        """Drops the options for workers and coverage, which the sandbox forbids and no result depends on."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in ("-n", "--numprocesses", "--maxprocesses", "--dist"):
            parser.add_argument(name)
        for name in ("--cov", "--cov-report", "--cov-config", "--cov-fail-under", "--cov-context"):
            parser.add_argument(name, nargs="?")
        for name in ("--cov-branch", "--cov-append", "--no-cov", "--no-cov-on-fail"):
            parser.add_argument(name, action="store_true")
        args[:] = parser.parse_known_args(args)[1]
        early_config.known_args_namespace.cov_source = []
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        config.option.randomly_seed = 0  # pytest-randomly's order would otherwise differ from run to run

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if call.when == "collect":
            error = call.excinfo.value
            is_wrapped = isinstance(error, pytest.Collector.CollectError) or hasattr(error, "cause")
            self.say("group", self._name_of(node), **self._failure((is_wrapped and error.__cause__) or error))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Any:
        yield
        done, only = set(self._job["done"]), self._job["only"] and set(self._job["only"])
        names = [self._name_of(item) for item in items]
        items[:] = [item for n, item in enumerate(items) if names[n] not in done and (not only or names[n] in only)]

    def pytest_collection_finish(self, session: Any) -> None:
        self.say_lines("")
        described = set(self._job["described"])
        for item in session.items:
            file = None if isinstance(item, pytest.DoctestItem) else _real(str(item.path))
            name = self._name_of(item)
            self.say("found", name, source="" if name in described else _source(item), file=file)
            item._repr_failure_py = lambda *_, **__: ""  # nobody reads pytest's own account, and it is slow

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        self._name, self._result, self._met_the_sandbox = self._name_of(item), {"status": "passed"}, False
        if self._tracer:
            self._tracer.start()  # an error inside it, such as a time-out, has turned it off
        self._timer.start()
        outcome = yield
        self._timer.stop()
        self.say_lines(self._name)
        if not outcome.excinfo:
            self.say("result", self._name, **self._result)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        yield
        self._error = call.excinfo.value if call.excinfo else None

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed and (self._result["status"] == "passed" or self._result.get("excuse") == "skipped"):
            plain = {"status": "failed", "message": _steady(str(report.longrepr))[:400]}
            self._result = self._failure(self._error) if self._error else plain
        elif report.skipped and self._result["status"] == "passed" and not hasattr(report, "context"):  # a subtest's
            why = "It is marked as expected to fail." if hasattr(report, "wasxfail") else str(report.longrepr[-1])
            self._result = {"status": "error", "message": _steady(why), "excuse": "skipped"}

    def _failure(self, error: BaseException) -> dict[str, Any]:
        error, text = _unwrapped(error)
        message = "\n".join([line for line in text.splitlines() if line.strip() and "Use -v" not in line][:4])[:500]
        message = message if message.startswith("Timeout: it") else f"{type(error).__name__}: {message}"
        frames = [
            (_real(frame.f_code.co_filename), line, frame) for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        places = [(file, line) for file, line, _ in frames if file in self._files]
        in_test = [
            (file, line)
            for file, line, frame in frames
            if frame.f_code.co_name.startswith("test") and "__unittest" not in frame.f_globals  # unittest's own mark
        ]
        # Where a time-out strikes is a matter of chance.
        for label, found in (("at", in_test[:1]), ("in", [] if message.startswith("Timeout") else places[-1:])):
            message += "".join(f"\n  {label}: {linecache.getline(*place).strip()[:200]}" for place in found)
        is_blocked = self._met_the_sandbox or _was_forbidden(error)
        return {
            "status": "failed" if isinstance(error, AssertionError) else "error",
            "message": _steady(message),
            "excuse": "blocked" if is_blocked else "",
            "places": [] if message.startswith("Timeout") else places[-20:],
        }

    def _name_of(self, node: Any) -> str:
        return _file_name(str(node.path), self._job["root"]) + "".join(node.nodeid.partition("::")[1:])


class _Awaiter:
    """A pytest plugin that runs the async tests which no other plugin has taken on."""

    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        if not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        wanted = inspect.signature(pyfuncitem.obj).parameters
        asyncio.run(pyfuncitem.obj(**{name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}))
        return True


@functools.cache
def _file_name(path: str, root: str) -> str:
    return relpath(_real(path), _WORK if _WORK in Path(_real(path)).parents else root).replace(os.sep, "/")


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
    """Whether the project itself sets a file's mode or time, and not a library as part of other work."""
    modules = (outer.f_globals.get("__name__", "") for outer, _ in traceback.walk_stack(frame))
    caller = next((name for name in modules if not name.startswith("pathlib")), "")
    return frame.f_code.co_name != "touch" and not caller.startswith(_COPIES_FILES)


def _was_forbidden(error: BaseException | None) -> bool:
    """Whether the system refused a call, as the sandbox makes it do. A mock's `raise` is not that."""
    for _ in range(10):
        if error is None:
            break
        if getattr(error, "errno", None) in (errno.EPERM, errno.EACCES) or type(error).__name__ == "gaierror":
            entry = error.__traceback__
            while entry and entry.tb_next:
                entry = entry.tb_next
            in_socket = entry and entry.tb_frame.f_globals.get("__name__") == "socket"
            if entry and (in_socket or dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] != "RAISE_VARARGS"):
                return True
        error = error.__cause__ or error.__context__
    return False


def _steady(text: str) -> str:
    """It goes into a prompt, which must be the same on every run."""
    text = re.sub(r" at 0x[0-9a-fA-F]+| id='\d+'", "", text).replace(str(_WORK), ".")
    return re.sub(r"\btmp[a-z\d_]{8}\b", "tmp", text)


def _source(item: Any) -> str:
    source = _source_of(getattr(item, "function", None))
    if not source:
        return f"# {item.name}"
    if not hasattr(item, "callspec"):
        return source
    values = ", ".join(f"{name}={_shown(value)}" for name, value in item.callspec.params.items())
    start = re.search(r"^(async )?def ", source, re.MULTILINE)
    return f"# with {values}\n{source[start.start() if start else 0 :]}"


def _shown(value: object) -> str:
    try:
        return " ".join(_steady(repr(value)).split("\n"))[:200]
    except BaseException:  # its __repr__ is the project's code
        return f"<{type(value).__name__}>"


@functools.cache
def _source_of(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function)).rstrip()
    except (OSError, TypeError):
        return ""


def _use_new_sources(sources: dict[str, str]) -> None:
    """The sandbox sees to ordinary imports. But pytest reads a file itself to rewrite its asserts, as tracebacks do."""
    for file, source in sources.items():
        linecache.cache[file] = (len(source), None, re.sub(r"\r\n?|\n", "\n\0", source).split("\0"), file)
    usual = rewrite.AssertionRewritingHook.exec_module

    def exec_module(self: Any, module: Any) -> None:
        file = _real(module.__spec__.origin)
        if file not in sources:
            usual(self, module)
            return
        tree = ast.parse(sources[file], file)
        rewrite.rewrite_asserts(tree, sources[file].encode(), file, self.config)
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))

    rewrite.AssertionRewritingHook.exec_module = exec_module  # type: ignore[method-assign]


def main(job: dict[str, Any]) -> None:
    os.environ.update(job["environment"])
    for name, text in job["files"].items():
        Path(name).write_text(text, encoding="utf-8")
    for path in map(Path, job["links"]):  # so tests can read the project by relative paths, and still make files
        with contextlib.suppress(OSError):
            Path(path.name).symlink_to(path)
    sys.path.sort(key=lambda entry: entry in job["last_on_path"])
    _use_new_sources(job["sources"])
    reporter = _Reporter(job)
    sys.meta_path.insert(0, reporter)
    options = ["-c", job["settings"], f"--rootdir={job['root']}", f"--confcutdir={job['root']}"]
    options += [f"--basetemp={_WORK / '.tmp'}", "-o", f"cache_dir={_WORK / '.cache'}", "-p", "no:faulthandler"]
    options += ["--continue-on-collection-errors", "--maxfail=0", "-qq", "--tb=native", "--no-summary", "--color=no"]
    try:
        code = pytest.main([*options, *job["arguments"]], plugins=[_Awaiter(), reporter])
    finally:
        reporter.say_lines("")
    reporter.say("exit", "", code=int(code))
