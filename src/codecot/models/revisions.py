"""Tells apart the weights that a user's own server has under one name, so that their replies never mix.

A revision is known by facts: what the server lists of the weights and, unless that is a digest, its answer to a probe,
which is one tiny greedy request. Two sets of facts are one revision unless they contradict each other. The first
revision that a store meets keeps the model's plain identity, and with it the replies of release 0.1, which knew none.
"""

import contextlib
import hashlib
import itertools
import json
import logging
import re
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from codecot.exchange import Message
from codecot.models.budget import Budget, Price, send_within
from codecot.models.quirks import Json, json_object
from codecot.models.request import ModelChanged, ModelError, Request, Source, well_formed
from codecot.models.server import Server
from codecot.models.store import ReplyStore

log = logging.getLogger(__name__)

# Open enough that other weights answer it otherwise. A change of it would make every server's weights seem new.
_QUESTION = "Invent a short and unusual Python function. Write only its code."
_PROBE = Request(messages=[Message(role="user", content=_QUESTION)], temperature=0, max_tokens=40)
_END = " [end]"  # of a whole answer, so that it is no start of a longer one
_QUIET_SECONDS = 60  # after so long without a reply, a restart may have gone unnoticed
_PAUSE_SECONDS = 1  # the same for a listing, which is free
_DATE = re.compile(r"20\d\d-?\d\d-?\d\d")
_SINCE = "replies WHERE rowid > ? AND json_valid(source) AND json_extract(source, '$.identity') = ?"
_NOT_SHOWN = "%s does not show its weights, so they are taken to be those of before. If not, pass --revision NAME."
_ADOPTED = "The stored replies of %s are taken to be of its present weights. If not, pass --revision NAME."
_OTHER_WEIGHTS = "%s has new weights, revision %s, whose replies are kept apart. If it has not, pass --revision %s."


class _Revision(NamedTuple):
    identity: str
    name: str
    facts: Json
    seen: float = 0.0  # when it last answered
    last_reply: int = 0  # the store's position when its facts were last checked


def with_revision(source: Source, name: str, store: ReplyStore) -> Source:
    """Returns the model under a revision that the user has named. It may be one that was learnt before."""
    known = store.select("SELECT identity FROM revisions WHERE model = ? AND name = ?", source.identity, name)
    identity = known[0][0] if known else f"{source.identity} revision {name}"
    return source.model_copy(update={"identity": identity, "revision": name})


