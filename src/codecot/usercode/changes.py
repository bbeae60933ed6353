"""New texts for some of the user's files: shown as one diff, and written all or not at all."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from codecot.errors import CodeCoTError
from codecot.storage.files import replacing, write_atomically
from codecot.usercode.user_module import UserModule

Texts = Mapping[Path, str]  # by each file's real path


@dataclass(frozen=True)
class Changes:
    modules: Sequence[UserModule]  # as they were read
    texts: Texts

    def text(self, module: UserModule) -> str:
        return self.texts.get(module.file, module.text)

    @property
    def changed(self) -> list[UserModule]:
        return [module for module in self.modules if self.text(module) != module.text]

    def diff(self, module: UserModule) -> bytes:
        """Files go by their paths from the current folder or, if some lie outside it, from the one they share."""
        paths = [Path(os.path.abspath(each.path)) for each in self.modules]  # noqa: PTH100 (links stay as typed)
        is_here = all(path.is_relative_to(Path.cwd()) for path in paths)
        folder = Path() if is_here else Path(os.path.commonpath([path.parent for path in paths]))
        return module.diff_bytes(self.text(module), folder)

    def write(self) -> None:
        """Refuses if any of the files was edited since it was read."""
        contents = {module: module.encode(self.text(module)) for module in self.changed}
        for module in contents:
            if not _holds(module, module.encode(module.text)):
                raise CodeCoTError(
                    f"{module.path} was changed meanwhile, so nothing is written. Run the command again."
                )
        try:
            with contextlib.ExitStack() as prepared:  # no file is swapped until all the new ones are on the disk
                for module, content in contents.items():
                    stream = prepared.enter_context(replacing(module.path))
                    stream.write(content)
                    stream.flush()
        except BaseException:
            for module, content in contents.items():
                if _holds(module, content):
                    write_atomically(module.path, module.encode(module.text))
            raise


def _holds(module: UserModule, content: bytes) -> bool:
    return module.path.is_file() and module.path.read_bytes() == content
