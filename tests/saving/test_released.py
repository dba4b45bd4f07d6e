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
KEPT = sorted(FOLDER.parents[1].glob("format*/**/*.npz"))


def code_for(name, models):
    if name.startswith("tiny"):
        return {} if "tuned" in name else {"sentences": models, "encoder": models}
    if name in CODE["MODULES"]:
        return {"module": CODE["MODULES"][name]()}
    if name == "containers":
        return {"apply": CODE["layer_apply"], "init": CODE["layer_init"]}
    sentences = name.startswith("pretrained") or keep.letters
    return {"apply": keep.apply, "sentences": sentences}


@pytest.mark.parametrize("kept", KEPT, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_kept_model_opens_saves_again_and_predicts_as_it_did(kept, tmp_path, models):
    expected = json.loads(kept.with_suffix(".json").read_text())
    if kept.stem.endswith("images"):
        expected["x"] = np.uint8(expected["x"])
    code = code_for(kept.stem, models)
    ssljax.save(tmp_path / "again", ssljax.load(kept, **code))
    model = ssljax.load(tmp_path / "again", **code)
    if kept.stem == "word_vectors":
        for word, similar in expected.items():
            assert dict(model.most_similar(word)) == pytest.approx(similar, abs=1e-5)
    elif kept.stem in ("tagger", "tiny_tagger", "parser"):
        assert model.predict(*expected["x"]) == expected["labels"]
        confidence = model.confidence(*expected["x"])
        np.testing.assert_allclose(confidence, expected["confidence"], atol=1e-4)
    else:
        assert list(model.predict(expected["x"])) == expected["labels"]
        np.testing.assert_allclose(
            model.predict_proba(expected["x"]), expected["probabilities"], atol=1e-4
        )


def test_a_released_checkpoint_resumes_and_is_then_an_archive(tmp_path):
    expected = json.loads((FOLDER / "fix_match.json").read_text())
    path = shutil.copy(FOLDER / "fix_match.zip", tmp_path)
    learner, data = CODE["fix_match"]()
    with pytest.raises(ValueError, match="checkpoint of another run"):
        learner.replace(threshold=0.8).fit(data, checkpoint=path)
    assert learner.fit(data, checkpoint=path, until=1).num_steps == 5
    assert learner.fit(data, checkpoint=path, until=7).num_steps == 7
    with pytest.raises(ValueError, match="it is a checkpoint"):
        ssljax.load(path)
    resumed = learner.fit(data, checkpoint=path)
    np.testing.assert_allclose(resumed.targets, expected["targets"], atol=1e-5)


def test_a_released_checkpoint_of_word_vectors_gives_its_vectors(tmp_path):
    expected = json.loads((FOLDER / "sgns.json").read_text())
    path = Path(shutil.copy(FOLDER / "sgns.zip", tmp_path))
    trainer, corpus = CODE["sgns"]()
    fit = trainer.fit(corpus, checkpoint=path)
    np.testing.assert_allclose(fit.model.vectors, expected["vectors"], atol=1e-7)
    assert path.read_bytes() == (FOLDER / "sgns.zip").read_bytes()  # No epoch ran.
