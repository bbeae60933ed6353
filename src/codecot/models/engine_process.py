"""The engine's process: llama.cpp's server. Reads its settings, and once it is ready prints its address.

It runs as a script and imports nothing of ours, so it starts quickly and a crash in native code is its own.
"""

import contextlib
import json
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil
import xllamacpp

_CONTEXT_TOKENS = 8192  # for all slots together; it takes 1.6 GB with SmolLM2-1.7B


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with, args=(settings["parent"],), daemon=True).start()
    # The parent reads one line of standard output; whatever llama.cpp prints belongs in the log.
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as report:
        os.dup2(2, 1)
        try:
            server = xllamacpp.Server(_parameters(settings))
        except RuntimeError:
            sys.exit(1)  # llama.cpp has logged the cause, and a traceback would push it out of the log's end
        print(server.listening_address, file=report)
    threading.Event().wait()


def _end_with(parent: int) -> None:
    # PR_SET_PDEATHSIG would fire when the starting thread ends, and a pipe stays open in the parent's forks.
    # The id of our own parent will not do: on Windows that is the virtual environment's launcher.
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(0)


def _parameters(settings: dict[str, Any]) -> Any:
    parameters = xllamacpp.CommonParams()
    parameters.model.path = settings["path"]
    parameters.model_alias = {"local"}  # or replies would carry the path
    parameters.verbosity = 2  # warnings only

    parameters.hostnames = ["127.0.0.1"]
    parameters.port = 0
    parameters.api_keys = [settings["api_key"]]
    parameters.ui = False
    parameters.endpoint_slots = False
    parameters.cors_origins = ""
    parameters.cors_origins_explicit = True
    parameters.cors_credentials = False
    parameters.timeout_read = parameters.timeout_write = 24 * 3600

    # Only what a request asks for shapes its reply, as with a hosted model.
    parameters.sampling.top_k = 0
    parameters.sampling.top_p = 1.0
    parameters.sampling.min_p = 0.0
    parameters.sampling.temp = 1.0
    parameters.sampling.penalty_repeat = 1.0
    parameters.sampling.user_sampling_config = sum(xllamacpp.common_params_sampling_config)  # over a GGUF's own

    if settings["threads"]:
        parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = settings["threads"]
    parameters.n_parallel = settings["slots"]
    parameters.n_ctx = _context_tokens(settings["path"])
    parameters.no_extra_bufts = False  # lets it repack the weights for the processor
    parameters.kv_unified = True  # one context for all slots, in which the samples of a batch share their prompt

    # Drafting, test writing and repairing each keep their instructions and examples read.
    parameters.cache_prompt = True
    parameters.cache_ram_mib = 2048
    # For a slot that a request names, the cache is searched only if the slot counts as similar, and then if the new
    # prompt would keep less than half of it. One common token is similar enough.
    parameters.slot_prompt_similarity = 1e-6

    if any(device["type"].name.endswith("GPU") for device in xllamacpp.get_device_info()):
        # When the last three tokens occurred before, the three that followed them are checked in one step.
        # A CPU pays for each token checked, so there it gains nothing alone and slows a batch.
        parameters.speculative.types = [xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
        parameters.speculative.ngram_simple.size_n = parameters.speculative.ngram_simple.size_m = 3
    else:  # on a CPU, flash attention reads a little faster and writes slower
        parameters.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    return parameters


def _context_tokens(path: str) -> int:
    """llama.cpp caps a request at the model's maximum by itself, but would still allocate all that was asked for."""
    # gguf.GGUFReader takes seconds over the vocabulary. The field is a key, the type UINT32 (4) and the value.
    with Path(path).open("rb") as stream:
        field = re.search(rb"\.context_length\x04\0\0\0(.{4})", stream.read(1 << 20), re.DOTALL)
    return min(_CONTEXT_TOKENS, int.from_bytes(field[1], "little") or _CONTEXT_TOKENS) if field else _CONTEXT_TOKENS


if __name__ == "__main__":
    main()
