"""Turns a sentence into a module with one stub, for which the model proposes the signature."""

import logging
from pathlib import Path

from codecot.models.model import Model
from codecot.modules.namer import stub_for
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


def module_for(task: str, name: str | None, tests: Path | None, model: Model) -> UserModule:
    usage = UserModule.read(tests).text if tests else ""
    log.info("Choosing a signature...")
    return UserModule(Path("solution.py"), stub_for(task, name, usage, model), "utf-8", "solution", ())
