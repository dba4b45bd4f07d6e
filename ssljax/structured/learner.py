"""The bases of the learners of treebanks."""

import abc
import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import numpy as np

from ssljax._base import checks, settings
from ssljax._base.pytree import pytree, static
from ssljax._base.settings import Real, Settings
from ssljax._runtime import programs
from ssljax.core.fit import Fit, has_failed
from ssljax.core.fitting import as_working_type
from ssljax.structured import training
from ssljax.structured.features import Features
from ssljax.structured.lengths import lengths_of, split
from ssljax.structured.model import FEWEST_BITS, MOST_BITS, StructuredModel, hash_words
from ssljax.structured.treebank import Treebank, check_bank, has_labels

_CASES = (*[str.lower, str.capitalize] * 2, str.lower, str.upper, str.lower)


class StructuredLearner(Settings, abc.ABC):
    """Immutable settings whose `fit` takes a `Treebank`.

    Words are hashed on the host, so `fit` does not run under `jit` or `vmap`.
    """

    def fit(self, bank: Treebank, *, key: jax.Array | None = None) -> Fit[Any]:
        """Check the sentences and settings, and fit a model.

        Args:
            bank: The sentences, labeled and unlabeled.
            key: The source of any randomness; a fixed key by default.

        Raises:
            ValueError: If no sentence can be learned from, or the scores overflow.
        """
        check_bank(bank)
        if not programs.is_eager():
            raise TypeError(
                f"{type(self).__name__}.fit reads words on the host, so it cannot run "
                "under jit, vmap or grad. Loop over the settings in Python."
            )
        checks.enforce(as_working_type(self).setting_requirements())
        if not len(self._labeled_rows(bank)):
            raise ValueError(
                f"bank has no sentence of positive weight with {self._target}. Pass "
                f"{self._target}= to Treebank.from_lists."
            )
        return self._train(_without_absent_labels(bank), checks.random_key(key))

    @abc.abstractmethod
    def _train(self, bank: Treebank, key: jax.Array) -> Fit[Any]:
        """`fit` after its checks."""

    def _taught(
        self,
        bank: Treebank,
        codes: np.ndarray,
        teacher: StructuredModel,
        key: jax.Array,
        factor: Real = 1.0,
    ) -> Fit[Any]:
        """Fit with `codes` as the labels of the words of the unlabeled sentences."""
        rows = self._unlabeled_rows(bank)
        pool, rest = bank.take(rows), bank.take(np.delete(np.arange(len(bank)), rows))
        labels = split(teacher._labels(codes), lengths_of(pool.tokens))
        pool = pool.replace(
            **{self._target: labels}, weight=pool.weight * float(factor)
        )
        fit = self._train(rest + pool, key)
        # A word is not known for having been guessed at.
        return fit.replace(model=fit.model.replace(vocabulary=teacher.vocabulary))

    @property
    def _innermost(self) -> "OnlineStructuredLearner":
        return self.base._innermost  # type: ignore[attr-defined]

    @property
    def _target(self) -> str:
        return self._innermost._MODEL._TARGET

    def _is_labeled(self, bank: Treebank) -> np.ndarray:
        return has_labels(getattr(bank, self._target))

    def _labeled_rows(self, bank: Treebank) -> np.ndarray:
        return np.flatnonzero(self._is_labeled(bank) & (bank.weight > 0))

    def _target_rows(self, bank: Treebank) -> np.ndarray:
        """`_unlabeled_rows`, for a learner that cannot do without them."""
        rows = self._unlabeled_rows(bank)
        if not len(rows):
            raise ValueError(
                "bank has no unlabeled sentence of positive weight to stand for the "
                f"target. Pass source + target.replace({self._target}=None)."
            )
        return rows

    def _unlabeled_rows(self, bank: Treebank) -> np.ndarray:
        return np.flatnonzero(~self._is_labeled(bank) & (bank.weight > 0))


def wrapped(fit: Fit[Any]) -> dict[str, Any]:
    """The fields of a wrapper's fit that come from its base's."""
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(Fit)}
    return fields | {"base_results": fit.own_results()}


def check_base(base: Any, *kinds: type[StructuredLearner]) -> None:
    """Refuse a base that is not a tagger, a parser, or one of `kinds`."""
    if not isinstance(base, (OnlineStructuredLearner, *kinds)):
        names = ", ".join(["Tagger", "Parser", *(kind.__name__ for kind in kinds)])
        raise TypeError(
            f"base must be one of {names}, from ssljax.structured; got {base!r}. Nest "
            "them in this order: ImportanceWeighted, then LabelShift, SelfTraining or "
            "TriTraining, then RandomSubspaces."
        )


