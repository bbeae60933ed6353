"""Applies a reply that is code: each statement takes the place of its namesake in the project, or is added.

What a reply leaves out stays as it is. Its copies of code that it was shown, its tests and its examples of use are no
changes. Everything else is applied, or the reply is refused.
"""

import ast
import builtins
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codecot.parsing.answer import find_answer
from codecot.parsing.blocks import Block, find_blocks
from codecot.parsing.statements import Statement, read_prompt, split_statements
from codecot.parsing.syntax import Function, Lexer, dedent, global_names, is_stub, parse, syntax_error, walk_scope
from codecot.usercode import splice
from codecot.usercode.checks import Rules, asks_to_remove
from codecot.usercode.context import Excerpt, Place
from codecot.usercode.edits import NewTexts, Refused, file_named_in, modules_called
from codecot.usercode.project import UserModule
from codecot.usercode.source import Part, Source, Target, is_main_guard, last_names, likeness, source_of, words_of

_BUILT_IN = {*dir(builtins), "__file__"}
_SHOWING = {"print", "pprint", "input", "exit", "pytest", "unittest", "doctest"}
_TEST = re.compile(r"test(_|s?$)|Test")
_ALIKE, _NEARLY_THE_SAME = 0.5, 0.75

_Filed = dict[Statement, UserModule | None]  # each with the file that it is said to be of


def merge_code(answer: str, excerpt: Excerpt, focus: Target | None, rules: Rules) -> NewTexts:
    """Return the new texts of the modules that change. `focus` is what the model was asked for."""
    blocks = dict(_blocks(answer, excerpt))
    statements = [statement for block in blocks for statement in _statements_in(block)]
    if not statements:
        raise Refused("The reply held no code.")
    if focus and focus.part(excerpt.texts).is_empty:
        statements = _with_function_for(focus.part(excerpt.texts), statements)
    elif (last := statements[-1]).block.fenced and last.block.open_ended and last.node and last.binds:
        raise Refused("The reply stops inside its code, so the end may be missing. Close the code block.")
    _require_sound(statements, [test.shown for test in rules.tests])

    sound = {statement: blocks[statement.block] for statement in statements if statement.node}
    # Models leave out decorators and base classes. Only where nothing else differs is that the change itself.
    merge = _Merge(sound, excerpt, focus, rules)
    texts = merge.apply(is_literal=False) or merge.apply(is_literal=True)
    if not texts and focus and not any(statement.name for statement in statements):
        found = (splice.with_lines(focus.part(excerpt.texts), block.text) for block in reversed(blocks))
        texts = next(({focus.module: text} for text in found if text), {})

    known = "\n".join([*texts.values(), *(excerpt.source(module).text for module in excerpt.lines)])
    written = {name for each in sound for name in each.binds}
    defined = _BUILT_IN.union(written, *(part.binds for m in excerpt.lines for part in excerpt.source(m).parts))
    for statement in (each for each in sound if each.block.fenced and not each.name and not each.is_import):
        returns = any(isinstance(node, ast.Return) for node in walk_scope([_part_of(statement).node]))
        line = statement.text.split("\n")[-1].partition("  #")[0].strip()
        # Below the code, a line that uses some function's variables is meant for that function. Above, it explains.
        is_below = any(each.name and each.block.line < statement.block.line for each in sound)
        is_local = is_below and set() < statement.reads - defined <= words_of(known)
        is_loose = (not texts or (is_local and not _calls(statement) & written)) and not _is_example(statement)
        if (returns or is_loose) and line not in known:
            raise Refused(f"This line has no place without the function or class that it belongs in:\n{line}")
    return texts


def _blocks(answer: str, excerpt: Excerpt) -> Iterator[tuple[Block, UserModule | None]]:
    """Find the code, cut where a comment names a file, and give each piece with the file that it is said to be of."""
    found = [Block(answer, 0, fenced=True, open_ended=False)] if parse(answer) else find_blocks(answer)
    for block in [each for each in found if each.fenced] or found:
        above = answer.split("\n")[block.line - 1] if block.line else ""
        pieces: list[tuple[str, list[str]]] = [(file_named_in(above) if len(above.split()) <= 2 else "", [])]
        lexer = Lexer()
        for line in block.text.split("\n"):
            if not lexer.in_string and re.fullmatch(r"# *(?:File: *)?\S+\.py *", line):
                pieces.append((file_named_in(line), []))
            else:
                pieces[-1][1].append(line)
            lexer.feed(line)
        for name, lines in pieces:
            if "".join(lines).strip():
                module = next(iter(modules_called(name, excerpt.files, excerpt)), None) if name else None
                yield replace(block, text="\n".join(lines)), module


