import ast
from pathlib import Path

import manyfit

LAYERS = [
    "core", "models", "estimators", "inference", "scenarios", "batch",
    "benchmark", "study", "frames", "datasets", "report", "api", "cli",
]  # fmt: skip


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
                    wrong.append(f"{path.relative_to(root)} imports {target}")
    assert not wrong
