import dataclasses
import datetime
import decimal
import importlib.util
import io
import json
import typing
import uuid
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import ssljax
from ssljax import Data, NaiveBayes
from ssljax._base import archive
from ssljax.core import Model, pytree
from ssljax.saving import kinds, migrations

HERE = Path(__file__).parent
KEPT = sorted(HERE.glob("format*/*.npz"))
spec = importlib.util.spec_from_file_location("keep", HERE / "keep.py")
keep = importlib.util.module_from_spec(spec)
spec.loader.exec_module(keep)
X = np.array([[3, 0], [0, 3]])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def bayes(labels=("a", "b")):
    return NaiveBayes().fit(Data.from_labels(X, list(labels))).model


def test_every_model_has_a_kind_and_every_kind_a_kept_file():
    def concrete(cls):
        for child in cls.__subclasses__():
            if child.__module__.startswith("ssljax.") and not child.__abstractmethods__:
                yield child
            yield from concrete(child)

    assert set(concrete(Model)) <= set(kinds.LIBRARY)
    text = "".join(zipfile.ZipFile(p).read("ssljax.json").decode() for p in KEPT)
    names = [cls.stored_as for cls in kinds.LIBRARY]
    assert len(set(names)) == len(names)
    assert [name for name in names if f'"kind": "{name}"' not in text] == []


@pytest.mark.parametrize(
    "labels",
    [
        (False, True),
        (-1, 1),
        (0.1, 2),
        (2**70, 2**70 + 1),
        ("1", 'a\0"\n猫'),
        (b"\x00", b"\xff"),
        (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
        (decimal.Decimal("1.10"), decimal.Decimal("2")),
        (uuid.UUID(int=1), uuid.UUID(int=2)),
    ],
    ids=ascii,
)
def test_labels_come_back_with_their_types(labels, path):
    ssljax.save(path, bayes(labels))
    assert repr(ssljax.load(path).classes) == repr(labels)


def test_lanes_and_a_failed_lane_are_kept(path):
    data = Data.from_labels(X, [0, 1])
    models = jax.vmap(lambda a: NaiveBayes(a).fit(data).model)(np.array([1.0, -1.0]))
    ssljax.save(path, models)
    indices = jax.vmap(lambda model: model.predict_index(X))(ssljax.load(path))
    assert indices.tolist() == [[0, 1], [-1, -1]]


def test_a_network_needs_its_own_apply():
    kept = HERE / "format1/gradient.npz"
    with pytest.raises(ValueError, match="Pass apply="):
        ssljax.load(kept)
    with pytest.raises(ValueError, match="do not fit its code"):
        ssljax.load(kept, apply=lambda params, x: x)


def test_a_network_of_bfloat16_in_its_own_containers_needs_init(path):
    class Layer(typing.NamedTuple):
        weights: jax.Array

    def init(key, x):
        return Layer(jax.numpy.zeros((x.shape[1], 2)))

    def apply(params, x):
        return x @ params.weights

    model = ssljax.Gradient(init, apply).fit(Data.from_labels(X, [0, 1])).model
    weights = jax.numpy.array([[0.1, -3], [-2, 1e30]], "bfloat16")
    ssljax.save(path, model.replace(params=Layer(weights)))
    with pytest.raises(ValueError, match="Pass init="):
        ssljax.load(path, apply=apply)
    params = ssljax.load(path, apply=apply, init=init).params
    assert (type(params), params.weights.dtype) == (Layer, "bfloat16")
    assert params.weights.tolist() == weights.tolist()


# Forests, also within Auto, and a network with a state.
HOLD_PARTS_OF_ROWS = "forest", "selection", "array_rows"
HOLD_PARTS_OF_ROWS += "tiny_tuned_texts", "tiny_tuned_images"


@pytest.mark.parametrize("kept", KEPT, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_model_says_whether_it_holds_rows(kept):
    model = ssljax.load(kept, apply=keep.apply)
    if isinstance(model, Model):
        # Each was fitted on 30 rows, and has no other axis of that length.
        shapes = [leaf.shape for leaf in jax.tree.leaves(model)]
        # No record shows that a kept word of format 2 is in several rows.
        has_words = kept.stem in ("ranges", "scaled", "tiny_texts")
        has_parts = kept.stem in HOLD_PARTS_OF_ROWS
        has_rows = any(30 in shape for shape in shapes)
        assert model.holds_rows == (has_words or has_parts or has_rows)


def test_only_registered_classes_are_saved_and_a_failure_keeps_the_old_file(path):
    @pytree
    class Own(Model):
        weights: jax.Array

        def logits(self, x):
            return x @ self.weights

    ssljax.save(path, bayes())
    before, own = path.read_bytes(), Own(np.eye(2, dtype="f4"), schema=bayes().schema)
    with pytest.raises(TypeError, match="register_model"):
        ssljax.save(path, own)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    ssljax.register_model(Own, "tests.own")
    ssljax.save(path, own)
    assert ssljax.load(path).predict(X).tolist() == ["a", "b"]


def test_a_file_cut_anywhere_is_refused(path):
    ssljax.save(path, bayes())
    whole = path.read_bytes()
    for length in range(0, len(whole), 37):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="Cannot load"):
            ssljax.load(path)


def npy(array=None, shape=None):
    file = io.BytesIO()
    if shape is None:
        np.save(file, array)
    else:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def edit(old, new):
    return lambda text: text.replace(old.encode(), new.encode())


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        (
            "ssljax.json",
            edit(f'"version": {archive.VERSION}', '"version": 99'),
            "Upgrade",
        ),
        ("ssljax.json", edit("naive_bayes", "os.system"), "unknown kind"),
        ("ssljax.json", edit('"columns": [2]', '"columns": [9]'), "has shape"),
        ("ssljax.json", edit('"a"', '"b"'), "distinct"),
        ("ssljax.json", lambda _: b"[" * 100_000, "damaged"),
        ("0.npy", lambda _: npy(shape=(10**12,)), "claims shape"),
        ("0.npy", lambda _: npy(np.array([None, None])), "not numbers"),
        ("2.npy", lambda _: npy(np.array([np.nan, 1])), "holds NaN"),
    ],
)
def test_a_changed_file_is_refused(member, change, message, path):
    ssljax.save(path, bayes())
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, change(content) if name == member else content)
    with pytest.raises(ValueError, match=message):
        ssljax.load(path)