def _statements_in(block: Block) -> Iterator[Statement]:
    """Cut a block into statements. A definition keeps the comments at its end, which may stand in for its code."""
    text = dedent(block.text)
    for statement in split_statements(block.text, block):
        notes = re.match(r"(?:\s*?\n[ \t]+#.*)*", text.partition(statement.text)[2])
        yield replace(statement, text=statement.text + notes[0]) if notes and statement.name else statement


def _with_function_for(stub: Part, statements: list[Statement]) -> list[Statement]:
    """Make the stub's function of a reply that has only its body, or that calls it by another name."""
    if stub.owner and any(each.name == stub.top.name and f"def {stub.short_name}(" in each.text for each in statements):
        return statements
    prompt = read_prompt(dedent(stub.text) + "\n")
    known = {name for part in stub.source.parts for name in part.binds}  # an echo of one of these is not the answer
    answer, amended = find_answer(statements, replace(prompt, names=prompt.names | known), stub.short_name)
    if not answer or answer.name != stub.short_name:
        return statements
    # Of several attempts only the best counts, but a property's getter and setter share a name.
    rivals = [each for each in amended if each.name == answer.name and _role(each.node) == _role(answer.node)]
    return [each for each in amended if each is answer or each not in rivals]


def _require_sound(statements: list[Statement], tests: Sequence[str]) -> None:
    """Refuse a definition that is broken, unless it comes again, and a test that differs from the user's."""
    for number, statement in enumerate(statements):
        name = statement.name or "".join(re.findall(r"\A(?:#.*\n)*(\w+) *(?::.*)?=[^=]", statement.text))
        if _TEST.match(name):
            for new in (part for part in Source(statement.text).parts if part.is_function):
                naming = (Source(test) for test in tests if new.short_name in test)
                own = [_code(old)[-1] for test in naming for old in test.named(new.short_name)]
                if own and _code(new)[-1] not in own:
                    raise Refused(f"It changes the test `{new.short_name}`. Leave the tests as they are.")
        elif name and not statement.node and not any(name in later.binds for later in statements[number + 1 :]):
            require_valid(statement.text)


def require_valid(code: str) -> None:
    if error := syntax_error(code):
        lines = code.split("\n")
        line = lines[min(error.lineno or 1, len(lines)) - 1].strip()[:200]
        raise Refused(f"{type(error).__name__} in line {error.lineno or 1}: {error.msg}.\n    {line}")


