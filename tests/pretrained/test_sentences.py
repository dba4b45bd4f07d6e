"""Sentence encoders: tiny ones beside their peer, real ones, and functions."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy

import ssljax
from ssljax import Data
from ssljax.features import Sentences, embedding
from ssljax.features.language import are_english
from ssljax.pretrained import hub
from ssljax.pretrained.texts import Recipe
from ssljax.pretrained.tokens import Tokenizer
from tests.pretrained import tiny

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS, LABELS = ["a storm with heavy rain", "the striker scored"], ["weather", "sport"]
RELEASED = Path(__file__).parents[1] / "saving/format2/released/pretrained_scaled.npz"


def letters(texts):
    return np.array([[text.count(letter) for letter in "aeiost"] for text in texts])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def saved(path, encoder):
    data = Data.from_texts(TEXTS, LABELS, sentences=encoder)
    assert data.blocks[-1].kind == "embeddings"
    ssljax.save(path / "model", ssljax.LogisticRegression().fit(data).model)
    return path / "model"


def changed(models, tmp_path, name, file, **settings):
    folder = Path(shutil.copytree(models / name, tmp_path / name))
    tiny.write_json(folder / file, json.loads((folder / file).read_text()) | settings)
    return folder


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "mpnet", "joined"])
def test_gives_the_vectors_of_sentence_transformers(models, name):
    expected = unit(np.array(json.loads(tiny.EXPECTED.read_text())[name]))
    np.testing.assert_allclose(
        Sentences(models / name)(tiny.TEXTS), expected, atol=3e-5
    )


def test_a_real_model_gives_its_published_cosines():
    # sentence-transformers' README gives these.
    texts = ["The weather is lovely today.", "It's so sunny outside!"]
    vectors = Sentences(MINI)([*texts, "He drove to the stadium."])
    expected = [[1, 0.666, 0.1046], [0.666, 1, 0.1411], [0.1046, 0.1411, 1]]
    np.testing.assert_allclose(vectors @ vectors.T, expected, atol=2e-4)


def test_a_vector_owes_nothing_to_its_batch_and_one_program_serves_all(models, caplog):
    embed = Sentences(models / "bert")
    texts = [*tiny.TEXTS, None, "\ud800", *("b " * n for n in range(0, 300, 23))]
    vectors = embed(texts)
    with jax.log_compiles():
        np.testing.assert_allclose(vectors, [embed([t])[0] for t in texts], atol=1e-5)
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(pickle.loads(pickle.dumps(embed))(texts), vectors)
    np.testing.assert_allclose(jax.jit(lambda: embed(texts))(), vectors, atol=1e-6)


def test_a_long_text_is_read_in_equal_pieces_up_to_the_limit(models):
    first, second = "a b c " * 50, "x y " * 75
    model = Sentences(models / "bert")._models[0]
    whole, *halves = model.text_vectors([first + second, first, second], 4096)[0]
    np.testing.assert_allclose(whole, np.mean(halves, 0), atol=1e-5)
    cut = Sentences(models / "bert", max_tokens=152)([first + second])
    np.testing.assert_allclose(cut[0], unit(halves[0]), atol=1e-5)


def test_a_prompt_and_a_pooling_replace_the_models_own(models):
    plain = Sentences(models / "bert")(["k : a b"])
    prompted = Sentences(models / "bert", prompt="k : ")(["a b"])
    pooled = Sentences(models / "joined", prompt="", pooling="mean")(["k : a b"])
    np.testing.assert_allclose([prompted, pooled], [plain, plain], atol=1e-6)
    # The end of this prompt and the text are one unknown word.
    merged = Sentences(models / "bert", prompt="k q")(["z b"])
    np.testing.assert_allclose(
        merged, Sentences(models / "bert")(["k qz b"]), atol=1e-6
    )


def test_spaces_around_a_text_or_a_prompt_are_no_tokens():
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "Isolated"}
    keeps_spaces = tiny.tokenizer() | {"pre_tokenizer": split | {"invert": False}}
    tokenizer = Tokenizer(json.dumps(keeps_spaces), prompt=" k ")
    start, end, space, a, k = map(
        tiny.TOKENS.index, ["[CLS]", "[SEP]", "[UNK]", "a", "k"]
    )
    (body,) = tokenizer.bodies(["a \n"], 9)
    assert tokenizer.framed(body) == [start, k, space, a, end]
    assert tokenizer.unpooled(includes_prompt=False) == 2


def test_a_download_that_was_cut_short_is_completed(models, tmp_path, monkeypatch):
    place = tmp_path / f"models--cut--short/snapshots/{'1' * 40}"
    lost = shutil.ignore_patterns("*sentence*", "*.safetensors")
    shutil.copytree(models / "joined", place, ignore=lost)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda *_, **__: shutil.copytree(models / "joined", place, dirs_exist_ok=True),
    )
    found = Sentences("cut/short", revision=place.name)(tiny.TEXTS)
    np.testing.assert_allclose(found, Sentences(models / "joined")(tiny.TEXTS))


def test_reads_half_precision_and_the_old_names_of_weights(models, tmp_path):
    folder = Path(shutil.copytree(models / "bert", tmp_path / "old"))
    before = Sentences(folder)(["a b c"])
    weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma"): a.astype("bfloat16")
        for name, a in tiny.tensors("bert").items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    assert 0 < abs(Sentences(folder)(["a b c"]) - before).max() < 0.02


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("config.json", {"model_type": "gpt2"}),
        ("config.json", {"position_embedding_type": "relative_key"}),
        ("config.json", {"hidden_act": "mish"}),
        ("config.json", {"is_decoder": True}),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}),
        ("1_Pooling/config.json", {"pooling_mode": "median"}),
        ("3_Dense/config.json", {"activation_function": "own.Tanh"}),
        ("3_Dense/config.json", {"use_residual": True}),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_refused_by_name(models, tmp_path, file, setting):
    folder = changed(models, tmp_path, "joined", file, **setting)
    with pytest.raises(ValueError, match=rf"{min(setting)}=.*sentences=SentenceTr"):
        Sentences(folder)(TEXTS)


def test_each_failure_names_its_remedy(models, tmp_path, monkeypatch):
    folder = Path(shutil.copytree(models / "bert", tmp_path / "bert"))
    weights = folder / "model.safetensors"

    def refuses(encoder, message, error=ValueError):
        with pytest.raises(error, match=message):
            Sentences(encoder)(TEXTS)

    refuses(lambda t: [[1.0]], "one vector for each")
    refuses(lambda t: [[np.nan]] * 2, "NaN")
    refuses("a/b/c", "no folder", FileNotFoundError)
    refuses(models / "vit", "reads images")
    refuses(tmp_path / "none", "no folder", FileNotFoundError)
    weights.write_bytes(weights.read_bytes()[:-9])
    refuses(folder, r"model\.safetensors .* is damaged")
    weights.rename(folder / "pytorch_model.bin")
    refuses(folder, "opens no pickle")
    tiny.write_json(folder / "modules.json", [{"type": "own.Transformer", "path": ""}])
    refuses(folder, r"the modules own\.Transformer")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    refuses(MINI, r"pip install '\.\[sentences\]'", ImportError)


def test_no_network_names_the_remedy_and_telemetry_is_off(tmp_path):
    program = """
