"""What can be checked without an accelerator: the programs that it would be given."""

import dataclasses
import re

import jax
import numpy as np
import pytest
import scipy.sparse

import ssljax
from ssljax._linalg.neighbors import nearest
from ssljax._runtime import backends
from ssljax.structured import Parser, Tagger, Treebank, training

BAYES = ssljax.NaiveBayes()
NETWORK = ssljax.Gradient(lambda key, x: jax.numpy.zeros((6, 2)), lambda w, x: x @ w)
ON_NETWORKS = "CORAL", "DANN", "FixMatch", "MeanTeacher", "VAT"
EXAMPLES = {
    "EM": ssljax.EM(ssljax.GaussianNaiveBayes(), class_proportions="labeled"),
    "Gradient": NETWORK,
    "SCL": ssljax.SCL(ssljax.Perceptron()),
    "SelfTraining": ssljax.SelfTraining(BAYES),
    "LabelSpreading": ssljax.LabelSpreading(),
    "S3VM": ssljax.S3VM(),
}
LEARNERS = [
    name
    for name in ssljax.__all__
    if isinstance(kind := getattr(ssljax, name), type)
    and issubclass(kind, ssljax.Learner)
    and name not in ("Learner", "Auto", "Forest")  # These two work on the host.
]


def example(name):
    """The safeguard, which they share and is slow to trace, is in `EXAMPLES` only."""
    kind = getattr(ssljax, name)
    fields = {field.name for field in dataclasses.fields(kind)}
    settings = {"base": NETWORK if name in ON_NETWORKS else BAYES, "textbook": True}
    settings["augment"] = ssljax.neural.Noise(0.1)
    return EXAMPLES.get(name) or kind(**{k: settings[k] for k in fields & {*settings}})


@pytest.fixture(autouse=True)
def _wide():
    with backends.forcing(wide=True):
        yield


def program(function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    return traced.lower(lowering_platforms=("cuda", "tpu")).as_text()


def rounded_products(text):
    return [line for line in re.findall("dot_general.*", text) if "HIGHEST" not in line]


def assert_suits_an_accelerator(text):
    assert rounded_products(text) == []
    assert "callback" not in text


@pytest.mark.parametrize("name", LEARNERS)
def test_products_keep_all_bits_and_loops_never_call_the_host(name):
    x = scipy.sparse.csr_array(np.random.default_rng(0).poisson(1, (30, 6)))
    learner, is_network = example(name), name in ("Gradient", *ON_NETWORKS)
    x = x.toarray() if is_network else x
    y = np.arange(30) % 2
    votes = np.c_[y, y] if name == "DawidSkene" else None
    data = ssljax.Data.from_labels(x, y, labeled=np.arange(30) < 10, votes=votes)
    text = program(lambda data: learner.fit(data).model.predict_proba(data.x), data)
    assert "callback" not in text
    assert is_network or rounded_products(text) == []  # Their users choose.


def test_so_do_the_forms_for_large_problems():
    x = scipy.sparse.random_array((8000, 2000), density=1e-3, random_state=0)
    data = ssljax.Data.from_labels(x, np.arange(8000) % 3)
    assert_suits_an_accelerator(program(ssljax.LinearSVM().fit, data))
    for rows in data.x, np.ones((8000, 3), np.float32):
        assert_suits_an_accelerator(program(lambda x: nearest(x, x, 5), rows))


@pytest.mark.parametrize("learner", [Tagger(drop=0.1), Parser()], ids=["tags", "heads"])
def test_so_do_taggers_and_parsers(learner, monkeypatch):
    class LoweredError(Exception):
        pass

    def lower(*arguments, train=training.train, **static):
        raise LoweredError(program(lambda *a: train(*a, **static), *arguments))

    monkeypatch.setattr(training, "train", lower)
    with pytest.raises(LoweredError) as lowered:
        learner.fit(Treebank.from_lists([["a", "b"]], tags=[[*"XY"]], heads=[[2, 0]]))
    assert_suits_an_accelerator(str(lowered.value))


def test_a_rounded_product_would_be_noticed():
    assert rounded_products(program(lambda x: x @ x, np.eye(2)))


@pytest.mark.parametrize(
    "learner",
    [
        ssljax.LogisticRegression(),
        ssljax.LabelSpreading(),
        ssljax.EM(
            ssljax.GaussianNaiveBayes(),
            class_proportions="labeled",
            differentiable=True,
        ),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_so_do_the_products_of_their_gradients(learner):
    x = np.random.default_rng(0).normal(size=(30, 6))
    data = ssljax.Data.from_labels(x, np.arange(30) % 2, labeled=np.arange(30) < 10)

    def chance(weight):
        return learner.fit(data.replace(weight=weight)).targets[-1, 0]

    assert rounded_products(program(jax.grad(chance), data.weight)) == []
