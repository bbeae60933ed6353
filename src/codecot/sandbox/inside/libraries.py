"""Imports libraries once in the server, for runs to inherit, and hides installed packages from runs that need none."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from random import seed

_STANDARD = getattr(sys, "stdlib_module_names", ())  # from Python 3.10
_IMPORT = re.compile(r"(?:^|;)[ \t]*(?:from[ \t]+(\w[\w.]*)[ \t]+import|import[ \t]+([\w., \t]+))", re.MULTILINE)
# Only these exact names, since the server is not confined as a run is.
_EVERYWHERE = (
    "array bisect cmath collections copy dataclasses datetime decimal doctest fractions functools hashlib heapq "
    "itertools math numpy operator statistics string typing unittest"
)
# On macOS some of these load system frameworks, which do not survive a fork.
_ON_LINUX = (
    "base64 csv difflib glob gzip inspect logging pathlib pickle shutil socket sqlite3 subprocess tarfile tempfile "
    "textwrap threading unittest.mock urllib.parse urllib.request zipfile "
    "bs4 dateutil.parser faker flask matplotlib matplotlib.axes matplotlib.pyplot nltk numpy.random numpy.testing "
    "openpyxl pandas pandas.testing PIL.Image pytest pytz requests "
    "scipy scipy.fft scipy.optimize scipy.spatial scipy.stats seaborn "
    "sklearn.cluster sklearn.datasets sklearn.decomposition sklearn.ensemble sklearn.feature_extraction.text "
    "sklearn.linear_model sklearn.metrics sklearn.model_selection sklearn.preprocessing statsmodels.api sympy"
)
_PRELOADED = frozenset(f"{_EVERYWHERE} {_ON_LINUX if sys.platform == 'linux' else ''}".split())
_package_modules: set[str] = set()  # of the installed packages, other than numpy, that the server has loaded


def imported_names(source: str) -> list[str]:
    """The modules that `source` seems to import. A wrong guess costs only an attempt to import it."""
    if "import" not in source:
        return []
    lists = [one or several for one, several in _IMPORT.findall(source)]
    return [name.split()[0] for names in lists for name in names.split(",") if name.strip()]


def import_quietly(names: list[str]) -> None:
    for name in names:
        if name not in sys.modules:
            with contextlib.suppress(Exception):  # whoever needs it will meet the error again
                importlib.import_module(name)


def seed_randomness() -> None:
    seed(0)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)


def is_unusual_package(name: str) -> bool:
    """Whether `name` is in an installed package other than numpy."""
    name = name.partition(".")[0]
    if name == "numpy" or name in _STANDARD:
        return False
    folders = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return PathFinder.find_spec(name, folders) is not None


def preload(names: Iterable[str], with_packages: bool) -> bool:
    """Import those of `names` that are safe here. Returns whether that loaded an installed package."""
    wanted = sorted(_PRELOADED.intersection(names) - sys.modules.keys())
    packages = [name for name in wanted if is_unusual_package(name)]
    import_quietly([name for name in wanted if with_packages or name not in packages])
    if not (with_packages and packages):
        return False
    unusual = set(filter(is_unusual_package, {name.partition(".")[0] for name in sys.modules}))
    _package_modules.update(name for name in sys.modules if name.partition(".")[0] in unusual)
    return True


def hide_packages() -> None:
    """In a run: make all installed packages but numpy unimportable, whatever earlier requests have preloaded."""
    for name in _package_modules:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, _OnlyUsualPackages)


class _OnlyUsualPackages:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if path is None and is_unusual_package(name):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
