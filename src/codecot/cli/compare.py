"""`codecot compare`: whether one run really beats another."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.cli.options import AsJson, with_groups
from codecot.cli.study_options import PlusOptions
from codecot.errors import InputError
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.studies.runs import Run

log = logging.getLogger(__name__)

_SIDE = "a run folder, or a file that `codecot score --out` wrote."


@with_groups
def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help=f"The baseline: {_SIDE}")],
    after: Annotated[Path, typer.Argument(metavar="B", help=f"What is set against it: {_SIDE}")],
    as_json: AsJson = False,
    *,
    plus_options: PlusOptions,
) -> None:
    """Compare two runs task by task: what B fixed and broke, whether that is more than noise, and what it cost."""
    from codecot.studies.comparison import compare, read_scores
    from codecot.studies.runs import grade_plus
    from codecot.studies.summary import model_names, origin

    paths = {"before": before, "after": after}
    runs = {side: run for side, path in paths.items() if (run := _run_at(path))}
    comparison = compare(*(runs[side].scores if side in runs else read_scores(path) for side, path in paths.items()))
    if comparison is None:
        raise InputError("These have no answered task in common. Run both on the same data set and --split.")
    on_plus = None
    if plus_options.is_given and (files := [path for side, path in paths.items() if side not in runs]):
        raise InputError(f"--plus takes run folders. For {files[0]}, run `codecot score --out` on the plus data set.")
    if first := runs.get("before"):
        python = first.settings.dataset_options.get("python")
        if plus := plus_options.load(first.settings.dataset, list(comparison.before.verdicts), python):
            on_plus = compare(*(run.plus_scores for run in grade_plus(list(runs.values()), plus)))

    fields, lines = comparison.as_json() | ({"plus": on_plus.as_json()} if on_plus else {}), list(comparison.lines())
    for side, run in runs.items():
        fields[side] |= origin(run)
        versions = [f"answered as {' and '.join(own)}" for own in fields[side]["model_versions"].values()]
        versions += [f"revision {revision}" for revision in fields[side]["model_revisions"].values()]
        model = (
            f"{run.settings.model_name(model_names(runs.values()))} ({', '.join(versions) or 'no version is known'})"
        )
        lines.append(f"The run {side} is {run.name} with {model}{f', {run.date[:10]}' if run.date else ''}.")
    lines += ["", "By the plus tests:", *on_plus.lines(with_cost=False)] if on_plus else []
    print(json.dumps(fields, indent=2) if as_json else printable("\n".join(lines)))


def _run_at(path: Path) -> "Run | None":
    """Reads the run whose folder or own file this is. Returns None for any other file."""
    from codecot.storage.reading import read_rows
    from codecot.studies.runs import RESULTS, RUN_MANIFEST, read_run

    is_own = path.name in (RUN_MANIFEST, RESULTS) and (path.parent / RUN_MANIFEST).is_file()
    if is_own and not (path.name == RESULTS and any("passed" in row for _, row in read_rows(path))):
        path = path.parent
    if not path.is_dir():
        return None
    if not (path / RUN_MANIFEST).exists() and (below := sorted(path.rglob(RUN_MANIFEST))):
        raise InputError(f"{path} is not one run. Name a run in it, such as {below[0].parent}.")
    run = read_run(path)
    if run.missing:
        log.warning("%s is incomplete: %s got no answer.", path, f"{run.missing:,}")
    return run
