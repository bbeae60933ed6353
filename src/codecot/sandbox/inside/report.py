"""How a run tells the server what happened.

It is shared memory, not a descriptor or an exit code, so a program can neither write to it by number nor close it.
Records are plain text, which is safe to parse whatever a run has done.
"""

from __future__ import annotations

import mmap
import struct

SIZE = 32 << 20
_FIELD, _RECORD = "\x1f", "\x1e"
_STAGE = struct.Struct("qd")  # at offset 0: how many timed stages have begun, and the CPU seconds of this one
_END = struct.Struct("q")  # after it: where the records end
_START = _STAGE.size + _END.size


class Report:
    def __init__(self, descriptor: int = -1) -> None:
        self._memory = mmap.mmap(descriptor, SIZE)
        self._stages = 0
        self._end = _START

    def clear(self) -> None:
        _STAGE.pack_into(self._memory, 0, 0, 0.0)
        _END.pack_into(self._memory, _STAGE.size, _START)

    def begin_stage(self, seconds: float) -> None:
        self._stages += 1
        _STAGE.pack_into(self._memory, 0, self._stages, seconds)

    def stage(self) -> tuple[int, float]:
        return _STAGE.unpack_from(self._memory, 0)

    def add(self, *fields: str) -> None:
        """No field may hold the two separators; `describe.tidy` takes them out."""
        record = (_FIELD.join(fields) + _RECORD).encode("utf-8", "backslashreplace")
        self._memory[self._end : self._end + len(record)] = record
        self._end += len(record)
        _END.pack_into(self._memory, _STAGE.size, self._end)

    def is_nearly_full(self) -> bool:
        return self._end > SIZE // 2

    def records(self) -> list[list[str]]:
        (end,) = _END.unpack_from(self._memory, _STAGE.size)
        text = self._memory[_START:end].decode("utf-8", "replace")
        return [record.split(_FIELD) for record in text.split(_RECORD)[:-1]]
