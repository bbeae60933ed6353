"""Divides a data set into train, val and test, the same way on every machine."""

import hashlib
import re
from collections.abc import Sequence

from codecot.errors import InputError

SPLITS = ("train", "val", "test")

Ratio = tuple[float, float, float]

_USUAL_RATIO = (40, 20, 104)  # of HumanEval's 164 tasks
# Changing this moves tasks between splits, and so lets a recipe be tested on what it was tuned on.
_SEED = "codecot-split-1"
_SPLIT_OF_LABEL = {"val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}


def read_ratio(text: str) -> Ratio:
    """The shares of train, val and test in text such as "60:20:20" or "0.6,0.2,0.2"."""
    parts = re.split(r"\s*[:,/\s]\s*", text.replace("%", "").strip())
    if len(parts) != len(SPLITS) or not all(re.fullmatch(r"\d{0,9}\.?\d{1,17}", part) for part in parts):
        raise InputError(f"--split-ratio takes the shares of train, val and test, as in 60:20:20; not {text!r}.")
    train, val, test = map(float, parts)
    if not train + val + test:
        raise InputError("--split-ratio needs a share above 0.")
    return train, val, test


def assign_splits(task_ids: Sequence[str], labels: Sequence[str], ratio: Ratio | None = None) -> list[str]:
    """The split of each task: by the set's own `labels` if they include train and test and no `ratio` is given."""
    if ratio or not {"train", "test"} <= set(labels):
        return _seeded_splits(task_ids, ratio or _USUAL_RATIO)
    splits = [_SPLIT_OF_LABEL.get(label, "train") for label in labels]
    if "val" in splits:
        return splits
    train = sorted((task_id for task_id, split in zip(task_ids, splits, strict=True) if split == "train"), key=_lot)
    val = set(train[: round(len(train) / 3)])
    return ["val" if task_id in val else split for task_id, split in zip(task_ids, splits, strict=True)]


def _seeded_splits(task_ids: Sequence[str], ratio: Ratio) -> list[str]:
    """Depends on the ids alone: not on their order, nor on Python's random numbers."""
    count = len(task_ids)
    sizes = [round(count * (share / sum(ratio))) for share in ratio]
    sizes[2] = count - sizes[0] - sizes[1]
    if sizes[2] < 0 or not ratio[2]:  # what rounding left over goes to a split that was asked for
        sizes[int(ratio[1] > ratio[0])] += sizes[2]
        sizes[2] = 0
    for index in (2, 0, 1):  # a split that was asked for is empty only if no other can spare a task
        if ratio[index] and not sizes[index] and max(sizes) > 1:
            sizes[sizes.index(max(sizes))] -= 1
            sizes[index] = 1
    names = [name for name, size in zip(SPLITS, sizes, strict=True) for _ in range(size)]
    split_of = dict(zip(sorted(task_ids, key=_lot), names, strict=True))
    return [split_of[task_id] for task_id in task_ids]


def _lot(task_id: str) -> bytes:
    return hashlib.sha256(f"{_SEED}:{task_id}".encode(errors="surrogatepass")).digest()
