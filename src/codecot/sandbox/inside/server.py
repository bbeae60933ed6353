"""The fork server's loop: read a request, run each of its programs, answer. It never runs a program itself."""

from __future__ import annotations

import gc
import json
import os
import signal
import sys
import warnings
from typing import Any

from .cases import CasesJob
from .check import CheckJob
from .clock import end_process
from .contest import InputJob
from .folder import Folder
from .job import Job
from .launching import CAN_FORK, Launcher, Spawner
from .loading import imported_names
from .preloading import preload
from .script import ScriptJob

_JOBS: dict[str, type[Job]] = {"cases": CasesJob, "check": CheckJob, "input": InputJob, "script": ScriptJob}


def main() -> None:
    folder = Folder(os.getcwd())
    if len(sys.argv) > 1:
        _run_once(folder, sys.argv.pop())
    requests, answers = os.fdopen(os.dup(0), "rb"), os.dup(1)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    os.close(nowhere)
    signal.signal(signal.SIGTERM, _stop)
    try:
        settings = json.loads(requests.readline())
        _settle(settings)
        launcher = (Launcher if CAN_FORK else Spawner)(folder, settings, [requests.fileno(), answers])
        _send(answers, launcher.gaps)
        for line in requests:
            request = {**json.loads(line), "has_neighbours": bool(settings["import_paths"])}
            _send(answers, _answer(request, launcher, folder))
    except Exception as error:
        _send(answers, f"{type(error).__name__}: {error}")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        folder.remove()
        os._exit(0)


def _answer(request: dict[str, Any], launcher: Launcher, folder: Folder) -> list[Any]:
    job = _JOBS[request["kind"]](request)
    if not request["has_neighbours"]:  # one of the user's modules may have the name of one of these
        wanted = {*job.imports, *imported_names("\n".join(request["programs"]))}
        if preload(wanted, job.needs_packages):
            folder.empty_work()  # which is the home folder, where a package may have left its settings
    gc.freeze()  # a collection in a run would otherwise copy every page of the server
    try:
        return [job.supervise(program, launcher.launch) for program in request["programs"]]
    finally:
        gc.unfreeze()


def _settle(settings: dict[str, Any]) -> None:
    sys.path += settings["site_packages"]
    sys.dont_write_bytecode = True
    sys.argv[:] = ["main.py"]
    os.utime = _checked_utime
    warnings.simplefilter("ignore", SyntaxWarning)
    if sys.flags.no_site:
        import site

        site.setquit()
    # A program cannot import the code that judges it.
    for name in [name for name in sys.modules if name.partition(".")[0] == __package__]:
        del sys.modules[name]
    vars(sys.modules["__main__"]).pop("main", None)


_utime = os.utime


def _checked_utime(path: Any, *times: Any, **options: Any) -> None:
    """The filter lets `utime` succeed even on a missing file, which `Path.touch` would then not create."""
    os.stat(path, dir_fd=options.get("dir_fd"), follow_symlinks=options.get("follow_symlinks", True))
    _utime(path, *times, **options)


def _run_once(folder: Folder, order: str) -> None:
    """The other end of `Spawner`."""
    with open(order, encoding="utf-8") as file:
        settings, request, program, first_case = json.load(file)
    _settle(settings)
    job = _JOBS[request["kind"]](request)
    try:
        Spawner(folder, settings, []).be_the_run(job, program, first_case)
    finally:
        end_process(0)


def _send(descriptor: int, answer: object) -> None:
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(json.dumps(answer).encode() + b"\n")


def _stop(*_: object) -> None:
    raise SystemExit