class _Merge:
    """Finds the places of a reply's statements in the project, and puts them there."""

    def __init__(self, statements: _Filed, excerpt: Excerpt, focus: Target | None, rules: Rules) -> None:
        self._excerpt, self._rules = excerpt, rules
        self._home = focus.module if focus else next(iter(excerpt.lines))
        self._source = excerpt.source(self._home)
        # A new name that the change spells out is wanted, even if nothing uses it yet.
        self._asked_for = words_of(rules.change) - words_of(self._source.text)
        self._focus = focus.part(excerpt.texts) if focus else None
        self._fills_stub = bool(self._focus and self._focus.is_empty)
        own_names = (self._focus.short_name, self._focus.top.name) if self._focus else ()
        imported = {name for each in statements if each.is_import for name in each.binds}
        read_by_focus = {name for each in statements if each.name in own_names for name in each.reads}
        self._needed_by_focus = read_by_focus - imported
        self._statements = self._without_clashes(statements)
        self._echoed = {_code(_part_of(statement))[0] for statement in self._statements}

    def apply(self, is_literal: bool) -> NewTexts:
        """Return the texts that change. If the reply `is_literal`, decorators and bases that it leaves out go."""
        self._is_literal = is_literal
        self._texts: NewTexts = {}
        new = []
        for statement in (each for each in self._statements if not each.is_import):
            part = _part_of(statement)
            if place := self._counterpart(part, self._statements[statement]):
                self._update(*place, part)
            elif not _is_method(part):
                new.append(statement)
            elif self._focus and self._focus.owner:
                self._update_member(self._home, self._focus.owner, part, after=self._focus)
            else:
                raise Refused(f"It has the method `{part.name}` without its class. Write it inside that.")

        # A new statement goes to the file that it is said to be of, or else to the one whose new code needs it.
        wanted = self._wanted(new)
        names = {name for statement in wanted for name in statement.binds}
        needing = [module for module, text in self._texts.items() if names & global_names(text)[0]]
        for statement in wanted:
            module = self._statements[statement] or next(iter(needing), self._home)
            text = splice.with_statement(self._now(module), _part_of(statement), names)
            self._put(module, text, statement.name or "code")
        for statement in (each for each in self._statements if each.is_import):
            self._import(statement)
        return {module: text for module, text in self._texts.items() if text != self._excerpt.source(module).text}

    def _now(self, module: UserModule) -> Source:
        return source_of(self._texts[module]) if module in self._texts else self._excerpt.source(module)

    def _put(self, module: UserModule, text: str, name: str) -> None:
        if text != self._now(module).text:
            if module not in self._excerpt.project.modules:
                title = self._excerpt.project.title(module)
                raise Refused(f"It changes `{name}` in {title}, which is not one of the files that may change.")
            require_valid(text)
            self._texts[module] = text

    def _counterpart(self, new: Part, file: UserModule | None) -> Place | None:
        """Find the part of the project of which `new` is a version: of several, the suspect that it is most like."""

        def rank(place: Place) -> tuple[bool, float, bool]:
            old = place[1]
            is_suspect = old.name in self._rules.suspects and _alike(old, new)
            return is_suspect, likeness(_code(old)[-1], _code(new)[-1]), _is_same_part(old, self._focus)

        excerpt = self._excerpt
        modules = [file] if file else [self._home, *excerpt.lines, *excerpt.holding(new.binds if new.name else ())]
        places = [(m, old) for m in dict.fromkeys(modules) for old in excerpt.source(m).parts if _matches(old, new)]
        places = sorted((place for place in places if self._is_meant(*place, new)), key=rank, reverse=True)
        for module, old in (place for place in places if _is_same_part(place[1], self._focus)):
            # A method may be mended into the very code that a sibling class has.
            if self._fills_stub or (_code(places[0][1]) == _code(new) and rank((module, old))[1] >= _NEARLY_THE_SAME):
                return module, old
        return next(iter(places), None)

    def _is_meant(self, module: UserModule, old: Part, new: Part) -> bool:
        """Whether the model meant `old` by `new`, and has not only chanced on its name."""
        is_seen, own_class = self._excerpt.shows(module, old.heading), self._focus and self._focus.owner
        is_at_hand = module == self._home or old.name in self._source.imported
        if old.name in self._needed_by_focus and not is_at_hand:
            return False  # whatever another file has by that name, the focus cannot reach it
        if _is_same_part(old, self._focus) or (_code(old) == _code(new) and (is_seen or is_at_hand) and not old.owner):
            return True
        if not old.name:
            return is_seen and not old.owner and _code(old)[0] not in self._echoed and _alike(old, new)
        if old.owner:  # the reply has it without its class
            is_near = old.owner.name == own_class.name if own_class else is_seen
            is_member = _is_method(new) or new.name.isupper() or _code(old) == _code(new)
            return is_member and (is_near or (_alike(old, new) and not self._fills_stub))
        if self._fills_stub:
            is_own_helper = new.name in self._shared and not _alike(old, new)
            is_changed = self._excerpt.shows(module, old.body) and not is_own_helper
            return is_seen and (old.is_class or new.is_empty or is_changed)
        return not _is_method(new) and (is_seen or is_at_hand or (old.is_function and _alike(old, new)))

    def _current(self, module: UserModule, old: Part) -> Part:
        """Find a part again after the edits so far."""
        before = [part for part in old.source.named(old.name) if _matches(part, old)]
        now = [part for part in self._now(module).named(old.name) if _matches(part, old)]
        same = [part for part in now if part.text == old.text and not old.name]
        return same[0] if same else now[min(before.index(old), len(now) - 1)] if now else old

    def _update(self, module: UserModule, old: Part, new: Part) -> None:
        """Put `new` in the place of `old`, unless it only repeats that or its outline."""
        if is_stub(new.node) and (new.is_empty or old.is_empty) and not (self._is_literal and "pass" in new.text):
            return
        is_literal = self._is_literal or any(asks_to_remove(self._rules.change, name) for name in old.decorators)
        if splice.rewritten(old, new, is_literal) != old.source.text:
            if self._fills_stub and old.is_function and not self._excerpt.shows(module, old.body):
                raise Refused(f"`{old.name}` exists already, and you have not seen its code. Leave it out.")
            self._put(module, splice.rewritten(self._current(module, old), new, is_literal), old.name)
        previous = None
        for member in new.children if new.is_class else ():
            if member.binds or not isinstance(member.node, ast.Expr | ast.Pass):
                previous = self._update_member(module, old, member, after=previous)

    def _update_member(self, module: UserModule, owner: Part, new: Part, after: Part | None) -> Part:
        """Update or add a member of a class, and return it."""
        for each in (owner, self._current(module, owner)):  # the reply may have added it already
            found = [old for old in each.source.parts if old.owner is each and _matches(old, new)]
            if found := [old for old in found if old.name or _alike(old, new)]:
                old = max(found, key=lambda old: (_is_same_part(old, self._focus), likeness(old.text, new.text)))
                self._update(module, old, new)
                return old
        self._put(module, splice.with_member(each, new, after and self._current(module, after)), owner.name)
        added = [old for old in self._current(module, owner).children if _matches(old, new)]
        if not added:  # Python reads an indent otherwise than we do, as after a form feed
            raise Refused(f"The indent of `{new.name}` is unclear. Indent it with spaces only.")
        return added[0]

    def _wanted(self, new: list[Statement]) -> list[Statement]:
        """Pick the new statements that are meant for the module, and leave those that only try out its code."""
        scopes = [global_names(self._now(module).text) for module in (self._home, *self._texts)]
        needed = {name for reads, binds in scopes for name in reads - binds}
        bound = {name for _, binds in scopes for name in binds}
        # To call one of these at the top level is to try it out.
        on_trial = {each.name for each in self._statements if each.name} | (bound if self._fills_stub else set())
        known = _BUILT_IN | bound | {name for each in self._statements if each.is_import for name in each.binds}
        latest = list({each.name or id(each): each for each in new}.values())

        wanted: list[Statement] = []
        for each in latest * 2:  # twice, since a statement may need one that comes after it
            part, is_use = _part_of(each), _is_example(each) or (not each.name and bool(_calls(each) & on_trial))
            is_asked_guard = is_main_guard(part.node) and re.search(r"\b_*main_*\b", self._rules.change)
            if part.name in self._asked_for or is_asked_guard:
                stands_alone = True
            elif each.name:
                stands_alone = not is_use and not is_stub(each.node)
            elif part.name:
                stands_alone = not is_use and (part.name.isupper() or part.name.startswith("__"))
            else:  # as in `HANDLERS["vat"] = vat`
                has_effect = not isinstance(each.node, ast.Expr) or bool(_calls(each))
                stands_alone = not is_use and has_effect and each.reads - each.binds <= known
            pending = [each] if each not in wanted and (stands_alone or each.binds & needed) else []
            for statement in pending:  # grows, since one helper may need another
                wanted.append(statement)
                known |= statement.binds
                pending += [s for s in latest if s.binds & statement.reads and s not in (*wanted, *pending)]
        return [each for each in latest if each in wanted]

    def _import(self, statement: Statement) -> None:
        """Add each name that a changed file needs, or take it from where the reply now takes it."""
        file, defined = self._statements[statement], {each.name for each in self._statements}
        for module in [file] if file else list(self._texts) or [self._home]:
            source = self._now(module)
            needed = source.uses | {node.value for node in ast.walk(source.tree) if isinstance(node, ast.Constant)}
            match node := statement.node:  # `import *` could replace any of the user's names, so only needed ones come
                case ast.ImportFrom(str(library), [ast.alias("*")]) if library in sys.stdlib_module_names:
                    names = sorted(set(dir(sys.modules.get(library))) & needed - _BUILT_IN)
                    node = ast.ImportFrom(library, [ast.alias(name) for name in names], 0)
            for name, origin, line in splice.imports_in(node):
                is_own = name in defined or origin.startswith(f"{module.short_name}:")
                is_export = module.file.name == "__init__.py" and " ." in line
                is_setting = origin.startswith("__future__:") and not self._fills_stub
                is_asked = name in self._asked_for and "import" in self._rules.change.lower()
                if not is_own and (name in needed or is_asked or is_export or is_setting):
                    self._put(module, splice.with_import(self._now(module), line), name)

    def _without_clashes(self, statements: _Filed) -> _Filed:
        """Rename a helper or import that would take a name which other code of the user's relies on."""
        reads, binds = global_names(self._source.text)
        taken = binds | (reads & _BUILT_IN)
        origins = {(name, origin) for part in self._source.parts for name, origin, _ in splice.imports_in(part.node)}
        written = {part.short_name for statement in statements for part in Source(statement.text).parts}
        others = [part for part in self._source.parts if not part.is_class and part.short_name not in written - {""}]
        # The names that the reply's code uses, and other code of the user's too.
        self._shared = {name for part in others for name in part.uses} & {n for s in statements for n in s.reads}

        clashes = set()
        for part in (_part_of(statement) for statement, file in statements.items() if file in (None, self._home)):
            for name, origin, _ in splice.imports_in(part.node):
                is_other = (name, origin) not in origins and not origin.startswith(f"{self._home.short_name}:")
                if is_other and name not in written and (self._fills_stub or name in self._shared):
                    clashes.add(name)
            if part.name in taken and not _is_method(part) and not self._counterpart(part, None):
                clashes.add(part.name)
        words = taken | words_of(" ".join(statement.text for statement in statements))
        renamed = {}
        for old, file in statements.items():
            names = {name: splice.unused_name(name, words) for name in clashes & taken & (old.reads | old.binds)}
            text = splice.renamed(old.text, names)
            renamed[Statement(text, Source(text).tree.body[0], old.block)] = file
        return renamed


