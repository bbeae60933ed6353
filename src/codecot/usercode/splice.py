"""Puts a model's code into a module's text in the file's own layout, and changes no more lines than it must."""

import ast
import copy
import difflib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from codecot.parsing.syntax import Definition, Function, dedent, is_blank, margin, parse
from codecot.usercode.edits import Refused
from codecot.usercode.source import Part, Source, after_docstring, is_main_guard, moved, names_in, opened, words_of

_END_COMMENT = re.compile(r"""\s+#[^'"]*$""")
_LEAST_LIKENESS = 0.7  # of a line to the one that it replaces


def rewritten(old: Part, new: Part, is_literal: bool = False) -> str:
    """Return the module's text with `new` in the place of `old`. Of a class, this does only the head.

    Comments and a docstring that `new` leaves out stay. So do decorators and base classes, unless it `is_literal`.
    A stub keeps its signature and docstring whatever `new` has.
    """
    if not isinstance(old.node, Definition):
        lines = _lines_of(new, old.margin, old.source)[new.lines.start : new.lines.stop]
        if isinstance(old.node, ast.AnnAssign) and isinstance(new.node, ast.Assign):
            lines[0] = lines[0].replace(old.short_name, f"{old.short_name}: {ast.unparse(old.node.annotation)}", 1)
        if _same([old.node], Source(dedent("\n".join(lines))).tree.body):
            return old.source.text
        return old.source.replacing(old.lines, _with_old_comments(old.text.split("\n"), lines))

    original = old.source.text
    old, new = opened(old), opened(_with_parameters_of(old, new) if old.is_empty else new)
    assert isinstance(old.node, Definition) and isinstance(new.node, Definition)
    ours, theirs = old.source.lines, _lines_of(new, old.margin, old.source)
    old_words, new_words = (" ".join((ast.get_docstring(node) or "").split()) for node in (old.node, new.node))
    docstring = theirs[new.heading.stop : new.body.start]
    if old.is_empty or new_words in old_words:
        docstring = ours[old.heading.stop : old.body.start]

    stop = old.lines.stop if old.statements else _end_of_notes(old)
    body, new_body = ours[old.body.start : stop], theirs[new.body.start : new.lines.stop]
    if not set(theirs[new.lines.stop : _end_of_notes(new)]) <= set(ours[stop : _end_of_notes(old)]):
        new_body = theirs[new.body.start : _end_of_notes(new)]
    if old.is_empty:
        notes = [found[0].strip() for line in body if (found := re.search(r"""^\s*#.*|#[^'"]*$""", line))]
        body = [old.margin + old.source.step + note for note in notes] + new_body
    elif old.is_function and (is_literal or not _same(old.statements, new.statements)):
        body = _with_old_comments(body, new_body)
    text = old.source.replacing(range(old.lines.start, stop), _heading(old, new, theirs, is_literal) + docstring + body)
    return original if text == old.source.text else text


def with_member(owner: Part, new: Part, after: Part | None) -> str:
    """Add a member to a class: `after` another, or else an attribute below the attributes and a method at the end."""
    owner = opened(owner)
    attributes = [member for member in owner.children if not isinstance(member.node, Definition)]
    fitting = [member for member in owner.children if after and member.text == after.text]
    fitting = fitting or (owner.children if isinstance(new.node, Definition) else attributes)
    line = fitting[-1].lines.stop if fitting else owner.body.start
    lines = _lines_of(new, owner.children[0].margin, owner.source)[new.with_comments.start : new.lines.stop]
    return owner.source.replacing(range(line, line), [""] * isinstance(new.node, Definition) + lines)


