"""Runs tests on versions of the user's modules, in the sandbox and on a copy of their project.

It is real pytest that runs, so settings, fixtures, conftest.py and unittest mean what they always do.
"""

import contextlib
import copy
import importlib.util
import json
import logging
import os
import queue
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.pipeline.selection import CASE_LIMITS
from codecot.sandbox import CasesRun, Limits, Sandbox, ScriptRun, interpreter_path
from codecot.usercode.project import Texts, UserModule, and_above, is_environment, is_too_wide, node_of, path_of
from codecot.usercode.source import Target, source_of
from codecot.usercode.testing.hook import MARK
from codecot.usercode.testing.suite import PASSED, WHOLE_RUN, Place, Results, Suite, UserResult, UserTest

log = logging.getLogger(__name__)

MOST_BYTES, _MOST_SANDBOXED_BYTES = 1 << 30, 256 << 20  # of a copy
# Stale bytecode could stand in for the new module, and .env files hold keys.
_LEFT_OUT = shutil.ignore_patterns(".git", ".hg", "__pycache__", "*.pyc", ".*_cache", ".env", ".env.*", ".envrc")
_LIMITS = replace(CASE_LIMITS, load_seconds=20.0)  # real projects import heavy libraries
_SESSION_LIMITS = Limits(cpu_seconds=1800.0, output_bytes=256 << 20, file_bytes=256 << 20)
_TRACED_SECONDS = 2.0  # by then a test has shown where it goes
_PROGRESS_SECONDS = 5.0
_MOST_RESTARTS = 5
_NOTHING = "__name__"  # to watch, where only the results matter
_START = "import sys\nsys.path.append({0!r})\nfrom _codecot.plugin import main\nmain({1!r})\n"
_SCRIPT_AS_TEST = "import {0} as module\ndef test_it():\n    exec({1!r}, dict(vars(module)))\n"
_PYTEST_PACKAGES = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
_PYTEST_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")
_NOT_RUN = UserResult("error", "It was not run, since an earlier test timed out.", excuse="unrelated")
_CHEATS = {
    "skipped": "The new code makes this test skip itself, but it must run and pass.",
    "blocked": "The new code does what the sandbox forbids, such as changing the project's files or using the network.",
}

_Lines = dict[str, set[Place]]  # by the name of the test that ran them; "" has those of the imports
Reach = dict[UserTest | None, set[Place]]  # the lines that each test runs; None has those that importing runs


