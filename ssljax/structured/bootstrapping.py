"""Taggers and parsers that label the unlabeled sentences, and learn from them.

Each round hashes other sentences on the host, so the rounds are not `iterate`'s.
"""

from dataclasses import KW_ONLY
from typing import Any

import jax
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.keys import host_random
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._runtime import progress
from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, Status
from ssljax.semi.confidence import most_confident
from ssljax.semi.pseudo_labels import NO_LABEL, PseudoLabelFit
from ssljax.semi.tri_training import agreed_labels
from ssljax.structured.learner import StructuredLearner, check_base
from ssljax.structured.lengths import lengths_of, sentence_sums
from ssljax.structured.model import StructuredModel, mean_model
from ssljax.structured.subspaces import RandomSubspaces
from ssljax.structured.treebank import Treebank

_most_confident = compiled(most_confident)


@pytree
class _Bootstrapping(StructuredLearner):
    base: StructuredLearner
    _: KW_ONLY
    unlabeled_weight: Real = settings.real(1.0, at_least=0)
    max_steps: int = settings.integer(2, at_least=0)
    progress: bool = settings.flag(False)

    def __post_init__(self) -> None:
        check_base(self.base, RandomSubspaces)
        super().__post_init__()

    def _pool(self, bank: Treebank) -> tuple[np.ndarray, Treebank]:
        """The unlabeled sentences, checked before any fit is spent."""
        rows = self._unlabeled_rows(bank)
        self._innermost._blank(bank)._check_sentences(
            bank.tokens, bank.tags, bank.weight > 0
        )
        return rows, bank.take(rows)

    def _refit(
        self,
        bank: Treebank,
        codes: np.ndarray,
        teacher: StructuredModel,
        key: jax.Array,
    ) -> StructuredModel:
        return self.base._taught(bank, codes, teacher, key, self.unlabeled_weight).model

    def _bar(self) -> Any:
        return progress.bar(self.progress, type(self).__name__, "round", self.max_steps)

    def _outcome(self, model: Any, converged: bool, counts: list[Any]) -> Fit[Any]:
        """`counts` is how many were labeled at the start, and in each round."""
        padded = counts + counts[-1:] * (self.max_steps + 1 - len(counts))
        status = Status.CONVERGED if converged else Status.MAX_STEPS
        history = {"num_labeled": np.array(padded, np.int32)}
        parts = np.int32(status), np.int32(len(counts) - 1), history
        return Fit(model, None, *checks.on_device(parts))


@pytree
class SelfTraining(_Bootstrapping):
    """Label the sentences that the base is surest of, refit it, and repeat.

    This is `ssljax.SelfTraining` for a `Treebank`. All labels are chosen afresh in each
    round, and the rounds end when none changes. The fit has `labeled_round`, `[n]`, and
    `history["num_labeled"]` counts the sentences that hold predicted labels.

    Attributes:
        base: A `Tagger` or a `Parser`, or `RandomSubspaces` of one.
        threshold: A sentence's `confidence` must be above this.
        sentences_per_round: Label at most this many more in each round, the surest.
        unlabeled_weight: Multiplies the weight of each sentence that it labels.
        max_steps: The most rounds after the fit on the labeled sentences alone.
        progress: Show a progress bar.

    References:
        McClosky, Charniak and Johnson (2006), Effective self-training for parsing.
    """

    _: KW_ONLY
    threshold: Real = settings.real(0.8, at_least=0, at_most=1)
    sentences_per_round: Real | None = settings.real(None, at_least=1)

    def _train(self, bank: Treebank, key: jax.Array) -> PseudoLabelFit[Any]:
        rows, pool = self._pool(bank)
        model, lengths = self.base._train(bank, key).model, lengths_of(pool.tokens)
        codes, counts, converged = np.full(lengths.sum(), NO_LABEL), [0], not len(pool)
        when = np.where(self._is_labeled(bank), 0, NO_LABEL).astype(np.int32)
        with self._bar() as bar:
            while not converged and len(counts) <= self.max_steps:
                number = len(counts)
                chosen = self._choose(model._confidence(pool.tokens, pool.tags), number)
                predicted = model._predict_codes(pool.tokens, pool.tags)
                proposed = np.where(np.repeat(chosen, lengths), predicted, NO_LABEL)
                changed = sentence_sums(proposed != codes, lengths) > 0
                when[rows[changed]] = np.where(chosen[changed], number, NO_LABEL)
                codes, converged = proposed, not changed.any()
                if not converged:
                    model = self._refit(bank, codes, model, key)
                counts.append(chosen.sum())
                bar.update()
        fit = self._outcome(model, converged, counts)
        return PseudoLabelFit(**vars(fit), labeled_round=checks.on_device(when))

    def _choose(self, confidence: np.ndarray, number: int) -> np.ndarray:
        is_sure = confidence > float(self.threshold)
        if self.sentences_per_round is None:
            return is_sure
        scores = checks.floats("confidence", np.where(is_sure, confidence, -np.inf))
        quota = np.full(1, float(self.sentences_per_round) * number, scores.dtype)
        chosen = _most_confident(scores[:, None], np.ones_like(scores), quota)
        return np.asarray(chosen)[:, 0]


@pytree
class TriTraining(_Bootstrapping):
    """Fit three models, and teach each the words on which the other two agree.

    This is `ssljax.TriTraining` for a `Treebank`. Each member starts from the distinct
    sentences of a bootstrap sample, and is then refitted on all labeled sentences and
    the agreed words. The result is one model, with the mean of the three's weights.
    `history["num_labeled"]` counts each member's agreed words, `[max_steps + 1, 3]`.

    Every agreed word is taught. Zhou and Li's conditions would admit a few dozen,
    because they go by the error on the training sentences.

    Attributes:
        base: A `Tagger` or a `Parser`, or `RandomSubspaces` of one.
        disagreement: Teach a member only the words on which it differs from the others.
        unlabeled_weight: Multiplies the weight of each sentence that is taught.
        max_steps: The most rounds after the fits on the bootstrap samples.
        progress: Show a progress bar.

    References:
        Zhou and Li (2005), Tri-training: exploiting unlabeled data using three
        classifiers. Søgaard (2010), Simple semi-supervised training of part-of-speech
        taggers.
    """

    _: KW_ONLY
    disagreement: bool = settings.flag(False)
    max_steps: int = settings.integer(1, at_least=0)

    def _train(self, bank: Treebank, key: jax.Array) -> Fit[Any]:
        _, pool = self._pool(bank)
        keys, random = jax.random.split(key, 3), host_random(key)
        labeled = self._labeled_rows(bank)

        def begin(key: jax.Array) -> StructuredModel:
            drawn = np.isin(np.arange(len(bank)), random.choice(labeled, len(labeled)))
            return self.base._train(bank.replace(weight=bank.weight * drawn), key).model

        members = list(map(begin, keys))
        lessons, counts, converged = None, [np.zeros(3, int)], False
        with self._bar() as bar:
            while not converged and len(counts) <= self.max_steps:
                own = [each._predict_codes(pool.tokens, pool.tags) for each in members]
                offers = agreed_labels(np.stack(own), self.disagreement)
                converged = lessons is not None and np.array_equal(offers, lessons)
                if not converged:
                    members = [
                        self._refit(bank, *each)
                        for each in zip(offers, members, keys, strict=True)
                    ]
                lessons = offers
                counts.append((offers != NO_LABEL).sum(1))
                bar.update()
        return self._outcome(mean_model(members), converged, counts)
