"""The learners that `Auto` tries. To add one, add an entry to `candidates`."""

import enum
from typing import Any, NamedTuple

from ssljax.auto.forms import Forms
from ssljax.core.learner import Learner
from ssljax.semi.em import EM
from ssljax.semi.propagation import LabelSpreading
from ssljax.supervised.discriminant import LinearDiscriminant
from ssljax.supervised.gaussian_naive_bayes import GaussianNaiveBayes
from ssljax.supervised.logistic import LogisticRegression
from ssljax.supervised.naive_bayes import NaiveBayes


class Stage(enum.IntEnum):
    """What a candidate learns from. The stages run in this order."""

    LABELS = 0
    """The labeled rows alone, with the classes partly balanced."""
    SHAPE = 1
    """Those, in features or on a graph that all the rows gave."""
    ALL_ROWS = 2
    """All rows, once the earlier stages have estimated the class shares."""


class Candidate(NamedTuple):
    """A learner, and what it is fitted on.

    Attributes:
        name: What it is, for the report.
        stage: What it learns from.
        form: The rows that it takes: a key of `forms.INPUT_OF`.
        learner: Any learner. A `LogisticRegression` gets rows of total variance 1.
        from_consensus: Whether an `EM` starts from the earlier stages' mean labeling.
    """

    name: str
    stage: Stage
    form: str
    learner: Learner
    from_consensus: bool = False


def candidates(forms: Forms, shares: Any = None) -> list[Candidate]:
    """Those that suit the data. `shares` are the estimated ones, for the last stage."""
    labels, shape, all_rows = Stage
    light = LogisticRegression(0.005, tol=1e-3, max_steps=200)
    firm = light.replace(l2=0.05)
    gaussians = EM(LinearDiscriminant(), max_steps=15, tol=1e-4)
    spheres = gaussians.replace(base=LinearDiscriminant(1.0))
    held = gaussians.replace(max_steps=6, class_proportions=shares)
    bayes, annealed = _word_mixtures(forms, shares)
    dense, counts, graph = not forms.is_sparse, forms.are_counts, forms.has_graph
    low = forms.low_rank
    # Whether it suits, and then the fields of a Candidate.
    entries: list[tuple[Any, ...]] = [
        (True, "logistic regression", labels, "scaled", light),
        (counts, "naive Bayes", labels, "raw", bayes.replace(unlabeled_weight=0.0)),
        (dense, "logistic regression, in the given units", labels, "raw", light),
        (dense, "Gaussian naive Bayes", labels, "scaled",
         GaussianNaiveBayes(variance_floor=0.01)),
        (low < forms.rank, f"logistic regression, {low} dimensions", shape, "leading",
         firm),
        (graph, "logistic regression, smoothed on the graph", shape, "smoothed", firm),
        (graph, "label spreading", shape, "nodes",
         LabelSpreading(tol=1e-3, max_steps=200)),
        (dense, "EM, Gaussians", all_rows, "reduced", gaussians, True),
        (dense, "EM, spheres", all_rows, "reduced", spheres, True),
        (not dense, "EM, Gaussians, proportions held", all_rows, "reduced", held, True),
        (counts, "EM, naive Bayes", all_rows, "raw", bayes),
        (counts, "EM, annealed, proportions held", all_rows, "scaled", annealed, True),
    ]  # fmt: skip
    return [Candidate(*entry) for suits, *entry in entries if suits]


def bayes_for_tf_idf(forms: Forms) -> EM:
    """Naive Bayes for scaled counts, in the program that `"naive Bayes"` compiled."""
    base = NaiveBayes(0.3, document_length=max(forms.words_per_row, 1.0))
    return EM(base, max_steps=6)


def _word_mixtures(forms: Forms, shares: Any) -> tuple[EM, EM]:
    """EM on raw counts, and annealed EM on scaled ones."""
    are_whole = forms.are_counts and forms.scaling.sublinear
    length = max(forms.row_total if are_whole else forms.words_per_row, 1.0)
    # The first round weighs a document as five words.
    heat = max(forms.words_per_row / 5, 1.0)
    annealed = bayes_for_tf_idf(forms).replace(
        temperature=heat, class_proportions=shares, max_steps=10
    )
    return EM(NaiveBayes(0.1, document_length=length), max_steps=6), annealed
