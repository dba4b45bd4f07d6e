"""`Auto`, whose `fit` in learner.py is the map of this folder, and what it returns."""

from ssljax.auto.model import AutoFit, AutoModel, Explanation, Trial
from ssljax.semi.voters import Voter

__all__ = ["AutoFit", "AutoModel", "Explanation", "Trial", "Voter"]
