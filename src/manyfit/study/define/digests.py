"""What ordinary Python consists of: the user's own code, and the values that it reads.

An installed package counts by its name and version. This sees less than a trace does, so a stamp
also holds what the code gave in its trial replications.
"""

import hashlib
import os
import pickle
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from manyfit.batch.code.source import UNREADABLE, bytes_of, in_library, parts_of, referents


class Reading(NamedTuple):
    digest: str
    modules: list[ModuleType]  # the user's own that it reaches


@cache
def _installation() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


@cache
def _is_installed(file: str) -> bool:
    path = os.path.realpath(file)
    return path.startswith(_installation()) or "site-packages" in path or not path.endswith(".py")


def _home(item: Any) -> ModuleType | None:
    if isinstance(item, ModuleType):
        return item
    owner = item if isinstance(item, type | FunctionType) else type(item)
    return sys.modules.get(str(owner.__module__))


def _is_own(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return file is not None and not (in_library(module) or _is_installed(file))


def _parts(item: Any) -> list[Any]:
    home = _home(item)
    if isinstance(item, ModuleType):
        # Imported within a function, whose use of it cannot be followed.
        own = {k: v for k, v in vars(item).items() if not k.startswith("__")}
        return [own] if _is_own(item) else _release(item)
    if _is_own(home) or (home and in_library(home)):
        parts = parts_of(item)
        return [_content(item) if part is UNREADABLE else part for part in parts]
    assert home is not None
    if isinstance(item, type | FunctionType):
        # A decorator's wrapper can hold the user's function.
        return [item.__qualname__, *_release(home), getattr(item, "__wrapped__", None)]
    return [type(item), getattr(item, "__wrapped__", None) or _content(item)]


def _release(module: ModuleType) -> list[Any]:
    package = sys.modules.get(module.__name__.partition(".")[0], module)
    return [module.__name__, str(vars(package).get("__version__"))]


def _content(item: Any) -> Any:
    """Of a package's object, such as a frame or a frozen distribution, without its generator."""
    digest = hashlib.sha256()

    class Writer:
        write = digest.update

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            return "generator" if type(part).__name__ == "RandomState" else None

    with suppress(Exception):
        pickler = Pickler(Writer(), protocol=4)  # type: ignore[arg-type]
        pickler.fast = True  # or equal values would differ by which of their parts are shared
        pickler.dump(item)
        return digest.digest()
    return getattr(item, "__name__", None)


def read(code: Any) -> Reading:
    digest, modules = hashlib.sha256(), {}
    for item in referents(code, _parts):
        digest.update(bytes_of(item) + b"\0")
        if (home := _home(item)) and home.__name__ in sys.modules and _is_own(home):
            modules[home.__name__] = home
    modules.pop("__main__", None)
    return Reading(digest.hexdigest()[:32], list(modules.values()))
