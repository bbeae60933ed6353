"""The first layer of a request: the reply store, and exports of it. All that reads their older forms is here too.

The store is one SQLite file that threads and processes share, so that no request is paid for twice. An export lets
anyone derive a study again without the model. It is JSON Lines, gzipped if its name ends in `.gz`: a header, then one
`StoredReply` a line. Both formats have only gained tables and fields since version 1.
"""

import contextlib
import errno
import gzip
import itertools
import json
import logging
import os
import platform
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from pydantic import ValidationError

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Record
from codecot.models.request import THINKING_TOKENS, MissingReply, Reply, Request, Source
from codecot.storage.files import replacing, require_known_version
from codecot.storage.reading import open_text, read_rows
from codecot.wording import counted

if sys.platform != "win32":
    import fcntl

log = logging.getLogger(__name__)

STORE_VERSION = 1
EXPORT_VERSION = 1
_EXPORT_FORMAT = "codecot-replies"
_CHOOSE_ANOTHER = "--store or CODECOT_STORE names another folder."

# `charges` and `reservations` belong to budget.py, and `revisions` to revisions.py.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS replies (
    key TEXT PRIMARY KEY, reply TEXT NOT NULL, source TEXT NOT NULL, python TEXT NOT NULL, request TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS charges (
    job TEXT, model TEXT, requests INTEGER, prompt_tokens INTEGER, completion_tokens INTEGER, seconds REAL,
    dollars REAL, dearest REAL, PRIMARY KEY (job, model)
);
CREATE TABLE IF NOT EXISTS reservations (id INTEGER PRIMARY KEY, job TEXT, process INTEGER, dollars REAL);
CREATE TABLE IF NOT EXISTS revisions (
    identity TEXT PRIMARY KEY, model TEXT, name TEXT, facts TEXT, seen REAL, last_reply INTEGER
);
PRAGMA user_version = {STORE_VERSION};
COMMIT;
"""
_LAST_REPLY = "SELECT rowid FROM replies ORDER BY rowid DESC LIMIT 1"
_NEXT_REPLIES = """
SELECT rowid, key, CAST(reply AS BLOB), CAST(source AS BLOB), python, CAST(request AS BLOB)
FROM replies WHERE rowid > ? ORDER BY rowid LIMIT 500
"""


class StoredReply(Record):
    """A reply with all that led to it. `python` wrote the error texts in the request."""

    key: str
    source: Source
    python: str
    request: Request | None  # None where an export left the prompts out
    reply: Reply


class ReplyStore:
    """Replies by their request's key, in `folder` or else where CODECOT_STORE says."""

    def __init__(self, folder: Path | str | None = None) -> None:
        chosen = folder or os.environ.get("CODECOT_STORE") or platformdirs.user_cache_path("codecot") / "store"
        self.folder = Path(chosen).expanduser().absolute()
        self.path = self.folder / "replies.sqlite"
        self.is_default = not folder
        self._connection: sqlite3.Connection | None = None
        with _lock:
            _stores.add(self)

    def get(self, key: str, request: Request | None) -> Reply | None:
        """Returns the stored reply. An unsound one counts as none, and the next reply takes its place."""
        for (stored,) in self.select("SELECT CAST(reply AS BLOB) FROM replies WHERE key = ?", key):
            with contextlib.suppress(ValidationError):
                reply = Reply.model_validate_json(stored)
                return None if request and _was_cut_by_context(reply, request) else reply
        return None

    def put(self, source: Source, request: Request, reply: Reply) -> None:
        """Stores a reply, unless another process has stored one to this request first."""
        key, python = request.key(source.identity), platform.python_version()
        self.add([StoredReply(key=key, source=source, python=python, request=request, reply=reply)])

    def mark_public(self, key: str) -> None:
        self.write("UPDATE replies SET reply = json_set(reply, '$.is_public', json('true')) WHERE key = ?", key)

    def add(self, entries: Iterable[StoredReply]) -> tuple[int, int]:
        """Stores replies, a few hundred at a time, and keeps those that it has. Returns how many were new, of all."""
        added, read, waiting = 0, 0, iter(entries)
        while batch := list(itertools.islice(waiting, 500)):
            with self.database() as database, database:
                database.execute("BEGIN IMMEDIATE")
                for source in {entry.source for entry in batch if entry.source.revision}:
                    query = "SELECT 1 FROM revisions WHERE identity = ? AND name != ?"
                    if self.select(query, source.identity, source.revision):
                        raise InputError(f"This store knows other weights as {source.identity}. {_CHOOSE_ANOTHER}")
                for each in batch:
                    if not self.get(each.key, each.request):
                        reply, source_json = each.reply.model_dump_json(), each.source.model_dump_json()
                        request = each.request.model_dump_json() if each.request else ""
                        row = each.key, reply, source_json, each.python, request
                        added += database.execute("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", row).rowcount
            read += len(batch)
        return added, read

    def entries(self) -> Iterator[StoredReply]:
        """Yields every reply that is not damaged, in the order of arrival."""
        last, damaged = 0, 0
        while rows := self.select(_NEXT_REPLIES, last):
            last = rows[-1][0]
            for _, key, reply, source, python, request in rows:
                try:
                    yield StoredReply(
                        key=key,
                        source=Source.model_validate_json(source),
                        python=python,
                        request=Request.model_validate_json(request) if request else None,
                        reply=Reply.model_validate_json(reply),
                    )
                except ValidationError:
                    damaged += 1
        if damaged:
            log.warning("Left out of %s as damaged: %s.", self.path, counted(damaged, "row"))

    def position(self, key: str | None = None) -> int:
        """Returns a reply's place in the order of arrival. Without a key it is the last reply's."""
        rows = self.select("SELECT rowid FROM replies WHERE key = ?", key) if key else self.select(_LAST_REPLY)
        return rows[0][0] if rows else 0

    @contextlib.contextmanager
    def claim(self, key: str) -> Iterator[None]:
        """Lets one thread of one process ask a request, while the others that need it wait for its reply.

        The kernel releases the claim of a killed process. On a system without its locks two processes may both ask.
        """
        with self.database():  # makes the folder
            name = (os.getpid(), self.folder)
            among_threads = _claims.setdefault((*name, key), threading.Lock())
            if name not in _lock_files:
                _lock_files[name] = os.open(self.folder / "in-flight.lock", os.O_RDWR | os.O_CREAT, 0o666)
        descriptor, offset = _lock_files[name], int(key[:12], 16)
        with among_threads, contextlib.ExitStack() as held:
            # Polled, because the kernel takes waiting threads of two processes for a deadlock.
            while sys.platform != "win32":
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
                    held.callback(fcntl.lockf, descriptor, fcntl.LOCK_UN, 1, offset)
                    break
                except OSError as error:
                    if error.errno not in (errno.EACCES, errno.EAGAIN):
                        break
                    time.sleep(0.02)
            yield

    def select(self, query: str, *values: object) -> list[Any]:
        if not (self._connection or self.path.exists()):  # looking would create it, and a dry run writes nothing
            return []
        with self.database() as database:
            return database.execute(query, values).fetchall()

    def write(self, statement: str, *values: object) -> None:
        with self.database() as database, database:
            database.execute(statement, values)

    @contextlib.contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        with _lock:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except sqlite3.Error as error:
                raise self._explain(error) from None

    def _open(self) -> sqlite3.Connection:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"Cannot keep replies in {self.folder}: {error.strerror}. {_CHOOSE_ANOTHER}") from None
        connection = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        require_known_version(self.path, version or STORE_VERSION, STORE_VERSION)
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'revisions'").fetchone():
            # A new store, or an older one that lacks tables. SQLite does not wait its turn to switch to WAL.
            with filelock.FileLock(self.folder / "tables.lock"):
                connection.executescript(_SCHEMA)
        connection.execute("PRAGMA synchronous = NORMAL")  # in WAL mode a killed process still loses nothing
        return connection

    def _explain(self, error: sqlite3.Error) -> CodeCoTError:
        name = getattr(error, "sqlite_errorname", "")
        if name == "SQLITE_FULL" or name.startswith("SQLITE_IOERR"):
            return CodeCoTError(
                f"Cannot write to the reply store {self.path}: the disk is full or failing ({error}). "
                "Free some space and run the same command again; the replies so far are kept."
            )
        if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            return InputError(f"The reply store {self.path} is damaged ({error}). Move it away. {_CHOOSE_ANOTHER}")
        return CodeCoTError(f"Cannot use the reply store {self.path}: {error}. {_CHOOSE_ANOTHER}")