def _part_of(statement: Statement) -> Part:
    # A first line keeps the comments above it from passing for the head of a file.
    return source_of(f"\n{statement.text}").top_parts[0]


def _matches(old: Part, new: Part) -> bool:
    """Whether `new` could be a version of `old`: it has the same name and role, or fills the same slot."""
    kinds = [(part.short_name, part.is_function, part.is_class, part.is_import) for part in (old, new)]
    roles = _role(old.node), _role(new.node)
    return kinds[0] == kinds[1] and (roles[0] == roles[1] or (roles[1] == "" and roles[0] in ("setter", "deleter")))


def _role(node: ast.stmt | None) -> str:
    """Say what tells a statement from its namesakes: a property's setter, an overload, a key, or a call's subject."""
    if isinstance(node, Function):
        decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
        if node.name == "_" or "overload" in last_names(node.decorator_list):
            return f"{decorators} {ast.unparse(node.args)}"
        return "".join(last_names(node.decorator_list) & {"setter", "deleter"})
    match node:
        case ast.Assign([ast.Name(), *_]) | ast.AnnAssign(ast.Name()) | ast.ClassDef() | None:
            return ""
        case ast.Assign([target, *_]) | ast.AugAssign(target):
            return ast.unparse(target)
        case ast.Expr(ast.Call(function, [ast.Constant() as subject, *_])):
            return f"{ast.unparse(function)} {ast.unparse(subject)}"
    return type(node).__name__


