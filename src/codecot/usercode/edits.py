"""Applies a reply that names the lines to replace: in SEARCH/REPLACE blocks, or in a unified diff."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from codecot.errors import CodeCoTError
from codecot.parsing.syntax import Lexer, margin
from codecot.usercode.context import Excerpt
from codecot.usercode.project import UserModule
from codecot.usercode.source import moved

_OPENING = re.compile(r"\s*<{4,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"={4,9}\s*")
_CLOSING = re.compile(r"\s*>{4,9} ?REPLACE\s*")
_DIFF_START = re.compile(r"\s*```(diff|patch|udiff)\s*|@@( .*)?@@.*")
_FORM = "<<<<<<< SEARCH\nthe old lines\n=======\nthe new lines\n>>>>>>> REPLACE"

_EXACT, _OTHER_INDENT, _WITHIN_A_LINE = range(3)  # how loosely an edit matches

NewTexts = dict[UserModule, str]  # of the modules that a reply changes


class Refused(CodeCoTError):
    """A reply cannot be applied whole, or its version fails a check. The message is for the model and the user."""


class _Edit(NamedTuple):
    file: str  # empty where the reply names none
    readings: list[tuple[list[str], list[str]]]  # the old lines and the new; a heading's underline looks like a divider
    line: int | None = None  # where a diff says that it is


def holds_edits(answer: str) -> bool:
    """Whether an edit starts anywhere but inside a string of the answer's code."""
    lexer, is_fenced = Lexer(), False
    for line in answer.split("\n"):
        if not lexer.in_string and (_OPENING.fullmatch(line) or _DIFF_START.fullmatch(line)):
            return True
        if not lexer.in_string and line.lstrip().startswith("```"):
            is_fenced = not is_fenced
        elif is_fenced:
            lexer.feed(line)
    return False


def apply_edits(answer: str, excerpt: Excerpt) -> NewTexts:
    """Return the new texts of the modules that the edits concern. Each edit must fit exactly one place."""
    edits = list(_read_blocks(answer))
    if edits and list(_read_diff(without_blocks(answer))):
        raise Refused("It has both SEARCH/REPLACE blocks and a diff. Write every change one way.")
    edits = edits or list(_read_diff(answer))
    files: dict[UserModule, list[str]] = {}
    shown: dict[UserModule, list[bool]] = {}
    project = excerpt.project
    in_sight = [module for module in project.modules if module in excerpt.lines]
    for number, edit in enumerate(edits):
        modules = modules_called(edit.file, project.modules, excerpt) if edit.file else in_sight or project.modules
        if not modules:
            names = ", ".join(map(project.title, in_sight))
            raise Refused(f"{edit.file} is not one of the files that may change: {names}.")
        by_fit = defaultdict(list)  # the least key fits best: the likeliest reading, then the closest match, and so on
        for module in modules:
            lines = files.setdefault(module, list(excerpt.source(module).lines))
            shown.setdefault(module, [line in excerpt.lines.get(module, ()) for line in range(len(lines))])
            for reading, (old, new) in enumerate(edit.readings):
                for looseness, start, fitted in _places(old, new, lines, excerpt.source(module).step):
                    span = slice(start, start + len(old))
                    is_unseen = not all(shown[module][span])
                    by_fit[reading, looseness, start != edit.line, is_unseen].append((module, span, fitted))
        quoted = "\n".join(edit.readings[0][0][:6])
        if not by_fit:
            names = " or ".join(map(project.title, modules[:3]))
            raise Refused(f"These SEARCH lines are not in {names}. Copy them exactly, with no gap:\n{quoted}")
        places = by_fit[min(by_fit)]
        if len(places) > edits[number:].count(edit):  # the same edit may be given once for each place
            raise Refused(
                f"These SEARCH lines occur {len(places)} times. Add the lines around them, and name the file:\n{quoted}"
            )
        module, span, new = places[0]
        files[module][span], shown[module][span] = new, [True] * len(new)
    return {module: "\n".join(lines) for module, lines in files.items()}


def without_blocks(answer: str) -> str:
    return re.sub(r"(?ms)^[ \t]*<{4,9} ?SEARCH.*?^[ \t]*>{4,9} ?REPLACE", "", answer)


def file_named_in(line: str) -> str:
    """Find the name of a file at the end of a line, whatever marks surround it."""
    word = line.strip().rpartition(" ")[2].strip("`*#:").removeprefix("./")
    return word if re.fullmatch(r"[\w./-]+\.py", word) else ""


