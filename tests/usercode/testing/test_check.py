import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

from codecot.errors import InputError
from codecot.usercode.project import UserModule
from codecot.usercode.verdict import CheckCommand

PYTHON = f"{sys.executable} -S"
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    (root / "src/pack").mkdir(parents=True)
    for name, text in {"pyproject.toml": "", "src/pack/__init__.py": "", "src/pack/mod.py": "X = 1\n"}.items():
        (root / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(root)
    return root


def run(command, text="X = 2\n", file="src/pack/mod.py", seconds=60):
    module = UserModule.read(Path(file))
    return CheckCommand(command, [module], seconds=seconds).run({module.file: text})


def test_the_new_code_is_imported_even_where_the_path_leads_to_the_original(project):
    script = f"import sys; sys.path.insert(0, {str(project / 'src')!r})\nimport pack.mod; print(pack.mod.X)"
    (project / "check.py").write_text(script, encoding="utf-8")
    assert os.system(f"{PYTHON} -m compileall -q --invalidation-mode unchecked-hash src") == 0
    assert run(f"{sys.executable} check.py").output == "2"
    assert run(f'{PYTHON} -c "import pack.mod; print(pack.mod.X)"').output == "2"


def test_the_check_works_on_a_copy_also_through_links_and_absolute_paths(project):
    (project / "link.py").symlink_to(project / "src/pack/mod.py")
    result = run(f"cat link.py {project}/src/pack/mod.py; echo spoilt > link.py; rm pyproject.toml", file="link.py")
    assert result.output == "X = 2\nX = 2"
    assert (project / "src/pack/mod.py").read_bytes() == b"X = 1\n" and (project / "pyproject.toml").exists()


def test_it_starts_in_the_same_folder_and_environments_are_linked(project, monkeypatch):
    (project / ".venv").mkdir()
    (project / ".venv/pyvenv.cfg").touch()
    monkeypatch.chdir(project / "src")
    assert run("test -L ../.venv && cat pack/mod.py", file="pack/mod.py").output == "X = 2"


def test_keys_stay_out(project, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "CODECOT_BASE_URL"):
        monkeypatch.setenv(name, "hush-hush")
    monkeypatch.setenv("DATABASE", "postgres://me:hush-hush@localhost/db")
    monkeypatch.setenv("SETTING", "kept")
    (project / ".env").write_text("KEY=hush-hush", encoding="utf-8")
    assert run("env | grep -e hush-hush -e ^SETTING=; test ! -e .env").output == "SETTING=kept"
    assert run("test ! -e .env").passed


def test_a_time_out_ends_what_the_check_started(project, tmp_path):
    beats = tmp_path / "beats"
    result = run(f"(while true; do echo . >> {beats}; sleep 0.01; done) & wait", seconds=0.2)
    assert (result.passed, result.output) == (False, "It timed out after 0.2 s.")
    time.sleep(0.05)
    beats.unlink(missing_ok=True)
    time.sleep(0.1)
    assert not beats.exists()


def test_a_home_folder_is_not_copied_whole(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    for name in ("loose.py", "diary.txt"):
        (project / name).touch()
    assert run("ls", file="loose.py").output == "loose.py"


def test_a_huge_project_is_refused(project, monkeypatch):
    monkeypatch.setattr("codecot.usercode.testing.runner.MOST_BYTES", 100)
    (project / "data.bin").write_bytes(bytes(101))
    with pytest.raises(InputError, match="Move large data"):
        run("true")


def test_output_holds_no_scratch_path_time_or_address(project):
    said = 'echo "$PWD/a.py <X at 0x7f00>"; echo "Ran 2 tests in 0.013s"; echo "===== 1 failed in 61.2s (0:01:01) ===="'
    assert run("echo \"assert '12:00:00' == 'done in 5 s'\"").output == "assert '12:00:00' == 'done in 5 s'"
    assert run(said).output == "a.py <X>\nRan 2 tests\n=== 1 failed ==="


def test_the_examples_tests_expose_each_bug_and_pass_once_all_are_fixed(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for name in ("stats.py", "test_stats.py"):
        shutil.copy(EXAMPLES / name, project)
    buggy = (project / "stats.py").read_text(encoding="utf-8")
    fixed = (
        buggy.replace("sum(values) / len(values)", "sum(values) / len(values) if values else 0.0")
        .replace("values) / len(values)\n", "values) / (len(values) - 1)\n")
        .replace('file = open(path, encoding="utf-8")', "with open(path) as f:\n        file = list(f)")
        .replace("numbers.append(float(line))", "try: numbers.append(float(line))\n        except ValueError: pass")
        .replace("x - low /", "(x - low) /")
    )
    command = f"{sys.executable} -m pytest -q"
    output = run(command, buggy, "stats.py").output
    assert output.endswith("5 failed, 1 passed") and not re.search("codecot-copy|0x", output)
    assert run(command, fixed, "stats.py").output.endswith("\n6 passed")


def test_a_linked_file_is_copied_where_links_cannot_be_made(project, monkeypatch):
    (project / "link.py").symlink_to(project / "src/pack/mod.py")

    def refuse(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert run("test ! -L link.py && cat link.py").output == "X = 2"


@pytest.mark.parametrize("runner", ["test_it.py", "-m unittest -q test_it", "-m pytest -q", "-m pytest -q --tb=native"])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("X = 1 / 0\n", "ZeroDivisionError"),
        ("X = (\n", "SyntaxError"),
        ("import warnings\nwarnings.warn('old', stacklevel=2)\n", "test_it.py:1: UserWarning"),
    ],
)
def test_output_holds_none_of_our_own_frames(project, monkeypatch, runner, text, said):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (project / "test_it.py").write_text("import pack.mod\n", encoding="utf-8")
    output = run(f"{sys.executable} {runner}", text).output
    assert said in output and not re.search(r"sitecustomize|usual\(|source_to_code\(Path", output)
