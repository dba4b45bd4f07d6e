"""Every exported name is shown in the manual, and has an entry in the reference."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# These pages are about the project, and do not show how to use it.
RECORDS = {"architecture.md", "benchmarks.md", "figures.md"}
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def exporting_modules():
    paths = [*ROOT.glob("ssljax/**/*.py"), *ROOT.glob("theory/**/*.py")]
    return sorted(
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in paths
        if b"__all__ = " in path.read_bytes()
    )


def names_in_code(text):
    """A word of the prose, such as "flag", shows no function."""
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


MODULES = exporting_modules()
SHOWN = {
    name
    for page in PAGES
    if page.name not in RECORDS
    for name in names_in_code(page.read_text(encoding="utf-8"))
}


@pytest.mark.parametrize("module", MODULES)
def test_the_manual_shows_every_exported_name(module):
    missing = sorted(set(importlib.import_module(module).__all__) - SHOWN)
    assert not missing, f"Show a use of these, or make them private: {missing}"


def test_the_reference_has_a_page_for_each_module_that_exports():
    pages = {page.stem for page in (ROOT / "docs" / "api").glob("*.rst")}
    assert pages - {"index"} == set(MODULES)
