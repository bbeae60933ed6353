"""Chooses which parts of a project the model sees beside the function that it works on."""

import ast
from collections.abc import Iterator

from codecot.parsing.syntax import Function
from codecot.usercode.context import Detail, Excerpt, Part, words_of
from codecot.usercode.functions import is_empty, last_names


def show_surroundings(excerpt: Excerpt, part: Part, test_words: set[str], *, fills_up: bool = True) -> None:
    """Fills the room that is left with what a function needs. What it and its tests refer to comes first.

    Without `fills_up` it stops at that, for a function whose body already shows what it needs.
    """
    own, words = part.file, words_of(part.text) - part.names
    elsewhere = [file for file in excerpt.files.values() if file is not own]
    imported = {name for each in own.parts if each.is_import for name in each.names}
    defined = {name for each in own.parts for name in each.names}
    words |= {word for owner in part.owners for word in last_names(getattr(owner.node, "bases", []))}
    # Another stub has nothing to offer yet, and tempts the model to write that too.
    rest = [p for p in own.parts if p is not part.top and (p.names & words or not _is_stub(p))]
    rest.sort(key=lambda other: abs(other.node.lineno - part.node.lineno))
    siblings = [member for member in (part.owner.members if part.owner else ()) if member.names]

    # Its own class, and the imports that say what is at hand.
    excerpt.show_all([member for member in siblings if "__init__" in member.names], Detail.CODE, share=0.3)
    excerpt.show_all([each for each in own.parts if each.is_import], Detail.WHOLE, share=0.3)
    excerpt.show_all(siblings, Detail.SIGNATURE, share=0.3)

    bases = list(_bases(excerpt, part))
    named = [member for member in siblings if member.names & words]
    named += [member for base in bases for member in base.members if member.names & (words | part.names)]
    named += [each for each in rest if each.names & words and each not in bases]
    named += [
        each for each in excerpt.definitions(words & (imported | part.uses - defined), elsewhere) if each not in bases
    ]
    excerpt.show_all(named, Detail.SUMMARY, share=0.3)
    excerpt.show_all(bases, Detail.SUMMARY, share=0.3)

    if not fills_up:
        excerpt.show_all([*named, *excerpt.definitions(test_words - part.top.names)], Detail.SUMMARY, Detail.CODE)
        return

    # What the file defines or imports and then never uses is most likely there for the missing code.
    used = {name for each in own.parts if not each.is_import for name in each.uses}
    exported = [words_of(each.text) for each in own.parts if "__all__" in each.names]
    internal = defined - exported[0] if exported else {name for name in defined if name.startswith("_")}
    unused = [each for each in rest if each.names & internal - used and not each.is_import]
    unused += excerpt.definitions(imported - used, elsewhere)
    excerpt.show_all([each for each in rest if not each.is_overload], Detail.SIGNATURE, share=0.6)
    excerpt.show_all([*unused, *excerpt.definitions(test_words - part.top.names)], Detail.SUMMARY, share=0.4)
    excerpt.show_all(named, Detail.CODE, share=0.5)
    excerpt.show_all(sorted(_callers(excerpt, part), key=lambda each: len(each.text))[:3], Detail.CODE, share=0.5)

    excerpt.show_all([*unused, *siblings], Detail.CODE, share=0.7)
    excerpt.show_all([part.top, *named, *unused, *bases], Detail.WHOLE)
    excerpt.show_all([each for each in rest if not each.members], Detail.SUMMARY)
    excerpt.show_all(rest, Detail.SUMMARY, Detail.WHOLE)


def _bases(excerpt: Excerpt, part: Part) -> Iterator[Part]:
    """The project's classes that a method's class derives from, the nearest first."""
    classes = [part.owner] if part.owner else []
    for each in classes:  # grows
        names = last_names(getattr(each.node, "bases", []))
        found = excerpt.definitions(names, [each.file])
        found += excerpt.definitions(names - {name for base in found if base is not each for name in base.names})
        for base in dict.fromkeys(found):
            if base not in classes and isinstance(base.node, ast.ClassDef):
                classes.append(base)
                yield base


def _callers(excerpt: Excerpt, part: Part) -> Iterator[Part]:
    for file in excerpt.files.values():
        if part.names & file.words and (file is part.file or part.top.names & file.words):
            for each in (inner for top in file.parts for inner in top.walk()):
                if isinstance(each.node, Function) and each is not part and each.uses & part.names:
                    yield each


def _is_stub(part: Part) -> bool:
    return isinstance(part.node, Function) and is_empty(part.node) and not part.node.decorator_list
