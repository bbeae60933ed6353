"""Starts one fork server and talks to it, one line of JSON each way."""

import contextlib
import io
import json
import logging
import os
import shutil
import site
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from codecot.errors import InputError
from codecot.sandbox.syscalls import build_filters
from codecot.sandbox.values import SandboxError

log = logging.getLogger(__name__)

# The server's interpreter need not have this package, so `inside` is imported by its folder, in place of "".
_BOOT = (
    f"import sys; sys.path[0] = {str(Path(__file__).parent)!a}\n"
    "if sys.version_info < (3, 9): sys.exit('it needs Python 3.9 or later')\n"
    "from inside.server import main; del sys.path[0]; main()"
)
_announced: set[str] = set()
_announcing = threading.Lock()


def interpreter_path(python: str) -> str:
    """The absolute path of an interpreter that is given by its path, its name or its virtual environment's folder."""
    path = Path(python).expanduser()
    places = [path / "bin" / "python", path / "Scripts" / "python.exe"] if path.is_dir() else [path]
    found = next(filter(None, map(shutil.which, [*map(str, places), python])), None)
    # Links are not resolved: a virtual environment's interpreter is one.
    return str(Path(found or path).absolute())


class Connection:
    def __init__(self, python: str | None, import_paths: list[str]) -> None:
        self._python = interpreter_path(python) if python else sys.executable
        self._folder = Path(tempfile.mkdtemp(prefix="codecot-sandbox-")).resolve()
        self._settings: dict[str, Any] | None = {
            "boot": _BOOT,
            "import_paths": import_paths,
            # Our own interpreter skips `site`: it starts sooner, and editable installs, the user's files, stay out.
            "site_packages": [] if python else _site_packages(),
        }
        command = [self._python, *([] if python else ["-S"]), "-c", _BOOT]
        try:
            with (self._folder / "errors").open("wb") as errors:
                self._process = subprocess.Popen(
                    command,
                    bufsize=0,  # a buffer has a lock, which a fork of this process could inherit while it is held
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    cwd=self._folder,
                    env=_environment(self._folder / "work"),
                    start_new_session=True,
                )
        except OSError as error:
            shutil.rmtree(self._folder, ignore_errors=True)
            kind = InputError if python else SandboxError
            raise kind(f"The sandbox cannot start {self._python}: {error.strerror}.") from error
        assert isinstance(self._process.stdin, io.FileIO) and isinstance(self._process.stdout, io.FileIO)
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def ask(self, request: dict[str, Any]) -> list[Any]:
        if self._settings is not None:
            _announce(self._exchange({**self._settings, "filters": build_filters()}))
            self._settings = None
        return self._exchange(request)

    def output(self) -> str:
        """What the latest script has printed so far."""
        try:
            return (self._folder / "output").read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.terminate()

    def close(self) -> None:
        self.stop()
        try:
            self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self.abandon()
        shutil.rmtree(self._folder, ignore_errors=True)

    def abandon(self) -> None:
        """Let go of the server without ending it. It ends by itself once no process holds these pipes."""
        self._requests.close()
        self._answers.close()
        self._process.poll()

    def _exchange(self, request: dict[str, Any]) -> list[Any]:
        unsent = memoryview(json.dumps(request).encode() + b"\n")
        received = bytearray()
        with contextlib.suppress(OSError, ValueError):  # the server is gone, or another thread closed the pipes
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]
            while not received.endswith(b"\n") and (chunk := self._answers.read(1 << 16)):
                received += chunk
        if not received.endswith(b"\n"):
            raise SandboxError(f"The sandbox ({self._python}) stopped: {self._last_words()}.")
        answer = json.loads(received)
        if isinstance(answer, str):
            raise SandboxError(f"The sandbox ({self._python}) failed: {answer}")
        return list(answer)

    def _last_words(self) -> str:
        with contextlib.suppress(OSError, IndexError):
            return (self._folder / "errors").read_text(encoding="utf-8", errors="replace").splitlines()[-1]
        return "its process was ended from outside"


def _site_packages() -> list[str]:
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    return [path for path in sys.path if path in folders or Path(path).name in ("site-packages", "dist-packages")]


def _environment(folder: Path) -> dict[str, str]:
    needed_to_start = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {
        **{name: os.environ[name] for name in needed_to_start if name in os.environ},
        **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(folder)),
        # Each thread would reserve address space of its own, which counts against the memory limit.
        **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"),
        "PATH": os.defpath,
        "MPLBACKEND": "Agg",  # there is no display
        "MPL_IGNORE_SYSTEM_FONTS": "1",  # a run could not read them
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "LD_BIND_NOW": "1",  # or else every fork looks up the same symbols again
    }


def _announce(gaps: list[str]) -> None:
    with _announcing:
        news = [gap for gap in gaps if gap not in _announced]
        _announced.update(news)
    if news:
        log.warning("The sandbox is incomplete here: %s. Run code you distrust in a container.", "; ".join(news))
