"""Small projects of a user's, for the tests of `solve`, `fix` and `rewrite`."""

import sys
from pathlib import Path

import pytest

PYTEST = f"{sys.executable} -m pytest -q"


@pytest.fixture(autouse=True)
def in_empty_project(tmp_path, monkeypatch):
    """Our own environment's pytest plugins would only slow each run."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
    return Path(name)


def text_of(name):
    return Path(name).read_bytes().decode()
