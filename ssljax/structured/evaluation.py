"""Tagging accuracy and the attachment score."""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.special

from ssljax.structured.sentences import sentence_sums


class Gain(NamedTuple):
    """A difference in accuracy, and its interval."""

    estimate: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The share of labeled words that a model gets right, punctuation included.

    For a parser this is the unlabeled attachment score. Sentence weights play no part.

    Attributes:
        accuracy: Of all words.
        known: Of those that the labeled training sentences have, in the same case.
        unknown: Of the others. Like `known`, it is `None` if there is no such word.
        num_correct: How many words of each sentence are right, `[n]`.
        num_words: How many have a label, `[n]`.
        num_unknown: How many of all those are unknown.
        span_f1: With BIO tags, the F1 of spans whose ends and type are all right, from
            0 to 1, in the sentences that have a tag on every word. Otherwise `None`.
    """

    accuracy: float
    known: float | None
    unknown: float | None
    num_correct: np.ndarray
    num_words: np.ndarray
    num_unknown: int
    span_f1: float | None = None

    def gain_over(self, other: "Evaluation", confidence: float = 0.95) -> Gain:
        """This accuracy less another model's on the same sentences.

        The interval is Student's, paired by sentence. It covers the choice of test
        sentences, and not that of the training sentences or the key.
        """
        if not np.array_equal(self.num_words, other.num_words):
            raise ValueError("other is of other sentences. Evaluate both on one bank.")
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must be between 0 and 1, got {confidence}.")
        gain, count = self.accuracy - other.accuracy, np.count_nonzero(self.num_words)
        if count < 2:
            raise ValueError("An interval needs two or more labeled sentences.")
        residuals = self.num_correct - other.num_correct - gain * self.num_words
        spread = np.sqrt(residuals @ residuals * count / (count - 1))
        quantile = scipy.special.stdtrit(count - 1, (1 + confidence) / 2)
        radius = float(quantile * spread / self.num_words.sum())
        return Gain(gain, gain - radius, gain + radius)

    def __repr__(self) -> str:
        words = int(self.num_words.sum())
        parts = [
            (self.accuracy, words, "words"),
            (self.known, words - self.num_unknown, "known"),
            (self.unknown, self.num_unknown, "unknown"),
        ]
        shown = (f"{share:.1%} of {n:,} {name}" for share, n, name in parts if n)
        spans = "" if self.span_f1 is None else f"; span F1 {self.span_f1:.1%}"
        return f"Evaluation({', '.join(shown)}{spans})"


def evaluate(
    correct: np.ndarray, labeled: np.ndarray, known: np.ndarray, lengths: np.ndarray
) -> Evaluation:
    """From three masks of all words."""

    def share(words: np.ndarray) -> float | None:
        return float(correct[words].mean()) if words.any() else None

    return Evaluation(
        accuracy=float(correct[labeled].mean()),
        known=share(labeled & known),
        unknown=share(labeled & ~known),
        num_correct=sentence_sums(correct & labeled, lengths).astype(int),
        num_words=sentence_sums(labeled, lengths).astype(int),
        num_unknown=int((labeled & ~known).sum()),
    )
