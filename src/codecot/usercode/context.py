"""Picks what the model sees of a project: small files whole, and otherwise the lines that matter most.

The lines are shown exactly as the files have them, so that an edit can quote them.
"""

import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codecot.models.model import Model
from codecot.parsing.syntax import Definition
from codecot.usercode.project import Texts, UserModule, import_roots, neighbours
from codecot.usercode.source import Part, Source, is_called, is_main_guard, source_of, words_of

# About 2,500 tokens, which leaves room for examples, feedback and a reply in a context of 8,192.
USUAL_CHARACTERS, _USUAL_CONTEXT = 8000, 8192
MOST_CHARACTERS = 40_000  # more would mostly raise the bill
_GAP_CHARACTERS = 16  # what the mark of a gap is reckoned to take
_MOST_FILES_SEARCHED = 30  # for one purpose; a name such as `run` is in every file
_MOST_CALLERS = 3

Place = tuple[UserModule, Part]
Detail = Callable[[Part], Iterable[int]]  # which of a part's lines to show


def prompt_characters(context_tokens: int | None) -> int:
    """Work out how much code a request may show to a model with this context."""
    return min((context_tokens or _USUAL_CONTEXT) * USUAL_CHARACTERS // _USUAL_CONTEXT, MOST_CHARACTERS)


def shortest_context(model: Model) -> int | None:
    """Every model of a ladder gets the same prompt, so that must fit them all."""
    return min(filter(None, (each.context_tokens() for each in model.peers)), default=None)


def whole(part: Part) -> Iterable[int]:
    return part.with_comments


def signature(part: Part) -> Iterable[int]:
    """A definition's heading, or all of another short statement."""
    return part.heading if isinstance(part.node, Definition) else part.lines if len(part.text) < 200 else ()


def summary(part: Part) -> Iterable[int]:
    """Its signature and a short docstring. A class adds its members, and the code of its constructor."""
    docstring = range(part.heading.stop, part.body.start)
    lines = [*signature(part), *(docstring if len(docstring) <= 4 else ())]
    for member in part.children if part.is_class else ():
        if member.name and "overload" not in member.decorators:
            lines += code(member) if member.short_name == "__init__" else signature(member)
    return lines


def code(part: Part) -> Iterable[int]:
    """All of it but a long docstring."""
    return [*summary(part), *(itertools.chain(*map(code, part.children)) if part.is_class else part.body)]


@dataclass(frozen=True)
class Project:
    """The modules that may change, the files around them, and how many characters of it all a request may show."""

    modules: Sequence[UserModule]
    characters: int = USUAL_CHARACTERS

    @cached_property
    def neighbours(self) -> list[UserModule]:
        return list(neighbours(self.modules))

    def title(self, module: UserModule) -> str:
        """Give a short name that tells the file from the others, and is the same wherever the project lies."""
        root = next((root for root in self._roots if module.file.is_relative_to(root)), module.file.parent)
        return module.file.relative_to(root).as_posix()

    @cached_property
    def _roots(self) -> list[Path]:
        first = {root for module in self.modules for root in module.import_roots[:1] or [module.file.parent]}
        return [Path(os.path.commonpath(list(first))), *import_roots(self.modules)]


class Excerpt:
    """The lines of a version that a request shows. Each method adds what it can while there is `room`."""

    def __init__(self, project: Project, texts: Texts, room: int) -> None:
        self.project, self.texts, self.room = project, texts, room
        self.lines: dict[UserModule, set[int]] = {}
        self._whole: set[UserModule] = set()

    @property
    def files(self) -> list[UserModule]:
        return [*self.project.modules, *self.project.neighbours]

    @property
    def is_partial(self) -> bool:
        """Whether there is more that the model could ask to see."""
        return any(each not in self._whole and re.search(r"(?m)^(def |class |\w+ =)", each.text) for each in self.files)

    def source(self, module: UserModule) -> Source:
        return source_of(module.text_in(self.texts))

    def shows(self, module: UserModule, lines: Iterable[int]) -> bool:
        text, shown = self.source(module).lines, self.lines.get(module, ())
        return all(number in shown or not text[number].strip() for number in lines)

    def holding(self, words: Collection[str], form: str = r"\b(?:{})\b") -> list[UserModule]:
        """List the files in which one of the words stands in this form, those that are shown first."""
        pattern = re.compile(form.format("|".join(map(re.escape, sorted(words)))), re.MULTILINE)
        found = (each for each in dict.fromkeys([*self.lines, *self.files]) if pattern.search(each.text_in(self.texts)))
        return list(itertools.islice(found, _MOST_FILES_SEARCHED if words else 0))

    def definitions(self, names: Collection[str], *, members: bool = False) -> list[Place]:
        """Find the functions, classes and constants with these names, and with `members` those of classes too."""
        short_names = {name.rpartition(".")[2] for name in names}
        files = self.holding(short_names, r"(?:\bdef +|\bclass +|^[ \t]*(?=\w+ *[:=]))(?:{})\b")
        return [
            (module, part)
            for module in files
            for part in self.source(module).parts
            if part.short_name in short_names and (members or not part.owner) and "overload" not in part.decorators
            if any(is_called(part.name, name) or is_called(f"{module.name}.{part.name}", name) for name in names)
        ]

    def show(self, module: UserModule, lines: Iterable[int], *, must: bool = False, spare: int = 0) -> bool:
        """Show the lines under the headings of what they stand in, if they `must` or would leave `spare` room."""
        source, wanted = self.source(module), set(lines)
        enclosing = source.top_parts
        while enclosing := [part for part in enclosing if not wanted.isdisjoint(part.lines)]:
            for part in enclosing:  # half of an `if` or a `try` would not be Python
                wanted.update(part.lines if not part.name and len(part.lines) < 60 else part.heading)
            enclosing = [child for part in enclosing for child in part.children]
        new = wanted - self.lines.get(module, set())
        size = sum(len(source.lines[number]) + 1 + _GAP_CHARACTERS * (number + 1 not in wanted) for number in new)
        if new and (must or size <= self.room - spare):
            self.room -= size
            self.lines.setdefault(module, set()).update(new)
            return True
        return not new

    def show_all(self, places: Iterable[Place], *details: Detail, share: float = 1.0) -> None:
        """Show each detail of all the places in turn, within a `share` of the room that is left."""
        spare = self._beyond(share)
        for detail, (module, part) in itertools.product(details, places):
            if self.room - spare > _GAP_CHARACTERS:
                self.show(module, detail(part), spare=spare)

    def show_file(self, module: UserModule, but: Iterable[Part] = (), share: float = 1.0) -> bool:
        """Show a file whole, `but` for some parts, if it fits."""
        lines = set(range(len(self.source(module).lines))).difference(*map(whole, but))
        if fits := self.show(module, lines, spare=self._beyond(share)):
            self._whole.add(module)
        return fits

    def show_line(self, module: UserModule, number: int) -> bool:
        """Show a line with enough lines around it for a SEARCH block that occurs only once."""
        lines = [line.strip() for line in self.source(module).lines]
        text = "\n".join(["", *lines, ""])
        for distance in range(2, 40):
            around = range(max(number - distance, 0), min(number + distance + 1, len(lines)))
            quoted = "\n".join(["", *lines[around.start : around.stop], ""])
            if text.find(quoted) == text.rfind(quoted):
                break
        return self.show(module, around)

    def show_imports(self, module: UserModule, share: float = 1.0) -> None:
        self.show_all([(module, part) for part in self.source(module).top_parts if part.is_import], whole, share=share)

    def show_surroundings(self, module: UserModule, part: Part, hints: set[str]) -> None:
        """Show what a part needs: its file if that is small, its class, what it and `hints` name, and its callers."""
        source, words = self.source(module), words_of(part.text) - part.binds
        self.show_file(module, but=_distractions(part), share=0.7)
        self.show_imports(module, share=0.3)
        self.show_all([(module, part.owner)] if part.owner else [], summary, share=0.4)

        defined = {name for each in source.parts for name in each.binds}
        bases = self._bases(module, part)
        relatives = [(module, each) for each in source.parts if each.owner in (None, part.owner) and each.name]
        relatives += [(file, member) for file, base in bases for member in base.children]
        named = [place for place in relatives if place[1].binds & (words | part.binds) and not place[1].is_empty]
        foreign = self.definitions(words & (source.imported | part.uses - defined))
        named += [place for place in foreign if place[0] != module]
        self.show_all(named, signature, summary, share=0.3)
        self.show_all(bases, signature, summary, share=0.3)
        self.show_all(self.definitions(hints - part.top.binds), summary, share=0.3)
        self.show_all(named, code, share=0.5)

        files = [each for each in self.holding(part.binds) if each == module or part.top.name in each.text]
        functions = [(file, each) for file in files for each in self.source(file).parts if each.is_function]
        callers = [place for place in functions if place[1].uses & part.binds and place[1].text != part.text]
        self.show_all(sorted(callers, key=lambda place: len(place[1].text))[:_MOST_CALLERS], code, share=0.5)

    def show_rest(self, module: UserModule, part: Part) -> None:
        """Fill the room with the rest of the part's file, the nearest first."""
        parts = self.source(module).top_parts
        hidden = _distractions(part)
        rest = [(module, each) for each in parts if each not in hidden and not each.is_import]
        rest.sort(key=lambda place: abs(place[1].lines.start - part.lines.start))
        # What a file defines or imports for itself and then never uses is most likely there for the missing code.
        used = self.source(module).uses
        exported = [words_of(each.text) for each in parts if each.name == "__all__"]
        internal = (p for p in rest if (p[1].name not in exported[0] if exported else p[1].name.startswith("_")))
        unused = [place for place in internal if place[1].name not in used]
        unused += self.definitions({name for each in parts if each.is_import for name in each.binds} - used)
        self.show_all(rest, signature, share=0.6)
        self.show_all([*unused, *((module, member) for member in part.top.children)], summary, code, share=0.7)
        self.show_all(rest, summary, whole)

    def text(self, last: Place | None = None, between: str = "") -> str:
        """Write out the lines, file by file. Small models look for their task at the end, so `last` goes there."""
        files = sorted(self.lines, key=lambda module: bool(last and module == last[0]))
        has_titles = bool(files[1:] or between or self.project.modules[1:] or not last)
        pieces = []
        for module in files:
            title, shown = f"# {self.project.title(module)}\n" * has_titles, self.lines[module]
            if last and module == last[0]:
                own = shown.intersection(whole(last[1].top))
                parts = [_written(self.source(module), lines, marks_gaps=False) for lines in (shown - own, own)]
                pieces += [between, title + "\n\n\n".join(filter(None, parts))]
            else:
                pieces.append(title + _written(self.source(module), shown, marks_gaps=not last))
        return "\n\n\n".join(filter(None, pieces)) + "\n"

    def changes_in(self, texts: Texts) -> str:
        """Write out the definitions in which `texts` differ, as a reply would: with file names only if needed."""
        changed, pieces = Excerpt(self.project, texts, 0), []
        for module in (each for each in self.project.modules if each.text_in(texts) != each.text_in(self.texts)):
            for part in changed.source(module).changed_since(self.source(module)):
                changed.show(module, part.heading if part.is_class else [*part.heading, *part.body], must=True)
        for module, shown in changed.lines.items():
            title = f"# {self.project.title(module)}\n" if self.project.modules[1:] else ""
            pieces.append(f"{title}{_written(changed.source(module), shown, marks_gaps=False)}\n")
        return "\n".join(pieces)

    def _beyond(self, share: float) -> int:
        """The room that must stay free if only a `share` of it may be used."""
        return int(max(self.room, 0) * (1 - share))

    def _bases(self, module: UserModule, part: Part) -> list[Place]:
        """List the project's classes that a method's class derives from, the nearest first."""
        classes = [(module, part.owner)] if part.owner else []
        for _, each in classes:  # grows
            for name in sorted(each.bases):
                found = [place for place in self.definitions([name]) if place[1].is_class and place not in classes]
                classes += found[:1]
        return classes[1:]


def _distractions(part: Part) -> list[Part]:
    """A stub is shown without the main block and unrelated stubs, which tempt the model to write those too."""
    others = [other for other in part.source.top_parts if part.is_empty and other is not part.top]
    stubs = [other for other in others if other.is_empty and not other.decorators and other.name not in part.text]
    return stubs + [other for other in others if is_main_guard(other.node)]


def _written(source: Source, shown: set[int], marks_gaps: bool) -> str:
    """Write the shown lines. A definition of which only the heading is shown gets `...` for its body."""
    hollow = {
        part.heading.stop: f"{part.margin}{source.step}..."
        for part in source.parts
        if isinstance(part.node, Definition) and part.lines.start in shown
        if shown.isdisjoint(range(part.heading.stop, part.lines.stop)) and part.heading != part.lines
    }
    lines = []
    for is_shown, group in itertools.groupby(range(len(source.lines)), shown.__contains__):
        numbers = list(group)
        if is_shown or not any(source.lines[number].strip() for number in numbers):
            lines += [source.lines[number] for number in numbers]
        elif numbers[0] in hollow:
            lines.append(hollow[numbers[0]])
        elif marks_gaps:
            lines.append(f"# ... lines {numbers[0] + 1} to {numbers[-1] + 1} are not shown")
        elif not source.lines[min(numbers[-1] + 1, len(source.lines) - 1)]:  # blank lines on both sides of a gap
            lines = "\n".join(lines).rstrip("\n").split("\n")
    return "\n".join(lines).strip("\n")
