"""The edit engine: show a model part of a project, apply its reply whole, and check the version that this gives."""

import ast
import logging
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from codecot.modules.adapter import fenced
from codecot.modules.editor import answer_of, module_in
from codecot.parsing.blocks import code_blocks, find_blocks
from codecot.parsing.code import Code
from codecot.pipeline.environment import Environment
from codecot.sandbox import CaseResult, CasesRun
from codecot.solution import Attempt, Case
from codecot.task import Task
from codecot.usercode.checks import Rules, may_remove, objection, undefined_name
from codecot.usercode.context import Excerpt, Place, Project, code, summary, whole
from codecot.usercode.edits import NewTexts, Refused, apply_edits, holds_edits, without_blocks
from codecot.usercode.merge import merge_code, require_valid
from codecot.usercode.project import Texts, UserModule
from codecot.usercode.source import Part, Source, Target, names_in, source_of, with_conventions_of
from codecot.usercode.testing.suite import Results, UserResult

log = logging.getLogger(__name__)

MOST_ASKS = 3  # how often in one turn a model may ask to see more
_HOW_TO_ASK = "# If you need to see other code first, answer only: SHOW name"
_ASK = re.compile(r"^\W*SHOW\b(.*)", re.MULTILINE)
_REQUESTS = {"draft": "drafting", "tests": "writing tests", "refine": "repairing", "more": "showing more code"}


class Incomplete(Refused):
    """The version is sound but for something that a later step may bring."""

    def __init__(self, message: str, texts: Texts) -> None:
        super().__init__(message)
        self.texts = texts


