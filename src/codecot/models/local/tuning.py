"""The engine's settings. The defaults are the winners of benchmarks/engine.py."""

import os
from dataclasses import dataclass, field


def available_cpus() -> int:
    return len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Tuning:
    threads: int = field(default_factory=available_cpus)
    slots: int = 1
    context_tokens: int = 8192
    cache_mib: int = 2048
