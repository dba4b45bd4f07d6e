"""Bounds on an error that a labeled sample can certify."""

import dataclasses

from theory import _binary_kl, _numbers, _text
from theory._arithmetic import Arithmetic, Real
from theory._calculator import calculator
from theory._results import Result, reaches, select
from theory.curves import Numbers, over_arrays


@dataclasses.dataclass(frozen=True)
class HoldoutBound(Result):
    """A bound on the error of a model that was fixed before its test.

    Attributes:
        error: The share of the tested rows that it got wrong.
        value: The bound.
        delta: The probability that the bound fails.
    """

    error: float
    value: float
    delta: float

    @property
    def is_vacuous(self) -> bool:
        """Whether the bound says nothing."""
        return reaches(self.value, 1)

    def _summary(self) -> str:
        return _text.summary(
            f"The true error, except with probability {self.delta:g}",
            [("error on the test", self.error), ("bound", self.value)],
            _text.VACUOUS * self.is_vacuous,
            "Assumes i.i.d. test rows that had no part in fitting or choosing it.",
        )


@dataclasses.dataclass(frozen=True)
class PACBayesBound(Result):
    """A bound on the error of a model that is drawn anew for each prediction.

    Attributes:
        error: Its expected error on the labeled rows.
        divergence: KL of the posterior from the prior, in nats.
        value: The bound on its true error.
        delta: The probability that the bound fails.
    """

    error: float
    divergence: float
    value: float
    delta: float

    @property
    def vote(self) -> float:
        """The bound for the posterior's majority vote: twice `value`, at most 1."""
        return select(self.value > 0.5, 1.0, 2 * self.value)

    @property
    def is_vacuous(self) -> bool:
        """Whether `value` is no better than a coin is on two classes."""
        return reaches(self.value, 0.5)

    def _summary(self) -> str:
        return _text.summary(
            f"PAC-Bayes: true errors, except with probability {self.delta:g}",
            [
                ("training error of a drawn model", self.error),
                ("KL from the prior", self.divergence),
                ("bound for a drawn model", self.value),
                ("bound for their vote", self.vote),
            ],
            "The bound is vacuous: a coin errs half the time." * self.is_vacuous,
            "Assumes i.i.d. labeled rows, and a prior that was chosen without them.",
        )


@over_arrays
@calculator
def holdout_bound(
    xp: Arithmetic[Real], /, *, num_errors: Numbers, num_tested: Numbers, delta: Numbers
) -> HoldoutBound:
    r"""Bound a model's error from a test, by inverting the binomial tail.

    .. math:: \max \{p : P(\mathrm{Bin}(m, p) \le k) \ge \delta\}

    No bound that goes by :math:`k` and :math:`m` alone is tighter. If the model is the
    best of several on this test, divide `delta` by their number.

    Args:
        num_errors: :math:`k`.
        num_tested: :math:`m`.
        delta: The probability that the bound may fail, in (0, 1).

    Examples:
        >>> round(holdout_bound(num_errors=0, num_tested=100, delta=0.05).value, 6)
        0.029513

    References:
        Langford (2005), Tutorial on practical prediction theory for classification.
    """
    errors = xp.read("num_errors", num_errors, _numbers.COUNT)
    tested = xp.read("num_tested", num_tested, _numbers.POSITIVE_COUNT)
    risk = xp.read("delta", delta, _numbers.OPEN_UNIT)
    xp.require(
        errors <= tested,
        lambda: f"num_tested must be at least num_errors, {errors}, got {tested}.",
    )
    is_all_wrong = tested - errors < 1
    right = xp.where(is_all_wrong, 1, tested - errors)
    value = xp.where(is_all_wrong, 1, xp.beta_inverse(errors + 1, right, risk))
    return HoldoutBound(xp.term(errors / tested), xp.term(value), xp.term(risk))


@over_arrays
@calculator
def pac_bayes_bound(
    xp: Arithmetic[Real],
    /,
    *,
    error: Numbers,
    divergence: Numbers,
    num_labeled: Numbers,
    delta: Numbers,
) -> PACBayesBound:
    r"""Bound the error of a model drawn from a posterior, in the kl form.

    .. math::
        \mathrm{kl}(\hat e \| e)
            \le \frac{\mathrm{KL}(Q \| P) + \ln(2 \sqrt m / \delta)}{m}

    It holds for all posteriors :math:`Q` at once, so :math:`Q` may be fitted to the
    labeled rows. The prior :math:`P` may use anything else, such as unlabeled rows.

    Derivatives come from differentiating the equality, to any order. At an `error` of
    0, where the slope in it is infinite, a finite one stands in.

    Traced in float32, it is rounded up by less than one part in 100,000, as
    `holdout_bound` is.

    Args:
        error: :math:`\hat e`, the mean error of :math:`Q` on the labeled rows.
        divergence: :math:`\mathrm{KL}(Q \| P)`, in nats.
        num_labeled: :math:`m`.
        delta: The probability that the bound may fail, in (0, 1).

    Examples:
        >>> bound = pac_bayes_bound(error=0, divergence=5, num_labeled=100, delta=0.05)
        >>> round(bound.value, 6)
        0.104089

    References:
        Seeger (2002), PAC-Bayesian generalisation error bounds for Gaussian process
        classification. Maurer (2004), A note on the PAC Bayesian theorem.
    """
    seen = xp.read("error", error, _numbers.CLOSED_UNIT)
    nats = xp.read("divergence", divergence, _numbers.DIVERGENCE)
    labeled = xp.read("num_labeled", num_labeled, _numbers.POSITIVE_COUNT)
    risk = xp.read("delta", delta, _numbers.OPEN_UNIT)
    # This changes no bound, and keeps infinity out of the derivatives.
    finite = xp.minimum(nats, _binary_kl.MOST_BUDGET * labeled)
    budget = (finite + xp.log(2 * xp.sqrt(labeled)) - xp.log(risk)) / labeled
    value = xp.kl_inverse(seen, budget)
    return PACBayesBound(*map(xp.term, (seen, nats, value, risk)))
