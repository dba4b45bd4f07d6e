"""Sentence encoders, scaling and projection."""

from ssljax.features.projection import Projection
from ssljax.features.scaling import Standardize, TfIdf
from ssljax.features.sentences import Sentences

__all__ = ["Projection", "Sentences", "Standardize", "TfIdf"]