import sys
from ssljax.pretrained import hub
try:
    hub.Repository.find("some/model")
finally:
    print(sys.modules["huggingface_hub"].constants.HF_HUB_DISABLE_TELEMETRY)
"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    offline["HF_HUB_DISABLE_TELEMETRY"] = "0"
    done = subprocess.run(
        [sys.executable, "-c", program], env=offline, capture_output=True
    )
    assert b"Check the name and the network" in done.stderr.splitlines()[-1]
    assert done.stdout.strip() == b"True"


def test_a_saved_model_finds_its_revision_and_never_downloads(tmp_path, monkeypatch):
    path, found = saved(tmp_path, MINI), hub.Repository.find(MINI)
    (recipe,) = ssljax.load(path).input_encoder.embedding.recipes
    assert recipe.revision == found.folder.name
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert ssljax.load(path).predict(["football"]).tolist() == ["sport"]
    for other in letters, Sentences(MINI, max_tokens=16):
        with pytest.raises(ValueError, match="gives other vectors"):
            ssljax.load(path, sentences=other)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "no"))
    with pytest.raises(FileNotFoundError, match="sentences=True to download"):
        ssljax.load(path).predict(TEXTS)


def test_two_models_are_joined_and_found_again_in_one_folder(models, tmp_path):
    own = shutil.copytree(models, tmp_path / "own")
    parts = [
        Recipe(str(own / "bert"), length=0.8),
        Recipe(str(own / "mpnet"), length=0.6),
    ]
    joined = Sentences(tuple(parts))
    each = [r.length * Sentences(r.name)(TEXTS) for r in parts]
    np.testing.assert_allclose(joined(TEXTS), np.hstack(each), atol=1e-6)
    path = saved(tmp_path, joined)
    shutil.rmtree(own)
    assert ssljax.load(path, sentences=models).predict(TEXTS).tolist() == LABELS