def with_statement(source: Source, new: Part, companions: set[str]) -> str:
    """Add a top-level statement above the first that uses it or its `companions`, but below what it needs."""
    parts = source.top_parts
    users = [part for part in parts if new.binds and (part.uses & companions - part.binds or part.binds & new.binds)]
    index = parts.index(users[0]) if users else len(parts) - bool(parts and is_main_guard(parts[-1].node))
    outline = copy.deepcopy(new.node)  # without the bodies of its functions, which run only later
    for function in (node for node in ast.walk(outline) if isinstance(node, Function)):
        function.body = []
    needs = names_in(outline, ast.Load)
    index = max([index, *(parts.index(part.top) + 1 for part in source.parts if not part.owner and part.binds & needs)])

    lines = _lines_of(new, "", source)[new.with_comments.start : new.lines.stop]
    neighbours = parts[index : index + 1] or parts[-1:]
    gap = ["", ""] * any(isinstance(part.node, Definition) for part in [new, *neighbours])
    if index < len(parts):
        line = parts[index].with_comments.start
        return source.replacing(range(line, line), lines + gap)
    return "\n".join([source.text.rstrip("\n"), *gap, *lines, ""]).lstrip("\n" * (not parts))


def imports_in(node: ast.AST | None) -> Iterator[tuple[str, str, str]]:
    """Take an import apart. Yield each name that it binds, what that stands for, and a line that imports only it."""
    for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
        name = (alias.asname or alias.name).partition(".")[0]
        if isinstance(node, ast.ImportFrom):
            line = ast.unparse(ast.ImportFrom(node.module, [alias], node.level))
            yield name, f"{(node.module or '').rpartition('.')[2]}:{alias.name}", line
        else:
            yield name, alias.name if alias.asname else name, ast.unparse(ast.Import([alias]))


def with_import(source: Source, line: str) -> str:
    """Add the import of one name below the leading imports, or put it in the place of another of that name."""
    [(name, origin, _)] = imports_in(Source(line).tree.body[0])
    binders = [part for part in source.parts if name in part.binds and not part.owner]
    known = [each for part in binders for each in imports_in(part.node)]
    is_there = any(own == line or (its == origin and ":" in origin) for _, its, own in known)
    if is_there or not all(part.is_import for part in binders):
        return source.text
    if name != "*" and origin not in [its for _, its, _ in known] and binders and not binders[0].parent:
        rest = copy.deepcopy(binders[0].node)
        assert isinstance(rest, ast.Import | ast.ImportFrom)
        rest.names = [alias for alias in rest.names if (alias.asname or alias.name).partition(".")[0] != name]
        return source.replacing(binders[0].lines, [ast.unparse(rest)] * bool(rest.names) + [line])

    parts = source.top_parts
    count = len(parts) - len(after_docstring(source.tree))
    while count < len(parts) and parts[count].is_import and not origin.startswith("__future__"):
        count += 1
    if not count:
        start = parts[0].with_comments.start if parts else 0
        return source.replacing(range(start, start), [line] if parts and parts[0].is_import else [line, "", ""])
    last = parts[count - 1]
    follows_import = last.is_import and "__future__" not in last.text
    return source.replacing(range(last.lines.stop, last.lines.stop), [line] if follows_import else ["", line])


def with_lines(function: Part, block: str) -> str | None:
    """Put some lines in the place of those of the function's body that are most like their first and their last."""
    lines, new, body = function.source.lines, dedent(block).strip("\n").split("\n"), function.body

    def most_like(line: str, among: range) -> int | None:
        codes = [_code(lines[number]).strip() for number in among]
        alike = difflib.get_close_matches(_code(line).strip(), codes, 1, _LEAST_LIKENESS)
        return among[codes.index(alike[0])] if alike else None

    start = most_like(new[0], body)
    end = None if start is None else most_like(new[-1], range(start, body.stop))
    if (start is None or end is None) and re.search(r"^return\b", "\n".join(new), re.M) and len(new) >= len(body) > 0:
        start, end = body.start, body.stop - 1  # it is the whole body
    if start is None or end is None:
        return None
    new = moved(new, ("", margin(lines[start])), (Source(dedent(block)).step, function.source.step))
    text = function.source.replacing(range(start, end + 1), _with_old_comments(lines[start : end + 1], new))
    return text if parse(text) and not _same([Source(text).tree], [function.source.tree]) else None


