"""Becomes `sitecustomize` for every Python that a check starts, so it needs only the standard library.

An editable install or an edit of sys.path can lead to the original module. It then gets the new code all the same.
"""

import importlib
import json
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def _redirect(replacements: dict[str, str]) -> None:
    usual_code = SourceFileLoader.get_code

    def get_code(self: Any, fullname: str) -> Any:
        if replacement := replacements.get(os.path.realpath(self.path)):
            return self.source_to_code(Path(replacement).read_bytes(), replacement)
        return usual_code(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign]


def _run_hidden_sitecustomize() -> None:
    """The interpreter may have one of its own, which this one hides."""
    sys.path.remove(str(Path(__file__).parent))
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _redirect(json.loads(os.environ["CODECOT_CHECK_REPLACEMENTS"]))
    _run_hidden_sitecustomize()
