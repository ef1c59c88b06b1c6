"""The user's own Python files, as study files and the command line name them. Loading runs them."""

import runpy
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from manyfit.core.checks import nearest
from manyfit.core.names import folded
from manyfit.core.value import Registered
from manyfit.estimators.catalogue import methods
from manyfit.estimators.contract import Estimator
from manyfit.families.base import FAMILIES, Family


class UserCode:
    """Runs each file or module once. Paths are relative to ``folder``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[str, dict[str, Any]] = {}

    def find(self, reference: str) -> Any:
        """The function or class that "file.py:name" or "module:name" refers to."""
        module, _, name = reference.rpartition(":")
        if not module:
            raise ValueError(f'Write function as "file.py:name" or "module:name", not {name!r}.')
        functions = {key: value for key, value in self._names_in(module).items() if callable(value)}
        if name not in functions:
            raise ValueError(f"{module} has no function {name!r}.{nearest(name, functions)}")
        return functions[name]

    def classes(self, module: str) -> list[Any]:
        """The estimators, families, scenarios and measures that it defines, now known by name."""
        from manyfit.scenarios.base import SCENARIOS, Scenario
        from manyfit.study.measures.custom import ADDED, Measure

        types = (item for item in self._names_in(module).values() if isinstance(item, type))
        defined = [cls for cls in types if issubclass(cls, Registered) and not cls.is_built_in()]
        registries: dict[Any, Any] = {Estimator: methods(), Family: FAMILIES, Scenario: SCENARIOS}
        registries[Measure] = ADDED
        found = []
        for base, registry in registries.items():
            ours = {folded(name) for name, cls in registry.items() if cls.is_built_in()}
            for cls in (cls for cls in defined if issubclass(cls, base)):
                name = vars(cls).get("name", cls.__name__) if base is Family else cls.__name__
                if folded(name) in ours:
                    raise ValueError(
                        f"{module} defines {cls.__name__}, but that name stands for manyfit's own. "
                        "Rename the class."
                    )
                found.append(cls)
        return found

    def _names_in(self, module: str) -> dict[str, Any]:
        if module not in self._loaded:
            self._loaded[module] = self._run(module)
        return self._loaded[module]

    def _run(self, module: str) -> dict[str, Any]:
        sys.path.insert(0, str(self.folder))
        try:
            if module.endswith(".py"):
                # Not importable by name, so that a cluster is sent the code itself.
                return runpy.run_path(str(self.folder / module), run_name="manyfit_study_code")
            return vars(import_module(module))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise ValueError(f"{module} cannot be loaded: {cause}") from error
        finally:
            sys.path.remove(str(self.folder))