def renamed(code: str, new_names: Mapping[str, str]) -> str:
    """Rename variables throughout a statement, and what it defines or imports. Attributes and strings stay."""
    if not new_names:
        return code
    tree = Source(code).tree
    statement = tree.body[0]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        for alias, (name, _, _) in zip(statement.names, list(imports_in(statement)), strict=True):
            if name in new_names:
                alias.name, alias.asname = alias.name if alias.asname else name, new_names[name]
        return ast.unparse(statement)

    own_name = getattr(statement, "name", None)
    places: list[tuple[int, int, int]] = []  # a line, a column in bytes, and how many of the words there are names
    for node in ast.walk(tree):
        match node:
            case ast.Name() | ast.arg():
                places.append((node.lineno, node.col_offset, 1))
            case ast.Global(names) | ast.Nonlocal(names):
                places.append((node.lineno, node.col_offset, 1 + len(names)))
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called)) if called == own_name:  # it calls itself
                places += [(keyword.lineno, keyword.col_offset, 1) for keyword in node.keywords if keyword.arg]
    places += [(statement.lineno, 0, 2 + isinstance(statement, ast.AsyncFunctionDef))] if own_name else []
    lines = code.split("\n")
    for line, column, count in sorted(set(places), reverse=True):
        start = len(lines[line - 1].encode()[:column].decode(errors="ignore"))
        rest = re.sub(r"\w+", lambda word: new_names.get(word[0], word[0]), lines[line - 1][start:], count=count)
        lines[line - 1] = lines[line - 1][:start] + rest
    return "\n".join(lines)


def unused_name(name: str, taken: Collection[str]) -> str:
    return next(new for number in range(2, len(taken) + 3) if (new := f"{name}_{number}") not in taken)


def _with_parameters_of(stub: Part, new: Part) -> Part:
    """Give the parameters that the model renamed the user's names back."""
    assert isinstance(stub.node, Function) and isinstance(new.node, Function)
    ours, theirs = _parameters(stub.node), _parameters(new.node)
    missing, extra = ([name for name in one if name not in other] for one, other in ((ours, theirs), (theirs, ours)))
    for one, other in ((missing, extra), (extra, missing)):
        if one[:1] in (["self"], ["cls"]) and len(one) > len(other):  # a method written as a function, or the reverse
            del one[0]
    defaults = [_defaults(function) for function in (stub.node, new.node)]
    differing = [name for name, value in defaults[1].items() if defaults[0].get(name, value) != value]
    if unfit := extra[len(missing) :] or differing:
        what = "changes the default of" if unfit is differing else "adds the parameter"
        signature = f"{stub.short_name}({ast.unparse(stub.node.args)})"
        raise Refused(f"It {what} {unfit[0]}. The signature must stay {signature}.")
    # The function's own variables give way to the user's parameters.
    words = words_of(new.text)
    names = {name: unused_name(name, words) for name in missing[: len(extra)]} | dict(zip(extra, missing, strict=False))
    return Source(renamed(dedent(new.text), names)).top_parts[0]


def _parameters(function: Function) -> dict[str, ast.arg]:
    every = function.args
    return {p.arg: p for p in (*every.posonlyargs, *every.args, every.vararg, *every.kwonlyargs, every.kwarg) if p}


def _defaults(function: Function) -> dict[str, str]:
    every = function.args
    pairs = [*zip([*every.posonlyargs, *every.args][::-1], every.defaults[::-1], strict=False)]
    keywords = zip(every.kwonlyargs, every.kw_defaults, strict=True)
    return {parameter.arg: ast.unparse(value) for parameter, value in [*pairs, *keywords] if value}


