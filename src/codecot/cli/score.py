"""`codecot score`: grade a file of samples by the hidden tests."""

import contextlib
import gzip
import json
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecot.cli.cluster import Scheduler, cluster
from codecot.errors import InputError
from codecot.sandbox import usable_cpus
from codecot.storage.files import replacing
from codecot.terminal import printable

if TYPE_CHECKING:
    from codecot.evaluation.samples import Samples
    from codecot.evaluation.scoring import Score

_LONGEST_TIMEOUT = 86_400


def score(
    file: Annotated[
        Path | None,
        typer.Argument(help="JSON Lines of task_id with a completion, a solution or a raw reply.", metavar="FILE"),
    ] = None,
    dataset: Annotated[
        str, typer.Option(envvar="CODECOT_DATASET", help="humaneval, humaneval+, mbpp, mbpp+, hf:ID or a file.")
    ] = "humaneval",
    k: Annotated[
        list[str] | None,
        typer.Option("--k", help="Report pass@K, as in --k 1,10. By default 1, 5, 10 and 100, as samples allow."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write every row here, with its verdict.")] = None,
    canonical: Annotated[
        bool, typer.Option("--canonical", help="Check the data set: grade its own solutions instead of a file.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(help="CPU seconds for each sample. By default 3, and more for slow tests.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Samples graded at once. By default one a core.")] = None,
    scheduler: Scheduler = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Grade samples by the hidden tests, in a sandbox, and report pass@k."""
    from codecot.evaluation.datasets import load_dataset
    from codecot.evaluation.samples import Samples
    from codecot.evaluation.scoring import result_lines, score_samples

    if canonical == (file is not None):
        raise InputError("Give either a file of samples, or --canonical to check the data set's own solutions.")
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT} seconds, not {timeout:g}.")
    if out is not None and out.exists() and Path(dataset).exists() and out.samefile(dataset):
        raise InputError(f"--out would overwrite the data set, {dataset}. Choose another file.")
    ks = _read_ks(k or [])

    with Samples(load_dataset(dataset)) as samples, contextlib.ExitStack() as stack:
        if file is None:
            samples.add_canonical_solutions()
        else:
            samples.add_file(file)
        # Opened first, so that a path that cannot be written is refused before the work.
        results: Any = stack.enter_context(replacing(out)) if out else None
        if out and out.suffix == ".gz":
            results = stack.enter_context(gzip.GzipFile("", "wb", fileobj=results, mtime=0))
        remote = stack.enter_context(cluster(scheduler))
        workers = workers or (remote.slots if remote else usable_cpus())
        with contextlib.nullcontext(remote) if remote else _local_executor(workers) as executor:
            result = score_samples(samples, executor, workers=workers, ks=ks, timeout=timeout)
        if results is not None:
            results.writelines(result_lines(samples, result))
    summary = _summary(samples, result)
    print(json.dumps(summary, indent=2) if as_json else printable("\n".join(_in_words(summary))))


def _read_ks(options: list[str]) -> list[int]:
    words = [word for option in options for word in option.strip("[]()").replace(",", " ").split()]
    if not all(word.isdecimal() and len(word) < 10 and int(word) > 0 for word in words):
        raise InputError(f"--k takes whole numbers from 1 up, as in --k 1,10; not {' '.join(options)!r}.")
    return [int(word) for word in words]


@contextlib.contextmanager
def _local_executor(workers: int) -> Iterator[Executor]:
    """Threads suffice, as each only waits for a sandbox process."""
    from codecot.sandbox import shared_sandbox

    with ThreadPoolExecutor(workers) as executor:
        try:
            yield executor
        except BaseException:
            executor.shutdown(wait=False, cancel_futures=True)
            shared_sandbox().close()  # or Ctrl-C would wait for the batches under way
            raise


def _summary(samples: "Samples", result: "Score") -> dict[str, Any]:
    return {
        "dataset": samples.dataset.name,
        "dataset_tasks": len(samples.dataset.problems),
        "tasks": len(samples.problems),
        "samples": len(result.grades),
        **{status: result.count(status) for status in ("passed", "failed", "timeout")},
        **{f"pass@{k}": value for k, value in result.pass_at.items()},
        "intervals": {f"pass@{k}": bounds for k, bounds in result.intervals.items()},
        "cut_off": samples.cut_off,
        "without_code": samples.without_code,
        "broken_tasks": result.broken_tasks,
    }


def _in_words(summary: dict[str, Any]) -> Iterator[str]:
    for name, (low, high) in summary["intervals"].items():
        yield f"{name:<9}{summary[name]:7.2%} (95% interval {100 * low:.1f} to {100 * high:.1f})"
    yield "Samples: {samples:,} ({passed:,} passed, {failed:,} failed, {timeout:,} timed out)".format_map(summary)
    partial = "; pass@k covers only these" if summary["tasks"] < summary["dataset_tasks"] else ""
    yield "Tasks: {tasks:,} of {dataset_tasks:,} in {dataset}".format_map(summary) + partial
    if summary["cut_off"]:
        yield f"Replies cut off, as by a token limit: {summary['cut_off']:,} (graded as they are)"
    if summary["without_code"]:
        yield f"Replies without code: {summary['without_code']:,}"
    for task_id, message in summary["broken_tasks"].items():
        reason = message.partition("\n")[0]
        yield f"Broken task, still counted: {task_id} fails its own solution ({reason})"
