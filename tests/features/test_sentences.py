"""Sentence encoders: the real default model, a folder, and functions."""

import os
import pickle
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest

import ssljax
from ssljax import Data
from ssljax.features import Sentences, sentences

# sentence-transformers' README gives the cosines of these.
EXAMPLE = [
    "The weather is lovely today.",
    "It's so sunny outside!",
    "He drove to the stadium.",
]
TEXTS, LABELS = ["a storm with heavy rain", "the striker scored"], ["weather", "sport"]
DEFAULT = Sentences()


def letters(texts):
    return np.array([[text.count(letter) for letter in "aeiost"] for text in texts])


def saved(path, encoder):
    data = Data.from_texts(TEXTS, LABELS, sentences=encoder)
    assert data.blocks[-1].kind == "embeddings"
    ssljax.save(path / "model", ssljax.LogisticRegression().fit(data).model)
    return path / "model"


def test_the_default_model_gives_the_published_cosines():
    vectors = DEFAULT(EXAMPLE)
    expected = [[1, 0.666, 0.1046], [0.666, 1, 0.1411], [0.1046, 0.1411, 1]]
    np.testing.assert_allclose(vectors @ vectors.T, expected, atol=2e-4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(DEFAULT))(EXAMPLE), vectors)


def test_a_vector_does_not_depend_on_its_batch_and_long_texts_are_cut():
    long = "word " * 200
    texts = ["short", long + "rain", None, "short", long + "goal", "\ud800"]
    vectors = DEFAULT(texts)
    np.testing.assert_allclose(vectors, [DEFAULT([t])[0] for t in texts], atol=1e-5)
    np.testing.assert_allclose(vectors[1], vectors[4], atol=1e-6)


def test_a_saved_model_finds_its_encoder_and_never_downloads(tmp_path, monkeypatch):
    path, folder = saved(tmp_path, DEFAULT), tmp_path / "encoder"
    shutil.copytree(sentences._folder(DEFAULT.name, False), folder)
    fetch, asked = huggingface_hub.snapshot_download, []

    def watched(*arguments, **keywords):
        asked.append(keywords.get("local_files_only"))
        return fetch(*arguments, **keywords)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", watched)
    model = ssljax.load(path)
    assert asked == []
    for each in model, ssljax.load(path, sentences=folder):
        assert each.predict(["football", "cloudy"]).tolist() == ["sport", "weather"]
    assert asked == [True]
    for other in letters, Sentences(max_tokens=16):
        with pytest.raises(ValueError, match="gives other vectors"):
            ssljax.load(path, sentences=other)
    monkeypatch.setattr(
        huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "none")
    )
    with pytest.raises(FileNotFoundError, match="sentences=True to download"):
        ssljax.load(path).predict(TEXTS)


def test_a_function_must_be_given_again(tmp_path):
    path = saved(tmp_path, letters)
    assert ssljax.load(path, sentences=letters).predict(TEXTS).tolist() == LABELS
    with pytest.raises(ValueError, match="sentences=letters"):
        ssljax.load(path).predict(TEXTS)
    with pytest.raises(ValueError, match="gives other vectors"):
        ssljax.load(path, sentences=lambda texts: letters(texts)[:, ::-1])


def test_a_function_may_only_look_texts_up(tmp_path):
    def look_up(texts):
        return [
            {TEXTS[0]: [1, 0, 0, 0, 0, 0], TEXTS[1]: [0, 1, 0, 0, 0, 0]}[t]
            for t in texts
        ]

    model = ssljax.load(saved(tmp_path, look_up), sentences=look_up)
    assert model.predict(TEXTS).tolist() == LABELS


def test_each_failure_names_its_remedy(tmp_path, monkeypatch):
    for wrong, message in (
        (lambda t: [[1.0]], "one vector for each"),
        (lambda t: [[np.nan]] * 2, "NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            Sentences(wrong)(TEXTS)
    with pytest.raises(FileNotFoundError, match="ONNX export"):
        Sentences(tmp_path)(TEXTS)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"pip install .*onnxruntime"):
        Sentences(tmp_path)(TEXTS)


def test_no_network_names_the_remedy(tmp_path):
    program = "import ssljax; ssljax.features.Sentences()(['a'])"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=offline, capture_output=True
    )
    assert b"Check the name and the network" in done.stderr.splitlines()[-1]


def test_telemetry_is_off_before_onnxruntime_is_imported(tmp_path):
    (tmp_path / "onnxruntime.py").write_text(
        "import os; raise SystemExit(os.environ.get('ORT_DISABLE_TELEMETRY') != '1')"
    )
    program = "import ssljax; ssljax.features.Sentences('.')(['a'])"
    careless = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run(
        [sys.executable, "-c", program], env=careless, cwd=tmp_path, check=True
    )
