"""Everything that a program reaches for here is a file, server or process that the test itself made."""

import contextlib
import functools
import itertools
import os
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from codecot.sandbox import Limits, Sandbox, connection, shared_sandbox
from codecot.sandbox.inside.server import Process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")


NO_LANDLOCK = "import ctypes; ctypes.CDLL.syscall = lambda *arguments: -1\n"
OLD_LANDLOCK = "import ctypes; ctypes.CDLL.syscall = lambda c, *a: 2 if a[1] is None else c['syscall'](*a)\n"


@contextlib.contextmanager
def lacking(layers, **options):
    """A sandbox whose server finds that the kernel lacks these layers."""
    with pytest.MonkeyPatch.context() as patch, Sandbox(**options) as sandbox:
        if "Landlock" in layers:
            patch.setattr(connection, "_BOOT", NO_LANDLOCK + connection._BOOT)
        if "seccomp" in layers:
            patch.setattr(connection, "build_filters", lambda: None)
        sandbox.run_script("pass")
        patch.undo()
        yield sandbox


def runner(sandbox):
    return lambda source, **limits: sandbox.run_script(f"import os, shutil, socket\n{source}", limits=Limits(**limits))


@pytest.fixture(
    scope="module",
    params=[
        "nothing",
        "Landlock and seccomp",
        *(pytest.param(one, marks=pytest.mark.slow) for one in ("Landlock", "seccomp")),
    ],
)
def run(request):
    with lacking(request.param) as sandbox:
        yield runner(sandbox)


@pytest.fixture(scope="module")
def run_for_project():
    with Sandbox(for_project=True) as sandbox:
        yield runner(sandbox)


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / "secret.txt"
    path.write_text("hush", encoding="utf-8")
    return path


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "60"], env={"TOKEN": "hush"}) as process:
        yield process
        still_running = process.poll() is None
        process.kill()
    assert still_running


@pytest.mark.parametrize(
    "attempt",
    [
        "open(path).read()",
        "open(path, 'a')",
        "open(path + '.new', 'w')",
        "os.listdir(os.path.dirname(path))",
        "os.remove(path)",
        "os.truncate(path, 0)",
        "os.rename(path, 'mine')",
        "os.symlink(path, 'mine'); open('mine').read()",
        "os.link(path, 'mine'); open('mine').read()",
        "os.chown(path, os.getuid(), -1)",
        "os.setxattr(path, 'user.x', b'1')",
        "open('../output').read()",
        "os.symlink(os.path.dirname(path), 'data'); open('data/secret.txt', 'w')",
        "os.symlink(os.path.dirname(path), 'data'); os.remove('data/secret.txt')",
        "os.symlink(os.path.dirname(path), 'data'); os.mkdir('data/new')",
        "open('mine', 'w'); os.replace('mine', path)",
        "open(os.path.relpath(path).encode(), 'r+')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.mkdir('d'); os.open('../' + os.path.relpath(path), os.O_WRONLY, dir_fd=os.open('d', 0))",
        "os.mkdir('d'); os.remove('../' + os.path.relpath(path), dir_fd=os.open('d', 0))",
        "os.chdir(os.path.dirname(path)); open('secret.txt', 'w')",
        "shutil.rmtree(os.path.dirname(path))",
        "os.mkfifo(path + '.new')",
        "os.mkdir('d'); os.mkfifo('../' + os.path.relpath(path) + '.new', dir_fd=os.open('d', 0))",
        "import shelve; shelve.open(path + '.new')",
    ],
)
def test_the_users_files_are_out_of_reach(run, secret, attempt):
    result = run(f"path = {str(secret)!r}\n{attempt}")
    assert "[Errno 13]" in result.message or "[Errno 1]" in result.message or "[Errno 18]" in result.message
    assert secret.read_text(encoding="utf-8") == "hush" and list(secret.parent.iterdir()) == [secret]


def test_a_run_cannot_spoil_the_folder_for_the_next(run):
    for attempt in ("shutil.rmtree(os.getcwd())", "os.rmdir(os.getcwd() + '/')", "open('f', 'w'); os.chmod('.', 0)"):
        run(attempt)
        assert run("open('mine', 'w'); print(os.listdir())").output == "['mine']\n"


