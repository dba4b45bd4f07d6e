"""A folder imports only from the folders above it, and no imports form a circle."""

import ast
import graphlib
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
    "pretrained",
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
# Each of these would hide an import from this test.
BY_NAME = {"importlib", "__import__", "pkgutil", "runpy"}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


SOURCES = {
    module_name(path): path.read_bytes()
    for package in ("ssljax", "theory")
    for path in (ROOT / package).rglob("*.py")
}


def imported_names(module, source):
    """Those inside functions and `if TYPE_CHECKING` too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            origin = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            yield from (f"{origin}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Name) and node.id == "__import__":
            yield node.id


def against_the_order(module, source):
    folder = module.split(".")[1]
    allowed = ORDER if folder == "__init__" else ORDER[: ORDER.index(folder) + 1]
    return [
        name
        for name in imported_names(module, source)
        for package, part, *_ in [[*name.split("."), None]]
        if package in {"theory", *BY_NAME}
        or (package == "ssljax" and part not in allowed)
    ]


def check_no_circle(sources):
    def file_of(name):
        parent = name.rpartition(".")[0]
        homes = name, f"{name}.__init__", parent, f"{parent}.__init__"
        return next((home for home in homes if home in sources), None)

    needs = {
        module: {file_of(name) for name in imported_names(module, source)} - {module}
        for module, source in sources.items()
    }
    graphlib.TopologicalSorter(needs).prepare()


def test_folders_import_only_from_those_above():
    modules = [module for module in SOURCES if module.startswith("ssljax.")]
    assert len(modules) > len(ORDER)
    found = {module: against_the_order(module, SOURCES[module]) for module in modules}
    assert {module: names for module, names in found.items() if names} == {}


def test_no_files_import_each_other():
    check_no_circle(SOURCES)


@pytest.mark.parametrize(
    "source",
    [
        "import theory",
        "import ssljax",
        "from ssljax import EM",
        "from ..semi import em",
        "def f():\n  from ssljax.semi.em import EM",
        "from importlib import import_module",
        "__import__('ssljax.semi')",
    ],
)
def test_a_wrong_import_is_noticed(source):
    assert against_the_order("ssljax.supervised.knn", source)


def test_a_circle_through_a_function_is_noticed():
    sources = {"p.a": "from p import b", "p.b": "def f():\n  from .a import g"}
    with pytest.raises(graphlib.CycleError):
        check_no_circle(sources)