def test_a_file_of_another_onnx_export_opens_with_its_original(tmp_path):
    path = tmp_path / "model.npz"
    with zipfile.ZipFile(RELEASED) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"Xenova/all-", b"/exports/"))
    with pytest.raises(ValueError, match=r"ONNX export .* sentences= and the name"):
        ssljax.load(path).predict(TEXTS)
    expected = json.loads(RELEASED.with_suffix(".json").read_text())
    cut = Sentences(MINI, max_tokens=128)
    for given in MINI, lambda texts: cut(texts):
        proba = ssljax.load(path, sentences=given).predict_proba(expected["x"])
        np.testing.assert_allclose(proba, expected["probabilities"], atol=1e-4)


def test_an_export_is_pooled_as_it_was_whatever_its_original_says(models):
    as_it_ran = Sentences(models / "joined", prompt="", pooling="mean", max_tokens=128)
    mark = embedding._fingerprint(as_it_ran)
    reader = embedding.Embedding("some/export", ("text",), 128, tiny.WIDTH, mark)
    reader.attach(models / "joined")
    np.testing.assert_allclose(reader.encoder(tiny.TEXTS), as_it_ran(tiny.TEXTS))


def test_a_function_must_be_given_again(tmp_path):
    path = saved(tmp_path, letters)
    assert ssljax.load(path, sentences=letters).predict(TEXTS).tolist() == LABELS
    with pytest.raises(ValueError, match="sentences=letters"):
        ssljax.load(path).predict(TEXTS)
    with pytest.raises(ValueError, match="gives other vectors"):
        ssljax.load(path, sentences=lambda texts: letters(texts)[:, ::-1])


def test_a_function_may_only_look_texts_up(tmp_path):
    def look_up(texts):
        return [dict(zip(TEXTS, np.eye(2, 6), strict=True))[text] for text in texts]

    model = ssljax.load(saved(tmp_path, look_up), sentences=look_up)
    assert model.predict(TEXTS).tolist() == LABELS


def test_the_language_picks_the_encoder(models, monkeypatch):
    english = [f"Order {n} has not arrived, and nobody answers me." for n in range(9)]
    spanish = [f"El pedido {n} no ha llegado y nadie me responde." for n in range(4)]
    for texts in (
        english,
        ["heavy rain", "a goal"],
        ["", "12 34"],
        english + spanish[:1],
    ):
        assert are_english(texts)
    for texts in english + spanish, ["我的包裹在哪里", "退款"], ["Где моя посылка?"]:
        assert not are_english(texts)
    own = Sentences(models / "bert")._recipes
    monkeypatch.setattr(embedding, "MULTILINGUAL", own)
    data = Data.from_texts(spanish, [0, 1, 0, 1], sentences=True)
    assert data.encoder.embedding.recipes == own