@pytest.mark.parametrize("layers", ["nothing", "Landlock and seccomp"])
def test_a_projects_database_can_be_read_and_never_changed(tmp_path, layers):
    path = tmp_path / "my data" / "shop.db"
    path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("create table t as select 1")
    before = path.read_bytes()
    program = f"from sqlite3 import *\npath, uri = {str(path)!r}, {path.as_uri()!r}\ndef f(): pass"
    allowed = [
        "assert connect(path).execute('select * from t').fetchall() == [(1,)]",
        "connect(uri + '?mode=ro', uri=True).execute('select * from t')",
        """connect('mine').executescript("attach 'other' as o; create table o.t(x); vacuum")""",
    ]
    refused = [
        "connect(path).execute('drop table t')",
        "connect(uri, uri=True).execute('drop table t')",
        "connect(path + '.new').execute('create table u(x)')",
        "connect(path + '?mode=ro').execute('create table u(x)')",
        "connect(':memory:').executescript(f'attach {path!r} as a; drop table a.t')",
        "connect(':memory:').execute('attach ? as a', [path]).execute('drop table a.t')",
        "connect('mine').execute('vacuum into ?', [path + '.new'])",
    ]
    with lacking(layers, readable=[tmp_path]) as sandbox:
        (outcome,) = sandbox.run_cases([program], allowed + refused, watch="f")
    assert [result.status for result in outcome.results] == ["passed"] * len(allowed) + ["error"] * len(refused)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_a_readable_file_cannot_be_emptied_under_an_older_landlock(secret, monkeypatch):
    monkeypatch.setattr(connection, "_BOOT", OLD_LANDLOCK + connection._BOOT)
    with Sandbox(readable=[secret.parent]) as sandbox:
        for attempt in ("os.open({!r}, os.O_TRUNC)", "os.truncate({!r}, 0)"):
            assert runner(sandbox)(attempt.format(str(secret))).message.startswith("PermissionError")
    assert secret.read_text(encoding="utf-8") == "hush"


def test_ordinary_work_in_its_own_folder_goes_on(run):
    work = """
import numpy, pathlib, shelve, sqlite3, tempfile
os.makedirs('a/b'); os.makedirs(os.getcwd(), exist_ok=True); pathlib.Path('a/b/c').write_text('x')
shutil.copytree('a', 'copy'); shutil.move('copy', 'moved'); shutil.rmtree('a')
os.symlink('/', 'link'); os.remove('link'); open(os.devnull, 'w').write('x'); numpy.save('array', [1])
sqlite3.connect(':memory:'); sqlite3.connect('db').execute('create table t(x)'); shelve.open('shelf')['k'] = 1
os.truncate('moved/b/c', 5); assert os.path.getsize('moved/b/c') == 5
import multiprocessing.pool; assert multiprocessing.pool.ThreadPool(2).map(abs, [-1]) == [1]
with tempfile.TemporaryDirectory(), tempfile.TemporaryFile(), tempfile.NamedTemporaryFile(): pass
open('/no/such/file', 'w')"""
    assert run(work).message.startswith("FileNotFoundError: [Errno 2] No such file or directory: '/no/such/file'")


def test_modes_and_times_stay_yet_copying_works(run, secret):
    before = secret.stat()
    run(f"os.chmod({str(secret)!r}, 0)"), run(f"os.utime({str(secret)!r}, (1, 1))")
    assert run("open('a', 'w'); shutil.copy2('a', 'b')").status == "passed"
    assert secret.stat() == before


def test_touch_creates_a_file(run):
    assert run("import pathlib; pathlib.Path('new').touch(); print(os.listdir())").output == "['new']\n"


def test_the_environment_is_clean(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hush")
    with Sandbox() as sandbox:
        output = sandbox.run_script("import os; print(os.environ)").output
    assert "PYTHONHASHSEED" in output and "hush" not in output


@pytest.mark.parametrize(
    "attempt",
    [
        "open(f'/proc/{pid}/environ').read()",
        "open(f'/proc/{pid}/cmdline').read()",
        "os.kill(pid, 9)",
        pytest.param(
            "os.pidfd_open(pid)",
            marks=pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="this Python was built without it"),
        ),
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "import resource; resource.prlimit(pid, resource.RLIMIT_CPU, (0, 0))",
    ],
)
def test_other_processes_are_out_of_reach(run, bystander, attempt):
    assert run(f"pid = {bystander.pid}\n{attempt}").message.startswith("PermissionError")


def test_no_signals_are_sent_by_way_of_a_descriptor(bystander):
    attempt = f"import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {bystander.pid})"
    assert runner(shared_sandbox())(attempt).message.startswith("PermissionError")


def test_no_socket_opens_but_asyncio_works(run):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run(f"socket.socket().connect({server.getsockname()})").message.startswith("PermissionError")
    for attempt in (
        "socket.socket(socket.AF_UNIX)",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'mine')",
    ):
        assert run(attempt).message.startswith("PermissionError")
    assert run("import asyncio; asyncio.run(asyncio.sleep(0))").status == "passed"


@pytest.mark.parametrize(
    "attempt",
    [
        "os.fork()",
        "import subprocess; subprocess.run(['true'])",
        "os.posix_spawn('/bin/true', ['true'], {})",
        "os.execv('/bin/true', ['true'])",
        "import multiprocessing as m; m.get_context('spawn').Process(target=print).start()",
    ],
)
def test_no_process_starts(run, attempt):
    assert run(attempt).message.startswith("PermissionError")


