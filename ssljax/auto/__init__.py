"""`Auto`: its candidates, their weighing, and its report."""

from ssljax.auto.evidence import cut_ratio, weigh_by_loss
from ssljax.auto.model import Explanation, Trial

__all__ = ["Explanation", "Trial", "cut_ratio", "weigh_by_loss"]