def _without_absent_labels(bank: Treebank) -> Treebank:
    """So that a sentence of weight 0 adds no tag, known word or second root.

    The zeros that wrappers set come later, and their members stay alike in these.
    """
    if bank.weight.all():
        return bank
    tags, heads = (
        [
            each if weight else None
            for each, weight in zip(labels, bank.weight, strict=True)
        ]
        for labels in (bank.tags, bank.heads)
    )
    return bank.replace(tags=tags, heads=heads)


def _recased(bank: Treebank, share: float) -> Treebank:
    """Copies of an evenly spread share of the sentences, in other cases."""
    copies = bank.take(np.diff(np.floor(share * np.arange(len(bank) + 1))) > 0)
    styles = zip(itertools.cycle(_CASES), copies.tokens)
    return copies.replace(tokens=[map(style, words) for style, words in styles])


@pytree
class OnlineStructuredLearner(StructuredLearner):
    """The settings and the fit that `Tagger` and `Parser` share."""

    features: Features | None = static(default=None)
    _: KW_ONLY
    update: str = settings.choice("perceptron", "MIRA", "PA-I", "PA-II", "PA")
    aggressiveness: Real = settings.real(1.0, above=0)
    weighting: str = settings.choice("step", "cost")
    averaged: bool = settings.flag(True)
    drop: Real = settings.real(0.0, at_least=0, below=1)
    recase: Real = settings.real(0.0, at_least=0, at_most=1)
    bits: int = settings.integer(22, at_least=FEWEST_BITS)
    max_steps: int = settings.integer(10)
    shuffle: bool = settings.flag(True)
    progress: bool = settings.flag(False)

    _MODEL: ClassVar[type[StructuredModel]]
    # The log-odds of a label that has the mean lead. Set on development data.
    _MEAN_LOG_ODDS: ClassVar[float]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.features, Features | None):
            raise TypeError(
                "features must be None or an ssljax.structured.Features, such as "
                f'Features(["lower[0]"]); got {self.features!r:.60}.'
            )
        if self.bits > MOST_BITS:
            raise ValueError(f"bits must be at most {MOST_BITS}, got {self.bits}.")
        self._MODEL._check_features(self._features)
        self._features._check_attributes()
        self._features._check_all_read()

    @property
    @abc.abstractmethod
    def _features(self) -> Features:
        """`features`, or the default ones."""

    @abc.abstractmethod
    def _model_fields(self, bank: Treebank) -> dict[str, Any]:
        """What the model takes from the sentences, whatever their weights."""

    @property
    def _innermost(self) -> "OnlineStructuredLearner":
        return self

    def _train(self, bank: Treebank, key: jax.Array) -> Fit[Any]:
        return self._prepare(bank)(key)

    def _blank(self, bank: Treebank) -> StructuredModel:
        """The model, but for its weights."""
        return self._MODEL(
            features=self._features,
            bits=self.bits,
            places=None,
            weights=None,
            sharpness=None,
            vocabulary=np.unique(hash_words(bank.take(self._is_labeled(bank)).tokens)),
            **self._model_fields(bank),
        )

    def _prepare(self, bank: Treebank) -> Callable[..., Fit[Any]]:
        """Hash the sentences. Return a function from a key to a fit.

        Its second argument is a share of the features to remove for the whole fit.
        """
        blank, is_used = self._blank(bank), self._is_labeled(bank) & (bank.weight > 0)
        blank._check_sentences(bank.tokens, bank.tags, is_used)
        used = bank.take(is_used)
        if self.recase:
            used += _recased(used, float(self.recase))
        examples, widths = training.Examples.of(
            blank._words(used.tokens, used.tags),
            blank._codes(used),
            lengths_of(used.tokens),
            checks.floats("weight", used.weight),
        )

        def fit(key: jax.Array, absent: Real = 0.0) -> Fit[Any]:
            rule = training.Rule(
                update=self.update,
                weighting=self.weighting,
                averaged=self.averaged,
                shuffle=self.shuffle,
                max_steps=self.max_steps,
                progress=type(self).__name__ if self.progress else None,
            )
            shares = np.array([absent, self.drop], checks.float_dtype())
            loop = training.train(
                blank._structure,
                examples,
                checks.floats("aggressiveness", self.aggressiveness),
                shares if shares.any() else None,
                key,
                rule=rule,
                widths=widths,
            )
            table, lead = map(np.asarray, loop.model)
            is_finite = np.isfinite(table).all() and np.isfinite(lead)
            if has_failed(np.asarray(loop.status)) or not is_finite:
                raise ValueError("The scores overflowed. Scale the weights down.")
            sharpness = self._MEAN_LOG_ODDS / lead if lead > 0 else 1.0
            return loop.replace(model=blank._with_table(table, sharpness))

        return fit
