"""Starts the server's process, once a model, and waits until it answers."""

import atexit
import contextlib
import http.client
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

from codecot.errors import CodeCoTError, InputError
from codecot.models.local.tuning import Tuning
from codecot.models.local.weights import LocalModel, require_engine

_LOG_LINES = 8
_ANSWER_SECONDS = 600
# Exit codes on Unix, where -9 is SIGKILL, and on Windows.
_OUT_OF_MEMORY = (-9, 0xC0000017)
_ILLEGAL_INSTRUCTION = (-signal.SIGILL, 0xC000001D)


@dataclass(frozen=True)
class Engine:
    base_url: str
    api_key: str = field(repr=False)
    context_tokens: int  # of one request, prompt and reply together
    slots: int  # replies that can be written at once


class _Server:
    def __init__(self, model: LocalModel, tuning: Tuning) -> None:
        require_engine()
        self._parent = os.getpid()
        api_key = secrets.token_urlsafe(32)
        settings = {"path": str(model.path), "api_key": api_key, "parent": self._parent, **asdict(tuning)}
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("server.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"GOMP_SPINCOUNT": str(tuning.spin_count), **os.environ},
                # Ctrl-C is for the parent, which may well carry on, as a notebook does.
                process_group=None if sys.platform == "win32" else 0,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            try:
                address = self._exchange(settings)
                properties = self._wait_for_properties(address, api_key) if address else None
                if properties is None:
                    raise _failure(model, self._process.wait(), log)
            except BaseException:
                self.stop()
                raise
        context_tokens = properties["default_generation_settings"]["n_ctx"]
        self.engine = Engine(f"{address}/v1", api_key, context_tokens, properties["total_slots"])

    def is_alive(self) -> bool:
        if os.getpid() == self._parent:
            return self._process.poll() is None
        return _get(self.engine.base_url.removesuffix("/v1"), "/health", self.engine.api_key) is not None

    def stop(self) -> None:
        if os.getpid() == self._parent:  # a forked child only borrows the server
            if self._process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    for child in psutil.Process(self._process.pid).children():  # on Windows we started a launcher
                        child.kill()
            self._process.kill()
            self._process.wait()

    def _exchange(self, settings: dict[str, Any]) -> str:
        """Sends the settings through a pipe, where `ps` cannot see the key. Returns the address, or "" on a crash."""
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(json.dumps(settings).encode() + b"\n")
        with self._process.stdout as pipe:
            return pipe.readline().decode().strip()

    def _wait_for_properties(self, address: str, api_key: str) -> Any:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self._process.poll() is None:
            if properties := _get(address, "/props", api_key):
                return properties
            if time.monotonic() > deadline:
                raise CodeCoTError(f"the local engine does not answer at {address}. Is loopback traffic blocked?")
            time.sleep(0.05)
        return None


_servers: dict[str, _Server] = {}
_starting = threading.Lock()


def start_engine(model: LocalModel) -> Engine:
    """The running engine for these weights. It is started if there is none yet, or if the last one has died."""
    with _starting:
        server = _servers.get(model.identity)
        if server is None or not server.is_alive():
            server = _servers[model.identity] = _Server(model, Tuning())
            atexit.register(server.stop)
        return server.engine


@contextlib.contextmanager
def private_engine(model: LocalModel, tuning: Tuning) -> Iterator[Engine]:
    """An engine of the caller's own, with an empty prompt cache, for comparing one tuning with another."""
    server = _Server(model, tuning)
    try:
        yield server.engine
    finally:
        server.stop()


def _unlock_in_child() -> None:
    global _starting  # the thread that may have held it does not exist in a fork
    _starting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


def _get(address: str, path: str, api_key: str) -> Any:
    """The JSON answer, or None while the server is loading or gone. Unlike urllib, this ignores HTTP_PROXY."""
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"), timeout=30)) as connection:
        try:
            connection.request("GET", path, headers={"Authorization": f"Bearer {api_key}"})
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None


def _failure(model: LocalModel, exit_code: int, log: IO[bytes]) -> CodeCoTError:
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines()
    ending = "".join(f"\n  {line[:300]}" for line in lines[-_LOG_LINES:])
    ending = f" The engine's log ends:{ending}" if ending else ""
    if exit_code in _OUT_OF_MEMORY or any("failed to allocate" in line for line in lines):
        return CodeCoTError(f"{model.name} does not seem to fit in memory. Free some, or use a smaller model.{ending}")
    if exit_code in _ILLEGAL_INSTRUCTION:
        return CodeCoTError("this processor cannot run the local engine. Serve a model elsewhere and pass --base-url.")
    if any("libgomp" in line for line in lines):
        return CodeCoTError(f"the local engine needs OpenMP. On Debian or Ubuntu: apt install libgomp1.{ending}")
    if any("error loading model" in line for line in lines):
        return InputError(
            f"the local engine cannot load {model.path}. If the file is damaged or cut short, delete it and fetch it "
            f"again; if its architecture is new, upgrade xllamacpp.{ending}"
        )
    return CodeCoTError(f"the local engine stopped with code {exit_code} while loading {model.name}.{ending}")
