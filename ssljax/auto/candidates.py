"""The learners that `Auto` tries. To add one, add an entry to `candidates`."""

import enum
from typing import Any, NamedTuple

from ssljax.auto.forms import Forms
from ssljax.core.learner import Learner
from ssljax.semi.co_em import CoEM
from ssljax.semi.em import EM
from ssljax.semi.propagation import LabelSpreading
from ssljax.shift.label_shift import LabelShift
from ssljax.shift.scl import SCL
from ssljax.supervised.discriminant import LinearDiscriminant
from ssljax.supervised.forest import Forest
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
        favor: Multiplies its weight before any evidence.
    """

    name: str
    stage: Stage
    form: str
    learner: Learner
    from_consensus: bool = False
    favor: float = 1.0


def candidates(forms: Forms, shares: Any = None) -> list[Candidate]:
    """Those that suit the data. `shares` are the estimated ones, for the last stage."""
    labels, shape, all_rows = Stage
    light = LogisticRegression(0.005, tol=1e-3, max_steps=200)
    firm = light.replace(l2=0.05)
    if forms.kind == "joint":
        return [
            Candidate("logistic regression", labels, "scaled", light.replace(l2=0.1))
        ]
    gaussians = EM(LinearDiscriminant(), max_steps=15, tol=1e-4)
    spheres = gaussians.replace(base=LinearDiscriminant(1.0))
    held = gaussians.replace(max_steps=6, class_proportions=shares)
    bayes, annealed = _word_mixtures(forms, shares)
    table, vectors = forms.kind == "table", forms.kind == "embeddings"
    counts, graph, low = forms.are_counts, forms.has_graph, forms.low_rank
    whole_words = counts and not forms.has_characters
    trees = table and forms.labels_per_class > 1
    domains, views = forms.has_domains, bool(forms.view_widths)
    # Whether it suits, and then the fields of a Candidate.
    entries: list[tuple[Any, ...]] = [
        (True, "logistic regression", labels, "scaled", light),
        (counts, "naive Bayes", labels, "raw", bayes.replace(unlabeled_weight=0.0)),
        (table, "logistic regression, in the given units", labels, "raw", light),
        (trees, "random forest", labels, "raw", Forest()),
        (trees, "randomized trees", labels, "raw",
         Forest(columns=0.3, random_cuts=True)),
        (trees, "bagged trees", labels, "raw", Forest(columns=0.6)),
        (low < forms.rank, f"logistic regression, {low} dimensions", shape, "leading",
         firm),
        (graph, "logistic regression, smoothed on the graph", shape, "smoothed", firm),
        (graph, "label spreading", shape, "nodes",
         LabelSpreading(tol=1e-3, max_steps=200)),
        (domains and counts, "SCL", shape, "scaled", SCL(light, num_pivots=100)),
        (table, "EM, Gaussians", all_rows, "reduced", gaussians, True),
        (table or vectors, "EM, spheres", all_rows, "reduced", spheres, True),
        (not table, "EM, Gaussians, proportions held", all_rows, "reduced", held, True,
         1.5),
        (whole_words, "EM, naive Bayes", all_rows, "raw", bayes),
        (counts, "EM, annealed, proportions held", all_rows, "scaled", annealed, True,
         1.5),
        (domains, "label shift", all_rows, "reduced", LabelShift(firm, folds=3)),
        (views, "co-EM, proportions held", all_rows, "views",
         CoEM(NaiveBayes(0.03) if counts else firm, class_proportions=shares,
              max_steps=6)),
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
