import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import theory
from ssljax import embeddings


def zipf_counts(total):
    """Six words and eight contexts of very unequal frequency."""
    random = np.random.default_rng(0)
    rates = np.outer(np.arange(1, 7) ** -2.0, np.arange(1, 9) ** -2.0)
    return random.poisson(total * rates * np.exp(random.normal(size=rates.shape)))


WIDE = 1 + zipf_counts(1e6)
NARROW = 20 + zipf_counts(300)


def pmi(counts):
    return np.log(counts * counts.sum() / np.outer(counts.sum(1), counts.sum(0)))


@pytest.mark.parametrize(("use_x64", "limit"), [(False, 1e-4), (True, 1e-9)])
@pytest.mark.parametrize("negatives", [1, 5, 15])
def test_full_rank_reaches_shifted_pmi_and_rank_2_does_not(negatives, use_x64, limit):
    with jax.enable_x64(use_x64):
        report = theory.check_shifted_pmi(WIDE, negatives=negatives)
    assert_allclose(report.scores, pmi(WIDE).ravel() - np.log(negatives), atol=limit)
    assert report.converged
    assert report.max_error < limit
    assert report.correlation > 0.999999
    assert report.control.dim == 2
    assert report.control.max_error > 1
    assert report.control.loss > report.least_loss == pytest.approx(report.loss)


def test_another_noise_power_moves_the_optimum():
    report = theory.check_shifted_pmi(WIDE, noise_power=0.75)
    optimum = embeddings.Cooccurrences(WIDE).pmi(negatives=5, noise_power=0.75)
    assert_allclose(report.scores, optimum.data, atol=1e-4)
    assert report.max_error < 1e-4
    assert report.uncorrected_error > 0.5
    assert "uncorrected" in str(report)


def test_empty_cells_sink_and_unused_words_are_left_out():
    counts = np.where(np.eye(6, 8), 0, WIDE)
    report = theory.check_shifted_pmi(scipy.sparse.coo_array(np.pad(counts, 1)), dim=50)
    assert len(report.scores) == 42
    assert report.max_error < 1e-4
    assert len(report.empty_scores) == 6
    assert report.empty_scores.max() < report.scores.min()
    assert "6 empty cells" in str(report)


def test_the_loss_falls_with_dimension():
    check = theory.check_pmi_by_dimension(NARROW, [6, 1, 2, 4])
    assert list(check.reports) == [1, 2, 4, 6]
    assert (np.diff([report.loss for report in check.reports.values()]) < 0).all()
    low = check.reports[2]
    assert np.linalg.matrix_rank(low.scores.reshape(6, 8), tol=1e-4) == 2
    assert low.correlation == pytest.approx(np.corrcoef(low.scores, low.optimum)[0, 1])
    repeated = np.repeat([low.scores, low.optimum], NARROW.ravel(), axis=1)
    assert low.weighted_correlation == pytest.approx(np.corrcoef(repeated)[0, 1])
    assert low.weighted_error == pytest.approx(np.mean(np.diff(repeated.T) ** 2) ** 0.5)
    assert len(str(check).splitlines()) >= 6
    assert len(check.plot(Figure().subplots()).axes[0].lines[0].get_xdata()) == 4
    assert len(low.plot(Figure().subplots()).axes[0].collections[0].get_offsets()) == 48


def test_the_rank_of_the_optimum_is_enough():
    random = np.random.default_rng(1)
    # Two factors, and one constant for each row and each column.
    counts = np.exp(random.normal(size=(6, 2)) @ random.normal(size=(2, 8)))
    assert theory.check_shifted_pmi(counts, dim=4).max_error < 0.01


def test_the_start_is_random():
    first, second = (
        theory.check_shifted_pmi(WIDE, max_steps=0, key=jax.random.key(seed))
        for seed in (0, 1)
    )
    assert min(first.max_error, second.max_error) > 1
    assert abs(first.scores - second.scores).max() > 0.1
    assert "reached max_steps" in str(first)


