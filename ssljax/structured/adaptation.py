"""Learners that wrap a tagger or a parser, to adapt it to another domain.

They mirror those of `semi` and `shift`, but a row here is a sentence with a label for
each word. Each round hashes other sentences on the host, so it is not `iterate`'s.
"""

import dataclasses
from dataclasses import KW_ONLY
from typing import TypeVar

import jax
import numpy as np
import scipy.sparse
from tqdm.auto import tqdm

from ssljax._base import checks, settings
from ssljax._base.keys import host_random
from ssljax._base.numerics import full_precision
from ssljax._base.pytree import pytree
from ssljax._base.settings import Real
from ssljax._runtime import progress
from ssljax._runtime.programs import compiled
from ssljax.core.fit import Fit, Status
from ssljax.estimate.shares import likeliest_shares
from ssljax.semi.confidence import most_confident
from ssljax.semi.pseudo_labels import NO_LABEL, PseudoLabelFit
from ssljax.semi.tri_training import agreed_labels
from ssljax.shift.domain_classifier import DomainClassifier
from ssljax.shift.domains import Domains
from ssljax.shift.estimator import WeightEstimator, check_estimator, checked_weights
from ssljax.shift.importance_weighted import WeightedFit
from ssljax.shift.robust import (
    Temper,
    Transform,
    check_transform,
    effective_sample_size,
    transformed,
)
from ssljax.structured.learner import OnlineLearner, StructuredLearner, prepare
from ssljax.structured.model import (
    M,
    mean_model,
    predict_codes,
    sentence_confidence,
    with_labels,
)
from ssljax.structured.sentences import (
    Tokens,
    distinct,
    distinct_words,
    lengths_of,
    sentence_sums,
)
from ssljax.structured.tagger import TaggerModel
from ssljax.structured.treebank import (
    Layer,
    Treebank,
    is_labeled,
    labeled_rows,
    unlabeled_rows,
)

F = TypeVar("F", bound=Fit[object])
C = TypeVar("C", int, np.ndarray)

# A learner from mistakes never pushes a rare tag further down than it must, so that
# tag keeps a little probability on all unfamiliar words, and EM would feed on it.
_SHARPENING = 1.5
_FEWEST_HELD_OUT = 10
_LEAST_SHARE = 1e-6
_CLASSIFIER = DomainClassifier()
_TEMPER = Temper()

_most_confident = compiled(most_confident)


@pytree
class _Wrapper(StructuredLearner[M]):
    base: StructuredLearner[M]

    @property
    def layer(self) -> Layer:
        return self.base.layer

    def untrained(self, bank: Treebank) -> M:
        return self.base.untrained(bank)

    def _check_base(self, *kinds: type) -> None:
        """Refuse a base that is not a tagger, a parser, or one of `kinds`."""
        if not isinstance(self.base, (OnlineLearner, *kinds)):
            names = ", ".join(["Tagger", "Parser", *(kind.__name__ for kind in kinds)])
            raise TypeError(
                f"base must be one of {names}, from ssljax.structured; got "
                f"{self.base!r}. Nest them in this order: ImportanceWeighted, then "
                "LabelShift, SelfTraining or TriTraining, then RandomSubspaces."
            )

    def _source_and_target(self, bank: Treebank) -> tuple[np.ndarray, np.ndarray]:
        """The labeled and the unlabeled rows, for a learner that needs both."""
        target = unlabeled_rows(bank, self.layer)
        if not len(target):
            raise ValueError(
                "bank has no unlabeled sentence of positive weight to stand for the "
                f"target. Pass source + target.replace({self.layer}=None)."
            )
        return labeled_rows(bank, self.layer), target

    def _train_on(self, bank: Treebank, rows: np.ndarray, key: jax.Array) -> M:
        """The base's model of some sentences. It has the tags and the words of all."""
        is_kept = np.isin(np.arange(len(bank)), rows)
        return self.base.train(bank.replace(weight=bank.weight * is_kept), key).model

    def _teach(
        self,
        bank: Treebank,
        codes: np.ndarray,
        teacher: M,
        key: jax.Array,
        factor: Real = 1.0,
    ) -> Fit[M]:
        """Fit the base with `codes` as the labels of the unlabeled sentences' words."""
        rows = unlabeled_rows(bank, self.layer)
        pool, rest = bank.take(rows), bank.take(np.delete(np.arange(len(bank)), rows))
        pool = with_labels(teacher, pool, codes)
        pool = pool.replace(weight=pool.weight * float(factor))
        fit = self.base.train(rest + pool, key)
        # A word is not known for having been guessed at.
        return fit.replace(model=fit.model.replace(vocabulary=teacher.vocabulary))


