"""The method, for one task: draft, write tests, run them, choose, repair, and climb the ladder while tests fail."""

from collections.abc import Collection, Sequence

from codecot.modules.adapter import fenced
from codecot.parsing.syntax import normal_form
from codecot.pipeline.history import History
from codecot.pipeline.selection import BY_TRUST, choose, is_decisive, is_settled
from codecot.pipeline.special_cases import hard_codes
from codecot.recipe import Recipe
from codecot.solution import Attempt, Case, Solution

_MOST_FAILURES = 3
_LONGEST_TEST = 1200  # characters


def solve(recipe: Recipe, history: History) -> Solution:
    """Solves the task of `history`, which asks the models, runs the code and keeps the record."""
    first_rung, *higher_rungs = recipe.rungs

    # Draft.
    draft = history.draft()

    # Write tests. A ladder needs a test to climb, so one with no example and no user's test always has them written.
    if recipe.writes_tests or (higher_rungs and not history.cases):
        history.write_tests(draft)

    # Run them, and draft again until one draft stands out.
    drafts = [history.run(draft)]
    while len(drafts) < first_rung.drafts and not is_decisive(history.cases, drafts):
        drafts.append(history.run(history.draft()))

    # Choose.
    choice = choose(history.cases, drafts, history.doubted())
    answer = drafts[choice.index]

    # Repair. The paper trusts every test and keeps the last version, and the guard does neither.
    if recipe.guard:
        answer = repair_guarded(history, answer, recipe.steps)
    else:
        for _ in range(recipe.steps):
            if not answer.needs_repair():
                break
            repair = history.repair(answer, feedback(answer, history.cases))
            answer = history.run(repair, parent=answer)

    # Climb. Models fail on different tasks, so another model's first draft is worth more than this one's tenth.
    for number, rung in enumerate(higher_rungs, start=1):
        if is_settled(history.cases, answer, history.drafts, history.doubted()):
            break
        rivals = [answer]  # it stays last, so that a tie goes to the higher rung
        for _ in range(rung.drafts):
            rivals.insert(-1, history.run(history.draft(number), rung=number))
            answer = rivals[choose(history.cases, rivals, history.doubted()).index]
            if not answer.needs_repair(history.doubted()):
                break

    return history.solution(answer, choice.reason)


def feedback(attempt: Attempt, cases: Sequence[Case], doubted: Collection[int] = ()) -> str:
    """Words the first few failures. Given tests come before generated ones in `cases`, and so they do here.

    Feedback is part of a request, so it holds nothing that differs from run to run.
    """
    if attempt.load_error:
        return f"It cannot be run:\n{attempt.load_error}"
    shown: list[str] = []
    errors: set[str] = set()
    for failure in attempt.failing(doubted):
        if failure.message in errors:
            continue  # the same crash on another input teaches nothing more
        if failure.crashed:
            errors.add(failure.message)
        source = cases[failure.case].source.strip()
        lines = ["This test fails:", source if len(source) <= _LONGEST_TEST else f"...{source[-_LONGEST_TEST:]}"]
        if failure.expected is not None:
            lines.append(f"Expected: {failure.expected}")
        if failure.actual is not None:
            lines.append(f"Actual: {failure.actual}")
        # A failed assertion's message goes on to quote the line that is shown above.
        error = failure.message.removesuffix(f"\n  in: {source}")
        shown.append("\n".join([*lines, error]))
    return "\n\n".join(shown[:_MOST_FAILURES])


def repair_guarded(history: History, start: Attempt, steps: int) -> Attempt:
    """Returns the best supported of `start`, its repairs and any fresh drafts; of equals, the earliest."""
    kept, current, warning = [start], start, ""

    def support(attempt: Attempt) -> tuple[int, ...]:
        """One trusted test outranks any number of lesser ones."""
        origins: list[str] = [history.cases[number].origin for number in attempt.passing(history.doubted())]
        return (attempt.load_error is None, *map(origins.count, BY_TRUST))

    for _ in range(steps):
        if not max(kept, key=support).needs_repair(history.doubted()):
            break
        earlier = {normal_form(attempt.code) for attempt in history.attempts}
        output = history.repair(current, feedback(current, history.cases, history.doubted()) + warning)
        repair = history.run(output, parent=current)
        harm = _harm(history, current, repair)
        if normal_form(repair.code) in earlier:
            # Asking again would go round in a circle. A fresh draft is a new start, and a new witness on the tests.
            kept.append(history.run(history.draft()))
        if harm:
            history.undo(repair, harm)
            # Without this, the next request would be the same request, and get the same reply.
            tried = fenced(repair.code) if repair.code else "(no code)"
            warning = f"\n\nThis fix was tried and undone. {harm}\n{tried}"
        else:
            kept.append(repair)
            current, warning = repair, ""
        if support(best := max(kept, key=support)) > support(current):
            current, warning = best, ""
    return max(kept, key=support)


def _harm(history: History, before: Attempt, after: Attempt) -> str | None:
    """Says why the repair must be undone, if it must."""
    cases, environment, doubted = history.cases, history.environment, history.doubted()
    if after.load_error and not before.load_error:
        return f"It cannot be run: {after.load_error}"
    broken = sorted(before.passing(doubted) - after.passing())
    fixed = sorted(after.passing(doubted) - before.passing())

    def trust(numbers: list[int]) -> int:
        return max((-BY_TRUST.index(cases[number].origin) for number in numbers), default=-len(BY_TRUST))

    # A test may be broken for the sake of a more trusted one, since it may have passed only by sharing the mistake.
    if broken and (trust(broken) >= trust(fixed) or _obeys_a_lone_example(cases, before, doubted, broken)):
        return f"It breaks a test that passed:\n{cases[broken[0]].source.strip()}"
    if fixed and not before.load_error:
        tests = [(cases[number].source.strip(), before.failure_of[number].expected) for number in fixed]
        task = {"function": environment.task.entry_point, "prompt": environment.specification}
        if all(hard_codes(test, expected, before=before.code, after=after.code, **task) for test, expected in tests):
            return f"It only hard-codes the answer to a test:\n{tests[0][0]}"
    return None


def _obeys_a_lone_example(cases: Sequence[Case], before: Attempt, doubted: Collection[int], broken: list[int]) -> bool:
    """Docstrings have slips too: one example does not outweigh several tests and all the other examples."""
    failing = [cases[failure.case].origin for failure in before.failing(doubted)]
    passes_another = any(cases[number].origin == "example" for number in before.passing(doubted))
    return failing == ["example"] and passes_another and len(broken) > 1
