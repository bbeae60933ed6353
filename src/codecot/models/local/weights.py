"""Turns `local` or `local:SOMETHING` into one GGUF file on disk."""

import hashlib
import importlib.util
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

from codecot.errors import InputError
from codecot.models.local import cache

DEFAULT = "Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF/qwen2.5-coder-1.5b-instruct-q4_k_m.gguf"
FALLBACK = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

# Raise it when the converter's output changes, so that a folder's old conversion is not taken for the new one.
CONVERTER_VERSION = 1
_SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_WEIGHTS_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_FORMS = "Use local, local:FILE.gguf, local:FOLDER, local:OWNER/REPOSITORY or local:OWNER/REPOSITORY/FILE.gguf."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalModel:
    name: str  # what a user passes to get this model again
    identity: str  # the hash of the GGUF file, so equal on every machine
    path: Path


def resolve_local(spec: str) -> LocalModel:
    """Downloads and converts if it must. A model that was resolved before needs no network."""
    if spec == "local":
        return _default_model()
    source = spec.removeprefix("local:")
    if source == spec or not source.strip():
        raise InputError(f"{spec!r} names no local model. {_FORMS}")
    path = Path(source).expanduser() if source.startswith("~/") else Path(source)
    if path.is_dir():
        return _folder_model(path.resolve())
    if path.exists():
        return _model(str(path.absolute()), path.absolute())
    if not _could_be_on_hub(source):
        raise InputError(f"there is no file or folder {path}. {_FORMS}")
    return _hub_model(source)


def require_engine() -> None:
    """Refuses the local model where llama.cpp is not installed."""
    if importlib.util.find_spec("xllamacpp") is None:
        raise InputError(
            "The local model needs the xllamacpp package, which is installed only on systems that it has a wheel for. "
            "Try `pip install xllamacpp`, or name another model: --model openai/gpt-4o-mini, or --model ollama/NAME."
        )


def _could_be_on_hub(source: str) -> bool:
    match = re.fullmatch(r"\w[\w.-]*/(\w[\w.-]*)(/.+\.gguf)?", source, re.IGNORECASE)
    return match is not None and bool(match[2] or not match[1].lower().endswith(".gguf"))


def _default_model() -> LocalModel:
    if chosen := cache.recall("choices", "local"):
        return _hub_model(chosen)
    from codecot.models.local.hub import HubRefusedError

    try:
        model = _hub_model(DEFAULT)
    except HubRefusedError:
        log.warning(
            "The model hub refused the default model, so `local` now means %s, a weaker coder. "
            "To try the default again, pass --model local:%s",
            FALLBACK,
            DEFAULT,
        )
        model = _hub_model(FALLBACK)
    cache.remember("choices", "local", model.name.removeprefix("local:"))
    return model


def _hub_model(source: str) -> LocalModel:
    if model := _fetched_before(source):
        return model
    if not os.environ.get("CODECOT_ENGINE_URL"):
        require_engine()  # before gigabytes are fetched in vain
    with cache.preparing():
        if model := _fetched_before(source):
            return model
        exact_source, path = _fetch(source)
        model = _model(exact_source, path)
        cache.remember("files", exact_source, str(path))
        if exact_source != source:
            cache.remember("choices", source, exact_source)
        return model


def _fetched_before(source: str) -> LocalModel | None:
    source = cache.recall("choices", source) or source
    path = cache.recall("files", source)
    return _model(source, Path(path)) if path and Path(path).is_file() else None


def _fetch(source: str) -> tuple[str, Path]:
    from codecot.models.local import hub  # like the converter, too slow an import for a model that is on disk

    owner, name, *inside = source.split("/", 2)
    repo = f"{owner}/{name}"
    sizes = hub.list_files(repo)
    if file := inside[0] if inside else hub.choose_gguf(repo, list(sizes)):
        if file not in sizes:
            offered = ", ".join(name for name in sizes if name.endswith(".gguf")) or "none"
            raise hub.HubRefusedError(f"{repo} has no file {file}. Its GGUF files: {offered}.")
        _refuse_split(file)
        return f"{repo}/{file}", hub.download(repo, {file: sizes[file]})[0]

    from codecot.models.local.checkpoint import read_checkpoint

    weights = {name: size for name, size in sizes.items() if _WEIGHTS_FILE.fullmatch(name)}
    if not weights or "config.json" not in sizes:
        raise InputError(f"{repo} holds neither a GGUF file nor model.safetensors with a config.json. {_FORMS}")
    folder = hub.download(repo, {name: sizes[name] for name in _SETTINGS_FILES if name in sizes})[0].parent
    read_checkpoint(folder, repo)  # an unsupported model fails here, before gigabytes are fetched
    hub.download(repo, weights)
    target = _converted_path(folder)
    _convert_once(folder, repo, target)
    return repo, target


def _folder_model(folder: Path) -> LocalModel:
    if not _weights_files(folder):
        ggufs = sorted(folder.glob("*.gguf"))
        if len(ggufs) == 1:
            return _model(str(ggufs[0]), ggufs[0])
        if ggufs:
            raise InputError(f"{folder} holds several models. Name one, as in local:{ggufs[0]}")
        raise InputError(f"{folder} holds neither a GGUF file nor model.safetensors. {_FORMS}")
    target = _converted_path(folder)
    if not target.exists():
        with cache.preparing():
            _convert_once(folder, str(folder), target)
    return _model(str(folder), target)


def _weights_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _WEIGHTS_FILE.fullmatch(path.name))


def _converted_path(folder: Path) -> Path:
    """Named after the sources' content, so that retrained weights are converted anew and a moved folder is not."""
    sources = [*(folder / name for name in _SETTINGS_FILES), *_weights_files(folder)]
    hashes = [cache.content_hash(path) for path in sources if path.exists()]
    key = hashlib.sha256(f"{CONVERTER_VERSION} {' '.join(hashes)}".encode()).hexdigest()
    return cache.models_folder() / f"{key[:16]}.gguf"


def _convert_once(folder: Path, label: str, target: Path) -> None:
    from codecot.models.local.checkpoint import read_checkpoint
    from codecot.models.local.convert import convert

    if not target.exists():
        convert(read_checkpoint(folder, label), _weights_files(folder), target)


def _refuse_split(name: str) -> None:
    # The hash of one part would not identify the model.
    if re.search(r"-\d{5}-of-(?!00001)\d{5}\.gguf$", name):
        raise InputError(
            f"{name} is one part of a split model. Choose a single file, or join the parts with "
            "`llama-gguf-split --merge`."
        )


def _model(source: str, path: Path) -> LocalModel:
    _refuse_split(path.name)
    if not path.is_file() or _magic(path) != b"GGUF":
        raise InputError(
            f"{path} is not a GGUF file. If it is a broken download or a Git LFS pointer, fetch it again; "
            "for safetensors, name the folder that holds them."
        )
    return LocalModel(f"local:{source}", f"gguf:{cache.content_hash(path)}", path)


def _magic(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(4)
