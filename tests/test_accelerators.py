"""What can be checked without an accelerator: the programs that it would be given."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse

import ssljax

BAYES = ssljax.NaiveBayes()


def program(function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    return traced.lower(lowering_platforms=("cuda", "tpu")).as_text()


def rounded_products(text):
    return [line for line in re.findall("dot_general.*", text) if "HIGHEST" not in line]


@pytest.mark.parametrize(
    "learner",
    [
        ssljax.EM(ssljax.GaussianNaiveBayes(), class_proportions="labeled"),
        ssljax.SelfTraining(BAYES),
        ssljax.S3VM(),
        ssljax.LabelSpreading(),
        ssljax.SCL(ssljax.Perceptron()),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_products_keep_all_bits_and_loops_never_call_the_host(learner):
    x = scipy.sparse.csr_array(np.random.default_rng(0).poisson(1, (30, 6)))
    data = ssljax.Data.from_labels(x, np.arange(30) % 2, labeled=np.arange(30) < 10)
    text = program(lambda data: learner.fit(data).model.predict_proba(data.x), data)
    assert "dot_general" in text
    assert rounded_products(text) == []
    assert "callback" not in text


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