def _was_cut_by_context(reply: Reply, request: Request) -> bool:
    """Recognises a reply that release 0.1 stored although it had ended with the server's context."""
    if not reply.cut_off or reply.is_public is not None:
        return False
    # A model that thinks had more than the request's limit, or a half or a quarter of that if it refused so much.
    limits = (request.max_tokens, THINKING_TOKENS, THINKING_TOKENS // 2, THINKING_TOKENS // 4)
    is_at_a_limit = any(abs(reply.completion_tokens - limit) <= 8 for limit in limits)
    return not is_at_a_limit and any(abs(reply.cost.tokens - 2**power) <= 8 for power in range(11, 18))


_lock = threading.RLock()
_stores: weakref.WeakSet[ReplyStore] = weakref.WeakSet()
# Both are by process, since a forked child holds none of its parent's locks.
_claims: weakref.WeakValueDictionary[tuple[int, Path, str], threading.Lock] = weakref.WeakValueDictionary()
_lock_files: dict[tuple[int, Path], int] = {}  # never closed, which would drop all of the process's locks on the file


def _close_before_fork() -> None:
    """A connection carried into a child can corrupt the file."""
    _lock.acquire()
    for store in list(_stores):
        if store._connection:
            store._connection.close()
            store._connection = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release)


def write_export(path: Path, entries: Iterable[StoredReply]) -> int:
    """Writes an export without holding it in memory, and returns its number of replies. Of none, nothing is written."""

    def packed(lines: Iterable[str]) -> bytes:
        content = "".join(f"{line}\n" for line in lines).encode()
        return gzip.compress(content, 6, mtime=0) if path.suffix == ".gz" else content  # gzip joins such pieces

    sources: Counter[Source] = Counter()
    pythons: set[str] = set()
    waiting = iter(entries)
    with tempfile.TemporaryFile() as body:  # the header comes first, and is known last
        while batch := list(itertools.islice(waiting, 500)):
            sources.update(entry.source for entry in batch)
            pythons.update(entry.python for entry in batch)
            body.write(packed(entry.model_dump_json() for entry in batch))
        if sources:
            header = {"format": _EXPORT_FORMAT, "version": EXPORT_VERSION, "replies": sources.total()}
            header |= {"models": [source.model_dump() for source in sources], "python": sorted(pythons)}
            with replacing(path) as stream:
                stream.write(packed([json.dumps(header)]))
                body.seek(0)
                shutil.copyfileobj(body, stream)
    return sources.total()


