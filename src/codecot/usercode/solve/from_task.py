"""Turns a sentence into a module with one stub, for which the model proposes the signature."""

import logging
from collections.abc import Sequence
from pathlib import Path

from codecot.models.model import Model
from codecot.modules.namer import stub_for
from codecot.usercode.testing.user_tests import path_of
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


def module_for(task: str, name: str | None, tests: Sequence[str], model: Model) -> UserModule:
    files = [path for path in map(path_of, tests) if not path.is_dir()]
    usage = UserModule.read(files[0]).text if files else ""
    log.info("Choosing a signature...")
    return UserModule(Path("solution.py"), stub_for(task, name, usage, model), "utf-8", "solution", ())