def _is_same_part(one: Part, other: Part | None) -> bool:
    return other is not None and (one.name, one.lines, one.text) == (other.name, other.lines, other.text)


def _code(part: Part) -> list[str]:
    """Spell a statement without its layout and comments. A function gives its parameters, and then its body."""
    if isinstance(part.node, Function):
        return [ast.unparse(part.node.args), "\n".join(map(ast.unparse, part.statements))]
    return [ast.unparse(part.node)]


def _alike(old: Part, new: Part) -> bool:
    return likeness(" ".join(_code(old)), " ".join(_code(new))) >= _ALIKE


def _is_method(part: Part) -> bool:
    first = [parameter.arg for parameter in part.node.args.args[:1]] if isinstance(part.node, Function) else []
    return first in (["self"], ["cls"]) or "staticmethod" in part.decorators


def _calls(statement: Statement) -> set[str]:
    return {ast.unparse(node.func) for node in walk_scope([_part_of(statement).node]) if isinstance(node, ast.Call)}


def _is_example(statement: Statement) -> bool:
    """Whether it is a test, or prints an example."""
    node = _part_of(statement).node
    if statement.name:
        return statement.name in ("main", "check") or "pytest" in statement.reads or bool(_TEST.match(statement.name))
    kinds = (ast.Assert, ast.Return) if isinstance(node, ast.If) else (ast.Assert, ast.Return, ast.Raise)
    return is_main_guard(node) or bool(statement.reads & _SHOWING) or any(isinstance(n, kinds) for n in ast.walk(node))