def changed(kept, kind, field, change, path):
    """A copy of a kept file, with one field of every entry of a kind changed."""

    def rewrite(value):
        if getattr(value, "kind", None) == kind:
            value.fields[field] = change(value.fields.get(field))
        return value

    with (HERE / f"{kept}.npz").open("rb") as file:
        value = migrations.upgrade(*archive.read(archive.open_zip(file)))
    with path.open("wb") as file:
        archive.write(file, archive.rewrite(value, rewrite))
    return path


@pytest.mark.parametrize(
    ("kept", "field", "change", "message"),
    [
        ("format1/linear", "weights", np.transpose, r"\(3, 7\), but needs \(7, 3\)"),
        ("format1/linear", "seen", np.float32, "seen must be an array of booleans"),
        ("format1/linear", "sharpness", float, "sharpness must be an array of reals"),
        ("format1/linear", "intercept", lambda _: None, "intercept must be of type"),
        ("format1/linear", "extra", lambda _: 1, r"\['extra'\] are unknown"),
        ("format1/knn", "k", lambda _: 0, "k must be at least 1"),
        ("format1/knn", "k", lambda _: 2**40, "k must be an integer of 32 bits"),
        ("format1/knn", "metric", str.upper, "metric must be one of"),
        ("format1/knn", "weighting", str.upper, "weighting must be one of"),
        ("format1/knn", "votes", lambda votes: votes[1:], "votes has shape"),
        ("format2/forest", "children", lambda nodes: nodes + 999, "must lie from 0"),
        ("format2/forest", "children", lambda nodes: nodes[..., :1], "has shape"),
        ("format2/selection", "columns", np.flip, "columns must ascend"),
        ("format1/voting", "parts", lambda _: (), "parts must not be empty"),
        ("format1/voting", "parts", lambda _: (1,), r"parts\[0\] must be of type"),
        ("format1/mixture", "sizes", lambda _: (2, 2, 2), "part must have 6 classes"),
        ("format1/subspace_ensemble", "status", lambda s: s[None], "must lead with"),
    ],
)
def test_a_field_that_breaks_its_declaration_is_refused(
    kept, field, change, message, path
):
    with pytest.raises(ValueError, match=message):
        ssljax.load(changed(kept, Path(kept).name, field, change, path))


def test_a_network_whose_parameters_are_no_arrays_is_refused(path):
    changed("format1/gradient", "gradient", "params", lambda _: {"w": "x"}, path)
    with pytest.raises(ValueError, match="holds a str among its arrays"):
        ssljax.load(path, apply=keep.apply)


def test_a_users_class_is_not_held_to_its_annotations_and_may_gain_fields(path):
    def define(gained):
        @pytree
        class Grown(Model):
            weights: "Unimported"  # noqa: F821
            if gained:
                factor: float = 2.0

            def logits(self, x):
                return x @ self.weights

        ssljax.register_model(Grown, "tests.grown")
        return Grown

    ssljax.save(path, define(False)(np.eye(2, dtype="f2"), schema=bayes().schema))
    define(True)
    model = ssljax.load(path)
    assert (model.factor, model.weights.dtype) == (2.0, "f2")


def test_a_foreign_file_and_a_wrong_argument(path):
    np.savez(path, weights=X)
    with pytest.raises(ValueError, match=r"not written by ssljax\.save"):
        ssljax.load(path)
    with pytest.raises(TypeError, match=r"Pass fit\.model"):
        ssljax.save(path, NaiveBayes().fit(Data.from_labels(X, [0, 1])))


def test_migrations_rewrite_every_record_of_a_kept_file_in_order(monkeypatch, path):
    def rename(old, new):
        return lambda e: dataclasses.replace(e, kind=new) if e.kind == old else e

    kept = HERE / "format1/voting.npz"
    expected = json.loads(kept.with_suffix(".json").read_text())
    steps = [rename("naive_bayes", "interim"), rename("interim", "bayes")]
    renamed = kinds.CLASS_OF["naive_bayes"]
    monkeypatch.setattr(archive, "VERSION", archive.VERSION + 1)
    monkeypatch.setitem(migrations.STEPS, archive.VERSION, steps)
    monkeypatch.delitem(kinds.CLASS_OF, "naive_bayes")
    monkeypatch.setitem(kinds.CLASS_OF, "bayes", renamed)
    monkeypatch.setitem(kinds.NAME_OF, renamed, "bayes")
    ssljax.save(path, ssljax.load(kept))
    assert ssljax.load(path).predict(expected["x"]).tolist() == expected["labels"]
    monkeypatch.undo()
    with pytest.raises(ValueError, match="Upgrade"):
        ssljax.load(path)
