"""Turns a sentence into a module with one stub, for which the model proposes the signature."""

import ast
import builtins
import keyword
import logging
from pathlib import Path

from codecot.errors import CodeCoTError, InputError
from codecot.models.model import Model
from codecot.models.request import well_formed
from codecot.modules.namer import Namer
from codecot.parsing.syntax import Function, parse
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)

_MOST_TEST_CHARACTERS = 600


def module_for(task: str, name: str | None, tests: Path | None, model: Model) -> UserModule:
    task = well_formed(task.strip())
    if not task:
        raise InputError("--task is empty. Say what the function should do.")
    if name and (not name.isidentifier() or keyword.iskeyword(name)):
        raise InputError(f"With --task, --function names the new function, and {name!r} is not a name.")
    usage = UserModule.read(tests).text[:_MOST_TEST_CHARACTERS] if tests else ""
    log.info("Choosing a signature...")
    signature = Namer()(task=task, tests=usage, model=model).code
    tree = parse(f"{signature} pass") if signature else None
    if not tree or not isinstance(function := tree.body[0], Function):
        raise CodeCoTError("The model proposed no signature. Write the stub in a file, and give that instead.")
    function.name = name or function.name
    function.body = [ast.Expr(ast.Constant(task))]
    _standing_alone(function)
    return UserModule(Path("solution.py"), ast.unparse(function) + "\n", "utf-8", "solution", ())


def _standing_alone(function: Function) -> None:
    """Drops the annotations and defaults that would need an import."""

    def known(node: ast.expr | None) -> ast.expr | None:
        names = [part.id for part in ast.walk(node or ast.Pass()) if isinstance(part, ast.Name)]
        return node if all(hasattr(builtins, name) for name in names) else None

    arguments = function.args
    function.returns = known(function.returns)
    arguments.defaults = [known(default) or ast.Constant(None) for default in arguments.defaults]
    arguments.kw_defaults = [default and (known(default) or ast.Constant(None)) for default in arguments.kw_defaults]
    for parameter in ast.walk(arguments):
        if isinstance(parameter, ast.arg):
            parameter.annotation = known(parameter.annotation)