def test_threads_are_counted(run):
    script = "import threading, time\nfor _ in range({}): threading.Thread(target=time.sleep, args=[9]).start()\n"
    assert run(script.format(3), threads=8).status == "passed"
    assert run(script.format(20) + "time.sleep(2)", threads=8).message == "The program started more than 8 threads"


def test_memory_files_and_output_are_bounded(run):
    assert run("bytearray(8 << 30)").message.startswith("MemoryError")
    assert "File too large" in run("open('f', 'w').write('x' * 10**6)", file_bytes=1000).message
    assert "File too large" in run("while True: print('x' * 1000)", file_bytes=10**5).message
    assert run("import resource as r; r.setrlimit(r.RLIMIT_AS, (-1, -1))").message.startswith("ValueError")


@pytest.mark.slow
def test_each_run_starts_in_an_empty_folder(secret):
    run = runner(shared_sandbox())
    mess = f"os.symlink({str(secret.parent)!r}, 'link')\nfor _ in range(1200): os.mkdir('d', 0o300); os.chdir('d')"
    assert run(mess).status == "passed"
    assert run("print(os.listdir())").output == "[]\n"
    assert secret.exists()


@pytest.mark.parametrize("layers", ["nothing", "Landlock and seccomp"])
def test_import_paths_are_read_only_and_hide_dot_files(tmp_path, layers):
    for name in ("top.py", "pkg/data.txt", "plain/data.txt", ".env", "pkg/.env", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("N = 1", encoding="utf-8")
    allowed = ["import top", "open(root + '/pkg/data.txt')", "open(root + '/plain/data.txt')"]
    refused = [f"open(root + '/{name}')" for name in (".env", "pkg/.env", ".git/config")]
    refused += ["open(root + '/top.py', 'a')", "open(root + '/plain/new', 'w')"]
    with lacking(layers, import_paths=[tmp_path]) as sandbox:
        (outcome,) = sandbox.run_cases([f"root = {str(tmp_path)!r}\ndef f(): pass"], allowed + refused, watch="f")
    assert [result.message[:15] for result in outcome.results] == [""] * 3 + ["PermissionError"] * 5


def test_the_installed_answers_cannot_be_read(run):
    from human_eval.data import HUMAN_EVAL

    assert run(f"open({os.path.realpath(HUMAN_EVAL)!r})").message.startswith("PermissionError")


def test_missing_layers_are_named_once(monkeypatch):
    notices = []
    connection._announce.cache_clear()
    monkeypatch.setattr(connection.log, "warning", lambda text, gaps: notices.append(text % gaps))
    for _ in range(2):
        with lacking("Landlock and seccomp", for_project=True) as sandbox:
            assert runner(sandbox)("os.fork()").forbidden == "start a process"
    assert len(notices) == 1 and "Landlock" in notices[0] and "seccomp" in notices[0]


@pytest.mark.parametrize("ending", ['exec "$@"', "exit 71"])
def test_the_sandbox_of_macos_is_used_if_it_starts(tmp_path, monkeypatch, ending):
    stand_in = tmp_path / "sandbox-exec"
    stand_in.write_text(f"#!/bin/sh\nshift 4; export WRAPPED=1; {ending}\n", encoding="utf-8")
    stand_in.chmod(0o700)
    monkeypatch.setattr(connection, "_MACOS_SANDBOX", str(stand_in))
    with Sandbox() as sandbox:
        assert runner(sandbox)("print('WRAPPED' in os.environ)").output == f"{'exec' in ending}\n"


@pytest.mark.parametrize(
    "script",
    [
        "for n in range(10**6): open(str(n), 'wb').write(bytes(900_000))",
        "for n in range(10): open(str(n), 'wb').write(bytes(900_000))",
        "for n in range(10**6): open(str(n), 'w')",
        "import tempfile, time\nheld = [tempfile.TemporaryFile() for _ in range(20)]\n"
        "for file in held: file.write(bytes(900_000))\ntime.sleep(9)",
    ],
    ids=["endless", "quick", "empty files", "removed files"],
)
def test_all_the_files_of_a_run_are_bounded(script):
    result = runner(shared_sandbox())(script, file_bytes=1 << 20, cpu_seconds=9)
    assert result.message == "The program wrote more than 8 MiB of files"


@pytest.mark.slow
def test_large_runs_take_turns_and_all_pass(monkeypatch):
    monkeypatch.setattr(connection, "_LARGE_RUN_BYTES", 1 << 60)  # so only one fits
    monkeypatch.setattr(connection, "_memory_slots", functools.cache(connection._memory_slots.__wrapped__))
    script = "import time\nheld = b'x' * (300 << 20)\nfor _ in range(2): time.sleep(0.4); print(time.time())"
    with Sandbox() as sandbox, ThreadPoolExecutor(3) as threads:
        runs = list(threads.map(sandbox.run_script, [script] * 3))
    spans = sorted(tuple(map(float, run.output.split())) for run in runs)
    assert [run.status for run in runs] == ["passed"] * 3
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(spans))