def _heading(old: Part, new: Part, theirs: list[str], is_literal: bool) -> list[str]:
    """Choose the lines of the decorators and of the signature, each from `old` unless `new` changes them."""
    assert isinstance(old.node, Definition) and isinstance(new.node, Definition)
    ours = old.source.lines
    decorators, signature = ours[old.lines.start : old.node.lineno - 1], ours[old.node.lineno - 1 : old.heading.stop]
    written = theirs[new.lines.start : new.node.lineno - 1]
    if old.is_empty:
        return decorators + (written if new.decorators.isdisjoint(old.decorators) else []) + signature
    if (written or is_literal) and not _same(old.node.decorator_list, new.node.decorator_list):
        decorators = written

    filled = copy.deepcopy(new.node)  # with what the model left out of the signature
    if isinstance(old.node, Function) and isinstance(filled, Function):
        for name, parameter in _parameters(filled).items():
            parameter.annotation = parameter.annotation or _parameters(old.node).get(name, parameter).annotation
        filled.returns = filled.returns or old.node.returns
    elif isinstance(old.node, ast.ClassDef) and isinstance(filled, ast.ClassDef) and not is_literal:
        filled.bases, filled.keywords = filled.bases or old.node.bases, filled.keywords or old.node.keywords
    if _signature(filled) != _signature(old.node):
        signature = [old.margin + _signature(filled)]
        if _signature(filled) == _signature(new.node):
            signature = theirs[new.node.lineno - 1 : new.heading.stop]
    return decorators + signature


def _signature(definition: Definition) -> str:
    bare = copy.copy(definition)
    bare.body, bare.decorator_list = [], []
    return ast.unparse(bare).strip()


def _with_old_comments(old: list[str], new: list[str]) -> list[str]:
    """Models drop comments and blank lines. A line of code that stays gets back those that went with it."""
    ours, theirs = _commented(old), _commented(new)
    known, lines = {line.strip() for line in old}, []
    old_code, new_code = ([_code(group[-1]) for group in groups] for groups in (ours, theirs))
    matcher = difflib.SequenceMatcher(None, old_code, new_code, autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        pairs = list(zip(ours[start:end], theirs[new_start:new_end], strict=False))
        if kind == "equal":
            for own, group in pairs:
                has_new_comment = any("#" in line and line.strip() not in known for line in group)
                lines += group if has_new_comment else own
            continue
        if pairs and len(theirs[new_start]) == 1 and end - start <= new_end - new_start:
            lines += ours[start][:-1]
        for own, group in pairs if end - start == new_end - new_start else ():
            if (comment := _END_COMMENT.search(own[-1])) and "#" not in group[-1] and not group[-1].endswith("\\"):
                group[-1] += comment[0]
        lines += [line for group in theirs[new_start:new_end] for line in group]
    # What looked like a comment may have been inside a string.
    trees = [Source("\n".join(["if 1:" * bool(margin(_commented(new)[0][-1])), *each])).tree for each in (lines, new)]
    return lines if _same(trees[:1], trees[1:]) else new


def _commented(lines: list[str]) -> list[list[str]]:
    """Group each line of code with the comments and blank lines above it."""
    ends = [number for number, line in enumerate(lines, start=1) if not is_blank(line) or number == len(lines)]
    return [lines[start:end] for start, end in itertools.pairwise([0, *ends])]


def _code(line: str) -> str:
    return _END_COMMENT.sub("", line.rstrip()).replace('"', "'")


def _end_of_notes(function: Part) -> int:
    """Find where a function ends with the comments below its last statement, such as "the rest is unchanged"."""
    lines, stop = function.source.lines, function.lines.stop
    for number in range(stop, len(lines)):
        if lines[number].strip():
            if not is_blank(lines[number]) or len(margin(lines[number])) <= len(function.margin):
                break
            stop = number + 1
    return stop


def _lines_of(part: Part, indent: str, source: Source) -> list[str]:
    """Indent all the lines of the part's text, so that it stands at `indent` and has the steps of `source`."""
    return moved(part.source.lines, (part.margin, indent), (part.source.step, source.step))


def _same(one: Sequence[ast.AST], other: Sequence[ast.AST]) -> bool:
    return list(map(ast.dump, one)) == list(map(ast.dump, other))
