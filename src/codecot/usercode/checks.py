"""The checks that every version passes before a test sees it, whichever command asked for it."""

import ast
import builtins
import difflib
import doctest
import io
import itertools
import re
import tokenize
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pyflakes import checker, messages

from codecot.parsing.syntax import Definition, dedent
from codecot.pipeline.special_cases import copied_from_test
from codecot.usercode.source import Part, Source, is_called, is_main_guard, is_placeholder, likeness, names_in, words_of
from codecot.usercode.splice import imports_in
from codecot.usercode.testing.suite import UserTest

_UNDEFINED = (messages.UndefinedName, messages.UndefinedLocal, messages.UndefinedExport)
_SKIPS = re.compile(r"(?:pytest|mark|unittest)(?:\.| import )(?:skip|xfail)\w*|\b[sS]kipTest|PYTEST_\w+|'pytest'")
# What vanished decides. Such words only take the benefit of the doubt from a comment.
_SAYS_UNCHANGED = re.compile(r"\.\.\.|\u2026|\b(?:unchanged|omitted|rest of|as before|existing code)\b", re.I)
_NOTE_AS_DOCSTRING = re.compile(rf"(?=['\"]{{3}}.*['\"]{{3}}$).*(?:{_SAYS_UNCHANGED.pattern})", re.I)
_ASKS_FOR_STUB = re.compile(r"\b(?:stubs?|abstract|no-?op|NotImplementedError|Protocol|overloads?)\b|\.\.\.", re.I)

_VERBS = (
    r"(?:remov|delet|renam|replac|merg|inlin|mov|combin|eliminat|consolidat)(?:e|es|ing)"
    r"|drop|split|fold|convert|turn|get rid of"
)
# What follows one of these is a place or a result, not the thing that goes: "remove the crash in mean".
_END_OF_OBJECT = (
    r"in|inside|within|from|with|by|to|into|on|at|as|for|so|because|since|when|if|that|which|but|then|while|not"
    r"|(?<!definition )(?<!definitions )(?<!all )of|except|keep\w*|leav\w+|use|using|call|update|fix|add|make|change"
)
_ORDER = re.compile(rf"\b(?:{_VERBS})\b(?=(.*?)(?:\b(?:{_END_OF_OBJECT})\b|[.;!?](?:\s|$)|$))", re.I | re.M)
_NEGATED = re.compile(r"(?:\b(?:not|never|without|instead of|rather than)|n['\u2019]t)\s+(?:\w+\s+(?:or\s+)?)?$", re.I)
_IS_NEEDLESS = re.compile(r"\b(?:is|are) (?:unused|dead|obsolete|redundant|never|no longer|not (?:used|needed))", re.I)
_PASSIVE = r"[`'\"()]*(?: \w+)? (?:is|are|(?:should|must|can|will) be) (?:removed|deleted|dropped|renamed|inlined)\b"
# "Replace mean's loop" and "remove the mean check" are about a part of mean.
_PART = r"[`()]*(?:['\u2019]s\b| (?:\w+ )?(?:bug|check|loop|call|body|formula|calculation|computation|logic)s?\b)"
_RESHAPING = re.compile(rf"\b(?:{_VERBS}|wrap|group)\b|snake.?case|camel.?case|PEP.?8", re.I)
_DELETING = re.compile(r"\b(?:(?:remov|delet|eliminat)(?:e|ing)|drop|get rid of|simplify|no longer|stop)\b", re.I)


@dataclass(frozen=True)
class Rules:
    """What a version was asked to do, and so what it may do."""

    change: str = ""  # in words, which may ask for something to go
    only: Sequence[str] = ()  # if there are any, no other function may change
    tests: Sequence[UserTest] = ()  # the user's
    test_texts: Sequence[str] = ()  # what else holds the values of a test, such as its error
    suspects: Collection[str] = ()  # the names of the functions that failing tests run
    suspect_lines: Collection[str] = ()  # the text of each line that those run; deleting one may be the fix


def objection(before: Source, after: Source, rules: Rules, *, is_edit: bool = False) -> str | None:
    """Say why a new version of a module is refused, in words for the model.

    A reply that `is_edit` quoted the lines that it deletes, so it has not merely forgotten them.
    """
    altered, written = before.changed_since(after), after.changed_since(before)
    objections = itertools.chain(
        _changed_tests(altered, written, rules),
        _beyond_bounds(before, after, rules.only) if rules.only else (),
        _lost_definitions(before, after, rules),
        _lost_code(before, after, rules, is_edit),
        _cheats(before, written, rules),
    )
    return next(objections, None)