def is_export(path: Path) -> bool:
    try:
        with open_text(path) as stream:
            return _EXPORT_FORMAT in stream.readline(1000)
    except InputError:
        return False


def read_export(path: Path) -> Iterator[StoredReply]:
    """Yields an export's replies. Anything wrong with the file is an InputError that names the line."""
    rows, number = read_rows(path), 0
    _, header = next(rows, (1, {}))
    if header.get("format") != _EXPORT_FORMAT:
        raise InputError(f"{path} is not an export of replies. `codecot store export FILE` writes one.")
    require_known_version(path, header.get("version"), EXPORT_VERSION)
    for number, row in rows:
        try:
            # Through JSON again, which refuses half a surrogate pair and deep nesting.
            yield StoredReply.model_validate_json(json.dumps(row))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"]]))
            raise InputError(f"{path}, line {number} is damaged ({cause}). Delete it, or export again.") from None
    if not number:
        raise InputError(f"{path} holds no replies. Copy or export the file again.")


class Replay:
    """An export, opened to answer requests in the place of the store."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._replies: dict[str, Reply] = {}
        self._sources: Counter[Source] = Counter()
        self._pythons: set[str] = set()
        for entry in read_export(path):
            self._replies[entry.key] = entry.reply
            self._sources[entry.source] += 1
            self._pythons.add(entry.python)

    def source(self, name: str | None, revision: str | None, flag: str, besides: Source | None = None) -> Source:
        """Finds the model that `name` means, with the sampling of most of its replies. No name means the only one."""
        sources = [source for source, _ in self._sources.most_common()]
        matches = [source for source in sources if source.is_called(name) and revision in (None, source.revision)]
        if besides and name is None:
            matches = [source for source in matches if source.identity != besides.identity] or matches
        if len({source.identity for source in matches}) != 1:
            # The same name on two servers, or with other weights, is two models that only their identities tell apart.
            names, identities = ({getattr(source, part) for source in sources} for part in ("name", "identity"))
            held = sorted(names if len(names) == len(identities) else identities)
            raise InputError(f"{self.path} holds replies of {' and '.join(held)}. Choose one with {flag}.")
        return matches[0]

    def get(self, key: str, request: Request) -> Reply:
        if key in self._replies:
            return self._replies[key]
        message = (
            f"{self.path} has no reply for a request of this run. "
            "Use the recipe, tasks and sampling that it was recorded with, or leave out --replay."
        )
        if platform.python_version() not in (pythons := sorted(self._pythons)):
            message += (
                f" It was recorded on Python {', '.join(pythons)} and this is {platform.python_version()}: "
                "repair requests quote error texts, which differ between versions. "
                f"Try `uv run --python {pythons[-1]}`."
            )
        raise MissingReply(message)
