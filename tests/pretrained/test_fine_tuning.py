"""`Gradient.from_pretrained`, on tiny encoders."""

import json
import pickle
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssljax
from ssljax import Data, Gradient
from ssljax.neural import DropTokens
from ssljax.pretrained.chunks import map_chunks
from ssljax.testing import check_learner
from tests.pretrained import tiny

Y = np.arange(48) % 2
LETTERS = np.random.default_rng(0).choice([*"defghijk"], (48, 4))
TEXTS = [" ".join([*row, "ab"[label]]) for row, label in zip(LETTERS, Y, strict=True)]
DATA = Data.from_texts(TEXTS, Y, labeled=np.arange(48) < 24)


@pytest.fixture(scope="module")
def base(models):
    return Gradient.from_pretrained(
        models / "bert", layers=1, learning_rate=0.02, max_steps=15
    )


@pytest.fixture(scope="module")
def fit(base):
    return base.fit(DATA, validation=(TEXTS[24:], Y[24:]))


def test_the_map_over_chunks_has_the_gradient_of_a_plain_loop():
    def function(params, fixed, chunk):
        return jnp.sin(params["w"] * chunk + fixed)

    def looped(params, count):
        return (map_chunks(function, params, 2.0, chunks, count) ** 2).sum()

    chunks, params = jnp.arange(8.0).reshape(4, 2), {"w": jnp.array([0.3, -1.0])}
    plain = jax.value_and_grad(lambda p: (function(p, 2.0, chunks[:3]) ** 2).sum())
    found = jax.jit(jax.value_and_grad(looped))(params, 3)
    chex.assert_trees_all_close(found, plain(params), rtol=1e-5)


@pytest.mark.parametrize(("name", "backend"), [("joined", "cpu"), ("mpnet", "gpu")])
def test_it_starts_from_the_vectors_of_sentence_transformers(
    models, name, backend, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)  # It sizes the chunks.
    base = Gradient.from_pretrained(models / name, layers=1)
    x = base._reading(Data.from_texts(tiny.TEXTS * 2, [0, 1] * 5)).x
    expected = np.array(json.loads(tiny.EXPECTED.read_text())[name] * 2)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    vectors = jax.jit(base.apply._vectors)
    np.testing.assert_allclose(vectors(*base.start, x), expected, atol=3e-5)
    # Gaps close up, as `DropTokens` needs.
    moved = x.at[0, :9].set(jnp.zeros(9, int).at[2::3].set(x[0, :3]))
    np.testing.assert_allclose(vectors(*base.start, moved), expected, atol=3e-5)


def test_it_learns_what_the_frozen_vectors_miss_in_its_top_layers(base, fit):
    assert np.mean(fit.model.predict(TEXTS[24:]) == Y[24:]) > 0.95
    params, fixed = base.start
    chex.assert_trees_all_equal({name: fit.model.state[name] for name in fixed}, fixed)
    moves = jax.tree.map(np.subtract, fit.model.params["layers"], params["layers"])
    assert abs(moves["attention"]["in"]["weight"]).max() > 0.01
    assert fit.history["objective"][0] > 5 * fit.history["objective"][-1]


def test_its_model_is_saved_whole(base, fit, tmp_path, monkeypatch):
    ssljax.save(tmp_path / "model", fit.model)
    copy = pickle.loads(pickle.dumps(fit.model))
    monkeypatch.setattr("ssljax.pretrained.hub.Repository.find", None)
    new = [*TEXTS[27:], "a " * 900, None, "?"]
    for model in ssljax.load(tmp_path / "model"), copy:
        np.testing.assert_array_equal(
            model.predict_proba(new), fit.model.predict_proba(new)
        )
    with pytest.raises(ValueError, match="train"):
        ssljax.audit(fit.model, TEXTS[:24], Y[:24], training=DATA)


def test_selected_rows_keep_their_texts(base):
    rows = [5, 2, 2]
    x = base._reading(DATA).x
    np.testing.assert_array_equal(base._reading(DATA.take(rows)).x, x[np.array(rows)])
    np.testing.assert_array_equal(jax.jit(lambda d: base._reading(d).x)(DATA), x)
    sharded = DATA.shard(jax.make_mesh((4,), ("rows",)))
    np.testing.assert_array_equal(base._reading(sharded).x, x)


def test_dropping_tokens_leaves_no_text_empty():
    keys, row = jax.random.split(jax.random.key(0), 500), jnp.array([4, 9, 0])
    rows = jax.vmap(DropTokens(0.5), (0, None))(keys, row)
    assert {*map(tuple, rows.tolist())} == {(4, 9, 0), (0, 9, 0), (4, 0, 0)}


@pytest.mark.parametrize(
    "wrap",
    [
        ssljax.FixMatch,
        *(
            pytest.param(wrap, marks=pytest.mark.slow)
            for wrap in (
                ssljax.SelfTraining,
                ssljax.MeanTeacher,
                ssljax.DANN,
                ssljax.CORAL,
                ssljax.EM,
            )
        ),
    ],
)
def test_it_nests_with_no_further_setting(base, wrap):
    result = ssljax.compare(
        {"own": wrap(base)},
        Data.from_texts(TEXTS[:36], Y[:36]),
        test=(TEXTS[36:], Y[36:]),
        labels_per_class=12,
        draws=1,
        baseline=ssljax.NaiveBayes(),
    )
    (accuracy,) = (r["value"] for r in result.records() if r["learner"] == "own")
    assert accuracy > 0.9


def test_it_fine_tunes_on_images(models, tmp_path):
    y, noise = Y[:16], np.random.default_rng(0).integers(60, size=(16, 20, 24, 3))
    images = np.uint8(noise + 180 * np.eye(3)[y][:, None, None])
    data = Data.from_images(
        images, y, labeled=np.arange(16) < 8, encoder=models / "vit"
    )
    folder = shutil.copytree(models / "dinov2", tmp_path / "own")
    base = Gradient.from_pretrained(folder, learning_rate=1e-3)
    fit = base.fit(data)
    moves = jax.tree.map(
        np.subtract, fit.model.params["layers"], base.start[0]["layers"]
    )
    assert moves["feed_forward"]["gain"].all()
    shutil.rmtree(folder)
    ssljax.save(tmp_path / "model", fit.model)
    assert ssljax.load(tmp_path / "model").predict(images).tolist() == y.tolist()
    changed = ssljax.FixMatch(base).augment(jax.random.key(0), images[0])
    assert changed.dtype == np.uint8
    assert (changed != images[0]).any()


def test_each_misuse_names_its_remedy(base, fit, models):
    for call, message in [
        (lambda: base.fit(Data.from_labels([[0], [1]], [0, 1])), "Data.from_texts"),
        (lambda: base.fit(DATA.replace(x=DATA.x)), "Data.from_texts"),
        (lambda: Gradient.from_pretrained(models / "vit").fit(DATA), "from_images"),
        (lambda: Gradient.from_pretrained(models / "bert", layers=3), "has only 2"),
        (lambda: ssljax.TriTraining(base).fit(DATA), "needs a matrix"),
        (lambda: fit.model.predict(DATA.x), "must be texts"),
        (lambda: ssljax.FixMatch(Gradient(max, max)), "augment must be"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.slow
def test_meets_the_contract(base):
    check_learner(base.replace(max_steps=3), DATA)
