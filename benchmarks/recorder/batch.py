"""Advances all open requests together, one pass of the network at a time."""

import queue
import threading
from array import array
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from network import PAGE, Network, Piece
from pages import Pages

END_OF_TURN = 2
_MOST_OPEN = 36
_READ_AT_ONCE = 192
# After a repeat of so many tokens, so many of those that followed last time are checked in the same pass.
_GUESSES = ((20, 5), (10, 3), (6, 2), (4, 1))


@dataclass(eq=False)
class Job:
    prompt: list[int]
    max_tokens: int
    temperature: float
    seed: int
    reply: list[int] = field(default_factory=list)
    done: threading.Event = field(default_factory=threading.Event)
    pages: list[int] = field(default_factory=list)
    position: int = 0  # how many of its tokens are in the cache

    def __post_init__(self) -> None:
        self._random = np.random.default_rng([self.seed, *self.prompt])

    @property
    def most_pages(self) -> int:
        return (len(self.prompt) + self.max_tokens) // PAGE + 2

    @property
    def finished(self) -> bool:
        return self.reply[-1:] == [END_OF_TURN] or len(self.reply) >= self.max_tokens

    def write(self, logits: np.ndarray) -> int:
        if self.temperature:
            shares = np.exp((logits - logits.max()) / self.temperature).cumsum(dtype=np.float64)
            self.reply.append(int(shares.searchsorted(self._random.random() * shares[-1])))
        else:
            self.reply.append(int(logits.argmax()))
        return self.reply[-1]

    def guess(self) -> list[int]:
        tokens = self.prompt + self.reply
        packed = array("I", tokens).tobytes()
        for repeated, guessed in _GUESSES:
            if (found := packed.rfind(packed[-4 * repeated :], 0, -4)) >= 0:
                return tokens[found // 4 + repeated :][:guessed]
        return []


class Batch:
    def __init__(self, network: Network, pages: int) -> None:
        self.waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.totals: Counter[str] = Counter()
        self._network = network
        self._pages = Pages(network, pages)
        self._room = pages
        self._open: list[Job] = []
        self._next: Job | None = None

    def step(self) -> None:
        pieces = {job: self._piece(job, _READ_AT_ONCE) for job in self._open}
        while sum(len(piece.tokens) for piece in pieces.values()) < _READ_AT_ONCE and (job := self._admit()):
            pieces[job] = self._piece(job, _READ_AT_ONCE)
        self.totals.update(passes=1, rows=sum(len(piece.tokens) for piece in pieces.values()))
        for (job, piece), logits in zip(pieces.items(), self._network.forward(list(pieces.values())), strict=True):
            self._advance(job, piece, logits)

    def _admit(self) -> Job | None:
        """One prompt is read at a time, so that the next can share its pages."""
        if len(self._open) >= _MOST_OPEN or not all(job.reply for job in self._open):
            return None
        if self._next is None and (not self._open or not self.waiting.empty()):
            self._next = self.waiting.get()
        job = self._next
        if job is None or job.most_pages > self._room:
            return None
        self._next, self._room = None, self._room - job.most_pages
        job.pages, job.position = self._pages.longest_prefix(job.prompt[:-1])
        self.totals.update(requests=1, read=len(job.prompt) - job.position, shared=job.position)
        self._open.append(job)
        return job

    def _piece(self, job: Job, most: int) -> Piece:
        if job.reply:
            tokens = job.reply[-1:] + job.guess()
            wanted = len(tokens)
        else:
            tokens = job.prompt[job.position : job.position + most]
            wanted = int(job.position + most >= len(job.prompt))
        while len(job.pages) * PAGE < job.position + len(tokens):
            job.pages.append(self._pages.fresh())
        return Piece(tokens, job.position, job.pages, wanted)

    def _advance(self, job: Job, piece: Piece, logits: np.ndarray) -> None:
        job.position += len(piece.tokens) - max(piece.wanted - 1, 0)
        if piece.wanted and not job.reply:
            self._pages.publish(job.pages, job.prompt)
        for number, row in enumerate(logits, start=1):
            self.totals.update(written=1)
            if job.write(row) not in piece.tokens[number : min(number + 1, piece.wanted)] or job.finished:
                break
            job.position += 1
        if job.finished:
            self._open.remove(job)
            self._pages.release(job.pages)
            self._room += job.most_pages
            job.done.set()
