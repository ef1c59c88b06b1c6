"""Studies as TOML files. A file that names a function runs that function's module as code."""

import dataclasses
import re
import runpy
import sys
import tomllib
from collections.abc import Callable
from functools import cache
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import numpy as np

from manyfit.core.checks import check_choice, nearest
from manyfit.study.define.definition import MOST_DEPTH, TOO_DEEP, Definition, check_depth
from manyfit.study.define.settings import within

_MOST_BYTES = 16_000_000
# The parser's time and memory grow as the square of the parts in a dotted key, such as a.b.c.
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MOST_DEPTH}}}")


def built_in() -> dict[str, Path]:
    folder = Path(str(resources.files("manyfit.study") / "builtin"))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def locate(study: str | Path) -> Path:
    path, studies = Path(study).expanduser(), built_in()
    if path.is_file() or (path.exists() and not path.is_dir()):
        return path
    if str(study) in studies:
        return studies[str(study)]
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the study's file, and the folder with --out.")
    neighbours = [str(other) for other in path.parent.glob("*.toml")]
    raise ValueError(
        f"{study} is neither a file nor a built-in study.{nearest(study, [*studies, *neighbours])} "
        f"The built-in studies are {', '.join(studies)}."
    )


def _parsed(path: Path) -> dict[str, Any]:
    with open(path, "rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError(
            f"The limit for a study file is {_MOST_BYTES // 10**6} MB. "
            "Put a large design in a data file of its own."
        )
    try:
        text = content.decode("utf-8-sig")
        if _DEEP_KEY.search(text):
            raise ValueError(TOO_DEEP)
        table = tomllib.loads(text)
    except UnicodeError:
        raise ValueError("This is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"This is not valid TOML: {error}.") from None
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    check_depth(table)
    return table


def read_table(path: Path) -> dict[str, Any]:
    """The arguments of a ``Study``, with the functions and matrices that the file names."""
    table = _parsed(path)
    fields = [field.name for field in dataclasses.fields(Definition)]
    for key in table:
        check_choice("key", key, fields)
    for section, contents in table.items():
        for key in contents if isinstance(contents, dict) else ():
            if key in ("replications", "seed", "title", "notes", "chunk", "target"):
                raise ValueError(
                    f"{key} is under [{section}]. Move it to the top, before the first [section]."
                )
    if "estimators" not in table:
        raise ValueError("The study has no [estimators].")
    load = cache(lambda name: _names_in(name, path.parent))
    return {"scenario": {}} | {k: _resolved(v, k, path.parent, load) for k, v in table.items()}


def _resolved(item: Any, place: str, folder: Path, load: Callable[[str], Any]) -> Any:
    if isinstance(item, list):
        return [_resolved(each, place, folder, load) for each in item]
    if not isinstance(item, dict):
        return item
    table = {key: _resolved(value, f"{place}.{key}", folder, load) for key, value in item.items()}
    with within(place):
        if isinstance(named := table.get("function"), str) and not named.startswith("$"):
            module, _, name = named.rpartition(":")
            if not module:
                raise ValueError(
                    f'Write function as "file.py:name" or "module:name", not {named!r}.'
                )
            functions = {key: value for key, value in load(module).items() if callable(value)}
            if name not in functions:
                raise ValueError(f"{module} has no function {name!r}.{nearest(name, functions)}")
            table["function"] = functions[name]
        if table.get("kind") == "matrix" and "file" in table:
            table["x"] = _matrix(folder / str(table.pop("file")), table.pop("columns", None))
    return table


def _names_in(module: str, folder: Path) -> dict[str, Any]:
    sys.path.insert(0, str(folder))
    try:
        if module.endswith(".py"):
            # Not importable by name, so that a cluster is sent the functions themselves.
            return runpy.run_path(str(folder / module), run_name="manyfit_study_code")
        return vars(import_module(module))
    except Exception as error:
        raise ValueError(f"{module} cannot be loaded: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))


def _matrix(path: Path, columns: Any) -> np.ndarray:
    from manyfit.frames.files import open_file

    if not (isinstance(columns, list) and columns and all(isinstance(c, str) for c in columns)):
        raise ValueError('Name the columns to take from the file: columns = ["age", "dose"].')
    source = open_file(path, " ".join(columns))
    values = [source.column(name) for name in columns]
    for name, column in zip(columns, values, strict=True):
        if column.dtype.kind not in "biuf" or column.isna().any():
            raise ValueError(f"Column {name!r} of {path} must hold a number in every row.")
    return np.column_stack(values).astype(float)
