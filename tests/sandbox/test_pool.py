import os
import signal
import subprocess
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from codecot.errors import InputError
from codecot.sandbox import Limits, Sandbox, SandboxError, ScriptRun, shared_sandbox

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


def make_venv(folder, **modules):
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for name, source in modules.items():
        (packages / name.replace("_", ".")).write_text(source, encoding="utf-8")
    return str(folder / "bin" / "python")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_gone(pid):
    try:
        return ") Z" in Path(f"/proc/{pid}/stat").read_text(encoding="utf-8")
    except OSError:
        return True


def test_a_script_gives_its_output_in_order():
    run = shared_sandbox().run_script("import sys\nprint(__name__)\nprint('é', file=sys.stderr)\nprint(3)\nexit(0)")
    assert run == ScriptRun("passed", "__main__\né\n3\n", "")


def test_a_script_that_fails_or_runs_on_keeps_its_output():
    sandbox = shared_sandbox()
    assert sandbox.run_script("print(1)\nexit(2)") == ScriptRun("failed", "1\n", "SystemExit: 2\n  in: exit(2)")
    run = sandbox.run_script("print(1)\nsum(range(10**13))", limits=Limits(cpu_seconds=0.05))
    assert (run.status, run.output) == ("timeout", "1\n")


def test_long_output_keeps_its_start_and_end():
    run = shared_sandbox().run_script("print('start', 'x' * 1000, 'end')", limits=Limits(output_bytes=12))
    assert run.output == "start \n[999 bytes left out]\nx end\n"


@pytest.mark.slow
def test_threads_get_their_own_answers():
    with Sandbox() as sandbox, ThreadPoolExecutor(3) as threads:
        outputs = threads.map(lambda n: sandbox.run_script(f"print({n})").output, range(30))
        assert list(outputs) == [f"{n}\n" for n in range(30)]


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_a_server_of_its_own():
    ask = "import os; print(os.getppid())"
    with Sandbox() as sandbox:
        server = sandbox.run_script(ask).output
        if (pid := os.fork()) == 0:
            try:
                other = sandbox.run_script(ask).output
                sandbox.close()
                os._exit(0 if int(other) != int(server) else 1)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        assert sandbox.run_script(ask).output == server


NOTE_AND_SLEEP = (
    "import os, time; open('t', 'w').write(f'{os.getpid()} {os.getppid()}'); os.rename('t', 'pids'); time.sleep(99)"
)


def noted_pids(folder):
    note = wait_until(lambda: next(folder.glob("codecot-sandbox-*/work/pids"), None))
    return map(int, note.read_text(encoding="utf-8").split())


@linux_only
def test_a_dead_server_is_an_error_and_never_a_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Sandbox() as sandbox, ThreadPoolExecutor(1) as thread:
        future = thread.submit(sandbox.run_script, NOTE_AND_SLEEP, limits=Limits(cpu_seconds=99))
        run, server = noted_pids(tmp_path)
        os.kill(server, signal.SIGKILL)
        with pytest.raises(SandboxError, match="stopped"):
            future.result()
        wait_until(lambda: is_gone(run))
        assert sandbox.run_script("pass").status == "passed"


@linux_only
def test_what_a_run_started_ends_even_if_its_server_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    script = (
        f"import os\nserver = os.getppid()\nif os.fork(): os.wait()\n{NOTE_AND_SLEEP.replace('os.getppid()', 'server')}"
    )
    with Sandbox(for_project=True) as sandbox, ThreadPoolExecutor(1) as thread:
        future = thread.submit(sandbox.run_script, script, limits=Limits(cpu_seconds=99))
        child, server = noted_pids(tmp_path)
        os.kill(server, signal.SIGKILL)
        assert isinstance(future.exception(), SandboxError)
        wait_until(lambda: is_gone(child))


@pytest.mark.slow
@linux_only
def test_nothing_outlives_a_killed_parent(tmp_path):
    source = f"from codecot.sandbox import *; Sandbox().run_script({NOTE_AND_SLEEP!r}, limits=Limits(cpu_seconds=99))"
    with subprocess.Popen([sys.executable, "-c", source], env={**os.environ, "TMPDIR": str(tmp_path)}) as parent:
        run, server = noted_pids(tmp_path)
        parent.kill()
    wait_until(lambda: is_gone(run) and is_gone(server))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@linux_only
def test_waiting_for_a_busy_processor_is_not_a_time_out():
    sandbox, limits = shared_sandbox(), Limits(cpu_seconds=0.3)
    core = min(os.sched_getaffinity(0))
    pin = f"import os, time; os.sched_setaffinity(0, [{core}])\n"
    rivals = [
        subprocess.Popen([sys.executable, "-Sc", pin + "while True: pass"], start_new_session=True) for _ in range(5)
    ]
    try:
        script = pin + "began = time.time()\nwhile time.time() - began < 0.7: pass"
        assert sandbox.run_script(script, limits=limits).status == "passed"
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


@linux_only
def test_another_interpreter_brings_its_own_packages(tmp_path):
    with Sandbox(python=make_venv(tmp_path / ".venv", theirs_py="N = 5"), import_paths=[tmp_path]) as sandbox:
        assert sandbox.run_script("import theirs; print(theirs.N)").output == "5\n"
        assert "No module named 'typer'" in sandbox.run_script("import typer").message


@linux_only
def test_an_interpreter_may_make_its_home_folder_as_it_starts(tmp_path):
    python = make_venv(tmp_path / "venv", cache_pth="import os; os.makedirs(os.path.expanduser('~/c'), exist_ok=True)")
    with Sandbox(python=python) as sandbox:
        assert sandbox.run_script("print(1)").output == "1\n"


@pytest.mark.slow
@linux_only
def test_works_without_fork_or_timers_as_on_windows(tmp_path):
    python = make_venv(tmp_path / "venv", nofork_pth="import os, signal; del os.fork, signal.setitimer")
    cases = ["assert f() == 2", "while True: pass", "import os; os._exit(0)", "assert f() == 1"]
    with Sandbox(python=python) as sandbox:
        (run,) = sandbox.run_cases(["def f(): return 1"], cases, watch="f", limits=Limits(cpu_seconds=0.05))
        assert [result.status for result in run.results] == ["failed", "timeout", "error", "passed"]
        assert sandbox.run_script("import os; print(hasattr(os, 'fork'))") == ScriptRun("passed", "False\n", "")
        echo = "text = input()\nwhile text == 'loop': pass\nprint(text)"
        runs = [sandbox.run_input(echo, text, entry_point="__main__", limits=Limits(0.2)) for text in ("a", "loop")]
        assert [(run.status, run.output) for run in runs] == [("passed", "a\n"), ("timeout", "")]


def test_an_interpreter_that_is_none_is_named(tmp_path):
    with pytest.raises(InputError, match="missing-python"):
        Sandbox(python=str(tmp_path / "missing-python")).run_script("pass")
