"""Training your own network on unlabeled rows: augmentations, and new methods."""

from ssljax.neural.augment import (
    Chain,
    Cutout,
    DropTokens,
    Flip,
    Mask,
    Noise,
    Shift,
    Warp,
    augmentation,
    augmented,
)
from ssljax.neural.method import Loss, UnlabeledBatch
from ssljax.neural.outcome import TrainingError
from ssljax.neural.training import LabelsOnly, NetworkFit, NetworkLearner

__all__ = [
    "Chain",
    "Cutout",
    "DropTokens",
    "Flip",
    "LabelsOnly",
    "Loss",
    "Mask",
    "NetworkFit",
    "NetworkLearner",
    "Noise",
    "Shift",
    "TrainingError",
    "UnlabeledBatch",
    "Warp",
    "augmentation",
    "augmented",
]
