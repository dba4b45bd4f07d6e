"""What an audit says of each class, and promises to it."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from sklearn.metrics import precision_score, recall_score

import ssljax
from ssljax import estimate
from ssljax.estimate.design import Design

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(3, 6000, p=[0.6, 0.35, 0.05])
SCORES = 2.4 * (RANDOM.normal(size=(6000, 3)) + 2.4 * np.eye(3)[Y])
PROBA = scipy.special.softmax(SCORES + np.log([0.6, 0.35, 0.01]), axis=1)
PREDICTED, EVERY = PROBA.argmax(1), np.arange(6000)


class Model:
    """Its rows are their own numbers."""

    classes_ = np.arange(3)

    def predict_proba(self, rows):
        return PROBA[rows]


def audits(count, *, stratified=False, draws=60, **keywords):
    random = np.random.default_rng(1)
    for _ in range(draws):
        rows = random.permutation(6000)[:count]
        if stratified:
            rows = Design(PROBA, count).draw(random)
        more = {"stratified": True, "population": EVERY} if stratified else {}
        try:
            yield ssljax.audit(Model(), rows, Y[rows], **more, **keywords)
        except (
            ValueError
        ) as error:  # One draw in a hundred or so is taken for selected.
            assert "drawn at random" in str(error)  # noqa: PT017


def test_recall_and_precision_are_scikit_learns_with_exact_intervals():
    found = ssljax.audit(Model(), EVERY[:500], Y[:500]).by_class
    y, predicted = Y[:500], PREDICTED[:500]
    for name, peer in ("recall", recall_score), ("precision", precision_score):
        ours = [getattr(own, name).estimate for own in found.values()]
        assert ours == pytest.approx(peer(y, predicted, average=None))
    test = scipy.stats.binomtest(int(sum(predicted[y == 2] == 2)), found[2].num_rows)
    assert found[2].recall[1:] == pytest.approx(test.proportion_ci(0.9))
    assert found[2].confused_with[0] == (
        0,
        pytest.approx(np.mean(predicted[y == 2] == 0)),
    )


def test_the_promises_hold_for_the_rare_class_too():
    is_rare, held = Y == 2, []
    for found in audits(1200, recall={2: 0.8}, draws=30):
        accepted = found.accepts(EVERY)
        held.append(
            [
                found.flags(EVERY, 2)[is_rare].mean() >= 0.8,
                np.mean((accepted & (PREDICTED != 2))[is_rare]) <= 0.05,
                np.mean([2 in own for own in found.sets(EVERY[is_rare])]),
            ]
        )
        assert found.flagged[2] < 0.2
        assert found.accepted > 0.4
    assert (np.mean(held, 0) >= 0.87).all()
    overall = next(audits(1200, per_class=False))
    assert np.mean([2 in own for own in overall.sets(EVERY[is_rare])]) < 0.75
    assert np.mean((overall.accepts(EVERY) & (PREDICTED != 2))[is_rare]) > 0.1


def test_a_class_with_few_checked_rows_is_promised_nothing_and_told_what_it_takes():
    found = next(audits(100, recall={2: 0.9}))
    assert found.needed["coverage"] == {2: 9}
    assert found.needed["kept"][2] == 45
    assert found.flags(EVERY, 2).all()
    assert found.accepted == next(audits(100)).accepted
    assert "takes at least 22 checked rows" in " ".join(repr(found).split())
    with pytest.raises(ValueError, match="No recall was asked"):
        found.flags(EVERY, 1)
    with pytest.raises(ValueError, match="none of the classes"):
        ssljax.audit(Model(), EVERY, Y, recall={"urgent": 0.9})


def test_a_class_that_the_model_lacks_vetoes_no_row():
    y = np.where(EVERY % 100 == 0, 7, Y)
    with pytest.warns(UserWarning, match="does not know 7"):
        found = ssljax.audit(Model(), EVERY, y, precision=0.9)
    assert found.accepted > 0.5
    assert 7 in found.needed["kept"]


def test_a_stratified_sample_is_weighed_and_narrows_the_rare_classs_recall():
    recall, accuracy = np.mean(PREDICTED[Y == 2] == 2), np.mean(PREDICTED == Y)
    ends = {
        stratified: np.array(
            [
                (found.by_class[2].recall, found.accuracy, found.shares[2])
                for found in audits(
                    200, stratified=stratified, draws=40, per_class=False
                )
            ]
        )
        for stratified in (False, True)
    }
    truth, (middle, low, high) = (
        np.array([recall, accuracy, np.mean(Y == 2)]),
        ends[True].T,
    )
    np.testing.assert_allclose(middle.mean(1), truth, atol=0.04)
    assert (((truth >= low.T) & (truth <= high.T)).mean(0) >= 0.85).all()
    widths = {key: np.mean(each[:, 0, 2] - each[:, 0, 1]) for key, each in ends.items()}
    assert widths[True] < 0.7 * widths[False]

    rows = Design(PROBA, 200).draw(RANDOM)
    assert len({*rows}) == 200
    with pytest.raises(ValueError, match="do not look drawn at random"):
        ssljax.audit(Model(), rows, Y[rows], population=EVERY)
    with pytest.raises(ValueError, match="population"):
        ssljax.audit(Model(), rows, Y[rows], stratified=True)


def test_shares_cover_with_fifty_rows_and_a_model_that_is_sure_where_it_errs():
    y = RANDOM.random(6000) < 0.1
    sure = np.where(y | (RANDOM.random(6000) < 0.06), 0.999, 0.001)
    proba = np.c_[1 - sure, sure]
    ends = np.array(
        [
            estimate.class_shares(proba[rows], y[rows], proba[::4])[1:]
            for rows in RANDOM.integers(6000, size=(400, 50))
        ]
    )[..., 1]
    assert np.mean((ends[:, 0] <= y.mean()) & (y.mean() <= ends[:, 1])) >= 0.9
