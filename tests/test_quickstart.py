import json
import lzma
import re
import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "examples" / "quickstart.py"

RECORDS = [
    {"text": "goal striker match", "label": "sport"},
    {"text": "goal match keeper", "label": "sport"},
    {"text": "oven flour dough", "label": "café"},
    {"text": "flour oven yeast", "label": "café"},
    {"text": "striker keeper goal", "id": 7},
    {"text": "dough yeast\u2028oven", "label": None},
    {"text": "match, keeper", "label": ""},
]
CLEAN = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


@pytest.fixture
def quickstart(tmp_path, monkeypatch, capsys):
    def run(content=None, *options, name="data.jsonl"):
        if content is not None:
            encoded = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name).write_bytes(encoded)
            options = ("--data", name, *options)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *options])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr().out

    return run


def predictions(folder):
    lines = (folder / "predictions.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_runs_without_arguments(tmp_path, monkeypatch, capsys):
    script = runpy.run_path(str(SCRIPT))
    script["PACKAGES"][:] = ["io", "ndimage"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(SCRIPT)])
    script["main"]()
    assert re.search(r"^-+\n +10  Auto +9\d\.", capsys.readouterr().out, re.MULTILINE)
    assert (tmp_path / "learning_curve.png").exists()


@pytest.mark.slow
def test_unlabeled_text_helps_on_scipy_docstrings(quickstart, tmp_path):
    output = quickstart()
    assert "5 classes" in output
    assert re.search(r"^-+\n +25  Auto .* helps$", output, re.MULTILINE), output
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        (CLEAN, "data.jsonl", []),
        (lzma.compress(CLEAN.encode()), "data.jsonl.xz", []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n\r\n"), "data.jsonl", []),
        (CLEAN.replace('"sport"', '" sport "', 1), "data.jsonl", []),
        (CLEAN.replace("café", "cafe\u0301", 1), "data.jsonl", []),
        (CLEAN.replace("null", "-1"), "data.jsonl", ["--unlabeled=-1"]),
    ],
    ids=["clean", "xz", "windows", "padded label", "split accent", "marker"],
)
def test_predicts_unlabeled_rows(quickstart, tmp_path, content, name, options):
    assert "7 documents (3 unlabeled)" in quickstart(content, *options, name=name)
    rows = predictions(tmp_path)
    assert [row["prediction"] for row in rows] == ["sport", "café", "sport"]
    assert [row["text"] for row in rows] == [r["text"] for r in RECORDS[4:]]
    assert rows[0]["id"] == 7


def test_one_label_per_class_still_predicts(quickstart, tmp_path):
    content = CLEAN.replace('keeper", "label": "sport"', 'keeper"')
    content = content.replace('yeast", "label": "café"', 'yeast"')
    assert "none is left to measure" in quickstart(content)
    assert len(predictions(tmp_path)) == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no documents"),
        (CLEAN + "{oops\n", "line 8 is not JSON"),
        (json.dumps(RECORDS), "line 1 must be an object"),
        (CLEAN.replace('"label"', '"Label"', 1), 'line 1 has the key "Label"'),
        (CLEAN.replace('"sport"', '["sport"]'), "must be a string, a number or null"),
        (CLEAN.replace('"sport"', '"Sport"', 1), "look like one class"),
        (CLEAN.replace('"sport"', '"sport."', 1), "look like one class"),
        (CLEAN.replace("café", "sport"), "each of 2 classes"),
        (CLEAN.replace("null", "-1"), "--unlabeled=-1"),
        (CLEAN.replace("null", "3"), "mixes labels"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_bad_file_names_the_cause(quickstart, tmp_path, content, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        quickstart(content)
    assert not (tmp_path / "predictions.jsonl").exists()


def test_never_overwrites_its_input(quickstart, tmp_path):
    with pytest.raises(SystemExit, match="overwrite"):
        quickstart(CLEAN, name="predictions.jsonl")
    assert (tmp_path / "predictions.jsonl").read_bytes() == CLEAN.encode()
