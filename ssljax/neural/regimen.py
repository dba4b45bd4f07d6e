"""What the training of a user's network does otherwise than that of an encoder."""

from collections.abc import Mapping
from typing import ClassVar

from ssljax._base.settings import Rate
from ssljax._base.types import Count
from ssljax.core.rows import Rows
from ssljax.neural.augment import Augment


class Regimen:
    """That of a user's network. `FineTuning` overrides it.

    Attributes:
        is_pretrained: Whether the network is the library's own, and costly to run.
        fewest_updates: A pass repeats its batches until it has made so many.
        measured_batches: The most on which the loss of a pass is measured.
        passes_in_a_refit: Those of a wrapper's later rounds, in place of `max_steps`.
        swing: By what factor the loss may rise by chance.
        sizes: The defaults of `FixMatch` and its kin.
        augmented_share: Their default, in place of each one's own.
    """

    is_pretrained: ClassVar[bool] = False
    fewest_updates: ClassVar[int] = 1
    measured_batches: ClassVar[int] = 2**31 - 1
    passes_in_a_refit: ClassVar[int | None] = None
    swing: ClassVar[int] = 1
    sizes: ClassVar[Mapping[str, int]] = {"updates": 4000, "unlabeled_batch_size": 128}
    augmented_share: ClassVar[float | None] = None

    def augmentation(self) -> Augment:
        """For a learner that needs one, and was given none."""
        raise TypeError(
            "augment must be a function of a key and one row, "
            "such as ssljax.neural.Noise(0.1)."
        )

    def reading(self, data: Rows) -> Rows:
        """The data with the rows that the network takes."""
        return data

    def scheduled(self, rate: Rate | None, updates: Count) -> Rate | None:
        """What a learning rate means in a run of so many updates."""
        return rate

    def turns(self, num_batches: Count) -> Count:
        """How often a pass goes through its batches."""
        return -(-self.fewest_updates // (num_batches + (num_batches == 0)))