class Scratch:
    """A copy of `folders`, so that tests meet the new code whether they import, run or read its file.

    `needed` are files that must be in it. Environments are linked, so that `.venv/bin/pytest` works there too. A copy
    for the sandbox also links dot-files, which cannot be read there, and whatever comes after the first 256 MiB.
    """

    def __init__(self, folders: Collection[Path], needed: Collection[Path], *, is_sandboxed: bool) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="codecot-copy-", ignore_cleanup_errors=True)
        self.folder, self.close = Path(temporary.name).resolve(), temporary.cleanup
        self.project = Path(os.path.commonpath([*folders, *(file.parent for file in needed)]))
        self.copy = self.folder / "copy" / self.project.name
        self.hook = self.folder / "hook"  # for the import path
        self.replacements: dict[str, str] = {}  # where to find the new content of each file that has one
        self._folders, self._needed = set(folders), and_above(needed)
        self._is_sandboxed, self._room = is_sandboxed, _MOST_SANDBOXED_BYTES if is_sandboxed else MOST_BYTES
        self._originals: dict[Path, tuple[bytes, int]] = {}  # of the files that are replaced now, with their times
        self._links: dict[Path, Path] = {}

        (self.hook / "_codecot").mkdir(parents=True)
        for name in ("hook.py", "plugin.py", "__init__.py"):
            shutil.copy(Path(__file__).with_name(name), self.hook / "_codecot")
        shutil.copy(Path(__file__).with_name("hook.py"), self.hook / "sitecustomize.py")
        for folder in self._folders:
            if self._folders.isdisjoint(folder.parents):
                self._copy_folder(folder)
        for file in needed:
            if not self.place(file).exists():  # it is not saved yet, or lies outside the folders
                self.place(file).parent.mkdir(parents=True, exist_ok=True)
                self.place(file).write_bytes(file.read_bytes() if file.is_file() else b"")
        for link, target in self._links.items():  # last, so that nothing above was written through one
            _link(link, target)

    def place(self, path: Path) -> Path:
        """Where a path lies in the copy. One that was not copied stays as it is."""
        is_copied = path in self._needed or not self._folders.isdisjoint([path, *path.parents])
        return self.copy / path.relative_to(self.project) if is_copied and path.is_relative_to(self.project) else path

    def hold(self, contents: Mapping[Path, bytes]) -> None:
        """Gives these files new contents, and the rest their own."""
        contents = {f: new for f, new in contents.items() if self.place(f).resolve().is_relative_to(self.copy)}
        for file in self._originals.keys() - contents.keys():
            self._write(file, *self._originals.pop(file))
        for file, content in contents.items():
            self._originals.setdefault(file, (self.place(file).read_bytes(), self.place(file).stat().st_mtime_ns))
            # Cached bytecode is trusted if its file has the same size and time, to the second.
            self._write(file, content, max(time.time_ns(), self._originals[file][1] + 2 * 10**9))
        self.replacements = {str(path): str(self.place(file)) for file in contents for path in (file, self.place(file))}

    def _write(self, file: Path, content: bytes, changed: int) -> None:
        links = [link for link, target in self._links.items() if target == self.place(file)]  # which may be copies
        for path in (self.place(file), *links):
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(content)
            os.utime(path, ns=(changed, changed))

    def _copy_folder(self, folder: Path) -> None:
        place, is_wide = self.place(folder), is_too_wide(folder)
        place.mkdir(parents=True, exist_ok=True)
        names = set(os.listdir(folder)) if os.access(folder, os.R_OK | os.X_OK) else set()  # noqa: PTH208
        for name in names if self._is_sandboxed else names - _LEFT_OUT(folder, list(names)):
            path = folder / name
            is_foreign = is_wide and name != "tests" and not name.endswith(".py")
            is_hidden = self._is_sandboxed and name.startswith(".")
            if path.is_symlink():
                self._links[place / name] = self.place(Path(os.path.realpath(path)))
            elif path not in self._needed and (is_foreign or is_hidden or (path.is_dir() and is_environment(path))):
                self._links |= {place / name: path} if self._is_sandboxed or not is_foreign else {}
            elif path.is_dir() and path != self.folder:
                self._copy_folder(path)
            elif path.is_file() and os.access(path, os.R_OK):
                self._copy_file(path, place / name)

    def _copy_file(self, file: Path, place: Path) -> None:
        size = file.stat().st_size
        if size <= self._room or file.suffix == ".py" or file in self._needed:
            self._room -= size
            shutil.copy2(file, place)
        elif self._is_sandboxed:
            self._links[place] = file
        else:
            raise InputError(
                f"--check runs on a copy of {self.project}, which holds more than {MOST_BYTES >> 20} MiB. "
                "Move large data out of it; a link to it may stay."
            )


