"""Learning under bias: importance weights, label shift and feature transfer."""

from ssljax.shift.diagnosis import Diagnosis, diagnose
from ssljax.shift.domain_classifier import DomainClassifier
from ssljax.shift.kliep import KLIEP
from ssljax.shift.kmm import KMM
from ssljax.shift.perplexity import Perplexity
from ssljax.shift.reduced_density import ReducedDensity
from ssljax.shift.robust import (
    Clip,
    Flatten,
    QuantileBins,
    Temper,
    Threshold,
    clip,
    effective_sample_size,
    flatten,
    quantile_bins,
    temper,
    threshold,
)
from ssljax.shift.ulsif import ULSIF

__all__ = [
    "KLIEP",
    "KMM",
    "ULSIF",
    "Clip",
    "Diagnosis",
    "DomainClassifier",
    "Flatten",
    "Perplexity",
    "QuantileBins",
    "ReducedDensity",
    "Temper",
    "Threshold",
    "clip",
    "diagnose",
    "effective_sample_size",
    "flatten",
    "quantile_bins",
    "temper",
    "threshold",
]
