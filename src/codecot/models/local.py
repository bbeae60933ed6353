"""The local model: finds the GGUF file that `local` or `local:SOMETHING` means, and runs llama.cpp's server on it.

An index in the user's model folder remembers what each name means, and the hash of each file.
"""

import atexit
import contextlib
import errno
import hashlib
import importlib.util
import json
import logging
import math
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import filelock
import httpx
import huggingface_hub
import platformdirs
import psutil
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, HFValidationError

from codecot.errors import CodeCoTError, InputError
from codecot.models.budget import LARGEST_LOCAL_BATCH, is_alive
from codecot.models.quirks import Json, json_object
from codecot.models.server import Server
from codecot.storage.files import require_known_version, write_atomically

log = logging.getLogger(__name__)

DEFAULT = "Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF/qwen2.5-coder-1.5b-instruct-q4_k_m.gguf"
FALLBACK = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
INDEX_VERSION = 1
# Raise it when the converter's output changes, so that a folder's old conversion is not taken for the new one.
CONVERTER_VERSION = 1
_SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_WEIGHTS_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_ON_THE_HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*(/.+\.gguf|(?<!\.gguf))", re.IGNORECASE)
_FORMS = "Use local, local:FILE.gguf, local:FOLDER, local:OWNER/REPOSITORY or local:OWNER/REPOSITORY/FILE.gguf."
# Exit codes on Unix, where -9 is SIGKILL, and on Windows.
_OUT_OF_MEMORY = (-9, 0xC0000017)
_ILLEGAL_INSTRUCTION = (-signal.SIGILL, 0xC000001D)


class HubRefusedError(InputError):
    """The hub answered, and will not serve this model."""


class LocalModel(NamedTuple):
    name: str  # what a user passes to get this model again
    identity: str  # the hash of the GGUF file, so equal on every machine
    path: Path


def resolve_local(spec: str) -> LocalModel:
    """Downloads and converts if it must. A model that was resolved before needs no network."""
    source = spec.removeprefix("local:")
    if not source.strip():
        raise InputError(f"{spec!r} names no local model. {_FORMS}")
    path = Path(source).expanduser() if source.startswith("~/") else Path(source)
    if spec == "local":
        return _default_model()
    if path.is_dir():
        return _folder_model(path.resolve())
    if path.exists():
        return _model(path.absolute(), path.absolute())
    if not _ON_THE_HUB.fullmatch(source):
        raise InputError(f"there is no file or folder {path}. {_FORMS}")
    return _hub_model(source)


def _model(source: str | Path, path: Path) -> LocalModel:
    _refuse_split(path.name)
    if path.is_file():
        with path.open("rb") as stream:
            if stream.read(4) == b"GGUF":
                return LocalModel(f"local:{source}", f"gguf:{_content_hash(path)}", path)
    raise InputError(
        f"{path} is not a GGUF file. If it is a broken download or a Git LFS pointer, fetch it again; "
        "for safetensors, name the folder that holds them."
    )


def _refuse_split(name: str) -> None:
    # The hash of one part would not identify the model.
    if re.search(r"-\d{5}-of-(?!00001)\d{5}\.gguf$", name):
        raise InputError(f"{name} is one part of a split model. Choose a whole one, or use `llama-gguf-split --merge`.")


def _folder_model(folder: Path) -> LocalModel:
    if any(_WEIGHTS_FILE.fullmatch(path.name) for path in folder.iterdir()):
        return _model(folder, _converted(folder, str(folder)))
    ggufs = sorted(folder.glob("*.gguf"))
    if not ggufs:
        raise InputError(f"{folder} holds neither a GGUF file nor model.safetensors. {_FORMS}")
    if len(ggufs) > 1:
        raise InputError(f"{folder} holds several models. Name one, as in local:{ggufs[0]}")
    return _model(ggufs[0], ggufs[0])


