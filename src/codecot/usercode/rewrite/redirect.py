"""Becomes `sitecustomize` for every Python that a check starts, so it needs only the standard library.

An editable install or an edit of sys.path can lead to the original module. It then gets the new code all the same.
"""

import importlib
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any


def _redirect(original: Path, replacement: Path) -> None:
    usual_code = SourceFileLoader.get_code

    def get_code(self: Any, fullname: str) -> Any:
        if Path(self.path).resolve() == original:
            return self.source_to_code(replacement.read_bytes(), str(replacement))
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
    _redirect(Path(os.environ["CODECOT_CHECK_ORIGINAL"]), Path(os.environ["CODECOT_CHECK_REPLACEMENT"]))
    _run_hidden_sitecustomize()
