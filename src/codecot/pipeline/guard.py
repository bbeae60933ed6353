"""Repair that does not take the model's own tests on trust."""

from collections.abc import Collection, Sequence

from codecot.parsing.normal_form import normal_form
from codecot.pipeline.doubt import find_doubts
from codecot.pipeline.feedback import feedback, warning_against
from codecot.pipeline.history import History
from codecot.pipeline.selection import BY_TRUST, passed_by_trust
from codecot.pipeline.special_cases import hard_codes
from codecot.pipeline.version import Version
from codecot.solution import Case


def repair_guarded(history: History, start: Version, steps: int) -> Version:
    """The best supported of `start`, its repairs and any fresh drafts; of equals, the earliest."""
    kept, current, warning = [start], start, ""

    def best() -> Version:
        return max(kept, key=lambda version: _support(version, history.cases, doubted))

    doubted = review_tests(history)
    for _ in range(steps):
        if not best().needs_repair(doubted):
            break
        repair = history.repair(current, feedback(current, history.cases, doubted) + warning)
        repair.undone = _harm(history, current, repair, doubted)
        if normal_form(repair.code.source) in [normal_form(earlier.code.source) for earlier in history.versions[:-1]]:
            # Asking again would go round in a circle. A fresh draft is a new start, and a new witness on the tests.
            kept.append(history.draft())
            doubted = review_tests(history)
        if repair.undone:
            warning = warning_against(repair)
        else:
            kept.append(repair)
            current, warning = repair, ""
        if _support(best(), history.cases, doubted) > _support(current, history.cases, doubted):
            current, warning = best(), ""
    return best()


def review_tests(history: History) -> set[int]:
    """Records which tests are doubted. Only drafts testify, since repairs inherit their parent's mistakes."""
    witnesses = [draft.candidate for draft in history.drafts]
    history.doubts = find_doubts(history.cases, witnesses, history.environment.task.entry_point)
    return history.doubted


def _support(version: Version, cases: Sequence[Case], doubted: Collection[int]) -> tuple[int, ...]:
    return (version.run.load_error is None, *passed_by_trust(cases, version.passing(doubted)))


def _harm(history: History, before: Version, after: Version, doubted: Collection[int]) -> str | None:
    """Why the repair must be undone, if it must."""
    cases, environment = history.cases, history.environment
    if after.run.load_error and not before.run.load_error:
        return f"It cannot be run: {after.run.load_error}"
    broken = sorted(before.passing(doubted) - after.passing())
    fixed = sorted(after.passing(doubted) - before.passing())

    def trust(numbers: list[int]) -> int:
        return max((-BY_TRUST.index(cases[number].origin) for number in numbers), default=-len(BY_TRUST))

    # A test may be broken for the sake of a more trusted one, since it may have passed only by sharing the mistake.
    if broken and (trust(broken) >= trust(fixed) or _obeys_a_lone_example(cases, before, doubted, broken)):
        return f"It breaks a test that passed:\n{cases[broken[0]].source.strip()}"
    if fixed and not before.run.load_error:
        tests = [(cases[number].source.strip(), before.run.results[number].expected) for number in fixed]
        codes = {"before": before.code.source, "after": after.code.source}
        task = {"function": environment.task.entry_point, "prompt": environment.specification}
        if all(hard_codes(test, expected, **codes, **task) for test, expected in tests):
            return f"It only hard-codes the answer to a test:\n{tests[0][0]}"
    return None


def _obeys_a_lone_example(cases: Sequence[Case], before: Version, doubted: Collection[int], broken: list[int]) -> bool:
    """Docstrings have slips too: one example does not outweigh several tests and all the other examples."""
    failing = [cases[number].origin for number in before.failing(doubted)]
    passes_another = any(cases[number].origin == "example" for number in before.passing(doubted))
    return failing == ["example"] and passes_another and len(broken) > 1