@dataclass(frozen=True)
class Request:
    """What a model is shown of one version of a project, and what its reply may do to that."""

    project: Project
    texts: Texts
    rules: Rules
    pick: Callable[[Excerpt], None]  # chooses the lines to show
    focus: Target | None = None  # what the model is asked to write
    notes: str = ""  # Python that is shown beside the code, such as tests
    is_whole: bool = False  # the model is asked to write the one module again
    asked_for: tuple[str, ...] = ()  # the names that the model wanted to see

    @cached_property
    def excerpt(self) -> Excerpt:
        """What the model asked for comes first. It may take half as much room again before it displaces the rest."""
        room = self.project.characters
        excerpt = Excerpt(self.project, self.texts, room - len(self.notes) + room // 2)
        excerpt.show_all(excerpt.definitions(self.asked_for, members=True), summary, code, whole)
        excerpt.room = min(excerpt.room, room - len(self.notes))
        self.pick(excerpt)
        return excerpt

    @property
    def specification(self) -> str:
        """The code of the prompt, without the notes."""
        return self.excerpt.text(self._stub)

    @cached_property
    def prompt(self) -> str:
        hint = _HOW_TO_ASK if self.excerpt.is_partial else ""
        if self._stub:
            return self.excerpt.text(self._stub, "\n\n".join(filter(None, [self.notes, hint])))
        return "\n".join(filter(None, [self.excerpt.text(), self.notes and f"\n{self.notes}", hint])).rstrip() + "\n"

    @property
    def _stub(self) -> Place | None:
        part = self.focus and self.focus.part(self.texts)
        return (self.focus.module, part) if self.focus and part and part.is_empty else None

    def showing_more(self, reply: str) -> Self | None:
        """Make the same request with the code that the reply asks to see, if it asks for any that is not shown."""
        answer = answer_of(reply)
        asks = " ".join(_ASK.findall(re.sub(r"""(?s)("{3}|'{3}).*?\1""", "", without_blocks(answer))))
        if not asks and not code_blocks(answer) and not holds_edits(answer):  # it may ask in its own words
            asks = " ".join(re.findall(r"`[^`\n]+`|\b\w+[._]\w[\w.]*", answer))
        names = [name for name in dict.fromkeys(re.findall(r"\w+(?:\.\w+)*", asks)) if name not in self.asked_for]
        found = {name: self.excerpt.definitions([name], members=True) for name in names[:50]}
        hidden = [name for name in found if not all(self.excerpt.shows(m, code(part)) for m, part in found[name])]
        return replace(self, asked_for=(*self.asked_for, *hidden)) if hidden else None

    def apply(self, reply: str) -> Texts:
        """Return the version that a reply gives. Raises `Refused` unless all of it applies and passes the checks."""
        answer = answer_of(reply)
        texts, is_edit = dict(self.texts), holds_edits(answer)
        for module, text in (self._edited(answer) if is_edit else self._merged(answer)).items():
            texts[module.file] = text = with_conventions_of(module.text_in(self.texts), text)
            require_valid(source_of(text).text)
            try:
                module.encode(text)
                why = objection(self.excerpt.source(module), source_of(text), self.rules, is_edit=is_edit)
            except UnicodeEncodeError as error:
                why = f"The file's encoding, {module.encoding}, lacks {text[error.start]!a}. Use an escape."
            if why:
                raise Refused(_in(module, self.project) + why)
            if text == module.text:
                del texts[module.file]
        require_defined(self.project, self.texts, texts)
        return texts

    def _edited(self, answer: str) -> NewTexts:
        """Apply an answer's edits. Code beside them may say the same in full, but it may not be left over."""
        merged = self._beside([block.text for block in find_blocks(without_blocks(answer)) if block.fenced])
        try:
            edited = apply_edits(answer, self.excerpt)
        except Refused:  # models get a diff's old lines wrong
            added = re.findall(r"(?m)^\+(?!\+\+)(.*)", answer)
            if added and merged and all(line.strip() in "".join(merged.values()) for line in added):
                return merged
            raise
        return self._including(merged, edited, "edits")

    def _beside(self, blocks: list[str]) -> NewTexts:
        """Apply on their own the blocks that stand beside an answer's edits or module, if they define something."""
        names = {part.name for module in self.excerpt.lines for part in self.excerpt.source(module).top_parts}

        def is_change(part: Part) -> bool:
            if part.name:  # `cost = total(1, 2)` is an example of use
                return part.is_function or part.is_class or part.name in names or part.name.isupper()
            return isinstance(part.node, ast.Assign) and names_in(part.node, ast.Load) <= names  # `VAT["es"] = 21`

        reply = "\n".join(fenced(block) for block in blocks if any(map(is_change, Source(block).parts)))
        return merge_code(reply, self.excerpt, self.focus, self.rules) if reply else {}

    def _including(self, beside: NewTexts, edited: NewTexts, form: str) -> NewTexts:
        for module, text in beside.items():
            done = {ast.dump(part.node) for part in source_of(edited.get(module, "")).parts}
            for part in source_of(text).changed_since(self.excerpt.source(module)):
                if not part.children and ast.dump(part.node) not in done:
                    raise Refused(f"It has {form}, and `{part.name or part.text}` as code. Write every change one way.")
        return edited

    def _merged(self, answer: str) -> NewTexts:
        """Apply an answer that is code. A small model writes only what changes, even if it was asked for the module."""
        module = self.project.modules[0]
        if self.is_whole and (text := module_in(answer, self.excerpt.source(module).text)[1]).strip():
            count = len(source_of(text).top_parts)
            if not count or 2 * count >= len(self.excerpt.source(module).top_parts) or may_remove(self.rules.change):
                # A block above it that defines nothing else is a draft of it.
                names = {part.name for part in source_of(text).parts}
                below = answer.partition(text.strip())[2]
                blocks = [block.text for block in find_blocks(answer) if block.fenced and block.text != text]
                others = [b for b in blocks if b.strip() in below or {p.name for p in Source(b).parts} - names - {""}]
                return self._including(self._beside(others), {module: text}, "a module")
        return merge_code(answer, self.excerpt, self.focus, self.rules)


class EditEnvironment(Environment):
    """Lets the pipeline draft and repair the focus of a request. A subclass runs the tests on each version."""

    def __init__(self, request: Request) -> None:
        assert request.focus
        self.request, self.target, self.tests = request, request.focus, request.rules.tests
        super().__init__(Task(str(self.target), request.prompt, self.target.name))
        self.specification = request.specification
        self._versions: dict[str, Texts | Refused] = {}  # by `Code.completion`
        self._asks_left = MOST_ASKS

    def try_version(self, texts: Texts, cases: Sequence[str]) -> CasesRun:
        """Return the results of the user's tests, followed by those of `cases`. It may raise `Refused`."""
        raise NotImplementedError

    def progress(self, attempt: Attempt, cases: Sequence[Case]) -> str:
        return f"passes {len(attempt.passed):,} of {len(cases):,} tests"

    def shows_more(self, reply: str) -> bool:
        if request := self._asks_left and self.request.showing_more(reply):
            self.request, self._asks_left = request, self._asks_left - 1
            self.task = replace(self.task, prompt=request.prompt)
            self.on_request("more")
        return bool(request)

    def version_of(self, attempt: Attempt) -> Texts | None:
        """Return the version of an attempt, unless it was refused or cannot be loaded."""
        version = self._versions.get(attempt.completion)
        return None if attempt.load_error or isinstance(version, Refused) else version

    def why_refused(self, attempt: Attempt) -> str:
        return attempt.load_error or str(self._versions[attempt.completion])

    def own_results(self, known: Results) -> list[UserResult]:
        """Pick the results of this request's tests. A version that gets round any test at all is refused."""
        for test, result in known.items():
            if result.cheat:
                raise Refused(f"{result.message}\nThe test: {test.name}")
        return [known[test] for test in self.tests]

    def given_tests(self, examples: bool) -> list[Case]:
        return [Case(source=test.shown, origin="user") for test in self.tests] + super().given_tests(examples)

    def read_code(self, reply: str) -> Code:
        """Read a reply. Its `completion` is a text from which `Request.apply` makes the same version again."""
        completion, version = answer_of(reply), self._version(reply)
        if isinstance(version, Refused):
            source = "\n".join(code_blocks(completion))
        else:
            source = self.request.excerpt.changes_in(version)
            completion = source if self._version(source) == version else completion
        self._versions[completion] = version
        return Code(source or textwrap.indent(completion[-1500:], "# "), completion, "")

    def run(self, code: Code, cases: Sequence[Case]) -> CasesRun:
        try:
            if isinstance(version := self._versions[code.completion], Refused):
                raise version
            run = self.try_version(version, [case.source for case in cases if case.origin != "user"])
        except Refused as error:
            run = CasesRun(str(error), ())
        return CasesRun(run.load_error, (CaseResult("error", run.load_error),) * len(cases)) if run.load_error else run

    def whole_program(self, code: Code) -> str:
        return code.source

    def on_request(self, purpose: str) -> None:
        log.info("%s: %s...", self.target, _REQUESTS[purpose])

    def on_attempt(self, attempt: Attempt, cases: Sequence[Case]) -> None:
        if attempt.load_error:
            log.info("%s: the %s is refused: %s", self.target, attempt.kind, attempt.load_error.partition("\n")[0])
        elif cases:
            log.info("%s: the %s %s", self.target, attempt.kind, self.progress(attempt, cases))

    def _version(self, reply: str) -> Texts | Refused:
        try:
            texts = self.request.apply(reply)
        except Refused as error:
            return error
        if self.target.part(self.request.texts).is_empty and self.target.part(texts).is_empty:
            return Refused(f"The reply held no code for `{self.target.name}`.")
        return texts if texts != self.request.texts else Refused("The reply leaves the code as it is.")


def require_defined(project: Project, before: Texts, after: Texts) -> None:
    """Refuse a version that has begun to use a name which nothing defines."""
    for module in project.modules:
        old, new = module.text_in(before), module.text_in(after)
        if old != new and (why := undefined_name(source_of(old), source_of(new))):
            raise Incomplete(_in(module, project) + why, after)


def _in(module: UserModule, project: Project) -> str:
    return f"In {project.title(module)}: " if project.modules[1:] else ""
