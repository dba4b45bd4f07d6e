"""Scaling and projection of features."""

from ssljax.features.projection import Projection
from ssljax.features.scaling import Standardize, TfIdf

__all__ = ["Projection", "Standardize", "TfIdf"]
