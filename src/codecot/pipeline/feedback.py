"""What the repairer is told. It is part of a request, so it holds nothing that differs from run to run."""

from collections.abc import Collection, Sequence

from codecot.modules.adapter import fenced
from codecot.pipeline.version import Version
from codecot.solution import Case

_MOST_FAILURES = 3
_LONGEST_TEST = 1200  # characters


def feedback(version: Version, cases: Sequence[Case], doubted: Collection[int] = ()) -> str:
    """The first few failures. Given tests come before generated ones in `cases`, and so they do here."""
    if version.run.load_error:
        return f"It cannot be run:\n{version.run.load_error}"
    shown: list[str] = []
    errors: set[str] = set()
    for number in version.failing(doubted):
        result = version.run.results[number]
        if result.message in errors:
            continue  # the same crash on another input teaches nothing more
        if result.status != "failed":
            errors.add(result.message)
        source = cases[number].source.strip()
        lines = ["This test fails:", source if len(source) <= _LONGEST_TEST else f"...{source[-_LONGEST_TEST:]}"]
        if result.expected is not None:
            lines.append(f"Expected: {result.expected}")
        if result.actual is not None:
            lines.append(f"Actual: {result.actual}")
        # A failed assertion's message goes on to quote the line that is shown above.
        error = result.message.removesuffix(f"\n  in: {source}")
        shown.append("\n".join([*lines, error]))
    return "\n\n".join(shown[:_MOST_FAILURES])


def warning_against(undone: Version) -> str:
    """Without this, the request after an undone repair would be the same request, and get the same reply."""
    tried = fenced(undone.code.source) if undone.code.source else "(no code)"
    return f"\n\nThis fix was tried and undone. {undone.undone}\n{tried}"
