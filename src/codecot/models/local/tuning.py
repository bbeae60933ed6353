"""The engine's settings. benchmarks/engine.py compares each default with its alternatives."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from codecot.models.batches import LARGEST_LOCAL_BATCH


def available_cores(system: Path = Path("/sys")) -> int | None:
    """The physical cores that this process may use. None, where we cannot tell, leaves the count to llama.cpp.

    The threads move in lockstep, so one more than there are cores slows them all.
    """
    if not hasattr(os, "sched_getaffinity"):
        return None
    cpus = os.sched_getaffinity(0)
    cores = len({_read(system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})
    match _read(system / "fs/cgroup/cpu.max").split():  # how `docker run --cpus` limits a container
        case [quota, period] if quota.isdigit():
            return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii")
    except OSError:
        return ""


@dataclass(frozen=True)
class Tuning:
    threads: int | None = field(default_factory=available_cores)
    slots: int = LARGEST_LOCAL_BATCH  # replies that can be written at once
    context_tokens: int = 8192  # for all slots together; it takes 1.6 GB with SmolLM2-1.7B
    cache_mib: int = 2048  # for the states of earlier prompts, filled on demand; 0 turns prefix reuse off
    speculation: bool = False  # on a CPU it gains nothing alone and slows a batch; a GPU always uses it
    flash_attention: bool = False  # on a CPU it reads a little faster and writes slower; a GPU always may use it
    repack_weights: bool = True
    spin_count: int = 1000  # OpenMP's own 300,000 burns the time that a thread held up by other work needs