def _converted(folder: Path, label: str) -> Path:
    """Converts a checkpoint once. It is known by its content, so retrained weights are new and moved ones are not."""
    weights = sorted(path for path in folder.iterdir() if _WEIGHTS_FILE.fullmatch(path.name))
    sources = [*(folder / name for name in _SETTINGS_FILES), *weights]
    hashes = " ".join(_content_hash(path) for path in sources if path.exists())
    key = hashlib.sha256(f"{CONVERTER_VERSION} {hashes}".encode()).hexdigest()
    target = models_folder() / f"{key[:16]}.gguf"
    if not target.exists():
        from codecot.models.convert import Checkpoint  # too slow an import for a model that is on disk

        with _preparing("prepare"):
            if not target.exists():
                Checkpoint(folder, label).convert(weights, target)
    return target


# The hub


def _default_model() -> LocalModel:
    if chosen := read_index()["choices"].get("local"):
        return _hub_model(chosen)
    try:
        model = _hub_model(DEFAULT)
    except HubRefusedError:
        log.warning(
            f"The model hub refused the default model, so `local` now means {FALLBACK}, a weaker coder. "
            f"To try the default again, pass --model local:{DEFAULT}"
        )
        model = _hub_model(FALLBACK)
    _remember("choices", "local", model.name.removeprefix("local:"))
    return model


def _hub_model(source: str) -> LocalModel:
    index = read_index()
    exact = index["choices"].get(source, source)
    if (known := index["files"].get(exact)) and Path(known).is_file():
        return _model(exact, Path(known))
    if not os.environ.get("CODECOT_ENGINE_URL"):
        _require_engine()  # before gigabytes are fetched in vain
    with _preparing("download"):
        exact, path = _fetch(source)
    model = _model(exact, path)
    _remember("files", exact, str(path))
    if exact != source:
        _remember("choices", source, exact)
    return model


