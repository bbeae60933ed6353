"""Divides a data set into train, val and test, the same way on every machine."""

import hashlib
from collections.abc import Sequence

SPLITS = ("train", "val", "test")

# HumanEval's 164 tasks become 40, 20 and 104.
_TRAIN_SHARE = 40 / 164
_VAL_SHARE = 20 / 164
# Changing this moves tasks between splits, and so lets a recipe be tested on what it was tuned on.
_SEED = "codecot-split-1"


def seeded_splits(task_ids: Sequence[str]) -> list[str]:
    """The split of each task. It depends on the ids alone: not on their order, nor on Python's random numbers."""
    count = len(task_ids)
    train = max(1, round(count * _TRAIN_SHARE)) if count >= 2 else 0
    val = max(1, round(count * _VAL_SHARE)) if count >= 3 else 0
    names = ["train"] * train + ["val"] * val + ["test"] * (count - train - val)
    split_of = dict(zip(sorted(task_ids, key=_lot), names, strict=True))
    return [split_of[task_id] for task_id in task_ids]


def _lot(task_id: str) -> bytes:
    return hashlib.sha256(f"{_SEED}:{task_id}".encode(errors="surrogatepass")).digest()
