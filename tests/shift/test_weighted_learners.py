import jax.numpy as jnp
import numpy as np
import pytest

import ssljax
from ssljax import Data, ImportanceWeighted, LabelShift, NaiveBayes, shift
from ssljax.core import Abilities, abilities_of, pytree
from ssljax.estimate.shares import inverted_shares
from ssljax.shift.label_shift import estimate_proportions
from ssljax.testing import check_learner

NARROW = shift.ULSIF(bandwidth=0.1, l2=1e-4)


def counts(seed, sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    rates = np.where(np.arange(9) % len(sizes) == y[:, None], 2.0, 0.7)
    return np.random.default_rng(seed).poisson(rates), y


def tiny():
    source, target = [[0], [0], [0], [1]], [[0], [1], [1], [1]]
    return Data.from_domains(source=source, labels=[0, 0, 0, 1], target=target)


@pytest.mark.parametrize(
    "learner",
    [
        ImportanceWeighted(NaiveBayes()),
        LabelShift(NaiveBayes()),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "checks",
    [
        ["probabilities", "vmap", "bad_lane", "zero_weight", "lone_row", "copies"],
        pytest.param(None, marks=pytest.mark.slow),
    ],
    ids=["in part", "whole"],
)
def test_contract(learner, checks):
    check_learner(learner, checks=checks)


@pytest.mark.parametrize(
    "estimator",
    [
        shift.Perplexity(),
        shift.ReducedDensity(),
        shift.KMM(),
        shift.KLIEP(),
        shift.ULSIF(),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_no_estimator_counts_an_absent_row(estimator):
    learner = ImportanceWeighted(NaiveBayes(), estimator=estimator)
    check_learner(learner, checks=["zero_weight"], atol=0.01)


@pytree
class Doubled(shift.Perplexity):
    def estimate(self, domains, key):
        assert len(domains.source) == 8, "It was handed padding."
        found = super().estimate(domains, key)
        return found._replace(log_weights=2 * found.log_weights)


@pytree
class Median(shift.Clip):
    def apply(self, weights, sample):
        assert len(weights) == 8, "It was handed padding."
        return jnp.minimum(weights, jnp.median(weights))


@pytree
class DeclaredMedian(Median):
    abilities = Abilities(may_pad=True, may_narrow=True, passes=0)


@pytree
class Bayes(NaiveBayes):
    def train(self, data, key):
        return super().train(data, key)


@pytest.mark.parametrize(
    ("parts", "may_pad", "may_narrow", "passes"),
    [
        ({}, True, True, 101),
        ({"estimator": shift.KMM(), "transform": None}, True, False, 101),
        ({"estimator": Doubled()}, False, False, np.inf),
        ({"estimator": shift.DomainClassifier(Bayes())}, False, False, np.inf),
        ({"transform": Median()}, False, False, np.inf),
        ({"transform": DeclaredMedian()}, True, True, 101),
    ],
)
def test_a_shortcut_needs_every_part_to_declare_it(parts, may_pad, may_narrow, passes):
    can = abilities_of(ImportanceWeighted(ssljax.KNN(), **parts))
    assert (can.may_pad, can.may_narrow, can.passes) == (may_pad, may_narrow, passes)


def test_a_users_estimator_and_transform_see_the_rows_as_given():
    learner = ImportanceWeighted(NaiveBayes(), estimator=Doubled(), transform=Median())
    np.testing.assert_allclose(learner.fit(tiny()).weights, [1] * 4 + [0] * 4)


def test_the_weights_reach_the_base():
    fit = ImportanceWeighted(NaiveBayes(), estimator=NARROW, transform=None).fit(tiny())
    np.testing.assert_allclose(fit.model.prior, [0.25, 0.75], atol=1e-3)
    np.testing.assert_allclose(fit.weights, [1 / 3] * 3 + [3] + [0] * 4, atol=0.01)
    assert fit.effective_sample_size == pytest.approx(16 / (1 / 3 + 9), abs=0.01)


def test_the_default_keeps_up_the_effective_size_on_text():
    random = np.random.default_rng(0)
    rates = random.gamma(0.5, 0.4, 300)
    source = random.poisson(rates, (100, 300))
    target = random.poisson(rates * random.uniform(0.7, 1.3, 300), (100, 300))
    data = Data.from_domains(source=source, labels=np.arange(100) % 2, target=target)
    fit = ImportanceWeighted(NaiveBayes()).fit(data)
    assert fit.raw_effective_sample_size < 80
    assert fit.effective_sample_size > 90


def test_a_transform_that_keeps_no_row_is_an_error():
    learner = ImportanceWeighted(
        NaiveBayes(), estimator=NARROW, transform=shift.Threshold(5.0)
    )
    with pytest.raises(ValueError, match="leaves no labeled source row"):
        learner.fit(tiny())


@pytest.mark.parametrize("kind", [ImportanceWeighted, LabelShift])
def test_domains_that_lie_apart_are_refused(kind):
    x, y = counts(0, [8, 8, 8])
    x = np.c_[x, np.zeros((24, 3))]
    data = Data.from_domains(source=x, labels=y, target=x + 50)
    with pytest.raises(ValueError, match="require_overlap=False"):
        kind(NaiveBayes()).fit(data)


def test_saerens_worked_values():
    proba = np.array([0.5, 0.5, 0.9, 0.8, 0.7, 0.2])
    log_proba = jnp.log(jnp.stack([proba, 1 - proba], 1))
    data = Data.from_labels(np.ones((6, 1)), [0, 1, None, None, None, None])
    for steps, share in [(1, 0.65), (1000, 0.911416)]:
        fit = estimate_proportions(log_proba, data, calibrated=True, max_steps=steps)
        assert fit.model[0] == pytest.approx(share, abs=1e-4)


def test_black_box_worked_value():
    fit = inverted_shares(jnp.array([[0.4, 0.1], [0.1, 0.4]]), jnp.array([0.35, 0.65]))
    np.testing.assert_allclose(fit.model, [0.25, 0.75], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"method": "bbse", "correction": "weights"}])
def test_label_shift_finds_the_proportions_and_gains(options):
    (source, y), (target, truth) = counts(0, [400] * 3), counts(1, [800, 150, 50])
    data = Data.from_domains(source=source, labels=y, target=target)
    fit = LabelShift(NaiveBayes(), **options).fit(data)
    np.testing.assert_allclose(fit.proportions, [0.8, 0.15, 0.05], atol=0.04)
    corrected, plain = (
        np.mean(model.predict(target) == truth)
        for model in (fit.model, NaiveBayes().fit(data).model)
    )
    assert corrected > plain + 0.02


def test_label_shift_stays_calibrated_on_an_imbalanced_source():
    (source, y), (target, truth) = counts(0, [900, 100]), counts(1, [800, 200])
    source, target = (np.tile(x[:, :2], 8) for x in (source, target))
    data = Data.from_domains(source=source, labels=y, target=target)
    proba = LabelShift(NaiveBayes()).fit(data).model.predict_proba(target)
    assert proba[:, 1].mean() == pytest.approx(truth.mean(), abs=0.05)


def test_wrappers_that_would_ignore_a_graph_refuse_it():
    data = Data.from_labels(np.eye(3), [0, 1, None], graph=np.ones((3, 3)))
    for wrapper in LabelShift, ssljax.RandomSubspaces, ssljax.SubspaceSelection:
        with pytest.raises(ValueError, match="would ignore that graph"):
            wrapper(ssljax.LabelSpreading()).fit(data)


@pytest.mark.parametrize("sizes", [[10, 9, 1], [9, 9, 2], [18, 1, 1], [16, 2, 2]])
def test_a_class_of_one_or_two_source_rows_is_kept(sizes):
    rates = np.where(np.eye(3), 6, 0.5)
    y, truth = np.repeat(range(3), sizes), np.repeat(range(3), [4, 12, 4])
    accuracies, shares = [], []
    for random in map(np.random.default_rng, range(20)):
        source, target = random.poisson(rates[y]), random.poisson(rates[truth])
        data = Data.from_domains(source=source, labels=y, target=target)
        fit = LabelShift(NaiveBayes(), require_overlap=False).fit(data)
        models = fit.model, NaiveBayes().fit(data).model
        accuracies.append([np.mean(m.predict(target) == truth) for m in models])
        shares.append(fit.proportions)
    corrected, plain = np.mean(accuracies, 0)
    assert corrected > max(plain - 0.01, 0.97)
    np.testing.assert_allclose(np.mean(shares, 0), [0.2, 0.6, 0.2], atol=0.03)


@pytest.mark.slow
def test_a_wrapper_keeps_the_results_of_its_base():
    inner = ssljax.SelfTraining(NaiveBayes(), threshold=0.0, textbook=True)
    fit = ImportanceWeighted(inner, estimator=NARROW).fit(tiny())
    assert fit.labeled_round.tolist() == [0] * 4 + [1] * 4
    weighted = ImportanceWeighted(NaiveBayes(), estimator=NARROW)
    for outer in (
        ssljax.SelfTraining(weighted, textbook=True),
        ssljax.EM(weighted, textbook=True),
    ):
        np.testing.assert_allclose(outer.fit(tiny()).weights, fit.weights, atol=1e-5)
    with pytest.raises(AttributeError, match="WeightedFit has no attribute 'reached'"):
        _ = fit.reached


def test_label_shift_takes_arrays_as_their_flat_rows():
    (source, y), (target, _) = counts(0, [20] * 3), counts(1, [30, 10, 5])
    flat = Data.from_domains(source=source, labels=y, target=target)
    grids = np.reshape(flat.x, (-1, 3, 3))
    arrays = Data.from_arrays(grids, [*y, *[None] * 45], is_target=flat.is_target)
    fits = map(LabelShift(NaiveBayes()).fit, (arrays, flat))
    np.testing.assert_allclose(*(fit.proportions for fit in fits), atol=1e-5)


def test_a_singular_confusion_matrix_is_an_error():
    rows = np.ones((20, 2))
    data = Data.from_domains(source=rows, labels=[0, 1] * 10, target=rows)
    with pytest.raises(ValueError, match="singular"):
        LabelShift(NaiveBayes(), method="bbse").fit(data)


SHIFT_LEARNERS = [
    ImportanceWeighted(NaiveBayes(), estimator=shift.Perplexity()),
    LabelShift(NaiveBayes()),
    ssljax.SCL(NaiveBayes()),
    ssljax.AdaptedSCL(),
    ssljax.SubspaceSelection(NaiveBayes(), candidates=3),
]


@pytest.mark.parametrize("learner", SHIFT_LEARNERS, ids=lambda x: type(x).__name__)
def test_target_labels_are_used_and_target_rows_are_needed(learner):
    (source, y), (target, truth) = counts(0, [20] * 3), counts(1, [30, 10, 5])
    data = Data.from_domains(source=source, labels=y, target=target)
    # Labels that contradict the source's, on half of the target.
    more = data.with_labels(60 + np.arange(0, 45, 2), (truth[::2] + 1) % 3)
    alone, informed = (learner.fit(d).model.predict_proba(target) for d in (data, more))
    assert abs(informed - alone).max() > 0.05
    if isinstance(learner, ssljax.SCL):
        wrapped = (
            ssljax.SelfTraining(learner, max_steps=0, textbook=True).fit(more).model
        )
        np.testing.assert_allclose(wrapped.predict_proba(target), informed, atol=1e-4)
    with pytest.raises(ValueError, match="no target rows"):
        learner.fit(data.replace(weight=~data.is_target))


@pytest.mark.parametrize(
    "learner",
    [
        ImportanceWeighted(
            ssljax.EM(NaiveBayes(), textbook=True), estimator=shift.Perplexity()
        ),
        ssljax.SelfTraining(ssljax.SCL(NaiveBayes()), textbook=True),
        pytest.param(
            ssljax.EM(LabelShift(NaiveBayes()), max_steps=3, textbook=True),
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda x: type(x).__name__,
)
def test_learners_nest(learner):
    (source, y), (target, truth) = counts(0, [20] * 3), counts(1, [30, 10, 5])
    model = learner.fit(Data.from_domains(source=source, labels=y, target=target)).model
    assert np.mean(model.predict(target) == truth) > 0.7