class RevisionWatch:
    """Finds which revision `server` has when that is first needed, and then watches that it stays.

    Args:
        source: The model, with its plain identity.
        budget: Pays for the probes. Its store remembers the revisions.
        is_dry_run: Sends no probe and writes nothing.
    """

    def __init__(self, source: Source, server: Server, price: Price | None, budget: Budget, is_dry_run: bool) -> None:
        self.budget = budget
        self._plain, self._server, self._price, self._is_dry_run = source, server, price, is_dry_run
        self._lock = threading.RLock()
        self._source: Source | None = None
        self._facts: Json | None = None  # of our revision: None until the server is reached, empty if it tells nothing
        self._interruptions = 0  # the server's count at the last probe
        self._change: ModelChanged | None = None
        self._last_use = 0.0

    def source(self) -> Source:
        """Returns the model with the identity of its revision, which never changes afterwards."""
        if self._source is None:
            with self._lock:
                self._source, self._last_use = self._source or self._find(), time.time()
        return self._source

    def require_unchanged(self) -> None:
        """Looks again after a pause, so that a program that runs for long gets no stored reply of earlier weights."""
        with self._lock:
            pause = time.time() - self._last_use
            if self._change or pause > _QUIET_SECONDS:
                self.confirm(always=True)
            elif pause > _PAUSE_SECONDS:
                self._check_listing()
            self._last_use = time.time()

    @contextlib.contextmanager
    def guard(self, version: str) -> Iterator[None]:
        """Lets the block store fresh replies that name `version`, unless other weights may have written them."""
        facts = self._facts
        self._check_listing()
        with self._lock:
            if facts is None or ("answer" in facts and self._may_have_restarted(version)):
                self.confirm(always=True)
            if self._change:
                raise self._change
            yield
            self._last_use = time.time()
            if facts:
                statement = "UPDATE revisions SET seen = ? WHERE identity = ?"
                self.budget.store.write(statement, time.time(), self.source().identity)

    def confirm(self, *, always: bool = False) -> None:
        """Raises `ModelChanged` if the weights are no longer ours. Asks only if replies came since the last probe."""
        with self._lock:
            if self._change:
                raise self._change
            if self._source is None or self._facts == {}:
                return
            ours = self._ours()
            unconfirmed = f"SELECT 1 FROM {_SINCE} LIMIT 1", ours.last_reply, ours.identity
            is_due = always or ("answer" in ours.facts and self.budget.store.select(*unconfirmed))
            if is_due and (facts := self._observe([ours])) is not None:
                self._require_same(facts)
                self._remember(ours, facts)

    def _check_listing(self) -> None:
        if self._facts and self._facts.keys() - {"answer", "version"}:
            self._require_same(self._observe([], may_probe=False) or {})

    def _find(self) -> Source:
        known = self._known()
        facts = self._observe(known)
        shown = facts or {}
        found = next((each for each in known if _agree(each.facts, shown)), None)
        is_in_doubt = found and (found.facts.keys() - shown or _is_vague(found.facts) or _is_vague(shown))
        if is_in_doubt and not self._is_dry_run:
            log.warning(_NOT_SHOWN, self._plain.identity)
        found = found or (self._new(shown, known) if shown else _Revision(self._plain.identity, "", {}))
        if facts is not None:
            self._remember(found, facts)
        return self._plain.model_copy(update={"identity": found.identity, "revision": found.name})

    def _new(self, facts: Json, known: list[_Revision]) -> _Revision:
        plain, name = self._plain.identity, _name_of(facts)
        # Imported replies name their revisions, and those of release 0.1 have none.
        query = f"SELECT DISTINCT json_extract(source, '$.revision') FROM {_SINCE}"
        under_plain = {revision for (revision,) in self.budget.store.select(query, 0, plain)}
        is_imported = self.budget.store.select(query, 0, f"{plain} revision {name}")
        if name not in under_plain and (known or is_imported or under_plain - {None}):
            if known:
                log.warning(_OTHER_WEIGHTS, plain, name, known[0].name)
            return _Revision(f"{plain} revision {name}", name, {})
        if None in under_plain:
            log.warning(_ADOPTED, plain)
        return _Revision(plain, name, {})

    def _observe(self, expected: list[_Revision], *, may_probe: bool = True) -> Json | None:
        """Returns the facts of the weights that the server has now, or None if it cannot be reached."""
        try:
            facts = self._server.listed_weights()
        except ModelError:
            return None  # a fresh request will say why, and stored replies need no server
        if "digest" in facts or not self._server.is_self_hosted():
            return facts if "digest" in facts else {}
        if may_probe and not self._is_dry_run:
            self._interruptions = self._server.interruptions
            with contextlib.suppress(ModelError):
                probed = facts | self._probe()
                if any("answer" in each.facts and _agree(each.facts, probed) for each in expected):
                    return probed
                # Rounding can change a greedy answer, so only the words that come twice count.
                pairs = zip(probed["answer"].split(" "), self._probe()["answer"].split(" "), strict=False)
                common = [word for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
                return probed | {"answer": " ".join(common)}
        return facts

    def _probe(self) -> Json:
        reply = send_within([self.budget], self._server, self._price, _PROBE, note=" (probe)")[0]
        return {"answer": well_formed(reply.thoughts + reply.text)[:400] + _END, "version": reply.model_version}

    def _may_have_restarted(self, version: str) -> bool:
        """Looks for a sign of a restart. A busy server is not probed without one, as batching changes its rounding."""
        ours = self._ours()
        is_renamed = version not in ("", ours.facts.get("version"))
        was_quiet = time.time() - ours.seen > _QUIET_SECONDS
        return is_renamed or was_quiet or self._server.interruptions > self._interruptions

    def _require_same(self, facts: Json) -> None:
        ours = self._ours()
        if _agree(ours.facts, facts):
            return
        self._change = ModelChanged(
            f"The weights of {self._plain.identity} changed while it was in use, and one result may not mix them. "
            "Put the earlier weights back and run the same command again, or start anew in another folder. "
            "A program takes the new ones when it calls codecot.connect again."
        )
        # Where only the probe shows the change, nothing says which weights wrote this command's replies since the last.
        if self._facts is not None and _agree(ours.facts, facts | {"answer": ""}):
            self.budget.store.write(f"DELETE FROM {_SINCE}", ours.last_reply, ours.identity)
        raise self._change

    def _remember(self, revision: _Revision, facts: Json) -> None:
        self._facts = facts and facts | revision.facts
        # A look that lacks a known fact confirms no reply.
        if facts and facts.keys() >= revision.facts.keys() and not self._is_dry_run:
            store, name = self.budget.store, revision.name or _name_of(facts)
            row = revision.identity, self._plain.identity, name, json.dumps(self._facts), time.time(), store.position()
            store.write("INSERT OR REPLACE INTO revisions VALUES (?, ?, ?, ?, ?, ?)", *row)

    def _ours(self) -> _Revision:
        source = self.source()
        unrecorded = _Revision(source.identity, source.revision, {})
        return next((each for each in self._known() if each.identity == source.identity), unrecorded)

    def _known(self) -> list[_Revision]:
        """Returns the model's revisions, the one that was seen last first."""
        query = "SELECT identity, name, facts, seen, last_reply FROM revisions WHERE model = ? ORDER BY seen DESC"
        rows = self.budget.store.select(query, self._plain.identity)
        return [_Revision(identity, name, json_object(facts), *rest) for identity, name, facts, *rest in rows]


def require_one_version(source: Source, seen: set[str], version: str) -> None:
    """Stops where a service has moved a name on to a later date, as from gpt-4o-2024-05-13 to gpt-4o-2024-08-06.

    `seen` collects the versions that this command's replies have named, stored or fresh.
    """
    if source.revision or not _DATE.search(version):
        return
    for other in list(seen):
        if other != version and _DATE.sub("", other) == _DATE.sub("", version):
            raise ModelChanged(
                f"{source.name} has answered as both {other} and {version}, and one result may not mix them. "
                f"Pass --revision {max(other, version)} to ask afresh, into another folder."
            )
    seen.add(version)


def _name_of(facts: Json) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:8]


def _is_vague(facts: Json) -> bool:
    """Tells whether the probe's answers parted within their first few words."""
    answer: str = facts.get("answer", _END)
    return not answer.endswith(_END) and len(answer) < 20


def _agree(one: Json, other: Json) -> bool:
    """Tells whether no fact contradicts another. An answer agrees with its own beginning."""
    answers = sorted([one.get("answer", ""), other.get("answer", "")], key=len)
    names = one.keys() & other.keys() - {"answer"}
    return answers[1].startswith(answers[0]) and all(one[name] == other[name] for name in names)
