"""The pages of the key-value cache, and which of them a new prompt can share."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from network import PAGE, Network

Tokens = tuple[int, ...]


class Pages:
    def __init__(self, network: Network, count: int) -> None:
        self._network = network
        self._idle = dict.fromkeys(range(count))  # the longest idle comes first
        self._users: Counter[int] = Counter()
        self._after: defaultdict[Tokens, dict[Tokens, int]] = defaultdict(dict)  # earlier tokens, its own: the page
        self._names: dict[int, tuple[Tokens, Tokens]] = {}

    def longest_prefix(self, tokens: Sequence[int]) -> tuple[list[int], int]:
        """Takes pages that hold the start of `tokens`, and says how many tokens that is."""
        taken: list[int] = []
        while True:
            start = len(taken) * PAGE
            known, wanted = self._after.get(tuple(tokens[:start]), {}), tuple(tokens[start : start + PAGE])
            if len(wanted) < PAGE or wanted not in known:
                break
            taken.append(self._use(known[wanted]))
        shared, source = max(((_common_start(own, wanted), page) for own, page in known.items()), default=(0, 0))
        if shared:
            taken.append(self.fresh())
            self._network.copy_page(source, taken[-1])
        return taken, start + shared

    def fresh(self) -> int:
        page = self._use(next(iter(self._idle)))
        if page in self._names:
            earlier, own = self._names.pop(page)
            del self._after[earlier][own]
            if not self._after[earlier]:
                del self._after[earlier]
        return page

    def publish(self, pages: Sequence[int], tokens: Sequence[int]) -> None:
        for number, page in enumerate(pages):
            earlier, own = tuple(tokens[: number * PAGE]), tuple(tokens[number * PAGE : (number + 1) * PAGE])
            if own and page not in self._names and own not in self._after[earlier]:
                self._after[earlier][own], self._names[page] = page, (earlier, own)

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):
            self._users[page] -= 1
            if not self._users[page]:
                self._idle = {**self._idle, page: None} if page in self._names else {page: None, **self._idle}

    def _use(self, page: int) -> int:
        self._idle.pop(page, None)
        self._users[page] += 1
        return page


def _common_start(one: Tokens, other: Tokens) -> int:
    pairs = list(zip(one, other, strict=False))
    return next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))
