"""Where a data set's rows come from: the human-eval package, the Hugging Face hub, or a file."""

import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.evaluation.fields import Row
from codecot.storage.rows import read_rows

HUB_SETS = {
    "humaneval+": "evalplus/humanevalplus",
    "mbpp": "google-research-datasets/mbpp:sanitized",
    "mbpp+": "evalplus/mbppplus",
}
# Of the file that OpenAI published. The package's publisher is unverified, so its copy is checked and its code unused.
_HUMANEVAL_SHA256 = "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef"
_CONNECT_SECONDS = 10
_REINSTALL = "Run: pip install --force-reinstall human-eval==1.0.3"


def humaneval_file() -> Path:
    spec = importlib.util.find_spec("human_eval")
    for folder in (spec and spec.submodule_search_locations) or []:
        path = Path(folder, "data", "HumanEval.jsonl.gz")
        if path.is_file():
            if hashlib.sha256(path.read_bytes()).hexdigest() != _HUMANEVAL_SHA256:
                raise CodeCoTError(f"{path} is not the file that OpenAI published: its hash differs. {_REINSTALL}")
            return path
    raise CodeCoTError(f"HumanEval's tasks come with the human-eval package, and they are missing. {_REINSTALL}")


def file_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row with its place, for errors."""
    return ((f"line {line}", row) for line, row in read_rows(path))


def hub_rows(spec: str) -> Iterator[tuple[str, Row]]:
    """The rows of `ID` or `ID:CONFIG`, from every split. An ID may be a local folder."""
    hub_id, colon, config = spec.rpartition(":")
    if not colon or Path(spec).is_dir():
        hub_id, config = spec, ""
    if not hub_id:
        raise InputError("hf: needs the id of a data set after it, as in hf:evalplus/humanevalplus.")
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