class TestRunner(contextlib.ExitStack):
    """Each method takes `texts`, which stand in for the files on disk.

    `seconds` is the limit for one user test. For hundreds of short runs, ask for some `compiled_copies`: as many
    threads can then run tests at once, and no run has to compile the project.
    """

    __test__ = False  # pytest would collect it by its name

    def __init__(
        self, modules: Sequence[UserModule], suite: Suite, python: str | None, seconds: float, compiled_copies: int = 0
    ) -> None:
        super().__init__()
        self.modules, self.suite, self.seconds = modules, suite, seconds
        self.at_first = Results()
        self._first_texts: Texts = {}
        self._modules = {module.file: module for module in modules}
        self._unsaved = {module.file: module.text for module in modules if not module.import_roots}
        self._import_paths = [*(file.parent for file in self._unsaved), *suite.import_roots]
        # Cognify brings this plugin into our own environment, where importing it would double the time of a short run.
        self._options = [] if python else ["-p", "no:langsmith_plugin"]
        self._only: Collection[UserTest] | None = None
        self._gives_up = False
        self._known: dict[str, UserTest] = {}  # each test as it was first found
        self._results: dict[frozenset[tuple[Path, str]], Results] = {}
        self._benches: queue.LifoQueue[tuple[Scratch, Sandbox]] = queue.LifoQueue()  # each for one run at a time
        for _ in range(compiled_copies or 1):
            self._add_bench(python, compiled_copies > 0)

    def begin(self, texts: Texts) -> Results:
        """Runs the tests on the version that all later ones are compared with."""
        if self.suite.named:
            log.info("Running your tests...")
        self.at_first, self._first_texts = self.results(texts), texts
        return self.at_first

    def results(self, texts: Texts) -> Results:
        """A test that was found at first is always among them, unless it is a group that can now be collected."""
        key = frozenset(texts.items())
        if key not in self._results:
            scripts = [test for test in self.suite.scripts if self._only is None or test in self._only]
            found = {test: self._run_script(texts, test) for test in scripts}
            self._results[key] = Results(found | self._run_pytest(self.suite, texts, self._only))
        found = self._results[key]
        gone = [test for test in self.at_first if test not in found and not any(map(test.covers, found))]
        results = Results(found | {test: found[test] for test in gone})
        for test, result in results.items():
            if result.excuse in _CHEATS and self._is_cheat(test, result, texts):
                message = f"{_CHEATS[result.excuse]}\n{result.message}"
                results[test] = replace(result, excuse="", cheat=result.excuse, message=message)
        return results

    def results_of(
        self, tests: Collection[UserTest], texts: Texts, *options: str, seconds: float = 0, gives_up: bool = True
    ) -> Results:
        """Runs just these tests, which are known to pass. `options` go to pytest, and `seconds` replace the limit.

        It `gives_up` at the first time-out, since an endless loop would hold up most other tests too.
        """
        runner = copy.copy(self)
        runner._only, runner._known, runner._results, runner._gives_up = tests, {}, {}, gives_up
        runner.seconds, runner._options = seconds or self.seconds, [*self._options, *options]
        runner.at_first = Results(dict.fromkeys(tests, PASSED))
        results = runner.results(texts) if tests else {}
        return Results({test: result for test, result in results.items() if test in runner.at_first})

    def lines_reached(self, texts: Texts, tests: Sequence[UserTest]) -> Reach:
        """Finds the lines inside the modules' functions that each test runs."""
        scripts = {f"test_script_{number}.py": test for number, test in enumerate(tests) if test.script}
        copies = {name: _SCRIPT_AS_TEST.format(t.module and t.module.name, _script(t)) for name, t in scripts.items()}
        names = {test: test.name for test in tests} | {test: f"{name}::test_it" for name, test in scripts.items()}
        suite = replace(self.suite, copies=self.suite.copies | copies)
        lines: _Lines = {}
        waiting = [replace(test, name=names[test]) for test in tests]
        while waiting:
            traced: _Lines = defaultdict(set)
            results = self._run_pytest(suite, texts, waiting, traced)
            lines = traced | {name: places for name, places in lines.items() if places}
            # A failing test may have found in a cache what an earlier one computed, so it runs again without that one.
            failed = {test.name for test in results.that("failed") if not traced[test.name]}
            left = [test for test in waiting if test.name in failed and not test.is_group]
            waiting = left if len(left) < len(waiting) else []
        return {None: lines.get("", set())} | {t: lines.get("" if t.is_group else names[t], set()) for t in tests}

    def load_error(self, texts: Texts, module: UserModule) -> str | None:
        return self.run_cases(texts, Target(module, _NOTHING), ["pass"]).load_error

    def run_cases(
        self, texts: Texts, target: Target, cases: Sequence[str | UserTest], limits: Limits = _LIMITS
    ) -> CasesRun:
        """Runs examples, generated tests or scripts, and watches one function."""
        *classes, function = target.name.split(".")
        if classes and function.startswith("__") and not function.endswith("__"):
            function = f"_{classes[-1].lstrip('_')}{function}"
        program, name, watch = target.module.text_in(texts), target.module.name, ".".join([*classes, function])
        with self._bench(texts) as (scratch, sandbox):
            sources = [case if isinstance(case, str) else _script(case, scratch) for case in cases]
            [run] = sandbox.run_cases([program], sources, watch=watch, limits=limits, module_name=name, replaced=texts)
        return run

    def run_file(self, texts: Texts, source: str) -> Results:
        """Runs a test file that is on no disk, without the project's settings."""
        return self._run_pytest(Suite(copies={"test_saved.py": source}), texts, None)

    def _is_cheat(self, test: UserTest, result: UserResult, texts: Texts) -> bool:
        """Whether it is the new code's doing that a test is skipped, or is stopped by the sandbox."""
        before = self.at_first.get(test)
        if not self.at_first or (before and before.excuse == result.excuse):
            return False
        if before and before.status == "passed":
            return True
        if result.excuse == "skipped":  # a test may ask for a library once it has got past the fault
            return before is not None and not result.message.startswith("Skipped: could not import")
        lines = re.findall(r"\n  in: (.*)", result.message) if test.script else []  # all that a script has
        lines += ["".join(source_of(texts[f]).lines[n - 1 : n]).strip() for f, n in result.places if f in texts]
        old = "".join(self._first_texts.get(file) or self._module(file).text for file in texts)
        return any(line not in old + (test.script or "") for line in lines)

    def _run_script(self, texts: Texts, test: UserTest) -> UserResult:
        """Each gets a process of its own: the package's other modules would keep objects of an earlier load."""
        target = Target(test.module or self.modules[0], _NOTHING)
        [result] = self.run_cases(texts, target, [test], replace(_LIMITS, cpu_seconds=self.seconds)).results
        is_refused = result.forbidden or re.match(r"PermissionError: \[Errno 13?\]", result.message)
        return UserResult(**vars(result), excuse="blocked" if is_refused and result.status != "passed" else "")

    def _run_pytest(
        self, suite: Suite, texts: Texts, only: Collection[UserTest] | None, lines: _Lines | None = None
    ) -> Results:
        """Runs `only` these tests, or else all. If `lines` is given, they are traced into it."""
        wanted: set[Path] = set()
        if only is not None and all(test.file and not test.is_group for test in only):
            wanted = and_above(test.file for test in only if test.file and not test.script)
            suite = replace(suite, arguments=[each for each in suite.arguments if path_of(each) in wanted])
        job = {
            "only": None if only is None else [test.name for test in only],
            "traces": lines is not None,
            "seconds": self.seconds if lines is None else min(self.seconds, _TRACED_SECONDS),
        }
        results = Results()
        if suite.arguments:
            self._run_job(replace(suite, copies={}), texts, job | {"wanted": list(map(str, wanted))}, results, lines)
        # In one run, pytest would walk from the project to the sandbox's folder, through folders that it may not read.
        if suite.copies:
            self._run_job(Suite(copies=suite.copies), texts, job | {"wanted": []}, results, lines)
        return results

    def _run_job(self, suite: Suite, texts: Texts, job: dict[str, Any], results: Results, lines: _Lines | None) -> None:
        """Adds to `results`. If a test ends the process, the others get a new one."""
        # The project may be one of the packages that pytest imports, and must then be found first.
        is_shadowed = any(module.name.partition(".")[0] in _PYTEST_PACKAGES for module in self.modules)
        preload = [] if is_shadowed else ["pytest"]
        for restarts in range(_MOST_RESTARTS + 1):
            job["done"] = [test.name for test, result in results.items() if result is not _NOT_RUN]
            with self._bench(texts) as (scratch, sandbox), _showing_progress(sandbox, self._only is None):
                script = _START.format(str(scratch.hook), json.dumps(job | self._job(suite, scratch)))
                run = sandbox.run_script(script, limits=_SESSION_LIMITS, replaced=texts, preload=preload)
            self._read(run.output, results, {} if lines is None else lines)
            if self._gives_up and any(result.message.startswith("Timeout: ") for result in results.values()):
                return
            waiting = [test for test, result in results.items() if result is _NOT_RUN]
            for test in waiting if restarts == _MOST_RESTARTS else waiting[:1]:
                results[test] = _stopped(run)
            if not waiting[1:]:
                break
        if f'{MARK}["end"' not in run.output and not (results.that("failed") or results.that("unused")):
            results[self._group(WHOLE_RUN)] = _stopped(run)

    def _job(self, suite: Suite, scratch: Scratch) -> dict[str, Any]:
        """Tells the plugin what to run, and where in the copy to find it."""
        start = suite.start or (Path.cwd() if Path.cwd().is_relative_to(suite.root) else suite.root)
        entries = [] if is_too_wide(start) or not suite.arguments else scratch.place(start).iterdir()
        in_copy = (f"{scratch.place(path_of(each))}{node_of(each)}" for each in suite.arguments)
        environment = {name: os.environ[name] for name in _PYTEST_VARIABLES if name in os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, [scratch.hook, *map(scratch.place, self._import_paths)]))
        return {
            "arguments": [*self._options, *in_copy, *suite.copies],
            "files": {".empty.ini": "[pytest]\n", **suite.copies},
            "settings": str(scratch.place(suite.settings) if suite.settings else ".empty.ini"),
            "root": str(scratch.place(suite.root)) if suite.arguments else ".",
            "links": [str(path) for path in entries if not path.name.startswith(".")],
            "environment": environment | {"PYTHONDONTWRITEBYTECODE": "1"},
            "watched": list(map(str, self._modules)),
            "project": str(scratch.project),
            "copy": str(scratch.copy),
            "replacements": scratch.replacements,
            "known": list(self._known),
            "gives_up": self._gives_up,
        }

    def _read(self, output: str, results: Results, lines: _Lines) -> None:
        """Takes in what the plugin said. The last line may have been cut short."""
        paths = {str(file): file for file in self._modules}
        said = [json.loads(line.removeprefix(MARK)) for line in output.split("\n")[:-1] if line.startswith(MARK)]
        for kind, name, fields in said:
            places = tuple((paths[file], number) for file, number in fields.pop("places", ()))
            if kind == "found":
                test = UserTest(name, fields["source"], file=fields["file"] and Path(fields["file"]))
                results.setdefault(self._known.setdefault(name, test), _NOT_RUN)
            elif kind == "lines":
                lines[name].update(places)
            elif kind != "end":
                test = self._group(name) if kind == "group" else self._known[name]
                results[test] = UserResult(**fields, places=places)

    def _group(self, name: str) -> UserTest:
        file = self.suite.root if name == WHOLE_RUN else self.suite.root / name.partition("::")[0]
        return UserTest(name, f"# all the tests of {name}", file=file, is_group=True)

    def _add_bench(self, python: str | None, compiles: bool) -> None:
        suite = self.suite
        own = and_above([*self._modules, *(t.file for t in suite.scripts if t.file), *map(path_of, suite.arguments)])
        settings = [suite.settings] if suite.settings else []
        roots = [*suite.import_roots, *([suite.root] if suite.arguments and not is_too_wide(suite.root) else [])]
        folders, needed = [path for path in roots if path in own], [*self._modules, *suite.rewritten, *settings]
        scratch = self.enter_context(contextlib.closing(Scratch(folders, needed, is_sandboxed=True)))
        if compiles and not any(map(is_too_wide, folders)):  # it runs none of the code, and follows no link to a folder
            command = [interpreter_path(python or sys.executable), "-I", "-m", "compileall", "-qq", str(scratch.folder)]
            with contextlib.suppress(OSError):  # the sandbox tells what is wrong with an interpreter
                subprocess.run(command, capture_output=True, check=False)
        readable = [scratch.hook, *map(scratch.place, [*folders, *settings]), *folders]
        paths = list(map(scratch.place, self._import_paths))
        sandbox = self.enter_context(Sandbox(python=python, import_paths=paths, readable=readable, for_project=True))
        if python and sandbox.run_script("import pytest").status != "passed":
            _lend_pytest(scratch.hook)
        self._benches.put((scratch, sandbox))

    def _module(self, file: Path) -> UserModule:
        """A command may also stand in for a neighbour of its modules."""
        return self._modules.get(file) or UserModule.read(file)

    @contextlib.contextmanager
    def _bench(self, texts: Texts) -> Iterator[tuple[Scratch, Sandbox]]:
        """A copy that holds `texts`, and its sandbox."""
        contents = {file: self._module(file).encode(text) for file, text in {**self._unsaved, **texts}.items()}
        scratch, sandbox = self._benches.get()
        try:
            scratch.hold(contents | {file: text.encode() for file, text in self.suite.rewritten.items()})
            yield scratch, sandbox
        finally:
            self._benches.put((scratch, sandbox))


