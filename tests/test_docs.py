"""Code in the documentation runs, and its links lead somewhere."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from ssljax.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# tests/test_quickstart.py runs the quickstart, and checks what it prints.
EXAMPLES = sorted(
    set((ROOT / "examples").glob("*.py")) - {ROOT / "examples/quickstart.py"}
)


def blocks(page, language="python"):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link within the repository."""
    text = page.read_text(encoding="utf-8")
    return re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def run_blocks(page):
    Path("page.py").write_text("\n".join(blocks(page)), encoding="utf-8")
    runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p) and p != TUTORIAL], ids=lambda p: p.name
)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(page)


def test_tutorial_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    _install, *steps = blocks(TUTORIAL, "sh")
    for line in "".join(steps).splitlines():
        program, *arguments = shlex.split(line)
        if program == "ssljax":
            assert main(arguments) == 0, line
        else:
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    run_blocks(TUTORIAL)

    shown = {Path(file).name for file, _ in links(TUTORIAL) if file.endswith(".png")}
    assert shown == {path.name for path in tmp_path.glob("*.png")}
    said = "".join(capsys.readouterr())
    assert re.search(r"To find 80% of 'eight', read \d+ rows", said)
    assert "encoded already" not in said
    right = re.search(r"([\d.]+)% of \S+ unlabeled rows", said)
    assert float(right[1]) > 90


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda p: p.name)
def test_example_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
