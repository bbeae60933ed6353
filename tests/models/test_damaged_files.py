"""Stores and exports that are damaged, too large or too deeply nested."""

import gzip
import json
import sqlite3

import pytest

from codecot.exchange import Message
from codecot.models.request import Request
from codecot.models.store import ReplyStore, read_export

REQUEST = Request(messages=[Message(role="user", content="Hello")], temperature=0, max_tokens=9)


@pytest.mark.parametrize("damage", ["'{\"text\": '", "'null'", "CAST(x'fffe80' AS TEXT)", "printf('%.*c', 99999, '[')"])
def test_a_damaged_row_is_a_miss_and_is_then_replaced(cli, scripted, damage):
    server = scripted(lambda asked: f"reply {len(server.asked)}")
    model = server.connect()
    model.ask(REQUEST, "draft")
    with sqlite3.connect(ReplyStore().path) as database:
        database.execute(f"UPDATE replies SET reply = {damage}")
    database.close()
    done = cli("store", "info")
    assert done.code == 0 and "damaged: 1 row" in done.err
    assert [model.ask(REQUEST, "draft").reply for _ in range(2)] == ["reply 2"] * 2


@pytest.fixture
def export(cli, scripted, tmp_path):
    scripted(lambda asked: "REPLY").connect().ask(REQUEST, "draft")
    cli("store", "export", tmp_path / "replies.jsonl", "--all")
    return tmp_path / "replies.jsonl"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("REPLY", "x" * 3_000_000).encode(), "at most 1000000 characters"),
        (lambda text: text.replace("REPLY", r"\ud800").encode(), "line 2 is damaged"),
        (lambda text: text.replace('"options":{}', '"options":' + '{"a":' * 500 + "1" + "}" * 500).encode(), "line 2"),
        (lambda text: (text + '{"a":' * 100_000).encode(), "line 3"),
        pytest.param(
            lambda text: gzip.compress(text.encode()) + gzip.compress(b" " * 2**24) * 200,
            "expands to more",
            marks=pytest.mark.slow,
        ),
        (lambda text: json.dumps(json.loads(text.splitlines()[0]) | {"version": 9}).encode(), "newer codecot"),
    ],
)
def test_a_bad_export_is_refused_with_its_cause(cli, export, tmp_path, change, words):
    export.write_bytes(change(export.read_text(encoding="utf-8")))
    for command in (["store", "import", export], ["run", "--replay", export, "--out", tmp_path / "run"]):
        done = cli(*command)
        assert done.code == 2 and words in done.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_windows_saved_again_is_the_same(export, encoding):
    entries = list(read_export(export))
    export.write_text(export.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert list(read_export(export)) == entries
