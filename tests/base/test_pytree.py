import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ssljax
from ssljax.core import pytree, static


def test_classes_with_one_layout_never_share_a_program():
    def make(number):
        @pytree
        class Constant:
            leaf: float

            def value(self):
                return number

        return Constant(1.0)

    seen = []
    trace = jax.jit(lambda record: seen.append(record.value())).trace
    for number in range(400):
        trace(make(number))
    assert seen == list(range(400))


def test_static_values_compare_by_type():
    @pytree
    class Labeled:
        classes: tuple = static()

    identity = jax.jit(lambda record: record)
    for classes in [(0, 1), (False, True), (0.0, 1.0), ((0,), (1,)), ((False,), (1,))]:
        assert repr(identity(Labeled(classes)).classes) == repr(classes)


def test_equal_labels_of_other_types_come_back_as_given():
    for y in ([0, 1], [False, True], [0.0, 1.0]):
        data = ssljax.Data.from_labels([[2, 0], [0, 2]], y)
        predicted = ssljax.NaiveBayes().fit(data).model.predict(data.x)
        assert repr(predicted.tolist()) == repr(y)


def test_real_settings_are_leaves_and_the_rest_is_structure():
    learner = ssljax.EM(ssljax.NaiveBayes(2), class_proportions="labeled", max_steps=3)
    assert all(type(leaf) is float for leaf in jax.tree.leaves(learner))
    doubled = jax.tree.map(lambda leaf: 2 * leaf, learner)
    assert (doubled.base.alpha, doubled.max_steps) == (4.0, 3)
    assert doubled.class_proportions == "labeled"


def test_records_are_immutable_and_replace_checks_again():
    learner = ssljax.NaiveBayes()
    with pytest.raises(dataclasses.FrozenInstanceError):
        learner.alpha = 2
    assert repr(learner.replace(alpha=2)) == "NaiveBayes(alpha=2.0)"
    with pytest.raises(ValueError, match="alpha"):
        learner.replace(alpha=-1)


def test_lanes_index_like_a_sequence():
    learners = ssljax.grid(ssljax.NaiveBayes(), {"alpha": [1, 2, 3]})
    assert [float(learner.alpha) for learner in learners] == [1, 2, 3]
    assert learners[-1].alpha == learners[jnp.array(2)].alpha == 3
    np.testing.assert_array_equal(learners[1:].alpha, [2, 3])
    with pytest.raises(IndexError):
        learners[3]
    with pytest.raises(TypeError, match="no leading axis"):
        ssljax.NaiveBayes()[0]