def test_an_optax_optimizer_reaches_the_same_optimum():
    report = theory.check_shifted_pmi(
        NARROW, optimizer=optax.adam(0.03), max_steps=3000
    )
    assert report.max_error < 0.01 < 0.1 < report.control.max_error


@pytest.mark.parametrize(("negatives", "power"), [(1, 1), (15, 0.75)])
def test_the_sampled_trainer_approaches_the_optimum(negatives, power):
    trainer = embeddings.SGNS(dim=12, negatives=negatives, noise_power=power, epochs=4)
    report = theory.check_trained_pmi(trainer, 20 * NARROW, control_dim=None)
    assert report.weighted_error < 0.05
    assert report.correlation > 0.98
    assert report.loss > report.least_loss


def test_glove_equals_pmi_once_the_margins_are_removed():
    trainer = embeddings.GloVe(dim=12, epochs=400)
    report = theory.check_trained_pmi(trainer, NARROW, control_dim=1)
    centered = pmi(NARROW) - pmi(NARROW).mean(0)
    centered -= centered.mean(1, keepdims=True)
    assert_allclose(report.optimum, centered.ravel(), atol=1e-8)
    assert report.max_error < 0.05
    assert min(report.uncorrected_error, report.control.max_error) > 0.1
    fit = trainer.fit(embeddings.Cooccurrences(NARROW))
    assert_allclose(theory.check_trained_pmi(fit, NARROW).scores, report.scores)


@pytest.mark.parametrize("names", ["abcdef", "012345"])
def test_given_vectors_are_matched_by_name_and_keep_the_margins_of_all_counts(names):
    words, contexts = tuple(names), tuple("stuvwxyz")
    counts = embeddings.Cooccurrences(WIDE, words=words, contexts=contexts)
    exact = counts.pmi(negatives=5, noise_power=0.75).toarray()
    # In another order, without the most frequent word, and with one never counted.
    vectors = embeddings.WordVectors(
        [*words[:0:-1], "99"],
        np.vstack([exact[:0:-1], np.ones(8)]),
        contexts=contexts,
        context_vectors=np.eye(8),
    )
    report = theory.check_trained_pmi(vectors, counts, max_words=4)
    assert len(report.scores) == 16
    assert report.max_error < 1e-5 < 0.1 < report.control.max_error
    other = theory.check_trained_pmi((exact, np.eye(8)), WIDE, negatives=10)
    assert_allclose(other.scores - other.optimum, np.log(2), atol=1e-5)


@pytest.mark.parametrize(
    ("trained", "options", "message"),
    [
        (embeddings.SGNS(), {"negatives": 2}, "brings its own"),
        (np.ones((6, 2)), {}, "tuple of two matrices"),
        ((np.ones((5, 2)), np.ones((8, 2))), {}, "6 words and the vectors have 5"),
        (embeddings.WordVectors(["a"], [[1]]), {}, "no context_vectors"),
    ],
)
def test_bad_vectors_are_refused(trained, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        theory.check_trained_pmi(trained, WIDE, **options)


def test_independent_counts_have_no_correlation():
    report = theory.check_shifted_pmi(np.ones((6, 8)))
    assert report.max_error < 1e-4
    assert np.isnan(report.correlation)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (-WIDE, {}, "counts holds negative"),
        (0 * WIDE, {}, "counts is all zero"),
        (WIDE[0], {}, "counts must be a matrix"),
        (scipy.sparse.eye_array(10**5), {}, "past the limit"),
        (WIDE, {"negatives": 0}, "negatives must be positive"),
        (WIDE, {"noise_power": 2}, "noise_power from 0 to 1"),
        (WIDE, {"dim": 0}, "dim must be at least 1"),
        (WIDE, {"optimizer": "adam"}, "optimizer must be an optax"),
    ],
)
def test_bad_input_is_refused(counts, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        theory.check_shifted_pmi(counts, **options)
