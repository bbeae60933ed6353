"""Everything that a program reaches for here is a file, server or process that the test itself made."""

import os
import select
import socket
import subprocess
import sys
import venv

import pytest

from codecot.sandbox import Limits, Sandbox, connection, shared_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")


def run(source, **limits):
    return shared_sandbox().run_script(f"import os, shutil, socket\n{source}", limits=Limits(**limits))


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
    ],
)
def test_the_users_files_are_out_of_reach(secret, attempt):
    result = run(f"path = {str(secret)!r}\n{attempt}")
    assert result.message.startswith(("PermissionError", "OSError: [Errno 18]"))
    assert secret.read_text(encoding="utf-8") == "hush"


def test_modes_and_times_stay_yet_copying_works(secret):
    before = secret.stat()
    script = f"os.chmod({str(secret)!r}, 0); os.utime({str(secret)!r}, (1, 1)); open('a', 'w'); shutil.copy2('a', 'b')"
    assert run(script).status == "passed"
    assert secret.stat() == before


def test_touch_creates_a_file():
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
        "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
    ],
)
def test_other_processes_are_out_of_reach(bystander, attempt):
    assert run(f"pid = {bystander.pid}\n{attempt}").message.startswith("PermissionError")


def test_no_socket_opens_but_asyncio_works():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert run(f"socket.socket().connect({server.getsockname()})").message.startswith("PermissionError")
    for attempt in ("socket.socket(socket.AF_UNIX)", "socket.socketpair(type=socket.SOCK_DGRAM)"):
        assert run(attempt).message.startswith("PermissionError")
    assert run("import asyncio; asyncio.run(asyncio.sleep(0))").status == "passed"


@pytest.mark.parametrize(
    "attempt",
    [
        "os.fork()",
        "import subprocess; subprocess.run(['true'])",
        "os.posix_spawn('/bin/true', ['true'], {})",
        "os.execv('/bin/true', ['true'])",
    ],
)
def test_no_process_starts(attempt):
    assert run(attempt).message.startswith("PermissionError")


def test_threads_are_counted():
    script = "import threading, time\nfor _ in range({}): threading.Thread(target=time.sleep, args=[9]).start()\n"
    assert run(script.format(3), threads=8).status == "passed"
    assert run(script.format(20) + "time.sleep(2)", threads=8).message == "The program started more than 8 threads"


def test_memory_files_and_output_are_bounded():
    assert run("bytearray(8 << 30)").message.startswith("MemoryError")
    assert "File too large" in run("open('f', 'w').write('x' * 10**6)", file_bytes=1000).message
    assert "File too large" in run("while True: print('x' * 1000)", file_bytes=10**5).message
    assert run("import resource as r; r.setrlimit(r.RLIMIT_AS, (-1, -1))").message.startswith("ValueError")


def test_each_run_starts_in_an_empty_folder(secret):
    mess = f"os.symlink({str(secret.parent)!r}, 'link')\nfor _ in range(1200): os.mkdir('d', 0o300); os.chdir('d')"
    assert run(mess).status == "passed"
    assert run("print(os.listdir())").output == "[]\n"
    assert secret.exists()


def test_import_paths_are_read_only_and_hide_dot_files(tmp_path):
    for name in ("top.py", "pkg/data.txt", "plain/data.txt", ".env", "pkg/.env", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("N = 1", encoding="utf-8")
    allowed = ["import top", "open(root + '/pkg/data.txt')", "open(root + '/plain/data.txt')"]
    refused = [f"open(root + '/{name}')" for name in (".env", "pkg/.env", ".git/config")]
    refused += ["open(root + '/top.py', 'a')", "open(root + '/plain/new', 'w')"]
    with Sandbox(import_paths=[tmp_path]) as sandbox:
        (outcome,) = sandbox.run_cases([f"root = {str(tmp_path)!r}\ndef f(): pass"], allowed + refused, watch="f")
    assert [result.message[:15] for result in outcome.results] == [""] * 3 + ["PermissionError"] * 5


def test_the_installed_answers_cannot_be_read():
    from human_eval.data import HUMAN_EVAL

    assert run(f"open({os.path.realpath(HUMAN_EVAL)!r})").message.startswith("PermissionError")


def test_missing_layers_are_named_once_and_grading_goes_on(tmp_path, monkeypatch):
    venv.create(tmp_path / "venv", symlinks=True)
    # To this interpreter, the kernel knows no Landlock.
    old_kernel = "import ctypes; ctypes.CDLL.syscall = lambda *arguments: -1"
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "old.pth").write_text(old_kernel, encoding="utf-8")
    notices = []
    monkeypatch.setattr(connection, "build_filters", lambda: None)
    monkeypatch.setattr(connection, "_announced", set())
    monkeypatch.setattr(connection.log, "warning", lambda text, gaps: notices.append(text % gaps))
    reader = tmp_path / "alive"
    os.mkfifo(reader)
    alive = os.open(reader, os.O_RDONLY | os.O_NONBLOCK)
    leaves_a_child = f"import os, time\nheld = open({str(reader)!r}, 'w')\nif not os.fork(): time.sleep(300)"
    for _ in range(2):
        with Sandbox(python=str(tmp_path / "venv/bin/python")) as sandbox:
            assert sandbox.run_script(leaves_a_child).status == "passed"
    assert len(notices) == 1 and "Landlock" in notices[0] and "seccomp" in notices[0]
    assert select.select([alive], [], [], 30)[0] and os.read(alive, 1) == b""  # no process holds it open any more
    os.close(alive)