def undefined_name(before: Source, after: Source) -> str | None:
    """Say which name the new version uses although nothing defines it. The user's own slips are not held against it."""
    found = list(_undefined(after))
    known = {name for name, _ in _undefined(before)} if found else set()
    for name, line in found:
        if name not in known:
            return f"It uses `{name}`, which nothing defines at that point:\n{after.lines[line - 1].strip()[:200]}"
    return None


def _undefined(source: Source) -> Iterator[tuple[str, int]]:
    """Yield each name that nothing defines, with the line that uses it."""
    tree = Source(source.text).tree  # a copy, since pyflakes alters it
    for message in checker.Checker(tree, withDoctest=False).messages:
        if isinstance(message, _UNDEFINED):
            yield message.message_args[0], message.lineno
    # `self.f()` is undefined too in a class that inherits nothing, where the module has no other use for `f`.
    classes = [part for part in source.parts if part.is_class and not part.bases]
    for part in classes if not re.search(r"setattr|__getattr|__dict__|Mixin", source.text) else ():
        for node in ast.walk(part.node):
            match node:
                case ast.Call(ast.Attribute(ast.Name("self"), name)) if not name.startswith("__"):
                    if not re.search(rf"(?<!self\.)\b{name}\b|\b{name}\b(?!\()", source.text):
                        yield f"self.{name}", node.lineno


def asks_to_remove(change: str, name: str) -> bool:
    """Whether `name` itself is what `change` removes, renames or replaces."""
    mention = rf"(?<!\w){re.escape(name)}(?!\w|\.\w|{_PART})"
    return bool(re.search(mention + _PASSIVE, change)) or any(re.search(mention, thing) for thing in _objects(change))


def may_remove(change: str) -> bool:
    """Whether `change` may make a definition go, or turn up under another name."""
    return bool(_RESHAPING.search(change))


def _objects(change: str) -> Iterator[str]:
    """Yield what each verb of removal applies to. In "old is unused, so remove it" that is the words before it."""
    for order in _ORDER.finditer(change):
        before = change[: order.start()]
        if not _NEGATED.search(before):
            sentence = re.split(r"\.\s|\n", before.rstrip(". \n"))[-1]
            is_pronoun = re.match(r"\s*(?:it|them|both)\b", order[1], re.I)
            yield sentence if is_pronoun and _IS_NEEDLESS.search(sentence) else order[1]


def _changed_tests(altered: list[Part], written: list[Part], rules: Rules) -> Iterator[str]:
    """Tests, fixtures and doctests may never change."""
    names = {test.function.rpartition("::")[2] for test in rules.tests}
    for old in altered if rules.tests else ():
        is_test = old.is_function and (old.short_name in names or "fixture" in old.decorators)
        if any(is_called(name, old.name) for name in names if "." in name):  # as pytest names a doctest
            is_test |= not any(_examples(old) <= _examples(new) for new in written if new.name == old.name)
        if is_test:
            yield f"It changes the test `{old.name}`. Leave the tests as they are."


def _beyond_bounds(before: Source, after: Source, only: Sequence[str]) -> Iterator[str]:
    """Beside the named functions there may be new imports and helpers, if no name changes its meaning by them."""

    def meanings(source: Source) -> dict[str, str]:
        defined = {part.name: "defined here" for part in source.parts if part.name}
        return defined | {name: origin for part in source.parts for name, origin, _ in imports_in(part.node)}

    written = after.changed_since(before)
    helpers = {name for part in written for name in part.uses - part.binds}
    for part in [*before.changed_since(after), *(part for part in written if part.short_name not in helpers)]:
        if not part.is_import and not any(is_called(part.name, name) for name in only):
            what = part.name or part.text.strip().partition("\n")[0]
            yield f"It changes `{what}`, but only {_listed(only)} may change. Leave everything else as it is."

    old, new = dict.fromkeys(dir(builtins), "built in") | meanings(before), meanings(after)
    others = [p for p in before.parts if not p.children and not any(is_called(p.name, name) for name in only)]
    used = {name for part in others for name in names_in(part.node, ast.Load)}
    if names := sorted(name for name in used & old.keys() & new.keys() if old[name] != new[name]):
        yield f"It changes what {_listed(names)} means to other code, but only {_listed(only)} may change."


def _examples(part: Part) -> set[tuple[str, str]]:
    docstring = ast.get_docstring(part.node) if isinstance(part.node, Definition) else None
    try:
        return {(example.source, example.want) for example in doctest.DocTestParser().get_examples(docstring or "")}
    except ValueError:  # its indentation is uneven
        return set()