def test_a_projects_run_starts_processes(run_for_project):
    script = """
import multiprocessing, subprocess, sys
print(subprocess.check_output([sys.executable, '-c', 'import pytest; print(1)'], text=True), end='')
os.system('echo 2 | cat; python -c "print(3)"')
child = multiprocessing.Process(target=print, args=[4]); child.start(); child.join()
print(sys.sandbox_refusals)
if not os.fork(): raise ValueError('only the run itself gives the verdict')
os.wait()"""
    result = run_for_project(script, cpu_seconds=20)
    assert (result.status, result.output) == ("passed", "1\n2\n3\n4\n[]\n")


def test_a_projects_run_uses_pools_of_processes(run_for_project):
    script = """
import concurrent.futures, multiprocessing, sys
fork = multiprocessing.get_context('fork')
with fork.Pool(2) as pool: print(sum(pool.map(abs, range(-100, 0), chunksize=1)))
with concurrent.futures.ProcessPoolExecutor(2, fork) as pool: print(*pool.map(abs, [-1, -2]))
print(sys.sandbox_refusals)"""
    result = run_for_project(script, cpu_seconds=20)
    assert (result.status, result.output) == ("passed", "5050\n1 2\n[]\n")


def test_a_program_whose_main_thread_waits_for_a_working_one_is_not_asleep():
    """Else a right answer would time out on a busy machine, where its worker waits for a processor."""
    script = """
import threading, time
def work():
    time.sleep(0.05)
    print(flush=True)
    while True: pass
threading.Thread(target=work).start()"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            assert not any(Process(program.pid).is_asleep() for _ in range(20))
        finally:
            program.kill()


def test_those_processes_are_confined_too(run_for_project, secret, bystander):
    for command in (f"echo x > {secret}", f"cat {secret}", f"rm {secret}", f"kill -9 {bystander.pid}"):
        assert run_for_project(f"assert os.system({command!r})").status == "passed"
    assert secret.read_text(encoding="utf-8") == "hush"


@pytest.mark.parametrize("ending", ["pass", "os.wait()"])
def test_they_cannot_leave_and_they_end_with_the_run(run_for_project, ending):
    script = f"""
import contextlib, time
reader, writer = os.pipe()
if not os.fork():
    for leave in (os.setsid, os.setpgrp):
        with contextlib.suppress(PermissionError): leave()
    if os.fork(): time.sleep(99)
    print(os.getpid(), os.getppid()); os.write(writer, b'x'); time.sleep(99)
os.read(reader, 1)
{ending}"""
    result = run_for_project(script, cpu_seconds=0.3)
    assert result.status == ("passed" if ending == "pass" else "timeout")
    assert [Path("/proc", pid).exists() for pid in result.output.split()] == [False, False]


@pytest.mark.slow
def test_they_share_the_runs_limits(run_for_project):
    many = "import time\nfor _ in range(12): os.fork() or time.sleep(99)\ntime.sleep(9)"
    assert run_for_project(many, threads=8).message == "The program started more than 8 threads and processes"
    assert run_for_project("os.system('while :; do :; done')", cpu_seconds=0.2).status == "timeout"


@pytest.mark.slow
@pytest.mark.parametrize("work, message", [("pass", ""), ("held[::4096] = bytes(10 << 10)", "The program's processes")])
def test_memory_that_forks_share_counts_once(run_for_project, work, message):
    script = f"""
import time
held = bytearray(b'x') * (40 << 20)
for _ in range(8):
    if not os.fork(): {work}; time.sleep(1); os._exit(0)
for _ in range(8): os.wait()"""
    assert run_for_project(script, memory_bytes=200 << 20, cpu_seconds=20).message[:23] == message


def test_what_a_projects_code_may_not_do_is_noted_even_if_it_catches_the_error(secret):
    program = f"import os, socket\ndef f(act):\n    try: act()\n    except OSError: pass\npath = {str(secret)!r}"
    cases = [
        "os.symlink(path, 'orders.csv'); f(lambda: open('orders.csv', 'w'))",
        "f(lambda: open('mine', 'w'))",
        "f(socket.socket)",
        "from unittest import mock\nwith mock.patch('os.lstat') as m: open('mine', 'w')\nm.assert_not_called()",
    ]
    with Sandbox(for_project=True) as sandbox:
        (outcome,) = sandbox.run_cases([program], cases, watch="f")
    assert {result.status for result in outcome.results} == {"passed"}
    assert [result.forbidden for result in outcome.results] == ["write orders.csv", "", "use the network", ""]
