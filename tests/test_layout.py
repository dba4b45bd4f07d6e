"""A folder imports only from the folders above it."""

import ast
import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ORDER = [
    "_base",
    "_runtime",
    "_linalg",
    "core",
    "objectives",
    "features",
    "inputs",
    "estimate",
    "supervised",
    "semi",
    "neural",
    "shift",
    "embeddings",
    "structured",
    "experiment",
    "auto",
    "saving",
    "interop",
    "cli",
    "testing",
    "__main__",
]


def imported_names(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            module = importlib.util.resolve_name(relative, package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def violations(source, folder):
    allowed = ORDER[: ORDER.index(folder) + 1]
    found = []
    for name in imported_names(source, f"ssljax.{folder}"):
        package, part, *_ = [*name.split("."), None]
        if package == "theory" or (package == "ssljax" and part not in allowed):
            found.append(name)
    return found


def test_folders_import_only_from_those_above():
    paths = set((ROOT / "ssljax").rglob("*.py")) - {ROOT / "ssljax" / "__init__.py"}
    assert paths
    for path in paths:
        folder = Path(path.relative_to(ROOT).parts[1]).stem
        assert not violations(path.read_bytes(), folder), path


@pytest.mark.parametrize(
    "source",
    [
        "import theory",
        "import ssljax",
        "from ssljax import EM",
        "from ..semi import em",
        "def f():\n  from ssljax.semi.em import EM",
    ],
)
def test_a_wrong_import_is_noticed(source):
    assert violations(source, "supervised")