def _lost_definitions(before: Source, after: Source, rules: Rules) -> Iterator[str]:
    """Models abridge a long module, and the result still compiles."""
    old, new = _definitions(before), _definitions(after)
    spellings = {_spelling(name) for name in new if name not in old}

    def is_asked(name: str) -> bool:
        aliases = (name, "__name__", "main block", "main guard") if name == "__main__" else [old[name].short_name]
        return any(asks_to_remove(rules.change, alias) for alias in aliases)

    def may_go(name: str) -> bool:
        own, last_line = old[name].short_name, old[name].text.rpartition("\n")[2].strip()
        owner = new.get(name.rpartition(".")[0]) if own.startswith("__") else None  # only its class can use it
        is_idle = own.startswith("_") and not own.endswith("__") and own not in (owner or after).uses
        cleans_up = any(re.search(r"\b(?:unused|dead|unreferenced)\b", thing, re.I) for thing in _objects(rules.change))
        has_moved = _spelling(name) in spellings and (may_remove(rules.change) or bool(rules.tests))
        is_suspect = old[name].owner and old[name].is_function and last_line in rules.suspect_lines
        return is_asked(name) or has_moved or bool(is_suspect) or (is_idle and (cleans_up or own in before.uses))

    gone = [name for name in old if name not in new and name not in after.imported]
    if lost := [name for name in gone if name.rpartition(".")[0] not in gone and not may_go(name)]:
        yield f"These definitions vanished: {_listed(lost)}. Keep them."
    hollow = [name for name in old if name in new and new[name].is_empty and not old[name].is_empty]
    if not _ASKS_FOR_STUB.search(rules.change) and (hollow := [name for name in hollow if not is_asked(name)]):
        yield f"The code of {_listed(hollow)} was replaced by a placeholder. Write it out."


def _definitions(source: Source) -> dict[str, Part]:
    named = (("__main__" if is_main_guard(part.node) else part.name, part) for part in source.parts)
    return {".".join([name, *part.decorators & {"setter", "deleter"}]): part for name, part in named if name}


def _spelling(name: str) -> str:
    return name.rpartition(".")[2].replace("_", "").lower()


def _listed(names: Sequence[str]) -> str:
    shown = ['the `if __name__ == "__main__"` block' if name == "__main__" else f"`{name}`" for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "")


@dataclass(frozen=True)
class _Piece:
    """The least that a reply can leave out: a simple statement, the first line of a block, or an entry of a table."""

    code: str
    kind: str
    nodes: Sequence[ast.AST]
    line: int
    within: str  # the name of the part that it stands in
    is_in_function: bool

    @property
    def is_placeholder(self) -> bool:
        return self.kind == "text" or any(map(is_placeholder, self.nodes))


def _pieces(body: Sequence[ast.AST], within: str = "", is_in_function: bool = False) -> Iterator[_Piece]:
    for number, node in enumerate(body):
        fields = dict(ast.iter_fields(node))
        blocks = [fields.pop(name, []) for name in ("body", "handlers", "cases", "orelse", "finalbody")]
        if entries := _entries(fields.get("value")):
            del fields["value"]
        head = [each for value in fields.values() for each in (value if isinstance(value, list) else [value])]
        nodes = [each for each in head if isinstance(each, ast.AST)] if entries or any(blocks) else [node]

        kind = type(node).__name__
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            kind = "text" if number else "docstring"
        name = getattr(node, "name", None) or "".join(names_in(node, ast.Store) if kind.endswith("Assign") else ())
        place = (within if is_in_function else f"{within}.{name}"), is_in_function
        line = getattr(node, "lineno", None) or getattr(nodes[0], "lineno", 1)  # a `case` has none of its own
        yield _Piece(f"{kind} {name} {' '.join(map(ast.unparse, nodes))}", kind, nodes, line - 1, *place)
        for entry in entries:
            yield _Piece(": ".join(map(ast.unparse, entry)), "entry", entry, entry[0].lineno - 1, *place)
        for block in blocks:
            yield from _pieces(block, place[0], is_in_function or kind.endswith("FunctionDef"))


def _entries(table: object) -> list[list[ast.expr]]:
    """Cut a table into its entries, those of the tables inside it included."""
    match table:
        case ast.Dict(keys, values):
            pairs = [([key] if key else [], value) for key, value in zip(keys, values, strict=True)]
            return [[*key, *entry] for key, value in pairs for entry in _entries(value) or [[value]]]
        case ast.List(items) | ast.Set(items) | ast.Tuple(items):
            return [[item] for item in items]
        case ast.Call(ast.Name("dict"), [], keywords):
            return [[keyword.value] for keyword in keywords]
        case ast.Call(_, [inner], []):  # as in `frozenset({...})`
            return _entries(inner)
    return []


