"""Where a data set's rows come from: the Hugging Face hub, or a file."""

from collections.abc import Iterator
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.fields import Row
from codecot.storage.tables import is_saved_dataset, read_table
from codecot.storage.text import MEGABYTE

HUB_SETS = {
    "humaneval+": "evalplus/humanevalplus",
    "mbpp": "google-research-datasets/mbpp:sanitized",
    "mbpp+": "evalplus/mbppplus",
}
_CONNECT_SECONDS = 10
_MAX_TASK_BYTES = 512 * MEGABYTE  # a row of LiveCodeBench holds its private cases


def file_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row of a file, or of a folder from `save_to_disk`, with its place for errors. An empty field is absent."""
    for place, row in read_table(path, max_row_bytes=_MAX_TASK_BYTES):
        yield place, {name: None if value == "" else value for name, value in row.items()}


def hub_rows(spec: str) -> Iterator[tuple[str, Row]]:
    """The rows of `ID` or `ID:CONFIG`, from every split. An ID may be a local folder."""
    hub_id, colon, config = spec.rpartition(":")
    if not colon or Path(spec).is_dir():
        hub_id, config = spec, ""
    if not hub_id:
        raise InputError("hf: needs the id of a data set after it, as in hf:evalplus/humanevalplus.")
    if is_saved_dataset(Path(hub_id)):
        yield from file_rows(Path(hub_id))
        return
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # nothing phones home
    was_offline = datasets.config.HF_HUB_OFFLINE
    try:
        # The hub client retries a dead connection for over 20 seconds before it looks in its cache.
        datasets.config.HF_HUB_OFFLINE = (
            was_offline or Path(hub_id).is_dir() or not _answers(datasets.config.HF_ENDPOINT)
        )
        splits = datasets.load_dataset(hub_id, config or None)
    except Exception as error:  # the hub client, Arrow and the file system each raise their own kinds
        is_malformed = isinstance(error, datasets.exceptions.DatasetGenerationError)
        is_bad_input = is_malformed or isinstance(error, FileNotFoundError | ValueError)
        cause = " ".join(str((is_malformed and error.__cause__) or error).split())[:300]
        if isinstance(error, ConnectionError) and not was_offline:
            cause = f"{datasets.config.HF_ENDPOINT} does not answer, and no copy is cached"
        raise (InputError if is_bad_input else CodeCoTError)(
            f"Could not load {hub_id} through Hugging Face datasets: {cause.rstrip('.')}. Check the id (hf:ID or "
            "hf:ID:CONFIG) and the connection, or save its rows as JSON Lines and give that file to --dataset."
        ) from None
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    for split, rows in splits.items():
        for number, row in enumerate(rows, start=1):
            yield f"{split} row {number}", {"split": str(split), **row}


def _answers(endpoint: str) -> bool:
    from huggingface_hub import get_session

    try:
        get_session().head(endpoint, timeout=_CONNECT_SECONDS)
    except Exception:  # which kinds depends on the HTTP library that this version of the hub client uses
        return False
    return True
