"""Files that a released version wrote open, and give what that version gave."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import ssljax

CODE = runpy.run_path(str(Path(__file__).with_name("released.py")))
FOLDER, keep = CODE["FOLDER"], CODE["keep"]


@pytest.mark.parametrize("kept", sorted(FOLDER.glob("*.npz")), ids=lambda p: p.stem)
def test_a_released_model_gives_the_same_probabilities(kept):
    expected = json.loads(kept.with_suffix(".json").read_text())
    if kept.stem in CODE["MODULES"]:
        model = ssljax.load(kept, module=CODE["MODULES"][kept.stem]())
    else:
        sentences = kept.stem.startswith("pretrained") or keep.letters
        model = ssljax.load(kept, apply=keep.apply, sentences=sentences)
    np.testing.assert_allclose(
        model.predict_proba(expected["x"]), expected["probabilities"], atol=1e-4
    )


def test_a_released_checkpoint_resumes(tmp_path):
    expected = json.loads((FOLDER / "fix_match.json").read_text())
    path = shutil.copy(FOLDER / "fix_match.zip", tmp_path)
    learner, data = CODE["fix_match"]()
    assert learner.fit(data, checkpoint=path, until=1).num_steps == 5
    resumed = learner.fit(data, checkpoint=path)
    np.testing.assert_allclose(resumed.targets, expected["targets"], atol=1e-5)
