"""`Auto`, whose `fit` in learner.py is the map of this folder, and what it returns."""

from ssljax.auto.model import AutoFit, AutoModel, Explanation, Trial

__all__ = ["AutoFit", "AutoModel", "Explanation", "Trial"]
