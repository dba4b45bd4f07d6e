"""Training your own network on unlabeled rows, and augmentations for that."""

from ssljax.neural.augment import Chain, Cutout, Flip, Mask, Noise, Shift, Warp
from ssljax.neural.outcome import TrainingError
from ssljax.neural.training import LabelsOnly, NetworkFit

__all__ = [
    "Chain",
    "Cutout",
    "Flip",
    "LabelsOnly",
    "Mask",
    "NetworkFit",
    "Noise",
    "Shift",
    "TrainingError",
    "Warp",
]
