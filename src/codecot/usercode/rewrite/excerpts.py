"""Picks the lines of large files that a step or a goal concerns. Edits quote them, so they stay exact."""

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from codecot.parsing.syntax import Definition, first_line
from codecot.usercode.context import words_of
from codecot.usercode.rewrite.removals import asks_to_remove
from codecot.usercode.source import last_line, members, source_of
from codecot.usercode.writing.existing import constant_of

_USUAL_CHARACTERS = 5000  # for what a request only may concern; what it names is shown even beyond that
_OUTLINE_CHARACTERS = 9000
_IMPORT_CHARACTERS = 800
_FEW_LINES = 3  # an ordinary word that so few lines hold says where to look
_QUOTED = re.compile(r"`([^`\n]{2,})`|\"([^\"\n]{2,})\"|(?<!\w)'([^'\n]{2,})'")
_LOOKS_LIKE_CODE = re.compile(r"_|[a-z][A-Z]")
_SWEEPING = re.compile(r"\b(all|every|each|throughout|everywhere|whole)\b", re.IGNORECASE)

_Lines = list[tuple[str, int]]  # by the file's name and a number from 0


@dataclass(frozen=True)
class _Named:
    """A function, class or constant."""

    file: str
    name: str
    owner: str
    node: ast.stmt

    @property
    def lines(self) -> _Lines:
        return [(self.file, number) for number in range(first_line(self.node), last_line(self.node) + 1)]

    @property
    def heading(self) -> tuple[str, int]:
        return self.file, self.node.lineno - 1