def _lost_code(before: Source, after: Source, rules: Rules, is_edit: bool) -> Iterator[str]:
    """Find code that vanished with nothing in its place but a comment or a placeholder.

    Outside functions, where tests seldom notice, even that is not needed: a table's entries may not just be forgotten.
    """
    old, new = ([p for p in _pieces(source.tree.body) if p.kind != "docstring"] for source in (before, after))
    matcher = difflib.SequenceMatcher(None, [p.code for p in old], [p.code for p in new], autojunk=False)
    hunks = [(old[i:j], range(start, end)) for kind, i, j, start, end in matcher.get_opcodes() if kind != "equal"]
    added = [new[number] for _, numbers in hunks for number in numbers]
    arrived, takes_stubs = {piece.code for piece in added}, _ASKS_FOR_STUB.search(rules.change)
    if _ellipses(after) > _ellipses(before) and not takes_stubs:
        yield "A `...` stands in for code. Write the code out."

    remaining = {piece.within for piece in new}  # a definition that vanished whole is judged by its name
    old_comments, comments = _comments(before), _comments(after)
    written = Counter(comments.values()) - Counter(old_comments.values())
    for removed, numbers in hunks:
        yield from _abridgements(removed, new[numbers.start : numbers.stop], before, after)
        gone = [p for p in removed if p.within in remaining and p.code not in arrived and not p.is_placeholder]
        gone, replaced, fresh = _paired(gone, [new[number] for number in numbers if not new[number].is_placeholder])
        if not gone or _is_reworked(gone, replaced, added, new):
            continue
        first = new[numbers.start - 1].line if numbers.start else 0
        last = new[numbers.stop].line if numbers.stop < len(new) else len(after.lines)
        # The user's own comment stands in too, if it is all that is left of the guards below it.
        errors = {before.lines[piece.line].strip() for piece in gone if piece.kind == "Raise"}
        label = old_comments.get(gone[0].line - 1) if errors else None
        nearby = [text for line, text in comments.items() if first <= line <= last]
        stand_ins = [text for text in nearby if written[text] or text == label]
        stand_ins += [after.lines[new[n].line].strip() for n in numbers if new[n].is_placeholder and not takes_stubs]
        stand_ins += [text for text in _new_lines(after, range(first, last), before) if _NOTE_AS_DOCSTRING.match(text)]

        lines = list(dict.fromkeys(before.lines[piece.line].strip() for piece in gone))
        words = {word for piece in gone for word in _words(piece)}
        is_asked = _DELETING.search(rules.change) or any(asks_to_remove(rules.change, word) for word in words)
        is_only_change = bool(rules.tests) and len(hunks) == 1 and not replaced  # then it is the fix, if it works
        # Among many new lines a comment is about those, unless an error or an entry is missing.
        is_plain = all(piece.is_in_function and piece.kind not in ("Raise", "entry") for piece in gone)
        is_rewritten = len(fresh) >= len(gone) or (is_plain and len(fresh + replaced) >= max(2, len(gone)))
        is_meant = is_asked or is_rewritten or (is_only_change and set(lines) <= set(rules.suspect_lines))
        quoted = "\n".join(line[:200] for line in lines[:5])
        for text in stand_ins:
            if _SAYS_UNCHANGED.search(text) or not is_meant:
                yield f"`{text[:200]}` stands in for code that vanished. Write this out:\n{quoted}"
        # A fix has no reason to drop an error that no failing test raises.
        drops_error = rules.tests and errors - set(rules.suspect_lines) and all(p.kind != "Raise" for p in added)
        is_free = gone[0].is_in_function and not drops_error
        if not (is_meant or is_edit or is_free or (is_only_change and len(gone) == 1)):
            yield f"This code vanished. Keep it, or delete it with a SEARCH/REPLACE block:\n{quoted}"


def _abridgements(old: list[_Piece], new: list[_Piece], before: Source, after: Source) -> Iterator[str]:
    """Find a note inside a statement that has shrunk, such as a call, a condition or a long string."""
    was, now = (Counter(re.findall(r"\w+", " ".join(piece.code for piece in pieces))) for pieces in (old, new))
    for node in (node for piece in new for node in piece.nodes if isinstance(node, ast.stmt | ast.expr)):
        lines = range(node.lineno - 1, (node.end_lineno or node.lineno) - 1)
        for text in _new_lines(after, lines, before) if (was - now).total() > 1 else ():
            note = "".join(re.findall(r"(?:^(?:\.\.\.|--|\u2026)|(?<!\S)#).*", text))
            ends_bracket = after.lines[lines.stop - 1].strip() == note and after.lines[lines.stop].strip()[:1] in ")]}"
            has_shrunk = (now - Counter(words_of(note))).total() < was.total()
            if note and has_shrunk and (ends_bracket or _SAYS_UNCHANGED.search(note)):
                yield f"`{note[:200]}` stands in for code that vanished. Write the whole statement out."


