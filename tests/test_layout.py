import ast
from pathlib import Path

import manyfit

LAYERS = [
    "core", "numerics", "solve", "families", "estimators", "inference", "scenarios", "batch",
    "benchmark", "conformance", "frames", "study", "datasets", "serving", "report", "api", "cli",
]  # fmt: skip
# Code that a user calls within their own JAX program has no batch around it, and must send for one.
ENTRANCES = [
    "estimators/contract.py imports batch",
    "estimators/fitted.py imports batch",
    "numerics/kernels/__init__.py imports batch",
]


def test_imports_point_only_to_earlier_layers():
    root = Path(manyfit.__file__).parent
    wrong = []
    for path in root.glob("*/**/*.py"):
        layer = LAYERS.index(path.relative_to(root).parts[0])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = []
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            for package, target, *_ in (name.split(".") for name in names if "." in name):
                if package == "manyfit" and target in LAYERS[layer + 1 :]:
                    wrong.append(f"{path.relative_to(root).as_posix()} imports {target}")
    assert sorted(wrong) == ENTRANCES