@pytree
class RandomSubspaces(_Wrapper[M]):
    """Average the weights of models that each lack some features.

    This is `ssljax.RandomSubspaces` for a `Treebank`, and needs no target sentence. The
    base's own `drop` removes other features at each visit, for the cost of one fit.

    Attributes:
        base: A `Tagger` or a `Parser`.
        members: How many models to fit.
        drop: The probability that a member lacks a feature.

    References:
        Søgaard and Johannsen (2012), Robust learning in random subspaces.
    """

    base: OnlineLearner[M]
    _: KW_ONLY
    members: int = settings.integer(25)
    drop: Real = settings.real(0.1, at_least=0, below=1)

    def __post_init__(self) -> None:
        self._check_base()
        super().__post_init__()

    def train(self, bank: Treebank, key: jax.Array) -> Fit[M]:
        fit = prepare(self.base, bank)
        fits = [fit(each, self.drop) for each in jax.random.split(key, self.members)]
        status, num_steps = np.max([(f.status, f.num_steps) for f in fits], 0)
        history = jax.tree.map(
            lambda *values: np.mean(values, 0), *(each.history for each in fits)
        )
        model = mean_model([each.model for each in fits])
        return Fit.without_targets(
            model, *checks.on_device((status, num_steps, history))
        )


@pytree
class _Bootstrapping(_Wrapper[M]):
    _: KW_ONLY
    unlabeled_weight: Real = settings.real(1.0, at_least=0)
    max_steps: int = settings.integer(2, at_least=0)
    progress: bool = settings.flag(False)

    def __post_init__(self) -> None:
        self._check_base(RandomSubspaces)
        super().__post_init__()

    def _pool(self, bank: Treebank) -> tuple[np.ndarray, Treebank]:
        """The unlabeled sentences, checked before any fit is spent."""
        self.untrained(bank).check_sentences(bank.tokens, bank.tags, bank.weight > 0)
        rows = unlabeled_rows(bank, self.layer)
        return rows, bank.take(rows)

    def _refit(
        self, bank: Treebank, codes: np.ndarray, teacher: M, key: jax.Array
    ) -> M:
        return self._teach(bank, codes, teacher, key, self.unlabeled_weight).model

    def _bar(self) -> tqdm:
        return progress.bar(self.progress, type(self).__name__, "round", self.max_steps)

    def _outcome(self, model: M, converged: bool, counts: list[C]) -> Fit[M]:
        """`counts` is how many were labeled at the start, and in each round."""
        padded = counts + counts[-1:] * (self.max_steps + 1 - len(counts))
        status = Status.CONVERGED if converged else Status.MAX_STEPS
        return Fit.without_targets(
            model,
            jax.device_put(np.int32(status)),
            jax.device_put(np.int32(len(counts) - 1)),
            {"num_labeled": jax.device_put(np.array(padded, np.int32))},
        )


@pytree
class SelfTraining(_Bootstrapping[M]):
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

    def train(self, bank: Treebank, key: jax.Array) -> Fit[M]:
        rows, pool = self._pool(bank)
        model, lengths = self.base.train(bank, key).model, lengths_of(pool.tokens)
        codes, counts, converged = np.full(lengths.sum(), NO_LABEL), [0], not len(pool)
        when = np.where(is_labeled(bank, self.layer), 0, NO_LABEL).astype(np.int32)
        with self._bar() as bar:
            while not converged and len(counts) <= self.max_steps:
                number = len(counts)
                confidence = sentence_confidence(model, pool.tokens, pool.tags)
                chosen = self._choose(confidence, number)
                predicted = predict_codes(model, pool.tokens, pool.tags)
                proposed = np.where(np.repeat(chosen, lengths), predicted, NO_LABEL)
                changed = sentence_sums(proposed != codes, lengths) > 0
                when[rows[changed]] = np.where(chosen[changed], number, NO_LABEL)
                codes, converged = proposed, not changed.any()
                if not converged:
                    model = self._refit(bank, codes, model, key)
                counts.append(chosen.sum())
                bar.update()
        fit = self._outcome(model, converged, counts)
        return _extended(PseudoLabelFit, fit, labeled_round=checks.on_device(when))

    def _choose(self, confidence: np.ndarray, number: int) -> np.ndarray:
        is_sure = confidence > float(self.threshold)
        if self.sentences_per_round is None:
            return is_sure
        scores = checks.floats("confidence", np.where(is_sure, confidence, -np.inf))
        quota = np.full(1, float(self.sentences_per_round) * number, scores.dtype)
        arrays = scores[:, None], np.ones_like(scores), quota
        chosen = _most_confident(*map(jax.device_put, arrays))
        return np.asarray(chosen)[:, 0]