def _new_lines(after: Source, lines: range, before: Source) -> list[str]:
    return [text for number in lines if (text := after.lines[number].strip()) not in before.text]


def _ellipses(source: Source) -> int:
    nodes = (node for part in source.parts if part.is_function and not part.is_empty for node in ast.walk(part.node))
    return sum(isinstance(node, ast.Expr) and is_placeholder(node) for node in nodes)


def _paired(old: list[_Piece], new: list[_Piece]) -> tuple[list[_Piece], list[_Piece], list[_Piece]]:
    """Return the old pieces that have no successor among the new, those that have one, and the new that are none."""
    gone, replaced, fresh = [piece for piece in old if not piece.kind.startswith("Import")], [], []
    for piece in new:
        if kin := [other for other in gone if (other.kind, other.within) == (piece.kind, piece.within)]:
            replaced.append(max(kin[:50], key=lambda other: likeness(other.code, piece.code)))
            gone.remove(replaced[-1])
        else:
            fresh.append(piece)
    return gone, replaced, fresh


def _is_reworked(gone: list[_Piece], replaced: list[_Piece], added: list[_Piece], new: list[_Piece]) -> bool:
    """Whether the `added` code does the work of what is `gone`, as `sum(xs)` does that of a loop."""
    variables = {name for each in gone if each.is_in_function for n in each.nodes for name in names_in(n, ast.Store)}
    dead = variables.difference(*(_words(each) for each in new if each.within == gone[0].within))
    needed = set().union(*(_words(each, dead) for each in gone))
    gained = set().union(*map(_words, added)).difference(*map(_words, replaced))
    if 2 * len(needed & gained) >= len(needed) and (needed or dead):
        return True
    # Or else it has all their words, and new ones. That is too little for a guard, which often has no word of its own.
    now, before = (words_of(" ".join(each.code for each in pieces)) for pieces in (added, replaced))
    is_guard = any(each.kind in ("Return", "Raise", "Assert", "Break", "Continue", "entry") for each in gone)
    return not is_guard and bool(now - before) and all(any(word.startswith(old) for word in now) for old in needed)


def _words(piece: _Piece, dead: Collection[str] = ()) -> set[str]:
    """List the names and values that tell what a piece does, which `dead` variables and plain built-ins do not."""
    words = set()
    for node in (inner for outer in piece.nodes for inner in ast.walk(outer)):
        match node:
            case ast.Attribute(value, word) if getattr(value, "id", None) not in dead:
                words.add(word)
            case ast.Name(word) if word not in dead and not (word.islower() and hasattr(builtins, word)):
                words.add(word)
            case ast.Constant(value) if piece.kind == "entry" or value not in (0, 1, None, ""):
                words.add(value if isinstance(value, str) else repr(value))
    return words


def _comments(source: Source) -> dict[int, str]:
    tokens = tokenize.generate_tokens(io.StringIO(source.text).readline)
    return {token.start[0] - 1: token.string.strip() for token in tokens if token.type == tokenize.COMMENT}


def _cheats(before: Source, written: list[Part], rules: Rules) -> Iterator[str]:
    """Find new code that gets round a test: it skips it, or answers it from memory."""
    tests = [*(test.shown for test in rules.tests), *rules.test_texts]
    constants = [p for p in written if p.name and not p.is_function and not p.is_class and not before.named(p.name)]
    # A new constant is judged with the function that uses it, whose docstring may call for its values.
    in_use = {name for part in written if part.is_function for name in part.uses}
    for part in (part for part in written if not part.children and not (part in constants and part.name in in_use)):
        old = "\n".join(dedent(each.text) for each in before.named(part.name)) if part.name else ""
        skips = [word for word in _SKIPS.findall(ast.unparse(part.node)) if word.strip("'") not in (old or before.text)]
        if skips and not re.search(r"skip|xfail|pytest", rules.change, re.I):
            yield f"It uses `{skips[0]}` to get round a test. Make the code work instead."
        task = f"{rules.change}\n{ast.get_docstring(before.tree)}"
        new = "\n".join(dedent(each.text) for each in [part, *(c for c in constants if c.name in part.uses)])
        if line := copied_from_test(tests, before=old, after=new, task=task):
            yield f"It hard-codes a test's values:\n{line[:200]}\nWrite code that is right for every input."