def modules_called(name: str, modules: Collection[UserModule], excerpt: Excerpt) -> list[UserModule]:
    """A reply may give more of a file's path than the model was shown, or less."""
    titles = {module: excerpt.project.title(module) for module in modules if name.endswith(module.file.name)}
    alike = [module for module, title in titles.items() if title.endswith(f"/{name}") or name.endswith(f"/{title}")]
    return [module for module, title in titles.items() if title == name] or alike


def _read_blocks(answer: str) -> Iterator[_Edit]:
    file, depth = "", 0  # the code of an edit may itself hold the marks of one
    block: list[str] = []
    dividers: dict[tuple[bool, bool], list[int]] = defaultdict(list)
    for line in answer.split("\n"):
        opens, closes = bool(_OPENING.fullmatch(line)), bool(_CLOSING.fullmatch(line))
        if not depth and closes:
            raise Refused(f"An edit lacks its <<<<<<< SEARCH line. Write each like this:\n{_FORM}")
        if not depth:
            file, depth, block = file_named_in(line) or file, int(opens), []
            dividers.clear()
        elif depth := depth + opens - closes:
            if _DIVIDER.fullmatch(line):  # one of seven signs is the likeliest, and a quoted edit is never cut in two
                is_odd, is_quoted = len(line.strip()) != 7, depth > 1
                dividers[is_odd, is_quoted].append(len(block))
            block.append(line)
        elif dividers:  # the longest SEARCH that the file has is the one that was meant
            yield _Edit(file, [(block[:n], block[n + 1 :]) for n in reversed(dividers[min(dividers)])])
        else:
            raise Refused(f"An edit lacks its ======= line. Write each like this:\n{_FORM}")
    if depth:
        raise Refused(f"An edit lacks its >>>>>>> REPLACE line. Write each like this:\n{_FORM}")


def _read_diff(answer: str) -> Iterator[_Edit]:
    """Read each hunk as one edit. Models get line numbers wrong, so those only choose among equal places."""
    file, start = "", None
    hunk: list[str] | None = None
    for line in [*answer.split("\n"), "```"]:
        is_header = line.startswith(("--- ", "+++ ")) and bool(re.match(r"\S+\.\w+|/dev/null", line[4:]))
        if hunk is not None and not is_header and line[:1] in ("", " ", "+", "-", "\\"):
            hunk.append(line)
            continue
        lines = "\n".join(hunk or ()).strip("\n").split("\n")
        old, new = ([each[1:] for each in lines if each[:1] in ("", " ", sign)] for sign in "-+")
        if old != new and not old:
            raise Refused(f"The diff does not show where its new lines go. Write each edit like this:\n{_FORM}")
        if old != new:
            yield _Edit(file, [(old, new)], start)
        file = line[4:].partition("\t")[0].strip() if is_header else file
        start = int(found[1]) - 1 if (found := re.match(r"@@ \S+ \+(\d{1,9})", line)) else None
        hunk = [] if (is_header and line.startswith("+")) or _DIFF_START.fullmatch(line) else None


def _places(old: list[str], new: list[str], lines: list[str], step: str) -> Iterator[tuple[int, int, list[str]]]:
    """Find the old lines. Yield how loosely they match, where they start, and the new lines as they would go there."""
    has_tabs = "\t" in "".join(map(margin, [*old, *new]))
    wanted, bare = [line.strip() for line in old], [line.strip() for line in lines]
    first = next((number for number, line in enumerate(wanted) if line), 0)
    starts = (
        start for start, line in enumerate(bare) if line == wanted[0] and bare[start : start + len(old)] == wanted
    )
    for start in starts if old else [len(lines) - (lines[-1] == "")]:  # with no old lines, the new go at the end
        own = [line.rstrip() for line in lines[start : start + len(old)]]
        if own == [line.rstrip() for line in old]:
            has_other_step = step == "\t" and not has_tabs and not any(map(margin, old))
            yield _EXACT, start, moved(new, ("", ""), ("    ", step)) if has_other_step else new
            continue
        # Models move a method's lines to the left edge, and write spaces for tabs. The new lines move back too.
        margins = margin(old[first]), margin(own[first])
        for their_step in ["\t"] if has_tabs else [step.expandtabs(4), "    ", "  "]:
            if own == [line.rstrip() for line in moved(old, margins, (their_step, step))]:
                yield _OTHER_INDENT, start, moved(new, margins, (their_step, step))
                break
    if len(old) == 1 == len(new) and (text := wanted[0]):  # it may be part of a line
        whole_words = re.compile(r"(?<!\w)" * text[0].isalnum() + re.escape(text) + r"(?!\w)" * text[-1].isalnum())
        for number, line in enumerate(lines):
            for found in whole_words.finditer(line):
                yield _WITHIN_A_LINE, number, [line[: found.start()] + new[0].strip() + line[found.end() :]]
