"""The server's folder: `work`, where each run starts afresh, and the file that takes a script's output."""

from __future__ import annotations

import contextlib
import itertools
import os


class Folder:
    def __init__(self, root: str) -> None:
        self.root = root
        self.work = os.path.join(root, "work")
        self.output = os.path.join(root, "output")
        os.makedirs(self.work, exist_ok=True)

    def empty_work(self) -> None:
        _empty(self.work)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            os.chdir(os.path.dirname(self.root))
            _empty(self.root)
            os.rmdir(self.root)

    def open_output(self) -> int:
        return os.open(self.output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)

    def read_output(self, limit: int) -> str:
        with open(self.output, "rb") as file:
            left_out = os.fstat(file.fileno()).st_size - limit
            if left_out <= 0:
                output = file.read(limit)
            else:
                output = file.read(limit // 2) + f"\n[{left_out} bytes left out]\n".encode()
                file.seek(left_out, os.SEEK_CUR)
                output += file.read(limit - limit // 2)
        return output.decode("utf-8", "replace").replace(self.work, ".")


def _empty(top: str) -> None:
    """Unlike `shutil.rmtree`, this copes with any depth and with folders made unreadable: it lifts each to the top."""
    numbers = itertools.count()
    while names := os.listdir(top):
        for name in names:
            path = os.path.join(top, name)
            if not _unlock_folder(path):
                os.unlink(path)
                continue
            for inner_name in os.listdir(path):
                inner = os.path.join(path, inner_name)
                _unlock_folder(inner)
                fresh = (os.path.join(top, f"lifted-{number}") for number in numbers)
                os.rename(inner, next(target for target in fresh if not os.path.lexists(target)))
            os.rmdir(path)


def _unlock_folder(path: str) -> bool:
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if is_folder:
        os.chmod(path, 0o700)
    return is_folder
