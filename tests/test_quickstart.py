import re
import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "examples" / "quickstart.py"


@pytest.mark.slow  # CI runs the script anyway, as one of the README's commands.
def test_unlabeled_text_helps_on_scipy_docstrings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(SCRIPT), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(r"^ +5  Auto .* helps$", output, re.MULTILINE), output
    assert output.endswith("['scipy.linalg' 'scipy.ndimage']\n")
    assert (tmp_path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
