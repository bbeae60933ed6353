"""`codecot store`: the replies that have been paid for."""

import functools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.cli.options import Command, StoreFolder
from codecot.errors import InputError
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.models.store import StoredReply

log = logging.getLogger(__name__)

PROGRESS_EVERY = 20_000

app = typer.Typer(no_args_is_help=True, help="Look at the reply store, and move replies in and out of it.")


@app.command(cls=Command)
def info(store: StoreFolder = None) -> None:
    """Say where the store is, and how many replies of each model it holds."""
    from codecot.models.store import ReplyStore

    replies = ReplyStore(store)
    print(replies.path)
    for identity, count in Counter(entry.source.identity for entry in replies.entries()).most_common():
        print(printable(f"{count:>8,}  {identity}"))


@app.command(cls=Command)
def export(
    file: Annotated[Path, typer.Argument(help="Where to write, such as replies.jsonl.gz.", metavar="FILE")],
    runs: Annotated[
        list[Path] | None, typer.Option("--from", help="Only the replies of the runs in this folder. Repeatable.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's replies.")] = None,
    prompts: Annotated[bool, typer.Option(help="Include the prompts. A replay does not need them.")] = True,
    everything: Annotated[
        bool, typer.Option("--all", help="Include the replies about your own code and tasks.")
    ] = False,
    store: StoreFolder = None,
) -> None:
    """Write replies to one file for --replay: those about public benchmarks, or those of the runs in --from."""
    from codecot.models.store import ReplyStore, is_export, write_export
    from codecot.studies.run_folder import reply_keys

    replies = ReplyStore(store)
    if file.is_file() and file.stat().st_size and not is_export(file):
        raise InputError(f"{file} is not an export, and would be lost. Name another file, such as replies.jsonl.gz.")
    keys = {key for folder in runs or [] for key in reply_keys(folder)}
    held = private = 0

    def chosen() -> Iterator["StoredReply"]:
        nonlocal held, private
        for entry in _with_progress(replies.entries()):
            held += entry.key in keys
            if (entry.key in keys or not runs) and entry.source.is_called(model):
                private += (is_private := not _is_public(entry))
                if runs or everything or not is_private:
                    yield entry if prompts else entry.model_copy(update={"request": None})

    written = write_export(file, chosen())
    own_code = f"{_replies(private)} that may hold your own code or tasks"
    if not written and private:
        raise InputError(f"{replies.path} holds only {own_code}. Name a run's folder with --from, or pass --all.")
    if not written:
        raise InputError(f"{replies.path} holds no such replies. `codecot store info` shows what it has.")
    if held < len(keys):
        message = "The store lacks %d of the %d replies of these runs, so a replay will be incomplete. Check --store."
        log.warning(message, len(keys) - held, len(keys))
    if private:
        log.warning("The file has %s." if runs or everything else "Left out: %s. --from or --all takes them.", own_code)
    print(f"Wrote {_replies(written)} to {file}")


@app.command("import", cls=Command)
def import_(
    file: Annotated[Path, typer.Argument(help="An export.", metavar="FILE")],
    store: StoreFolder = None,
) -> None:
    """Add an export's replies to the store, to carry a study on. Replies that the store has already are kept."""
    from codecot.models.store import ReplyStore, read_export

    added, read = ReplyStore(store).add(_with_progress(read_export(file)))
    print(f"Added {added:,} of {_replies(read)}")


def _with_progress(entries: Iterable["StoredReply"]) -> Iterator["StoredReply"]:
    for number, entry in enumerate(entries, start=1):
        if number % PROGRESS_EVERY == 0:
            log.info("%s so far...", _replies(number))
        yield entry


def _replies(count: int) -> str:
    return "1 reply" if count == 1 else f"{count:,} replies"


def _is_public(entry: "StoredReply") -> bool:
    """Trusts a reply's mark. Release 0.1 made none, and of its replies only HumanEval's can be recognised."""
    if entry.reply.is_public is not None or not entry.request or not entry.request.messages:
        return bool(entry.reply.is_public)
    task = re.match(r"Task:\n```python\n(.*?)\n```", entry.request.messages[-1].content, re.DOTALL)
    return bool(task and task[1] in _humaneval_prompts())


@functools.cache
def _humaneval_prompts() -> set[str]:
    from codecot.datasets import load_dataset

    return {problem.task.prompt.strip("\n") for problem in load_dataset("humaneval").problems}
