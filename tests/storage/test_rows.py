import gzip
import json
import os
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codecot.errors import InputError
from codecot.storage import reading
from codecot.storage.reading import read_rows

ROWS = [{"task_id": "a", "text": "é\u2028]\r\n"}, {"task_id": 2, "list": [1.5, None]}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "rows.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_rows(path, **options))

    return read


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (LINES, [1, 2]),
        (LINES.rstrip(), [1, 2]),
        (LINES.replace("\n", "\r\n") + "\x1a", [1, 2]),
        (LINES.replace("\n", "\r"), [1, 2]),
        ("\n" + LINES.replace("\n", "\n \t\n"), [2, 4]),
        (LINES.replace("{", "\ufeff{"), [1, 2]),
        *[(LINES.encode(name), [1, 2]) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")],
        (gzip.compress(LINES.encode("utf-16")), [1, 2]),
        (b"".join(map(gzip.compress, LINES.encode().splitlines(keepends=True))), [1, 2]),
        (json.dumps(ROWS), [1, 1]),
        (json.dumps(ROWS, indent=2), [2, 6]),
        ("\n".join(json.dumps(row, indent=2) for row in ROWS), [1, 5]),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_every_way_of_saving_gives_the_same_rows(read, content, lines):
    assert read(content) == list(zip(lines, ROWS, strict=True))


@pytest.mark.parametrize("content", ["", "\n\n", "[]", gzip.compress(b"", mtime=0)])
def test_no_rows(read, content):
    assert read(content) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + '{"a": 1\n' + LINES, "line 3: the row is not valid JSON"),
        (LINES + '{"a": "cut', "line 3: the row is not valid JSON .Unterminated string"),
        (LINES + "{'a': 1}\n", "line 3: the row is not valid JSON .Expecting property name"),
        (LINES + "\n17\n", "line 4: expected a JSON object .* found '17'"),
        ('[\n{"a": 1},\n{\n"a": x}]', "line 3: .* on line 4"),
        ('[\n{"a": 1},\n', "line 3: the file ends before"),
        (b'{}\n{"a": "\xe9"}', "not valid UTF-8 text, near .*. Save it as UTF-8"),
        ('{}\n{"a": ' + "[" * 500_000, "line 2: the row is nested too deeply"),
        (LINES.encode("utf-16")[:-1], "not valid UTF-16"),
        (gzip.compress(LINES.encode())[:-12], "gzip data is cut short"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_broken_file_is_explained(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent: No such file"):
        list(read_rows(tmp_path / "absent"))


def test_the_limit_is_exact(read):
    row = '{"a": "abcd"}\n'
    assert read(row, max_row_bytes=13) == [(1, {"a": "abcd"})]
    with pytest.raises(InputError, match="line 1: the row is larger than the limit of 12 bytes"):
        read(row, max_row_bytes=12)


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_row_is_refused_without_being_read(read):
    content = gzip.compress(b'{}\n{"a": "') + gzip.compress(b"x" * 10**6) * 50

    def refuse():
        with pytest.raises(InputError, match="line 2: the row is larger"):
            read(content, max_row_bytes=10**6)

    assert peak_memory(refuse) < 10**7


@pytest.mark.parametrize("filling", [b"x", b"\n", b'{"a": 1}\n'])
def test_a_gzip_bomb_is_refused_before_its_first_row(tmp_path, monkeypatch, filling):
    monkeypatch.setattr(reading, "MAX_EXPANDED_BYTES", reading.MEGABYTE)
    (path := tmp_path / "bomb.gz").write_bytes(gzip.compress(b"{}\n" + filling * 2 * 10**6))
    with pytest.raises(InputError, match="expands to more than the limit"):
        next(read_rows(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_whole_text(tmp_path, encoding):
    (path := tmp_path / "text").write_bytes("a é\r\nb".encode(encoding))
    assert reading.read_text(path) == "a é\nb"
    with pytest.raises(InputError, match="larger than the limit of 4 bytes"):
        reading.read_text(path, max_bytes=4)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(LINES.encode())]).start()
    assert [row for _, row in read_rows(pipe)] == ROWS


VALUES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30)


@given(st.lists(st.dictionaries(st.text(max_size=3), VALUES, max_size=4), max_size=4), st.sampled_from([None, 1]))
def test_any_array_of_objects(tmp_path_factory, rows, indent):
    path = tmp_path_factory.getbasetemp() / "array.json"
    path.write_text(json.dumps(rows, indent=indent), encoding="utf-8")
    assert [row for _, row in read_rows(path)] == rows