def _fetch(source: str) -> tuple[str, Path]:
    """Downloads a model. Returns its name, with the file that a bare repository means, and its GGUF file."""
    from codecot.models.convert import Checkpoint, require_space

    owner, name, *inside = source.split("/", 2)
    repo = f"{owner}/{name}"
    with _explained(repo):
        listing = huggingface_hub.model_info(repo, files_metadata=True, timeout=30)
    sizes = {file.rfilename: file.size or 0 for file in listing.siblings or ()}

    def download(names: list[str]) -> list[Path]:
        """Returns the files' places in the hub's own cache, which shows progress and is shared with other tools."""
        absent = [name for name in names if not isinstance(huggingface_hub.try_to_load_from_cache(repo, name), str)]
        size = sum(sizes[name] for name in absent)
        require_space(Path(constants.HF_HUB_CACHE), size, f"download {repo}")
        if size > 10e6:
            log.info("Downloading %s (%.1f GB), once.", repo, size / 1e9)
        with _explained(repo):
            return [Path(huggingface_hub.hf_hub_download(repo, name)) for name in names]

    ggufs = sorted(name for name in sizes if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    if inside or ggufs:
        file = inside[0] if inside else _usual_gguf(repo, ggufs)
        if file not in sizes:
            raise HubRefusedError(f"{repo} has no file {file}. Its GGUF files: {', '.join(ggufs) or 'none'}.")
        _refuse_split(file)
        return f"{repo}/{file}", download([file])[0]

    weights = [name for name in sizes if _WEIGHTS_FILE.fullmatch(name)]
    if not weights or "config.json" not in sizes:
        raise InputError(f"{repo} holds neither a GGUF file nor model.safetensors with a config.json. {_FORMS}")
    folder = download([name for name in _SETTINGS_FILES if name in sizes])[0].parent
    Checkpoint(folder, repo)  # an unsupported model fails here, before gigabytes are fetched
    download(weights)
    return repo, _converted(folder, repo)


def _usual_gguf(repo: str, names: list[str]) -> str:
    """Finds the file that a bare repository name means: that of a usual quantisation, or else the only one."""
    for pattern in (r"(^|[-._/])q4_k_m", r"(^|[-._/])q4_0", r"(^|[-._/])q8_0", ""):
        matches = [name for name in names if re.search(rf"{pattern}\.gguf$", name.lower())]
        if len(matches) == 1:
            return matches[0]
    raise InputError(f"{repo} holds several models. Name one, as in local:{repo}/{names[0]}: {', '.join(names)}.")


@contextlib.contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError as error:
        raise InputError(f"{repo} is neither a file here nor a hub name such as OWNER/REPOSITORY.") from error
    except Exception as error:  # which HTTP library raises depends on the version of huggingface_hub
        # A refused download arrives as "check your connection", with the real answer as its cause.
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        status = answer.response.status_code if isinstance(answer, HfHubHTTPError) else None
        if status in (401, 403, 404, 410, 451):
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


# The index


def models_folder() -> Path:
    return platformdirs.user_cache_path("codecot") / "models"


def read_index() -> Json:
    path = models_folder() / "index.json"
    if not path.exists():
        return {"version": INDEX_VERSION, "choices": {}, "files": {}, "hashes": {}}
    index = json_object(path.read_bytes())
    require_known_version(path, index.get("version", INDEX_VERSION), INDEX_VERSION)
    if not all(isinstance(index.get(section), dict) for section in ("choices", "files", "hashes")):
        # Starting afresh in silence could make `local` mean another model.
        raise InputError(f"{path} is damaged. Delete it: the models stay on disk, and `local` chooses its model again.")
    return index


def _remember(section: str, key: str, value: object) -> None:
    with filelock.FileLock(models_folder() / "index.lock"):
        index = read_index()
        index[section][key] = value
        write_atomically(models_folder() / "index.json", json.dumps(index, indent=1) + "\n")


def _content_hash(path: Path) -> str:
    """Returns the file's SHA-256. A gigabyte takes a second, so it is kept until the size or the mtime changes."""
    status = path.stat()
    stamp = {"size": status.st_size, "mtime_ns": status.st_mtime_ns}
    match read_index()["hashes"].get(str(path)):
        case {"sha256": str(known), **known_stamp} if known_stamp == stamp:
            return known
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    _remember("hashes", str(path), {**stamp, "sha256": sha256})
    return sha256


def _preparing(step: str) -> contextlib.AbstractContextManager[Any]:
    """Lets one process download or convert while the others wait for its result."""
    lock = filelock.FileLock(models_folder() / f"{step}.lock")
    try:
        return lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("Waiting for another process that is preparing a local model.")
        return lock.acquire()


# The engine


class LocalServer(Server):
    """Asks the engine that runs `weights`. The first fresh request starts it."""

    def __init__(self, weights: LocalModel) -> None:
        super().__init__(weights.name, weights.name, "http://127.0.0.1", "", "its key", kind="local")
        self.who, self._weights = weights.name, weights

    def check(self) -> None:
        engine = start_engine(self._weights)  # before each try, so that a retry replaces one that died
        self.base_url, self.key = f"{engine.address}/v1", engine.key

    def context_tokens(self) -> int | None:
        return start_engine(self._weights).context_tokens

    def post(self, body: Json) -> Json:
        # Requests queue for the first slot, which has the last prompt. The others are for a batch's further samples.
        return super().post(body | {"id_slot": 0}) | {"model": None}  # the weights say which


class Engine:
    """llama.cpp's server in a process of its own. `context_tokens` is that of a prompt and its reply together."""

    def __init__(self, model: LocalModel) -> None:
        _require_engine()
        self._parent, self.key = os.getpid(), secrets.token_urlsafe(32)
        with tempfile.TemporaryFile() as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("engine_process.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                # OpenMP's own 300,000 burns the time that a thread held up by other work needs.
                env={"GOMP_SPINCOUNT": "1000", **os.environ},
                # Ctrl-C is for the parent, which may well carry on, as a notebook does.
                process_group=None if sys.platform == "win32" else 0,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            try:
                self.address = self._load(model, errors)
                self.context_tokens = self._ask_for_context()
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        if os.getpid() == self._parent and self.process.poll() is None:  # a forked child only borrows the server
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self.process.pid).children():  # on Windows we started a launcher
                    child.kill()
            self.process.kill()
            self.process.wait()

    def _load(self, model: LocalModel, errors: IO[bytes]) -> str:
        """Sends the settings through a pipe, where `ps` cannot see the key. Returns the server's address."""
        settings = {"path": str(model.path), "api_key": self.key, "parent": self._parent}
        settings |= {"threads": available_cores(), "slots": LARGEST_LOCAL_BATCH}
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
            pipe.write(json.dumps(settings).encode() + b"\n")
        with self.process.stdout as pipe:
            if address := pipe.readline().decode().strip():
                return address
        raise _failure(model, self.process.wait(), errors)

    def _ask_for_context(self) -> int:
        """Only the server knows it for sure, as it lowers the size that it was given to the model's maximum."""
        headers = {"Authorization": f"Bearer {self.key}"}
        try:
            # It is plain HTTP on this machine, which needs neither certificates nor a proxy.
            answer = httpx.get(f"{self.address}/props", headers=headers, timeout=60, verify=False, trust_env=False)
            return int(answer.raise_for_status().json()["default_generation_settings"]["n_ctx"])
        except httpx.HTTPError as error:
            raise CodeCoTError(f"the local engine does not answer ({error}). Is loopback traffic blocked?") from None


_engines: dict[str, Engine] = {}
_starting: dict[int, threading.Lock] = {}  # by process, since the thread that holds one does not exist in a fork


def start_engine(model: LocalModel) -> Engine:
    """Returns the running engine for these weights. It is started if there is none yet, or if the last has died."""
    with _starting.setdefault(os.getpid(), threading.Lock()):
        engine = _engines.get(model.identity)
        if engine is None or not is_alive(engine.process.pid):
            engine = _engines[model.identity] = Engine(model)
            atexit.register(engine.stop)
        return engine


def _require_engine() -> None:
    """Refuses the local model where llama.cpp is not installed."""
    if importlib.util.find_spec("xllamacpp") is None:
        raise InputError(
            "The local model needs the xllamacpp package, which is installed only on systems that it has a wheel for. "
            "Try `pip install xllamacpp`, or name another model: --model openai/gpt-4o-mini, or --model ollama/NAME."
        )


def available_cores(system: Path = Path("/sys")) -> int | None:
    """Counts the physical cores that this process may use. None, where we cannot tell, leaves the count to llama.cpp.

    The threads move in lockstep, so one more than there are cores slows them all.
    """

    def read(name: str) -> str:
        with contextlib.suppress(OSError):
            return (system / name).read_text(encoding="ascii")
        return ""

    if not hasattr(os, "sched_getaffinity"):
        return None
    cpus = os.sched_getaffinity(0)
    cores = len({read(f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})
    match read("fs/cgroup/cpu.max").split():  # how `docker run --cpus` limits a container
        case [quota, period] if quota.isdigit():
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _failure(model: LocalModel, exit_code: int, errors: IO[bytes]) -> CodeCoTError:
    errors.seek(0)
    said = errors.read().decode(errors="replace").strip()
    last_lines = "".join(f"\n  {line[:300]}" for line in said.splitlines()[-8:])
    ending = f" The engine's log ends:{last_lines}" if said else ""
    if exit_code in _OUT_OF_MEMORY or "failed to allocate" in said:
        return CodeCoTError(f"{model.name} does not seem to fit in memory. Free some, or use a smaller model.{ending}")
    if exit_code in _ILLEGAL_INSTRUCTION:
        return CodeCoTError("this processor cannot run the local engine. Serve a model elsewhere and pass --base-url.")
    if "libgomp" in said:
        return CodeCoTError(f"the local engine needs OpenMP. On Debian or Ubuntu: apt install libgomp1.{ending}")
    if "error loading model" in said:
        return InputError(
            f"the local engine cannot load {model.path}. If the file is damaged or cut short, delete it and fetch it "
            f"again; if its architecture is new, upgrade xllamacpp.{ending}"
        )
    return CodeCoTError(f"the local engine stopped with code {exit_code} while loading {model.name}.{ending}")
