"""Fetches weights from the Hugging Face hub, and tells a refusal from an outage."""

import contextlib
import errno
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from codecot.errors import CodeCoTError, InputError
from codecot.models.local.cache import require_space

_REFUSALS = (401, 403, 404, 410, 451)
_PREFERRED_QUANTISATIONS = ("q4_k_m", "q4_0", "q8_0")
_LISTING_SECONDS = 30

log = logging.getLogger(__name__)


class HubRefusedError(InputError):
    """The hub answered, and will not serve this model."""


def list_files(repo: str) -> dict[str, int]:
    """The size in bytes of each file in the repository."""
    with _explained(repo):
        info = huggingface_hub.model_info(repo, files_metadata=True, timeout=_LISTING_SECONDS)
    return {file.rfilename: file.size or 0 for file in info.siblings or ()}


def choose_gguf(repo: str, files: Sequence[str]) -> str | None:
    """The file that a bare repository name means, or None if the repository holds no GGUF."""
    names = sorted(name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    if len(names) <= 1:
        return names[0] if names else None
    for quantisation in _PREFERRED_QUANTISATIONS:
        matches = [name for name in names if re.search(rf"(^|[-._/]){quantisation}\.gguf$", name.lower())]
        if len(matches) == 1:
            return matches[0]
    raise InputError(f"{repo} holds several models. Name one, as in local:{repo}/{names[0]}: {', '.join(names)}.")


def download(repo: str, sizes: Mapping[str, int]) -> list[Path]:
    """The files' places in the hub's own cache, which shows progress and is shared with other tools."""
    missing = sum(
        size for name, size in sizes.items() if not isinstance(huggingface_hub.try_to_load_from_cache(repo, name), str)
    )
    require_space(Path(constants.HF_HUB_CACHE), missing, f"download {repo}")
    if missing > 10e6:
        log.info("Downloading %s (%.1f GB), once.", repo, missing / 1e9)
    with _explained(repo):
        return [Path(huggingface_hub.hf_hub_download(repo, name)) for name in sizes]


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError as error:
        raise InputError(f"{repo} is neither a file here nor a hub name such as OWNER/REPOSITORY.") from error
    except Exception as error:  # which HTTP library raises depends on the version of huggingface_hub
        status = _http_status(error)
        if status in _REFUSALS:
            raise HubRefusedError(
                f"the model hub refused {repo} (HTTP {status}). Check the name; for a private or gated model, "
                "set HF_TOKEN. If you meant a file, there is none by that name."
            ) from error
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise CodeCoTError(
                f"could not save {repo} in {constants.HF_HUB_CACHE}: {error.strerror}. "
                "Make room there, or set HF_HOME to another folder."
            ) from error
        cause = f"HTTP {status}" if status else str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise CodeCoTError(
            f"could not get {repo} from {constants.ENDPOINT} ({cause}). Check the connection and run the same command "
            "again, set HF_ENDPOINT to a mirror, or use weights on disk with --model local:FILE.gguf."
        ) from error


def _http_status(error: BaseException | None) -> int | None:
    # A refused download arrives as "check your connection", with the real answer as its cause.
    while error is not None:
        if isinstance(error, HfHubHTTPError):
            return int(error.response.status_code)
        error = error.__cause__
    return None
