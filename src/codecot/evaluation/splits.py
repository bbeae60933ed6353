"""Divides a data set into train, val and test, the same way on every machine."""

import hashlib
from collections.abc import Sequence

SPLITS = ("train", "val", "test")

# HumanEval's 164 tasks become 40, 20 and 104.
_TRAIN_SHARE = 40 / 164
_VAL_SHARE = 20 / 164
# Changing this moves tasks between splits, and so lets a recipe be tested on what it was tuned on.
_SEED = "codecot-split-1"
_SPLIT_OF_LABEL = {"val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}


def assign_splits(task_ids: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The split of each task: by the set's own `labels` if they include train and test, else by lot."""
    if not {"train", "test"} <= set(labels):
        return _seeded_splits(task_ids)
    splits = [_SPLIT_OF_LABEL.get(label, "train") for label in labels]
    if "val" in splits:
        return splits
    train = sorted((task_id for task_id, split in zip(task_ids, splits, strict=True) if split == "train"), key=_lot)
    val = set(train[: round(len(train) * _VAL_SHARE / (_TRAIN_SHARE + _VAL_SHARE))])
    return ["val" if task_id in val else split for task_id, split in zip(task_ids, splits, strict=True)]


def _seeded_splits(task_ids: Sequence[str]) -> list[str]:
    """Depends on the ids alone: not on their order, nor on Python's random numbers."""
    count = len(task_ids)
    train = max(1, round(count * _TRAIN_SHARE)) if count >= 2 else 0
    val = max(1, round(count * _VAL_SHARE)) if count >= 3 else 0
    names = ["train"] * train + ["val"] * val + ["test"] * (count - train - val)
    split_of = dict(zip(sorted(task_ids, key=_lot), names, strict=True))
    return [split_of[task_id] for task_id in task_ids]


def _lot(task_id: str) -> bytes:
    return hashlib.sha256(f"{_SEED}:{task_id}".encode(errors="surrogatepass")).digest()