class ShownLines:
    """The lines of `files` that `request` concerns, in at most `most` characters. A plan gets an `outline` too."""

    def __init__(self, files: Mapping[str, str], request: str, most: int, *, outline: bool = False) -> None:
        self.numbers: dict[str, set[int]] = {name: set() for name in files}
        self._lines = {name: text.removesuffix("\n").split("\n") for name, text in files.items()}
        self._named = [each for name, text in files.items() for each in _named_in(name, source_of(text).tree.body, "")]
        self._headings: defaultdict[tuple[str, int], _Lines] = defaultdict(list)
        for each in self._named:
            for line in each.lines[1:]:
                self._headings[line].append(each.heading)
        self._used = 0

        needed, likely = self._concerned(request)
        self.is_focused = bool(needed or likely) and not (_SWEEPING.search(request) and not needed)
        everything = [(name, number) for name, lines in self._lines.items() for number in range(len(lines))]
        usual = min(most, _OUTLINE_CHARACTERS if outline else _USUAL_CHARACTERS)
        self.is_whole = self._add(everything, usual if self.is_focused else most)
        for lines in needed:
            if not self._add(lines, min(most, self._used + _OUTLINE_CHARACTERS) if outline else most):
                likely.append(lines[:30])
        self._add_each(likely, min(most, max(usual * 2 // 3, self._used + 1000)))
        self._add_each(self._imports(files), min(most, self._used + _IMPORT_CHARACTERS))
        if outline or not self.is_focused:
            by_depth = sorted(self._named, key=lambda each: bool(each.owner))
            self._add_each(([each.heading] for each in by_depth), usual if self.is_focused else min(most, 2 * usual))

    def __str__(self) -> str:
        shown = []
        for name, lines in self._lines.items():
            shown.append(f"\n# {name}")
            for is_shown, group in itertools.groupby(range(len(lines)), self.numbers[name].__contains__):
                numbers = list(group)
                if is_shown or not any(lines[number].strip() for number in numbers):
                    shown += [lines[number] for number in numbers]
                else:
                    shown.append(f"# ... lines {numbers[0] + 1} to {numbers[-1] + 1} are not shown")
        return "\n".join(shown).lstrip("\n") + "\n"

    def _concerned(self, request: str) -> tuple[list[_Lines], list[_Lines]]:
        """What the request names or quotes, and what it only shares a rare word with. The surest come first."""
        words = words_of(request)
        quoted = [text for found in _QUOTED.findall(request) for text in found if text]
        spelled = {word for word in words if _LOOKS_LIKE_CODE.search(word)} | words_of(" ".join(quoted))
        spelled |= words_of(" ".join(re.findall(r"\w+\.\w+|\w+\(|\b[Ii]n \w+[,:]", request)))
        named = [each for each in self._named if each.name in words]
        in_named_class = {each.name for each in named if each.owner in words}
        named = [each for each in named if each.name not in in_named_class or each.owner in words]
        named.sort(key=lambda each: -len(words & words_of(self._text(each.lines))))
        classes = [each for each in named if isinstance(each.node, ast.ClassDef)]
        namesakes = {name: list(group) for name, group in itertools.groupby(sorted(named, key=_name), _name)}
        sure = [each for each in named if each not in classes and each is namesakes[each.name][0]]
        sure = [each for each in sure if each.name in spelled or each.owner in words or len(sure) == 1]

        numbers = [int(number) - 1 for number in re.findall(r"\blines? (\d{1,7})\b", request, re.IGNORECASE)]
        needed = [self._around(name, number, 10) for name in self._lines for number in numbers]
        needed += [each.lines for each in sure]
        for name in namesakes:  # a name that goes must go everywhere
            needed += self._holding(rf"\b{name}\b") if asks_to_remove(request, name) else []
        for text in quoted:
            needed += found if len(found := self._holding(re.escape(text))) <= 4 * _FEW_LINES else []
        alone = [each for each in classes if not any(member.owner == each.name for member in sure)]
        needed += [each.lines for each in alone if len(self._text(each.lines)) <= _USUAL_CHARACTERS]

        likely = [each.lines for each in named if each not in classes]
        members_of = [each for each in self._named if each.owner in {one.name for one in alone}]
        members_of.sort(key=lambda each: -len(words & words_of(self._text(each.lines))) - 9 * (each.name == "__init__"))
        likely += [[each.heading] for each in members_of] + [each.lines for each in members_of]
        found_by_word = {word: self._holding(rf"\b{word}\b") for word in sorted(words) if len(word) > 3}
        for word, found in sorted(found_by_word.items(), key=lambda item: (len(item[1]), -len(item[0]))):
            is_telling = len(found) <= _FEW_LINES and not needed
            likely += found if is_telling or (word in spelled and len(found) <= 4 * _FEW_LINES) else []
        return [lines for lines in needed if lines], likely

    def _holding(self, pattern: str) -> list[_Lines]:
        search = re.compile(pattern).search
        return [
            self._around(name, n, 2)
            for name, lines in self._lines.items()
            for n, line in enumerate(lines)
            if search(line)
        ]

    def _around(self, name: str, number: int, reach: int) -> _Lines:
        return [(name, n) for n in range(max(0, number - reach), min(number + reach + 1, len(self._lines[name])))]

    def _imports(self, files: Mapping[str, str]) -> Iterator[_Lines]:
        for name, text in files.items():
            for node in source_of(text).tree.body if self.numbers[name] else ():
                if isinstance(node, ast.Import | ast.ImportFrom):
                    yield _Named(name, "", "", node).lines

    def _text(self, lines: Iterable[tuple[str, int]]) -> str:
        return "".join(f"{self._lines[name][number]}\n" for name, number in lines)

    def _add(self, lines: _Lines, limit: int) -> bool:
        """With the headings of the definitions that they stand in, if all that stays within `limit` characters."""
        wanted = {*lines, *(heading for line in lines for heading in self._headings[line])}
        new = {(name, number) for name, number in wanted if number not in self.numbers[name]}
        gaps = sum((name, number - 1) not in new for name, number in new)
        size = len(self._text(new)) + 40 * gaps
        if self._used + size > limit:
            return False
        self._used += size
        for name, number in new:
            self.numbers[name].add(number)
        return True

    def _add_each(self, groups: Iterable[_Lines], limit: int) -> None:
        for lines in groups:
            self._add(lines, limit)


def _name(each: _Named) -> str:
    return each.name


def _named_in(file: str, body: list[ast.stmt], owner: str) -> Iterator[_Named]:
    for node in members(body):
        if isinstance(node, Definition):
            yield _Named(file, node.name, owner, node)
            yield from _named_in(file, node.body, node.name) if isinstance(node, ast.ClassDef) else ()
        elif not owner and (constant := constant_of(node)):
            yield _Named(file, constant[0], owner, node)