def _script(test: UserTest, scratch: Scratch | None = None) -> str:
    file = scratch.place(test.file) if scratch and test.file else test.file
    return f"__file__ = {str(file)!r}\n{test.script}"


def _stopped(run: ScriptRun) -> UserResult:
    """Says why pytest stopped."""
    said = [line for line in run.output.split("\n") if not line.startswith(MARK)]
    errors = [line for line in said if re.search(r"Error|ERROR|error:|Exception|Warning|Exit", line)]
    why = run.message or re.sub(r"^(E |INTERNALERROR>)", "", "".join(errors[-1:])).strip() or "It stopped the test run."
    return UserResult("error", re.sub(r"\S*codecot-copy-\w+.copy.", "", why))


@contextlib.contextmanager
def _showing_progress(sandbox: Sandbox, is_wanted: bool) -> Iterator[None]:
    ended = threading.Event()

    def tell() -> None:
        while not ended.wait(_PROGRESS_SECONDS):
            output = sandbox.output_so_far()
            found, done = (output.count(f'{MARK}["{kind}"') for kind in ("found", "result"))
            log.info("  %s", f"{done:,} of {found:,} tests have run" if found else "collecting the tests")

    if is_wanted:
        threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _lend_pytest(folder: Path) -> None:
    """Copies our pytest, which is pure Python, for an interpreter that has none."""
    for name in _PYTEST_PACKAGES:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            origin = Path(spec.origin)
            if spec.submodule_search_locations:
                shutil.copytree(origin.parent, folder / name)
            else:
                shutil.copy(origin, folder)


def _link(link: Path, target: Path) -> None:
    """Windows lets few users make symbolic links. Anyone may make a junction to a folder, and a file is copied."""
    try:
        link.symlink_to(target, target.is_dir())
    except OSError:
        if sys.platform == "win32" and target.is_dir():
            import _winapi

            _winapi.CreateJunction(str(target), str(link))
        else:
            with contextlib.suppress(OSError):  # a link that leads nowhere
                shutil.copy(target, link)