@pytree
class TriTraining(_Bootstrapping[M]):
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

    def train(self, bank: Treebank, key: jax.Array) -> Fit[M]:
        _, pool = self._pool(bank)
        keys, random = jax.random.split(key, 3), host_random(key)
        labeled = labeled_rows(bank, self.layer)
        members = [
            self._train_on(bank, random.choice(labeled, len(labeled)), each)
            for each in keys
        ]
        lessons, counts, converged = None, [np.zeros(3, int)], False
        with self._bar() as bar:
            while not converged and len(counts) <= self.max_steps:
                own = [predict_codes(m, pool.tokens, pool.tags) for m in members]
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


@pytree
class TagSharesFit(Fit[TaggerModel]):
    """The base's `Fit`, and the share of the words that has each of `model.tags`.

    Attributes:
        source_proportions: As the base predicts them for the held-out sentences.
        target_proportions: The estimate for the unlabeled sentences.
    """

    source_proportions: jax.Array
    target_proportions: jax.Array


@pytree
class LabelShift(_Wrapper[TaggerModel]):
    r"""Label the target by its own shares of the tags, and learn from that too.

    This is `ssljax.LabelShift` for a tagger. The base is fitted without some of the
    labeled sentences, and its mean probabilities on those are the source's shares
    :math:`\pi_S`. EM finds the shares :math:`\pi_T` of the unlabeled sentences. Each
    of their words gets the tag of highest :math:`p \, \pi_T / \pi_S`, and the base is
    fitted again on all sentences.

    It helps where a tag is far more common in the target. It also takes unfamiliar
    words for a sign of the tags that rare words have, so check `target_proportions`.

    Attributes:
        base: A `Tagger`, or `RandomSubspaces` of one.
        held_out: The share of the labeled sentences that the first fit does without.
        max_steps: The steps of EM. Fewer keep the shares closer to the source's.

    References:
        Saerens, Latinne and Decaestecker (2002), Adjusting the outputs of a classifier
        to new a priori probabilities.
    """

    _: KW_ONLY
    held_out: Real = settings.real(0.1, above=0, at_most=0.5)
    max_steps: int = settings.integer(10)

    def __post_init__(self) -> None:
        self._check_base(RandomSubspaces)
        if self.layer != "tags":
            raise TypeError("base must be a tagger: heads have no shares to estimate.")
        super().__post_init__()

    def train(self, bank: Treebank, key: jax.Array) -> TagSharesFit:
        source, target = self._source_and_target(bank)
        count = round(float(self.held_out) * len(source))
        if count < _FEWEST_HELD_OUT:
            raise ValueError(
                f"held_out={self.held_out} of {len(source)} labeled sentences is too "
                f"few to measure the tags' shares on. It needs {_FEWEST_HELD_OUT} or "
                "more."
            )
        held = host_random(key).choice(source, count, replace=False)
        probe = self._train_on(bank, np.setdiff1d(source, held), key)
        probe = probe.replace(sharpness=probe.sharpness * _SHARPENING)

        def words(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Their probabilities, and their shares of the weight."""
            part = bank.take(rows)
            weight = np.repeat(part.weight, lengths_of(part.tokens))
            proba = np.concatenate(probe.predict_proba(part.tokens))
            return proba, weight / weight.sum()

        proba, share = words(held)
        before = np.maximum(share @ proba, _LEAST_SHARE)
        proba, share = words(target)
        after = _shares(
            *jax.device_put((proba / before, share, before)), max_steps=self.max_steps
        )
        codes = (proba * np.asarray(after) / before).argmax(1)
        return _extended(
            TagSharesFit,
            self._teach(bank, codes, probe, key),
            source_proportions=checks.on_device(before),
            target_proportions=after,
        )


@compiled(work=None)
def _shares(
    likelihood: jax.Array, share: jax.Array, prior: jax.Array, *, max_steps: int
) -> jax.Array:
    with full_precision():
        return likeliest_shares(likelihood, share, prior, max_steps, 0.0).model


@pytree
class ImportanceWeighted(_Wrapper[M]):
    """Fit the base once, on labeled sentences weighted to resemble the unlabeled ones.

    This is `ssljax.ImportanceWeighted` for a `Treebank`. The estimator sees each
    sentence's counts of lower-cased words. The fit has `weights`, which multiplied the
    sentences' own, `effective_sample_size` and `raw_effective_sample_size`.

    Between genres of one language it mostly loses accuracy, so check it on some labeled
    target sentences.

    Attributes:
        base: A tagger or a parser, or one that another learner of treebanks wraps.
        estimator: One of the estimators in `ssljax.shift`, such as `Perplexity()`.
        transform: One of its transforms, such as `Threshold()` or `QuantileBins(4)`,
            or `None` for the raw weights.
        require_overlap: As in `ssljax.ImportanceWeighted`.

    References:
        Søgaard and Haulrich (2011), Sentence-level instance-weighting for graph-based
        and transition-based dependency parsing. Søgaard (2011), Data point selection
        for cross-language adaptation of dependency parsers.
    """

    _: KW_ONLY
    estimator: WeightEstimator = _CLASSIFIER
    transform: Transform | None = _TEMPER
    require_overlap: bool = settings.flag(True)

    def __post_init__(self) -> None:
        self._check_base(LabelShift, SelfTraining, TriTraining, RandomSubspaces)
        check_estimator(self.estimator)
        check_transform(self.transform)
        super().__post_init__()

    def train(self, bank: Treebank, key: jax.Array) -> WeightedFit[M]:
        source, target = self._source_and_target(bank)
        both = bank.take(np.r_[source, target])
        counts = _word_counts(both.tokens)
        sides = counts[: len(source)], counts[len(source) :]
        own, weights = bank.weight[source], np.zeros_like(bank.weight)
        domains = Domains.stack(*sides)
        domains = dataclasses.replace(
            domains,
            source=domains.source * both.weight,
            target=domains.target * both.weight,
        )
        raw = checked_weights(
            self.estimator, domains, jax.random.fold_in(key, 1), self.require_overlap
        )
        factors, num_words = raw, len(np.unique(sides[0].indices))
        if self.transform is not None:
            factors = transformed(self.transform, raw, num_words, own)
        if not np.any(np.asarray(factors)):
            raise ValueError(
                f"transform={self.transform!r} leaves no labeled sentence with a "
                "positive weight. The weights have mean 1; lower the minimum."
            )
        weights[source] = factors
        weights /= np.average(weights[source], weights=own)

        changed = bank.weight.copy()
        changed[source] *= weights[source]
        fit = self.base.train(bank.replace(weight=changed), key)
        return _extended(
            WeightedFit,
            fit,
            weights=checks.on_device(weights),
            effective_sample_size=effective_sample_size(changed[source]),
            raw_effective_sample_size=effective_sample_size(own * np.asarray(raw)),
        )


def _word_counts(tokens: Tokens) -> scipy.sparse.csr_array:
    """How often each sentence has each word in lower case, `[n, V]`."""
    words, places = distinct_words(tokens)
    forms, columns = distinct([word.lower() for word in words])
    rows = np.repeat(np.arange(len(tokens)), lengths_of(tokens))
    entries = np.ones(len(rows), np.float32), (rows, columns[places])
    return scipy.sparse.csr_array(entries, shape=(len(tokens), len(forms)))


def _extended(kind: type[F], fit: Fit[M], **results: jax.Array) -> F:
    """A wrapper's fit: the fields of its base's, and results of its own."""
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(Fit)}
    fields.update(results, base_results=fit.own_results())
    return kind(**fields)
